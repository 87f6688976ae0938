"""What the pages show of a board and its teachers."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import combinations, compress, product
from typing import Any, NamedTuple

from legibench.errors import LegibenchError
from legibench.grading.extract.boxes import find_boxes
from legibench.metrics.bootstrap import Estimate
from legibench.metrics.columns import HEADLINE, METRICS
from legibench.models.download import short_name
from legibench.problems import SUITES, manifest
from legibench.ranking import plots, render, tables
from legibench.ranking.board import Board, Rank
from legibench.ranking.comparison import Comparison, comparison_json, shared_problems
from legibench.ranking.overview import Overview
from legibench.ranking.plots import Plot
from legibench.ranking.scores import WHOLE, Scores, View
from legibench.ranking.tables import Table, parts
from legibench.ranking.trace_outcomes import ProblemText, TraceOutcomes, has_text, problem_texts, trace_outcomes
from legibench.studies.importance import IMPORTANCE_TABLE
from legibench.studies.importance.curves import Studied
from legibench.studies.importance.results import steps_plot, studied_in
from legibench.studies.report import study_tables
from legibench.traces.card import slugify
from legibench.traces.steps import maths_spans
from legibench.tracks.track import RETIRED


class Teacher:
    """One entry on one board. What needs its larger tables may raise `LegibenchError`."""

    def __init__(self, board: Board, scores: Scores, local: bool) -> None:
        self._board, self._scores, self._local = board, scores, local
        self.slug, self.name = scores.entry.slug, scores.name
        self.card, self.summary = scores.entry.card, scores.entry.summary
        self.origin, self.judge = tables.origin(scores), tables.verdicts(scores)
        self.made_by, self.source_licence = tables.MADE_BY[self.card.traces_by], tables.licence_of(self.card)
        self.counts = tables.teacher_counts(self.summary)
        # Why it has no rank, flags aside, in a word or two.
        self.states = scores.states

    @cached_property
    def notes(self) -> list[str]:
        """Why it has no rank, in sentences."""
        return tables.notes(self._scores)

    @cached_property
    def flags(self) -> dict[str, bool]:
        """By each raised flag's name, whether it has been cleared."""
        return {flag.name: self._scores.is_cleared(flag) for flag in self._scores.flags}

    @property
    def has_text(self) -> bool:
        return has_text(self._scores, self._local)

    def estimate(self, name: str, view: View = WHOLE) -> Estimate:
        return self._board.estimate(self._scores, name, view)

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        return {name: self.estimate(name) for name in METRICS}

    def breakdowns(self) -> dict[str, list[tuple[str, Estimate, int]]]:
        """Return the label, FOTU and number of traces of each part, under `task`, `student`, `level` and `subject`."""
        scores, found = self._scores, defaultdict(list)
        for kind, label, view in tables.views(self._board):
            traces = int((scores.arrays.probed & scores.chosen(view)).sum())
            found[kind].append((label, scores.estimate("fotu", view), traces))
        return found

    def curve(self) -> list[float]:
        return list(self._scores.curve()[0].tolist())

    def plots(self) -> tuple[Plot, Plot]:
        """Plot each student's transfer curve, and where each first succeeds."""
        students = {short_name(name): name for name in self._board.students}
        return plots.student_curves_plot(self._scores, students), plots.first_success_plot(self._scores, students)

    def study_tables(self) -> list[Table]:
        return study_tables([self._scores])

    @property
    def probed(self) -> set[str]:
        """The ids of the problems on which it was probed."""
        return set(compress(self._scores.problems.ids, self._scores.arrays.probed))

    def trace(self, problem: str) -> TraceOutcomes:
        studied = self._studied.get(problem)
        return trace_outcomes(
            self._scores, problem, studied.advantages_between if studied else lambda ends: (), self._local
        )

    def steps_plot(self, problem: str) -> Plot | None:
        """Plot the importance of a trace's steps, if that has been studied."""
        if (trace := self._studied.get(problem)) is None:
            return None
        answer = "a wrong" if trace.wrong else "the correct"
        return steps_plot(trace, f"{plots.plot_text(self.name)}, with {answer} answer")

    @cached_property
    def _studied(self) -> dict[str, Studied]:
        with suppress(LegibenchError):  # A trace can be shown without its study.
            if self._scores.entry.has(IMPORTANCE_TABLE):
                return {trace.problem: trace for trace in studied_in(self._scores.entry)}
        return {}


class Row(NamedTuple):
    teacher: Teacher
    rank: Rank | None
    # Only the headline metrics have their intervals here.
    estimates: dict[str, Estimate]


class Pair(NamedTuple):
    """Two teachers' verdict, with the numbers of shared problems on which `first` is ahead and behind."""

    verdict: str
    # Whether they can be told apart. Then `first` is the leader.
    is_clear: bool
    first: str
    ahead: int
    behind: int


class GroupComparison(NamedTuple):
    pairs: list[Pair]
    # The number of problems that all the teachers got right. All below is of those, but for accuracy.
    shared: int
    estimates: dict[Teacher, dict[str, Estimate]]
    plot: Plot | None


class BoardProblem(NamedTuple):
    task: str
    subject: str
    level: int
    upstream_ids: tuple[str, ...]
    text: ProblemText | None


class BoardSlot:
    """A track and a suite, with their board if they have an entry. Plots and comparisons need one."""

    def __init__(self, id_: str, track: str, suite: str, board: Board | None = None, local: bool = False) -> None:
        self.id, self.track, self.suite, self._board, self._local = id_, track, suite, board, local
        self.tasks = board.tasks if board else []
        # Each student's short name, by its full one.
        self.students = {name: short_name(name) for name in board.students} if board else {}
        self._teachers = {scores.entry.slug: Teacher(board, scores, local) for scores in board.scores} if board else {}
        self.is_empty = board is None
        # All but the controls, in no particular order.
        self.models = [teacher for teacher in self._teachers.values() if not teacher.card.control]
        self.contents, self.is_retired = tables.CONTENTS.get(suite, "your own problems"), track in RETIRED
        self._rows: dict[View, list[Row]] = {}

    @cached_property
    def teachers(self) -> list[Teacher]:
        """In the ranking's order. That takes every entry's flags, which are slow to judge on a large board."""
        return [self._teachers[scores.entry.slug] for scores in self._board.in_order()] if self._board else []

    @cached_property
    def caveats(self) -> list[str]:
        return tables.caveats(self._board) if self._board else []

    @property
    def about_sample(self) -> str | None:
        return tables.about_sample(self._board.scores[0]) if self._board else None

    def teacher(self, name: object) -> Teacher | None:
        """Find an entry by its slug, or by its name as it is shown."""
        if not isinstance(name, str) or not name.strip():
            return None
        return self._teachers.get(name) or self._teachers.get(slugify(name))

    def task(self, name: object) -> str | None:
        return next((task for task in self.tasks if task.casefold() == str(name).strip().casefold()), None)

    def student(self, name: object) -> str | None:
        """Find a student's full name by that or by its short one, in any case."""
        students = {key.casefold(): full for full, short in self.students.items() for key in (full, short)}
        return students.get(str(name).strip().casefold())

    def view(self, task: object = None, student: object = None) -> View:
        """Narrow the board down to a task and a student. One that it lacks, or that is its only one, is ignored."""
        return View(
            self.task(task) if len(self.tasks) > 1 else None, self.student(student) if len(self.students) > 1 else None
        )

    def row(self, teacher: Teacher, view: View = WHOLE) -> Row:
        """Return a teacher's rank, and the headline metrics alone."""
        rank = teacher._board.ranks(view).get(teacher.slug)
        return Row(teacher, rank, {name: teacher.estimate(name, view) for name in HEADLINE})

    def ranked(self, view: View = WHOLE) -> list[Row]:
        rows = (self.row(teacher, view) for teacher in self.teachers)
        return sorted((row for row in rows if row.rank), key=lambda row: row.rank.place if row.rank else 0)

    def rows(self, view: View = WHOLE) -> list[Row]:
        """Return every entry's row, with every metric."""
        if (board := self._board) and view not in self._rows:
            rows = [self.row(self._teachers[scores.entry.slug], view) for scores in board.in_order(view)]
            for row, name in product(rows, (name for name in METRICS if name not in HEADLINE)):
                row.estimates[name] = Estimate(board.point(row.teacher._scores, name, view))
            self._rows[view] = rows
        return self._rows.get(view, [])

    def no_difference(self, view: View) -> str | None:
        """Return a warning if no two ranked teachers can be told apart."""
        return tables.no_difference(self._board, view) if self._board else None

    def records(self, view: View = WHOLE) -> list[dict[str, Any]]:
        """Return every row and column of the ranking."""
        return render.to_records(tables.full_ranking(self._board, view)) if self._board else []

    def csv(self, view: View = WHOLE) -> str:
        return render.to_csv(tables.full_ranking(self._board, view)) if self._board else ""

    def plots(self, teachers: Sequence[Teacher], view: View) -> tuple[Plot, Plot, Plot]:
        """Plot some teachers' transfer curves, their accuracy against FOTU, and their length against FOTU."""
        board, scores = teachers[0]._board, [teacher._scores for teacher in teachers]
        curves = plots.curves_plot(scores, view, board=board)
        return curves, plots.accuracy_plot(board, scores, view), plots.length_plot(board, scores, view)

    def compare(self, teachers: Sequence[Teacher], metrics: Sequence[str]) -> GroupComparison:
        scores, pairs = [teacher._scores for teacher in teachers], []
        for pair in (Comparison(first, second) for first, second in combinations(scores, 2)):
            leader, (ahead, behind) = pair.leader, pair.ahead
            counts = (behind, ahead) if leader is pair.second else (ahead, behind)
            pairs.append(Pair(pair.verdict, bool(leader), (leader or pair.first).name, *counts))
        shared = shared_problems(scores)
        estimates = {
            teacher: {name: teacher._scores.estimate(name, only=shared) for name in metrics}
            | {"accuracy": teacher._scores.estimate("accuracy")}
            for teacher in teachers
        }
        plot = plots.curves_plot(scores, only=shared, board=self._board) if shared.any() else None
        return GroupComparison(pairs, int(shared.sum()), estimates, plot)

    def compare_json(self, first: Teacher, second: Teacher) -> dict[str, Any]:
        """Compare two teachers as `legibench compare --json` does."""
        return comparison_json(Comparison(first._scores, second._scores))

    @cached_property
    def problems(self) -> dict[str, BoardProblem]:
        """The problems on which any teacher was probed or studied, by id."""
        if not self._board:
            return {}
        suite, texts = self._board.problems, problem_texts(self._board, self._local)
        listed = manifest(self.suite).problems if self.suite in SUITES else ()
        upstream = {problem.id: problem.upstream_ids for problem in listed}
        used = {id_ for teacher in self.teachers for id_ in (*teacher.probed, *teacher._studied)}
        return {
            id_: BoardProblem(str(task), str(subject), int(level), upstream.get(id_, ()), texts.get(id_))
            for id_, task, subject, level in zip(suite.ids, suite.tasks, suite.subjects, suite.levels, strict=True)
            if id_ in used
        }

    def problem_id(self, name: str) -> str | None:
        """Find one of `problems` by our id or by its source's."""
        names = name.strip(), f"gpqa-{name.strip()}"
        return next(
            (id_ for id_, found in self.problems.items() if id_ in names or names[0] in found.upstream_ids), None
        )


class OverviewRow(NamedTuple):
    teacher: Teacher
    # Its rank and its mean FOTU, if it has a rank on every task.
    overall: tuple[Rank, Estimate] | None
    by_task: dict[str, Row]


class FrontPage:
    """One track's real teachers, on a board for each task that has any."""

    def __init__(self, overview: Overview, slots: Mapping[Board, BoardSlot]) -> None:
        self._overview, self.track = overview, overview.track
        self.boards = {task: slots[board] for task, board in overview.boards.items()}

    @property
    def caveats(self) -> list[str]:
        """Each caveat once, after the tasks that it holds for unless that is all of them."""
        tasks = defaultdict(list)
        for task, board in self.boards.items():
            for caveat in board.caveats:
                tasks[caveat].append(task.upper())
        return [text if len(on) == len(self.boards) else f"{' and '.join(on)}: {text}" for text, on in tasks.items()]

    @cached_property
    def rows(self) -> list[OverviewRow]:
        rows = []
        for slug, results in self._overview.teachers.items():
            by_task = {task: self.boards[task].row(self.boards[task]._teachers[slug]) for task in results}
            rows.append(OverviewRow(next(iter(by_task.values())).teacher, self._overview.overall.get(slug), by_task))
        return rows


def metric_parts(estimate: Estimate, name: str) -> tuple[str, str]:
    """Format a metric's value and its interval."""
    return parts(estimate, tables.metric_column(name))


def formula_spans(text: str) -> list[tuple[int, int]]:
    """Find the start and end of each formula, in order. They may overlap."""
    # Teachers often leave a box outside any delimiters.
    boxes = ((box.start, box.end) for box in find_boxes(text) if text[box.start] == "\\")
    return sorted([*maths_spans(text), *boxes])
