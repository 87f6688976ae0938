"""Rewrites the tables of docs/results.md from the entries in submissions/. Run it after adding a teacher."""

import re
from collections.abc import Iterable, Iterator, Sequence
from math import comb
from pathlib import Path

import numpy as np
import pandas as pd

from legibench.metrics.bootstrap import Draws, Estimate
from legibench.metrics.correlation import MIN_TO_CORRELATE, spearman
from legibench.metrics.transfer import BINS, curve
from legibench.ranking.board import Board, open_boards
from legibench.ranking.render import markdown_text
from legibench.ranking.scores import Scores, View
from legibench.tracks.track import RETIRED

ROOT = Path(__file__).resolve().parents[1]
PAGE, SUBMISSIONS = ROOT / "docs/results.md", ROOT / "submissions"
# The paper's most accurate teacher, and one of its least legible.
WATCHED = "gpt-oss-120b"
TRACE = ["problem", "teacher"]
Row = dict[str, str]


def probes_of(teacher: Scores) -> pd.DataFrame:
    """A teacher's probes, each with the number of steps after which its trace has stated the answer, or NaN."""
    probes: pd.DataFrame = teacher.entry.table("probes.parquet").to_pandas().astype({"problem": str, "student": str})
    positions = dict(zip(teacher.problems.ids, teacher.arrays.values["answer_position"][:, 0], strict=True))
    stated_at = (probes["problem"].map(positions) * probes["n_steps"]).round()
    return probes.assign(teacher=teacher.entry.slug, stated_at=stated_at)


def without_copies(probes: pd.DataFrame) -> pd.DataFrame:
    """Drop the overflows of a retired track, which ran no student."""
    return probes[~probes["overflow"] | probes["window_start"].notna()]


def fotu_by(probes: pd.DataFrame, column: str) -> "pd.Series[float]":
    """Each trace's and student's FOTU, with `column` as a probe's outcome."""
    binned = probes.assign(bin=(BINS * probes["k"] + probes["n_steps"] - 1) // probes["n_steps"])
    groups = binned.groupby([*TRACE, "student"])
    fotus = {key: curve(rows["bin"].to_numpy(), rows[column].to_numpy(float))[1:].mean() for key, rows in groups}
    return pd.Series(fotus).rename_axis([*TRACE, "student"])


def blocked_f(values: "pd.Series[float]") -> tuple[float, int, int]:
    """The F statistic of teachers with problems as blocks, and its degrees of freedom. Cells may be missing."""
    table = pd.get_dummies(values.index.get_level_values("teacher"), dtype=float).set_index(values.index)
    table[" value"] = values
    within = (table - table.groupby("problem").transform("mean")).to_numpy()
    teachers, outcome = within[:, :-1], within[:, -1]
    effects, _, rank, _ = np.linalg.lstsq(teachers, outcome, rcond=1e-9)
    fitted, spare = teachers @ effects, len(values) - values.groupby("problem").ngroups - int(rank)
    return float((fitted**2).sum() / rank / (((outcome - fitted) ** 2).sum() / spare)), int(rank), spare


def shown(estimate: Estimate, digits: int = 3) -> str:
    value, low, high = estimate
    interval = "" if low is None else f" [{low:.{digits}f}, {high:.{digits}f}]"
    return "–" if value is None else f"{value:.{digits}f}{interval}"


def students_accuracy(board: Board, probes: pd.DataFrame) -> str:
    """The mean over a trace's probes, then over teachers, then over problems, which the interval resamples."""
    means = probes.groupby(TRACE)["correct"].mean().groupby("problem").mean().reindex(board.problems.ids)
    values, resamples = means.to_numpy(float), board.problems.resamples
    return shown(Draws(resamples.means(values)[:, 0], resamples.units(~np.isnan(values))[0]).estimate(0, 1), 2)


def across_teachers(first: Iterable[float | None], second: Iterable[float | None]) -> str:
    correlation = spearman(np.array(list(first), float), np.array(list(second), float))
    return "too few teachers" if correlation.teachers < MIN_TO_CORRELATE else shown(correlation.rho, 2)


def teacher_rows(board: Board) -> dict[str, Row]:
    ranks, rows = board.ranks(), {}
    accuracies = pd.Series({teacher.entry.slug: teacher.point("accuracy") for teacher in board.ranked})
    places = accuracies.round(9).rank(ascending=False, method="min")
    for teacher in (teacher for teacher in board.in_order() if teacher in board.ranked):
        slug = teacher.entry.slug
        rank, tie = ranks[slug], "=" if (places == places[slug]).sum() > 1 else ""
        rows[slug] = {
            "Teacher": markdown_text(teacher.name),
            "Accuracy": shown(teacher.estimate("accuracy")),
            "Rank by accuracy": f"{places[slug]:.0f}{tie}" if len(ranks) > 1 else "only teacher",
            "FOTU": shown(teacher.estimate("fotu")),
            "Rank by FOTU": f"{rank.place} ({rank.best}–{rank.worst})" if len(ranks) > 1 else "only teacher",
            "Tokens": f"{teacher.point('tokens'):,.0f}",
            "At 512 tokens": shown(teacher.estimate("at_512"), 2),
        }
    return rows


def board_rows(board: Board) -> Iterator[tuple[str, Row]]:
    """Each row of one board, with the name of its table."""
    teachers, count = teacher_rows(board), len(board.ranked)
    yield from (("teachers", row) for row in teachers.values())

    # A teacher's best rank is behind exactly those that beat it.
    differing = sum(rank.best - 1 for rank in board.ranks().values())
    standing = "{Rank by accuracy} by accuracy, {Rank by FOTU} by FOTU" if count > 1 else "only teacher"
    accuracies, fotus = ([teacher.point(name) for teacher in board.ranked] for name in ("accuracy", "fotu"))
    row = {
        "Teachers": str(count),
        "Pairs that differ": f"{differing or 'none'} of {comb(count, 2)}" if count > 1 else "one teacher",
        "Spearman of accuracy and FOTU": across_teachers(accuracies, fotus),
        WATCHED: standing.format_map(teachers[WATCHED]) if WATCHED in teachers else "not on it",
    }
    yield "differences", row

    probes = pd.concat(map(probes_of, board.ranked), ignore_index=True)
    read = without_copies(probes)
    stating = read[read["stated_at"].notna() & (read["k"] > 0)]
    row = {
        "No trace": students_accuracy(board, read[read["k"] == 0]),
        "Whole trace": students_accuracy(board, read[read["k"] == read["n_steps"]]),
        "Statement found": f"{stating.groupby(TRACE).ngroups} of {probes.groupby(TRACE).ngroups}",
        "Before it": students_accuracy(board, stating[stating["k"] < stating["stated_at"]]),
        "After it": students_accuracy(board, stating[stating["k"] >= stating["stated_at"]]),
    }
    yield "stated", row

    outcomes = read.pivot(index=[*TRACE, "k"], columns="student", values="correct").dropna().astype(float)
    first, second = (outcomes[student] for student in board.students)
    same, by_chance = (first == second).mean(), first.mean() * second.mean() + (1 - first.mean()) * (1 - second.mean())
    fotu = fotu_by(probes, "correct")
    by_trace = fotu.unstack("student")
    by_student = [[teacher.point("fotu", View(student=name)) for teacher in board.ranked] for name in board.students]
    row = {
        "Same outcome": f"{same:.0%}",
        "Cohen's kappa": f"{(same - by_chance) / (1 - by_chance):.2f}",
        "Spearman over traces": f"{by_trace.corr('spearman').to_numpy()[0, 1]:.2f}",
        "Spearman over teachers": across_teachers(*by_student),
    }
    yield "students", row

    if probes["gold_probability"].notna().all():
        both = [values.groupby(TRACE).mean() for values in (fotu, fotu_by(probes, "gold_probability"))]
        row = {"Correlation over traces": f"{both[0].corr(both[1]):.2f}"}
        for name, values in zip(("right or wrong", "probability"), both, strict=True):
            row[f"F by {name}"] = "{:.2f} ({}, {})".format(*blocked_f(values)) if count > 1 else "one teacher"
        yield "probability", row


def markdown(rows: Sequence[Row]) -> str:
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def rewritten(page: str, results: Sequence[Path]) -> str:
    """The page, with the text between each `<!-- name -->` and `<!-- end -->` made from these result folders."""
    # A result on several tasks is also on the board of each.
    boards = [board for board in open_boards(results) if board.ranked and len(board.tasks) == 1]
    tables: dict[str, list[Row]] = {}
    for board in sorted(boards, key=lambda board: (board.track in RETIRED, board.track, board.suite)):
        for name, row in board_rows(board):
            tables.setdefault(name, []).append({"Board": f"`{board.track}/{board.suite}`", **row})
    page = re.sub(
        r"(?s)<!-- (\w+) -->\n.*?<!-- end -->",
        lambda block: f"<!-- {block[1]} -->\n{markdown(tables[block[1]])}\n<!-- end -->",
        page,
    )
    used = sorted({teacher.entry.folder for board in boards for teacher in board.ranked})
    names = "".join(f"{folder.relative_to(SUBMISSIONS).as_posix()}\n" for folder in used)
    return re.sub(r"(?s)(?<=<!-- Made from:\n).*?(?=-->)", names, page)


def sources(page: str) -> list[Path]:
    """The result folders that a page was made from."""
    return [SUBMISSIONS / name for name in page.partition("<!-- Made from:")[2].partition("-->")[0].split()]


if __name__ == "__main__":
    PAGE.write_text(rewritten(PAGE.read_text(encoding="utf-8"), [SUBMISSIONS]), encoding="utf-8")
