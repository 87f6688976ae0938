"""Two teachers on the problems that both got right. Pairing takes out how hard each problem is."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from legibench.errors import ErrorList, LegibenchError, counted
from legibench.files.writing import StrPath
from legibench.metrics.bootstrap import PAIR_LEVEL, ROUNDING, Estimate, Mask, nanmean
from legibench.metrics.columns import METRICS, SHOWN_IN
from legibench.models.download import short_name
from legibench.problems.manifests import SUITES, suites_inside
from legibench.ranking.board import Board, Warn, board_key, boards_of, describe_boards, search_runs, select_entries
from legibench.ranking.scores import WHOLE, Scores, View, pairs_of
from legibench.ranking.tables import Column, Table, caveats, metric_column, parts
from legibench.results.entry import Entry
from legibench.results.find import locate
from legibench.results.summary import Summary
from legibench.tracks.track import RETIRED


class Difference(NamedTuple):
    a: Estimate
    b: Estimate
    # A's minus B's.
    difference: Estimate


def shared_problems(teachers: Sequence[Scores]) -> Mask:
    return np.asarray(np.all([teacher.arrays.probed for teacher in teachers], axis=0))


@dataclass(frozen=True)
class Comparison:
    first: Scores
    second: Scores

    @cached_property
    def shared(self) -> Mask:
        return shared_problems([self.first, self.second])

    def of(self, name: str, view: View = WHOLE) -> Difference:
        """Compare one metric: accuracy and `fotu_all` on the whole suite, and any other on the shared problems."""
        only = None if name in ("accuracy", "fotu_all") else self.shared
        first, second = (teacher.estimate(name, view, only) for teacher in (self.first, self.second))
        if name == "fotu":
            return Difference(first, second, pairs_of([self.first, self.second], view).estimate(0, 1))
        span = METRICS[name].most - METRICS[name].least
        difference = self.first.draws(name, view, only) - self.second.draws(name, view, only)
        return Difference(first, second, difference.estimate(-span, span))

    @property
    def ahead(self) -> tuple[int, int]:
        """On how many of the shared problems each has the higher FOTU."""
        gaps = nanmean(self.first.arrays.values["fotu"] - self.second.arrays.values["fotu"], 1)[self.shared]
        return int((gaps > ROUNDING).sum()), int((gaps < -ROUNDING).sum())

    @property
    def leader(self) -> Scores | None:
        """The teacher with the higher FOTU, if the two can be told apart."""
        beats = pairs_of([self.first, self.second]).beats
        return self.first if beats[0, 1] else self.second if beats[1, 0] else None

    @property
    def caveats(self) -> list[str]:
        return caveats(Board([self.first, self.second]))

    @property
    def verdict(self) -> str:
        value, low, high = difference = self.of("fotu").difference
        problems = counted(int(self.shared.sum()), "shared problem")
        if self.first.arrays.traces_id == self.second.arrays.traces_id:
            return "These are results of the very same traces."
        if value is None or low is None or high is None:
            return f"There is no verdict: {problems} cannot give an interval, which takes two in each task."
        interval = f"a {PAIR_LEVEL:.0%} interval"
        if (leader := self.leader) is None:
            return (
                f"{self.first.name} and {self.second.name} cannot be told apart on {problems}: "
                f"the difference in FOTU is {value:+.3f}, with {interval} from {low:+.3f} to {high:+.3f}"
                f"{', but FOTU on all of their own problems does not agree' if difference.excludes_zero else ''}."
            )
        other, (least, most) = self.second if leader is self.first else self.first, sorted((abs(low), abs(high)))
        return (
            f"{leader.name} has a higher FOTU than {other.name} on {problems}: "
            f"by {abs(value):.3f}, with {interval} from {least:.3f} to {most:.3f}."
        )


def compare(
    first: StrPath, second: StrPath, track: str | None = None, suite: str | None = None, warn: Warn = lambda text: None
) -> Comparison:
    """Compare two teachers. Each is a scored run, an entry's folder, or an entry's name in `submissions/`.

    Of several boards that both are on, it takes the largest suite on one of today's tracks, and warns of the others.
    """
    ours, theirs = (of_one_teacher(locate(name), track, suite, warn) for name in (first, second))
    pairs = [(a, b) for a in ours for b in theirs if board_key(a) == board_key(b)]
    if not pairs:
        where = f"the first is on {describe_boards(ours)}, and the second on {describe_boards(theirs)}"
        fix = "score both with the same --track and --suite. Different rules or problems are never compared."
        raise LegibenchError(f"They share no board: {where}.", fix)
    # A suite that lies inside another one that they share, on the same track, would only compare fewer problems.
    whole = [pair for pair in pairs if not (pair[0].summary.partial or pair[1].summary.partial)] or pairs
    known = (entry.summary for entry, _ in whole if entry.summary.suite in SUITES)
    inside = {(summary.fingerprint, smaller) for summary in known for smaller in suites_inside(summary.suite)}
    pairs = [pair for pair in whole if (pair[0].summary.fingerprint, pair[0].summary.suite) not in inside]
    chosen, *others = sorted(pairs, key=lambda pair: preference(pair[0].summary))
    if others:
        warn(f"Both are also on {describe_boards([entry for entry, _ in others])}. Choose with --track and --suite.")
    (board,), errors = boards_of(chosen)
    if errors:
        raise ErrorList(errors)
    return Comparison(*board.scores)


def preference(summary: Summary) -> tuple[bool, int]:
    """Order the boards on which two teachers can be compared: today's tracks first, then the largest suite."""
    return summary.track in RETIRED, -summary.traces.get("problems", 0)


def of_one_teacher(path: Path, track: str | None, suite: str | None, warn: Warn) -> list[Entry]:
    entries = select_entries(search_runs([path])[0], [path], track, suite, warn, covered=True, all_versions=True)
    if len(slugs := {entry.slug for entry in entries}) > 1:
        raise LegibenchError(f"holds {len(slugs):,} teachers.", "name the folder of one.", path)
    return entries


def comparison_table(pair: Comparison) -> Table:
    lines = [(METRICS[name].label, name, WHOLE) for name in _compared(pair)]
    tasks = {task: View(task=task) for task in pair.first.tasks}
    students = {short_name(name): View(student=name) for name in pair.first.arrays.students}
    views = (tasks if len(tasks) > 1 else {}) | (students if len(students) > 1 else {})
    lines[1:1] = [(f"FOTU, {label}", "fotu", view) for label, view in views.items()]
    # Each row has its own number of digits.
    rows = [
        [label, *("\n".join(parts(cell, metric_column(name))).strip() for cell in pair.of(name, view))]
        for label, name, view in lines
    ]
    columns = [Column(key, label) for key, label in (("a", "A"), ("b", "B"), ("difference", "A − B"))]
    note = (
        f"Both were probed on {counted(int(pair.shared.sum()), 'problem')}: A has the higher FOTU on "
        f"{pair.ahead[0]:,} and B on {pair.ahead[1]:,}. The last two rows are of the whole suite. "
        f"Brackets hold 95% intervals, but {PAIR_LEVEL:.0%} for a difference in FOTU on the shared problems."
    )
    return Table("comparison", "Comparison", note, [Column("figure", "Figure"), *columns], rows)


def comparison_json(pair: Comparison) -> dict[str, Any]:
    def of(name: str, view: View = WHOLE) -> dict[str, Any]:
        return {key: estimate._asdict() for key, estimate in pair.of(name, view)._asdict().items()}

    summary, teachers = pair.first.entry.summary, {"a": pair.first, "b": pair.second}
    return {
        "track": summary.track,
        "suite": summary.suite,
        **{
            key: {"teacher": teacher.name, "ahead_on": ahead, "why_unranked": teacher.why_unranked}
            for (key, teacher), ahead in zip(teachers.items(), pair.ahead, strict=True)
        },
        "shared_problems": int(pair.shared.sum()),
        "leader": next((key for key, teacher in teachers.items() if teacher is pair.leader), None),
        "verdict": pair.verdict,
        "caveats": pair.caveats,
        **{name: of(name) for name in _compared(pair)},
        "fotu_by_task": {task: of("fotu", View(task=task)) for task in pair.first.tasks},
        "fotu_by_student": {name: of("fotu", View(student=name)) for name in pair.first.arrays.students},
    }


def _compared(pair: Comparison) -> list[str]:
    """List the metrics to compare. Backtracking is among them only if one judge counted for both."""
    has_one_judge = pair.first.arrays.judge is not None and pair.first.arrays.judge == pair.second.arrays.judge
    return [name for name in SHOWN_IN["comparison"] if name != "backtracking" or has_one_judge]
