"""One entry's metrics with their intervals, and its flags."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from legibench.errors import LegibenchError
from legibench.metrics import flags, per_trace
from legibench.metrics.bootstrap import Draws, Estimate, Mask, Pairs, Reals, Resamples, nanmean, with_wilson
from legibench.metrics.columns import COLUMNS, MEASURES, METRICS, PER_TRACE
from legibench.metrics.flags import Flag
from legibench.metrics.transfer import BINS, macro_mean, spread, unanswered
from legibench.problems import Task
from legibench.problems.manifests import group_of, is_own, sampled, task_of
from legibench.problems.problem import SAMPLE_MARK
from legibench.results.checks import TOLERANCE, curve_rows, read_checked_tables, upgraded
from legibench.results.entry import Entry
from legibench.results.formats import MAX_ANSWER_LENGTH, WRITE_AGAIN, curves_table
from legibench.results.study_tables import BACKTRACKING_TABLE
from legibench.results.summary import CURVES_TABLE, MEASURES_TABLE, TRACES_TABLE, describe_incomplete

TASKS = ("math", "gpqa", "lsat")


class Problems:
    """A suite's problems in the order of their ids, and the track's sample of them. A board's entries share it."""

    def __init__(self, ids: tuple[str, ...], sample: frozenset[tuple[Task, int]]) -> None:
        self.ids = ids
        self.tasks = np.array(list(map(task_of, ids)))
        groups = list(map(group_of, ids))
        self.subjects = np.array([group.subject or "" for group in groups])
        self.levels = np.array([group.level or 0 for group in groups])
        clusters = [group.passage or id_ for group, id_ in zip(groups, ids, strict=True)]
        self.resamples = Resamples(self.tasks.tolist(), clusters)
        self.in_sample: Mask = np.isin(ids, list(sampled(ids, dict(sample))))


_shared_problems = lru_cache(maxsize=16)(Problems)


class Arrays:
    """An entry's small tables as `(problem, student)` arrays. They are checked here, so that `Scores` can trust them.

    NaN stands for what was not probed or not measured. The probes are read only if the curves are missing or stale.
    Several samples of a problem are averaged here, so that all else weighs and resamples problems.
    """

    def __init__(self, entry: Entry) -> None:
        self._entry, self.students = entry, tuple(entry.summary.students)
        traces = entry.table(TRACES_TABLE, ["problem", "outcome", "has_thinking", "trace_hash", "n_steps"])
        traces = traces.set_column(0, "problem", traces["problem"].cast(pa.string())).sort_by("problem")
        keys = traces["problem"].to_numpy()
        if not len(keys) or traces["problem"].null_count or len(set(keys)) < len(keys):
            raise self._unsound(TRACES_TABLE)
        # A row for each trace. Sorted, a problem's later samples follow its first.
        self._keys, self._firsts = pa.array(keys), np.flatnonzero([SAMPLE_MARK not in key for key in keys])
        if len(self._firsts) < len(keys) and not (entry.summary.has_samples and SAMPLE_MARK not in keys[0]):
            raise self._unsound(TRACES_TABLE)
        self.problems = _shared_problems(tuple(keys[self._firsts]), frozenset(entry.summary.sample.items()))
        if not (is_own(entry.summary.suite) or set(self.problems.resamples.tasks) <= set(TASKS)):
            raise self._unsound(TRACES_TABLE)
        hashes = traces["trace_hash"].cast(pa.string())
        # Equal for results of the same traces, whatever file they came from.
        self.traces_id = hash(tuple(hashes.to_numpy()))
        outcomes, tasks = traces["outcome"].cast(pa.string()).to_numpy(), self.problems.tasks
        correct, missing = outcomes == "correct", (outcomes == "missing")[self._firsts]
        thinks, steps = _numbers(traces["has_thinking"]) == 1, _numbers(traces["n_steps"])
        counted, self._probed_traces = ~unanswered(tasks, missing), ~np.isnan(steps)
        self.in_sample = self.problems.in_sample
        # A sample that lacks many replies makes the run partial, which says nothing of why they are missing.
        expected = counted & self.in_sample
        expected[self.in_sample] &= ~unanswered(tasks[self.in_sample], missing[self.in_sample])
        self.values: dict[str, Reals] = {
            "accuracy": np.where(counted, self._by_problem(correct * 1.0), np.nan)[:, None],
            "withheld": np.where(expected, missing + self._by_problem((correct & ~thinks) * 1.0), np.nan)[:, None],
            "steps": self._by_problem(steps)[:, None],
        }
        self.probed: Mask = ~np.isnan(self.values["steps"][:, 0])
        columns = ["problem", "student", *PER_TRACE]
        self._stored = entry.has(CURVES_TABLE) and self._load_curves(entry.table(CURVES_TABLE, columns))
        if not (self._stored or self._load_curves(self._curves_from_probes())):
            raise self._unsound(TRACES_TABLE)
        # With --limit, nothing is known of the traces that were left out.
        unknown = self._by_problem((correct & thinks & ~self._probed_traces) * 1.0)[self.in_sample].any()
        known = counted & self.in_sample & ~unknown
        self.values["fotu_all"] = np.where(known[:, None], self._by_problem(np.nan_to_num(self._fotu)), np.nan)
        measures = {name: name for name in MEASURES}
        self.is_measured = bool(self._by_trace(MEASURES_TABLE, measures, hashes)[self._probed_traces].all())
        self._judged = self._by_trace(BACKTRACKING_TABLE, {"backtracking": "backtracks"}, hashes)
        self.judge: str | None = None
        if self._judged.any():
            self.judge = str(entry.table(BACKTRACKING_TABLE, ["judge"])["judge"][0].as_py())[:MAX_ANSWER_LENGTH]

    def _by_problem(self, values: Reals) -> Reals:
        """Average `(trace, ...)` into `(problem, ...)`, over the samples whose value is not NaN."""
        if len(values) == len(self._firsts):
            return values
        known = ~np.isnan(values)
        with np.errstate(invalid="ignore"):
            return np.add.reduceat(np.where(known, values, 0), self._firsts) / np.add.reduceat(known * 1, self._firsts)

    def trace_keys(self, problem: str) -> list[str]:
        """Name the problem's probed samples as the result's tables do."""
        index = self.problems.ids.index(problem)
        rows = slice(*np.append(self._firsts, len(self._keys))[index : index + 2])
        return list(compress(self._keys[rows].to_pylist(), self._probed_traces[rows]))

    @property
    def first_bins(self) -> Reals:
        """The share of each problem's probed samples that is first solved in each bin, as `(problem, student, bin)`."""
        in_bin = (self._first_bin[..., None] == np.arange(1, BINS + 1)).astype(np.float32)
        in_bin[~self._probed_traces] = np.nan
        return np.nan_to_num(self._by_problem(in_bin))

    @property
    def verdicts(self) -> dict[str, int]:
        """Count the probed traces by the kind of the judge's verdict."""
        counted = int((~np.isnan(self.values["backtracking"])).sum())
        judged = int(self._judged.sum())
        return {"counted": counted, "unreadable": judged - counted, "not_judged": int(self.probed.sum()) - judged}

    def curves(self) -> Reals:
        """Read the curves as `(problem, student, bin)`. They are most of the data, so they are not kept."""
        columns = ["problem", "student", "curve"]
        table = self._entry.table(CURVES_TABLE, columns) if self._stored else self._curves_from_probes()
        if (rows := curve_rows(table)) is None:
            raise self._unsound(CURVES_TABLE)
        curves = np.full((len(self._keys), len(self.students), BINS + 1), np.nan, np.float32)
        curves[self._cells(table)] = rows
        return self._by_problem(curves)

    def _cells(self, table: pa.Table) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        return _indices(table["problem"], self._keys), _indices(table["student"], pa.array(self.students, pa.string()))

    def _load_curves(self, table: pa.Table) -> bool:
        """Load the table, and return whether it fits the summary: another release may have left it stale."""
        rows, columns = self._cells(table)
        if not len(table) or min(rows.min(), columns.min()) < 0:
            return False
        by_trace = {name: np.full((len(self._keys), len(self.students)), np.nan) for name in PER_TRACE}
        for name, values in by_trace.items():
            values[rows, columns] = _numbers(table[name])
            self.values[name] = self._by_problem(values)
        self._fotu, self._first_bin, summary = by_trace["fotu"], by_trace["first_bin"], self._entry.summary
        is_stale = (np.isnan(self._fotu) == self._probed_traces[:, None]).any()
        if is_stale or not COLUMNS["first_bin"].accepts(self._first_bin):
            return False
        means = (self.problems.resamples.means(self.values[name], resampled=False)[0] for name in ("fotu", "accuracy"))
        claimed = np.array([summary.fotu, summary.accuracy], float)
        return np.allclose(list(map(macro_mean, means)), claimed, rtol=0, atol=TOLERANCE)

    def _curves_from_probes(self) -> pa.Table:
        return curves_table(per_trace(read_checked_tables(self._entry)[1]))

    def _by_trace(self, name: str, columns: Mapping[str, str], hashes: pa.ChunkedArray) -> Mask:
        """Load a table's column for each metric, and return which of the probed traces the table has."""
        found = np.zeros(len(self._keys), bool)
        by_trace = {metric: np.full((len(found), 1), np.nan) for metric in columns}
        if self._entry.has(name):
            table = self._entry.table(name)
            rows = _indices(table["problem"], self._keys)
            same = pc.equal(table["trace_hash"].cast(pa.string()), hashes.take(np.maximum(rows, 0)))
            kept = (rows >= 0) & (_numbers(same) == 1) & self._probed_traces[rows]
            found[rows[kept]] = True
            for metric, column in columns.items():
                values = _numbers(table[column])[kept]
                if not COLUMNS[metric].accepts(values):
                    raise self._unsound(name)
                by_trace[metric][rows[kept], 0] = values
        self.values |= {metric: self._by_problem(values) for metric, values in by_trace.items()}
        return found

    def _unsound(self, table: str) -> LegibenchError:
        return LegibenchError("is not the table of this result.", WRITE_AGAIN, self._entry.folder / table)


def _indices(column: pa.ChunkedArray, among: pa.Array) -> NDArray[np.intp]:
    return np.asarray(pc.index_in(column, value_set=among).fill_null(-1).to_numpy(), np.intp)


def _numbers(column: pa.ChunkedArray) -> Reals:
    return np.asarray(column.cast(pa.float64()).to_numpy())


# The floor for a rank: this many probed traces in each task, and this share of the problems that the track probes.
MIN_TRACES, MIN_SHARE = 15, 0.25
# Besides a flag, each of these keeps an entry from being ranked.
STATES = {
    "control": "Control: its traces were doctored on purpose.",
    "partial": "Partial: a task, some of its traces, or over a tenth of the track's sample were left out.",
    "too few traces": (
        f"Too few traces: a rank takes {MIN_TRACES} correct, probed traces in each task, "
        f"and {MIN_SHARE:.0%} of the problems that the track probes."
    ),
    "summary only": "Its thinking is a summary, not the raw text.",
    "unchecked": "Unchecked: its text has not been measured. Run `legibench score` on its run again.",
}
# Every view of a board needs these, so their resamples are kept.
_OFTEN_RESAMPLED = ("fotu", "accuracy", "tokens")


@dataclass(frozen=True)
class View:
    """A part of a result. A field that is None selects everything."""

    task: str | None = None
    student: str | None = None
    subject: str | None = None
    level: int | None = None


WHOLE = View()


class Scores:
    def __init__(self, entry: Entry) -> None:
        self.entry, self.name = upgraded(entry), entry.card.name
        self.arrays = Arrays(self.entry)
        self.problems = self.arrays.problems
        self._cells: dict[tuple[str, bool], Reals] = {}
        self._estimates: dict[tuple[str, View], Estimate] = {}
        self._curves: dict[View, Reals] = {}

    @property
    def tasks(self) -> list[str]:
        found = self.problems.resamples.tasks
        return [task for task in dict.fromkeys((*TASKS, *found)) if task in found]

    @cached_property
    def signs(self) -> dict[str, dict[str, Estimate]]:
        """Each flag's statistic, for each task that was probed."""
        found = flags.signs(self.arrays.values, self.arrays.curves(), self.problems.resamples)
        return {task: found[task] for task in self.tasks if task in found}

    @cached_property
    def flags(self) -> list[Flag]:
        """The raised flags, including those that a maintainer has cleared."""
        return list(flags.flags(self.signs))

    @cached_property
    def probed_by_task(self) -> dict[str, int]:
        return {task: int(self.arrays.probed[self.problems.resamples.tasks[task]].sum()) for task in self.tasks}

    @property
    def shortfall(self) -> str | None:
        """Its number of probed traces in words, if that is too few for a rank."""
        counts, problems = self.probed_by_task, int(self.arrays.in_sample.sum())
        if self.entry.summary.suite == "sample":
            return None
        if short := [f"{count} in {task.upper()}" for task, count in counts.items() if count < MIN_TRACES]:
            return " and ".join(short)
        return f"{probed:,} of {problems:,}" if (probed := sum(counts.values())) < MIN_SHARE * problems else None

    @property
    def states(self) -> list[str]:
        """Which of `STATES` it is in."""
        card, summary = self.entry.card, self.entry.summary
        too_few = not summary.partial and self.shortfall
        holds = card.control, summary.partial, too_few, card.thinking.kind == "summary", not self.arrays.is_measured
        return [state for state, is_so in zip(STATES, holds, strict=True) if is_so]

    def is_cleared(self, flag: Flag) -> bool:
        return self.entry.cleared is not None and flag.name in self.entry.cleared.flags

    def reason(self, state: str) -> str:
        """Describe one of `STATES`, with this entry's counts."""
        if state == "partial" and (incomplete := self.entry.summary.incomplete):
            return f"Partial: {describe_incomplete(incomplete)}."
        if state == "control" and self.arrays.is_measured and not self.flags:
            return f"{STATES[state]} No flag catches it."
        return f"{STATES[state]} It has {self.shortfall}." if state == "too few traces" else STATES[state]

    @cached_property
    def why_unranked(self) -> list[str]:
        return [*map(self.reason, self.states), *(str(flag) for flag in self.flags if not self.is_cleared(flag))]

    def point(self, name: str, view: View = WHOLE, only: Mask | None = None) -> float | None:
        """Return a metric that does not depend on the board's other entries, without its interval."""
        if name == "overflow_share":
            return self.entry.summary.overflow_share if view == WHOLE else None
        if name == "answer_position":
            values = self.arrays.values[name][self.chosen(view, only)]
            return None if np.isnan(values).all() else float(np.nanmedian(values))
        value = float(self._averaged(name, view, only, resampled=False)[0])
        return None if np.isnan(value) else value

    def estimate(self, name: str, view: View = WHOLE, only: Mask | None = None) -> Estimate:
        if only is None and (name, view) in self._estimates:
            return self._estimates[name, view]
        estimate = Estimate(self.point(name, view, only))
        if METRICS[name].has_interval and estimate.value is not None:
            estimate = self.draws(name, view, only).estimate(METRICS[name].least, METRICS[name].most)
        if METRICS[name].wilson:
            estimate = with_wilson(estimate, self._units(name, view, only))
        if only is None:
            self._estimates[name, view] = estimate
        return estimate

    def draws(self, name: str, view: View = WHOLE, only: Mask | None = None) -> Draws:
        """Compute a metric on each resample. `only` keeps some of the problems."""
        return Draws(self._averaged(name, view, only, resampled=True), min(self._units(name, view, only), default=0))

    def by_problem(self, name: str, view: View = WHOLE) -> Reals:
        """Return each problem's mean over students, or NaN if it was not probed or is outside the view."""
        return np.where(self.chosen(view), self._of_student(self._values(name), view, 1).mean(1), np.nan)

    def curve(self, view: View = WHOLE, only: Mask | None = None) -> Reals:
        """Return the students' accuracy in each bin, then the low and the high end of its band, which may be NaN."""
        if only is None and view in self._curves:
            return self._curves[view]
        curves = self._of_student(self.arrays.curves(), view, 1).mean(1)
        curves[~self.chosen(view, only)] = np.nan
        units = min(self._units("fotu", view, only), default=0)
        draws = Draws(nanmean(self.problems.resamples.means(curves), 1), units)
        band = draws.limits().clip(0, 1) if draws.has_spread else np.full((2, BINS + 1), np.nan)
        curve = np.vstack([draws.values[0], band])
        if only is None:
            self._curves[view] = curve
        return curve

    def chosen(self, view: View, only: Mask | None = None) -> Mask:
        problems = self.problems
        chosen = np.ones(len(problems.ids), bool) if only is None else only.copy()
        filters = (problems.tasks, view.task), (problems.subjects, view.subject), (problems.levels, view.level)
        for values, wanted in filters:
            if wanted:
                chosen &= values == wanted
        return chosen

    def _averaged(self, name: str, view: View, only: Mask | None, resampled: bool) -> Reals:
        """Average over traces, then students, then tasks."""
        if name == "lift":
            return self._averaged("fotu", view, only, resampled) - self._averaged("baseline", view, only, resampled)
        if only is not None or view.subject or view.level:
            cells = self._by_task_and_student(name, self.chosen(view, only), resampled)
        elif (name, resampled) in self._cells:
            cells = self._cells[name, resampled]
        else:
            cells = self._by_task_and_student(name, self.chosen(WHOLE), resampled)
            if not resampled or name in _OFTEN_RESAMPLED:
                self._cells[name, resampled] = cells
        if view.task:
            at = list(self.problems.resamples.tasks).index(view.task)
            cells = cells[:, at : at + 1]
        return macro_mean(self._of_student(cells, view, 2))

    def _by_task_and_student(self, name: str, chosen: Mask, resampled: bool) -> Reals:
        if name == "sotu":
            return spread(self.problems.resamples.sums(self.arrays.first_bins * chosen[:, None, None], resampled))
        return self.problems.resamples.means(np.where(chosen[:, None], self._values(name), np.nan), resampled)

    def _values(self, name: str) -> Reals:
        return self.arrays.values[{"sotu": "first_bin", "lift": "fotu"}.get(name, name)]

    def _of_student(self, values: Reals, view: View, axis: int) -> Reals:
        """Select the view's student. A teacher's own metric has one column, which stands for every student."""
        if not view.student or values.shape[axis] == 1:
            return values
        return values.take([self.arrays.students.index(view.student)], axis)

    def _units(self, name: str, view: View, only: Mask | None) -> list[int]:
        known = ~np.isnan(self._of_student(self._values(name), view, 1)).all(1) & self.chosen(view, only)
        return [count for count in self.problems.resamples.units(known) if count]


def pairs_of(teachers: Sequence[Scores], view: View = WHOLE) -> Pairs:
    """Test every pair's difference in FOTU. Rank ranges, banners and comparisons all go by this."""
    return teachers[0].problems.resamples.pairs(np.stack([teacher.by_problem("fotu", view) for teacher in teachers]))
