"""A board's tables, in no file format yet."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from legibench.errors import counted
from legibench.metrics.bootstrap import Estimate
from legibench.metrics.columns import METRICS, SHOWN_IN
from legibench.metrics.correlation import MIN_TO_CORRELATE, MIN_TO_FIT
from legibench.metrics.flags import RULES
from legibench.models.download import short_name
from legibench.ranking.board import Board, Rank
from legibench.ranking.scores import WHOLE, Scores, View
from legibench.results.checks import is_uncorrected
from legibench.results.summary import COUNT_LABELS, Summary
from legibench.traces.card import Card
from legibench.tracks.track import RETIRED

Cell = str | float | Estimate | Rank | None
NOTHING = "–"
FEW_PROBLEMS = "On a handful of problems an interval is rough, and may span everything."
# What each frozen suite holds.
CONTENTS = {
    "sample": "12 model-written problems, for trying the tools",
    "math-39": "39 competition mathematics problems from MATH-500",
    "math-500": "the 500 competition mathematics problems of MATH-500",
    "gpqa-diamond": "the 198 graduate-level science questions of GPQA diamond",
    "lsat-ar": "229 LSAT logic puzzles, from AR-LSAT's test split",
    "core-open": "729 problems: MATH-500, and AR-LSAT's test split",
    "core": "927 problems: MATH-500, GPQA diamond, and AR-LSAT's test split",
    "full": "7,472 problems: MATH's test split, GPQA main, and all of AR-LSAT",
}
ABOUT_SUITES = {
    "sample": f"The sample's problems and traces are model-written, and say nothing of any real model. {FEW_PROBLEMS}",
    "math-39": "This is a preview: 39 mathematics problems can tell apart only teachers that differ a lot.",
}
ABOUT_CPU = (
    "The cpu track's students are tiny and must answer at once, so it mostly measures how early and how plainly a "
    "trace states its answer. It does not show that a trace is faithful, or that a person or a stronger model could "
    "follow it."
)
ABOUT_RETIRED = (
    "This track is retired: a prefix that was too long copied an earlier outcome, which punishes long traces. "
    "Its abrupt flags may follow an older rule."
)
UNCORRECTED = "These results rest on eight wrong LSAT gold answers. `legibench regrade` corrects them."
# By a card's `traces_by`.
MADE_BY: dict[str | None, str] = {"makers": "the model's makers", "third-party": "a third party", None: "not stated"}
NO_LICENCE = "none stated"
CHECKPOINT_METRICS = "fotu", "at_512", "accuracy"
# An address's host and first two folders, which on GitHub name a repository. The Hub has a word before them.
_SOURCE = re.compile(r"https?://[^/]+(?:/datasets)?(?:/[^/]+){0,2}")


@dataclass(frozen=True)
class Column:
    key: str
    label: str
    about: str = ""
    # Set for a column of estimates.
    digits: int | None = None
    has_interval: bool = False


@dataclass(frozen=True)
class Table:
    key: str
    title: str
    note: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[Cell]]


TEACHER = Column("teacher", "Teacher")
RANK = Column("rank", "Rank", "The place by FOTU, with the best and the worst place that the data allow.")
ORIGIN = Column(
    "origin",
    "Origin",
    "Who ran the students: the submitter (self-reported), a maintainer (rescored), or you (local run).",
)
NOTES = Column("notes", "Notes", "Why a row has no rank, and any flag that a maintainer has cleared.")


def metric_column(name: str) -> Column:
    metric = METRICS[name]
    return Column(name, metric.label, metric.about, metric.digits, metric.has_interval)


def number(value: float | None, digits: int) -> str:
    # Adding zero turns the -0.0 that rounding may leave into 0.0.
    return NOTHING if value is None else f"{round(value, digits) + 0:,.{digits}f}"


def parts(cell: Cell, column: Column) -> tuple[str, str]:
    """Format a cell as its value, and its interval if it has one."""
    if isinstance(cell, Rank):
        return str(cell.place), f"({cell.best}–{cell.worst})" if cell.best < cell.worst else ""
    if isinstance(cell, Estimate):
        value, low, high = (number(part, column.digits or 0) for part in cell)
        return value, "" if cell.low is None else f"[{low}, {high}]"
    return NOTHING if cell is None else str(cell), ""


def notes(scores: Scores) -> list[str]:
    cleared, lifted = scores.entry.cleared, list(map(str, filter(scores.is_cleared, scores.flags)))
    return scores.why_unranked + ([*lifted, f"Cleared by a maintainer: {cleared.reason}"] if cleared and lifted else [])


def origin(scores: Scores) -> str:
    return "local run" if scores.entry.run_folder else scores.entry.origin


def verdicts(scores: Scores) -> str | None:
    if (judge := scores.arrays.judge) is None:
        return None
    counts = (f"{count:,} {kind.replace('_', ' ')}" for kind, count in scores.arrays.verdicts.items() if count)
    return f"{judge}: {', '.join(counts)}"


def teacher_counts(summary: Summary) -> str:
    counts = counts_of(summary.traces, ("correct", "wrong", "unparsed", "timeout", "truncated", "missing"))
    without = f" {count:,} without thinking." if (count := summary.traces.get("no_thinking")) else ""
    samples = f", with {count:,} samples" if (count := summary.traces.get("samples")) else ""
    return f"{summary.traces.get('problems', 0):,}{samples} ({counts}).{without}"


def counts_of(counts: Mapping[str, int], kinds: Sequence[str]) -> str:
    return ", ".join(f"{counts[kind]:,} {COUNT_LABELS[kind]}" for kind in kinds if counts.get(kind))


def ranking(board: Board) -> Table:
    names, ranks = SHOWN_IN["ranking"], board.ranks()
    rows: list[list[Cell]] = []
    for scores in board.in_order():
        about = origin(scores), " ".join(notes(scores))
        rows.append([ranks.get(scores.entry.slug), scores.name, *_estimates(board, scores, names), *about])
    note = "Brackets hold 95% intervals. A rank's range reaches over the teachers that it cannot be told apart from."
    return Table("ranking", "Ranking", note, [RANK, TEACHER, *map(metric_column, names), ORIGIN, NOTES], rows)


def checkpoints(board: Board) -> Table:
    names = *CHECKPOINT_METRICS, "tokens"
    rows = [[scores.name, *_estimates(board, scores, names), " ".join(notes(scores))] for scores in board.runs]
    note = (
        "In the order given, or by the numbers in their names. FOTU also rises if a trace goes on after its answer, "
        "but the score at 512 tokens gains nothing from length alone. "
        "The explain command shows what changed."
    )
    return Table("checkpoints", "Your runs", note, [TEACHER, *map(metric_column, names), NOTES], rows)


def full_ranking(board: Board, view: View = WHOLE) -> Table:
    """Build `ranking.csv`, with every metric. Only those of `ranking` have intervals, which are slow to compute."""
    with_interval, ranks = SHOWN_IN["ranking"], board.ranks(view)
    from_card = "organisation", "weights", "parameters_billions", "control", "traces_by"
    columns = [RANK, TEACHER, *(replace(metric_column(name), has_interval=name in with_interval) for name in METRICS)]
    columns += [*(Column(name, name) for name in ("slug", *from_card, "source", "judge")), ORIGIN, NOTES]

    def row(scores: Scores) -> list[Cell]:
        slug, card = scores.entry.slug, scores.entry.card
        estimates = (
            board.estimate(scores, name, view) if name in with_interval else Estimate(board.point(scores, name, view))
            for name in METRICS
        )
        about = [slug, *(getattr(card, name) for name in from_card), card.where, verdicts(scores), origin(scores)]
        return [ranks.get(slug), scores.name, *estimates, *about, " ".join(notes(scores))]

    return Table("ranking", "Ranking", "", columns, list(map(row, board.in_order(view))))


def _estimates(board: Board, scores: Scores, names: Sequence[str]) -> list[Cell]:
    return [board.estimate(scores, name) for name in names]


def companions(board: Board) -> Table:
    names = SHOWN_IN["companions"]
    note = (
        f"The common figure is of {counted(int(board.common.sum()), 'problem')}. It and the length-controlled figure "
        f"may change when a strong teacher joins, and the latter needs {MIN_TO_FIT} teachers."
    )
    rows = [[scores.name, *_estimates(board, scores, names)] for scores in board.in_order()]
    return Table("companions", "Companions to FOTU", note, [TEACHER, *map(metric_column, names)], rows)


def efficiency(board: Board) -> Table:
    names = SHOWN_IN["efficiency"]
    judge = Column("judge", "Judge", "The model that counted the backtracks, and what became of its verdicts.")
    rows = [[scores.name, *_estimates(board, scores, names), verdicts(scores)] for scores in board.in_order()]
    note = "Means over the probed traces; overflow is pooled over probes. Different judges' counts cannot be compared."
    return Table("efficiency", "Efficiency", note, [TEACHER, *map(metric_column, names), judge], rows)


def signs(board: Board) -> Table:
    columns = [Column(name, name, f"{rule.about.capitalize()}.", 3) for name, rule in RULES.items()]
    rows: list[list[Cell]] = [
        [scores.name, task, *statistics.values(), ", ".join(flag.name for flag in scores.flags if flag.task == task)]
        for scores in board.in_order()
        for task, statistics in scores.signs.items()
    ]
    limits = (f"{name} {rule.threshold:.2f}" for name, rule in RULES.items())
    note = (
        f"A figure is flagged if it lies above its threshold, with all of its 95% interval: {', '.join(limits)}. "
        "A gain is the rise in the students' accuracy, as a share of what they get wrong with no trace. "
        "A flag is a reason to read the traces, and no proof of anything."
    )
    columns = [TEACHER, Column("task", "Task"), *columns, Column("flags", "Flags")]
    return Table("flags", "Signs of doctoring", note, columns, rows)


def views(board: Board) -> Iterator[tuple[str, str, View]]:
    """Yield each part that a result is broken down into: its kind, its name and its view."""
    yield from (("task", task, View(task=task)) for task in board.tasks)
    yield from (("student", short_name(student), View(student=student)) for student in board.students)
    yield from (("level", f"level {n}", View(level=n)) for n in sorted(set(board.problems.levels.tolist()) - {0}))
    yield from (("subject", name, View(subject=name)) for name in sorted(set(board.problems.subjects.tolist()) - {""}))


def breakdowns(board: Board) -> Iterator[Table]:
    titles = {"task": "task", "student": "student", "level": "MATH level", "subject": "MATH subject"}
    for kind, title in titles.items():
        if not (chosen := {name: view for of, name, view in views(board) if of == kind}):
            continue
        sizes = (f"{name} has {board.scores[0].chosen(view).sum():,}" for name, view in chosen.items())
        note = "" if kind == "student" else f"Problems: {', '.join(sizes)}. {FEW_PROBLEMS}"
        columns = [Column(name, name, digits=3, has_interval=True) for name in chosen]
        rows: list[list[Cell]] = [
            [scores.name, *(scores.estimate("fotu", view) for view in chosen.values())] for scores in board.in_order()
        ]
        yield Table(f"by-{kind}", f"FOTU by {title}", note, [TEACHER, *columns], rows)


def correlations(board: Board) -> Table:
    columns = [
        Column("between", "Between"),
        Column("teachers", "Teachers", "How many ranked teachers have both figures."),
        Column("spearman", "Spearman", "The rank correlation, with an interval from resampling the teachers.", 2, True),
        Column("p_value", "p", "How often shuffling the teachers gives a correlation as strong.", 4),
        Column("paper", "Reported in the paper", "On other teachers and students; the last two are approximate.", 2),
    ]
    rows: list[list[Cell]] = [
        [label, ours.teachers, ours.rho, Estimate(ours.p_value), Estimate(paper)]
        for label, ours, paper in board.relations()
    ]
    note = (
        f"Across the ranked teachers, if there are at least {MIN_TO_CORRELATE}. The paper's values (Roytburg, "
        "Sridhar and Ippolito) were reported on other teachers and students, and are not reproduced here."
    )
    return Table("correlations", "Correlations", note, columns, rows)


def licence_of(card: Card) -> str | None:
    """Return the licence of the traces' source, if the card names a source."""
    return (card.source.licence or NO_LICENCE) if card.source else None


def sources(board: Board) -> Table:
    columns = [Column("traces_by", "Traces made by"), Column("source", "Source"), Column("licence", "Its licence")]
    rows: list[list[Cell]] = [
        [scores.name, MADE_BY[card.traces_by], card.where, licence_of(card)]
        for scores in board.in_order()
        if not (card := scores.entry.card).control
    ]
    note = "As the cards say. Nothing proves that the named model wrote the traces."
    return Table("sources", "Where the traces come from", note, [TEACHER, *columns], rows)


def all_tables(board: Board) -> list[Table]:
    of_teachers = ranking(board), companions(board), efficiency(board), signs(board)
    own = [checkpoints(board)] if board.runs and len(board.scores) > 1 else []
    return [*own, *of_teachers, *breakdowns(board), correlations(board), sources(board)]


def caveats(board: Board) -> list[str]:
    """List what a reader must know before trusting this board."""
    graders = {scores.entry.summary.grader_version for scores in board.scores}
    sentences = [
        ABOUT_SUITES.get(board.suite),
        ABOUT_CPU if board.track.startswith("cpu-v") else None,
        ABOUT_RETIRED if board.track in RETIRED else None,
        about_sample(board.scores[0]),
        cut_off(board),
        *dict.fromkeys(scores.entry.summary.why_not_public for scores in board.scores),
        UNCORRECTED if is_uncorrected(board.scores[0].entry) else None,
        third_parties(board),
        "The entries were graded by different versions of the grader." if len(graders) > 1 else None,
    ]
    return list(filter(None, sentences))


def no_difference(board: Board, view: View = WHOLE) -> str | None:
    if len(ranks := board.ranks(view)) < 2 or any(rank.beats for rank in ranks.values()):
        return None
    return f"No two of the {len(ranks):,} ranked teachers can be told apart, so their order may be chance."


def about_sample(scores: Scores) -> str | None:
    """Say how many problems the track probes, if that is not all of them."""
    if (probed := scores.arrays.in_sample).all():
        return None
    return f"FOTU is measured on {probed.sum():,} of the {len(probed):,} problems, and accuracy on every reply."


def cut_off(board: Board) -> str | None:
    """Name up to three ranked teachers with a twentieth or more of their replies cut off, the most first."""
    counts = ((scores.name, scores.entry.summary.traces) for scores in board.ranked)
    shares = ((of.get("truncated", 0) / (of.get("samples") or of.get("problems") or 1), name) for name, of in counts)
    worst = sorted(shares, reverse=True)[:3]
    if not (named := [f"{name} ({share:.0%} of its replies)" for share, name in worst if share >= 0.05]):
        return None
    return f"A reply that was cut off counts as wrong, which most lowers the accuracy of {' and '.join(named)}."


def third_parties(board: Board) -> str | None:
    """Say how many ranked teachers' traces were made by third parties, without repeating a card's own words."""
    if not (cards := [scores.entry.card for scores in board.ranked if scores.entry.card.traces_by == "third-party"]):
        return None
    which = "these entries" if len(cards) == len(board.ranked) else f"{len(cards):,} of the ranked entries"
    caveat = f"Third parties made the traces of {which}: the models' makers had no part in them."
    sources = (card.source.repository if card.source else card.traces_location or "" for card in cards)
    if len(found := {match[0].lower() for match in map(_SOURCE.match, sources) if match}) < 2:
        return caveat
    return (
        f"{caveat} The traces come from {len(found)} sources that may have used different prompts and sampling "
        "settings, which may explain part of a gap between models."
    )
