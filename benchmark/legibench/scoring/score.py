"""`score`: from runs' traces to their results. The command, the function, the queue and `verify` all come here."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import Any, overload

import pandas as pd
import pyarrow as pa

from legibench import progress
from legibench.errors import LegibenchError, check_positive, check_type, counted
from legibench.files.writing import StrPath, check_folder, sha256
from legibench.grading import GRADER_VERSION
from legibench.problems import Suite, Task
from legibench.problems.manifests import is_own, sampled
from legibench.results.outcomes import Attempt, ProbedTrace, Teacher, read_teacher
from legibench.results.summary import PROBES_TABLE, Summary, result_folder, write_results
from legibench.scoring import measures
from legibench.scoring.backlog import Batch, Cost, estimate_missing, probe_missing
from legibench.scoring.backlog import Compute as Compute
from legibench.scoring.measures import measure_redundancy, measures_table
from legibench.scoring.prober import Work
from legibench.scoring.store import Shard, Store, open_store
from legibench.traces.own_problems import keep_own_suite
from legibench.traces.reader import Duplicates, Reading
from legibench.traces.run import Run, keep_private, open_run, suite_for
from legibench.traces.steps import SPLITTER_VERSION
from legibench.tracks.track import Track, load_track
from legibench.version import __version__


@dataclass(frozen=True)
class Result:
    summary: Summary
    probes: pd.DataFrame = field(repr=False)
    folder: Path


@overload
def score(run: StrPath, track: StrPath = ..., suite: StrPath | None = ..., **options: Any) -> Result: ...
@overload
def score(run: list[StrPath], track: StrPath = ..., suite: StrPath | None = ..., **options: Any) -> list[Result]: ...
def score(  # type: ignore[misc]  # The overloads do not repeat the keywords.
    run: StrPath | list[StrPath],
    track: StrPath = "cpu",
    suite: StrPath | None = None,
    *,
    engine: str | None = None,
    limit: int | None = None,
    out: StrPath | None = None,
    problem_field: str = "problem",
    response_field: str = "response",
    duplicates: Duplicates = "error",
    workers: int | None = None,
    ray_address: str | None = None,
    cache_gb: float | None = None,
    base_url: str | Sequence[str] | None = None,
    api_key_env: str | None = None,
) -> Result | list[Result]:
    """Probe a run folder or a traces file, doing only what earlier calls have not, and write its results.

    The arguments are those of `legibench score`. `suite` defaults to the card's, or else to the one that fits the rows.
    A list of runs gives a list of results, and each student is loaded once.
    """
    paths = list(run) if isinstance(run, list | tuple) else [run]
    for path in paths:
        wanted = "the path of a run, or of a JSON Lines file that you have saved the rows to"
        check_type(str | PathLike, wanted, run=path)
    check_type(str | PathLike, "a track's name, or the path of its file", track=track)
    check_type(str | PathLike | None, "a suite's name, or the path of a file of problems", suite=suite)
    check_type(str | PathLike | None, "a folder's path", out=out)
    check_type(str, "a field's name", problem_field=problem_field, response_field=response_field)
    check_type(str | None, "text, or None", engine=engine, ray_address=ray_address)
    check_type(Integral | None, "a whole number, or None", limit=limit, workers=workers)
    check_type(Real | None, "a number, or None", cache_gb=cache_gb)
    reading = Reading(problem_field, response_field, duplicates)
    compute = Compute(engine, workers, ray_address, cache_gb, base_url, api_key_env)
    options = Options(track, suite, reading, limit, compute)
    results = []
    for scored in score_runs(open_runs(paths, out), options):
        for warning in (*scored.warnings, *scored.unmeasured):
            warnings.warn(str(warning), stacklevel=2)
        if outside := scored.summary.outside_suite:
            text = f"Set aside {counted(outside, 'row')} outside the suite {scored.summary.suite}."
            warnings.warn(text, stacklevel=2)
        results.append(Result(scored.summary, scored.probes(), scored.folder))
    return results if isinstance(run, list | tuple) else results[0]


@dataclass(frozen=True)
class Options:
    track: StrPath | Track
    suite: StrPath | Suite | None = None
    reading: Reading = field(default_factory=Reading)
    limit: int | None = None
    compute: Compute = field(default_factory=Compute)
    shard: Shard | None = None


@dataclass(frozen=True)
class Scored:
    """A run's result, as it was written to `folder`."""

    summary: Summary
    folder: Path
    # About the rows of the traces file.
    warnings: list[str]
    unmeasured: list[LegibenchError]

    def probes(self) -> pd.DataFrame:
        return pd.read_parquet(self.folder / PROBES_TABLE)


def open_runs(paths: Sequence[StrPath], out: StrPath | None = None) -> list[Run]:
    """Open runs that are to be scored together. Each needs a folder of its own."""
    if not paths:
        raise LegibenchError("The list of runs is empty.", "name at least one.")
    if out and len(paths) > 1:
        raise LegibenchError("--out holds the work of one run.", "leave it out, and each run keeps its own.")
    runs: dict[Path, Run] = {}
    for run in (open_run(path, out) for path in paths):
        if runs.setdefault(run.folder.resolve(), run) is not run:
            fix = "name each run once, and rename a file that differs from another only in its extension."
            raise LegibenchError("two of the runs keep their work in this folder.", fix, run.folder)
    return list(runs.values())


def score_runs(runs: Sequence[Run], options: Options, *, merge: bool = False) -> list[Scored]:
    """Probe what the runs' stores lack and write their results. With `merge`, no model runs."""
    with _open_all(runs, options) as scorings:
        return score_opened(scorings, None if merge else options.compute)


def score_opened(scorings: Sequence["Scoring"], compute: Compute | None) -> list[Scored]:
    """Do as `score_runs`, for a caller that has opened the runs to choose their traces. No `compute`, no model."""
    if compute:
        _fill_stores(scorings, compute)
    return [
        Scored(scoring.summarise(), scoring.folder, scoring.teacher.warnings, scoring.unmeasured)
        for scoring in scorings
    ]


def score_shard(runs: Sequence[Run], options: Options) -> list["Scoring"]:
    """Probe each run's part of `options.shard` into a store of its own, and write no results."""
    with _open_all(runs, options) as scorings:
        _fill_stores(scorings, options.compute)
        return scorings


def estimate_runs(runs: Sequence[Run], options: Options) -> list[list[Cost]]:
    """Return, for each run, the cost of what each student has left."""
    with _open_all(runs, options) as scorings:
        progress.update("Counting the work and timing a trial", 0)
        return [estimate_missing(scoring.track, scoring.batch(), options.compute) for scoring in scorings]


def _fill_stores(scorings: Sequence["Scoring"], compute: Compute) -> None:
    probe_missing(scorings[0].track, [scoring.batch() for scoring in scorings], compute)
    load_encoder = cache(measures.sentence_encoder)
    for scoring in scorings:
        with scoring.optional("Redundancy was not measured"):
            measure_redundancy(scoring.attempts, scoring.teacher, scoring.store, load_encoder)


@dataclass(frozen=True)
class _Works(Sequence[Work]):
    """Reads each trace's thinking when it is asked for, so that memory does not grow with the run."""

    teacher: Teacher
    attempts: Sequence[Attempt]

    def __len__(self) -> int:
        return len(self.attempts)

    def __getitem__(self, index: int) -> Work:  # type: ignore[override]  # No slices.
        attempt = self.attempts[index]
        return Work(str(attempt.trace_hash), attempt.problem, self.teacher.thinking(attempt))


@dataclass(frozen=True)
class Scoring:
    """A run that has been read, checked and locked, on one track and suite."""

    run: Run
    track: Track
    suite: Suite
    teacher: Teacher
    traces_sha256: str
    # The traces to probe: all of the track's sample that can be, or those within the limit and the shard.
    attempts: list[Attempt]
    store: Store
    # None also where a limit was given that leaves no trace out.
    limit: int | None
    # Why the traces' text could not be measured. The transfer metrics do not depend on that.
    unmeasured: list[LegibenchError] = field(default_factory=list)

    @property
    def folder(self) -> Path:
        return result_folder(self.run.folder, self.track.name, self.suite.name, self.limit)

    def batch(self) -> Batch:
        distinct = {attempt.trace_hash: attempt for attempt in self.attempts}  # Identical samples are probed once.
        return Batch(self.store.on_track(self.track.fingerprint), _Works(self.teacher, list(distinct.values())))

    def missing(self) -> list[Attempt]:
        """Return the traces that some student has not probed."""
        store = self.store.on_track(self.track.fingerprint)
        done = set.intersection(*(store.done(student.name) for student in self.track.students))
        return [attempt for attempt in self.attempts if attempt.trace_hash not in done]

    def summarise(self) -> Summary:
        """Write the results from the store. No model runs."""
        if missing := self.missing():
            raise LegibenchError(
                f"the students have not probed {len(missing):,} of {counted(len(self.attempts), 'trace')} "
                f"({self._where(missing)}). All finished work is kept in {self.store.path}.",
                "give --merge the same --limit, --track and --suite as the shards had, and run any shard that did not "
                "finish; or run `legibench score` without --merge to do the rest here.",
                self.run.folder,
            )
        return write_results(
            self.folder,
            self.suite.ids,
            self.teacher.attempts,
            self._stored_probes(),
            self.measures(),
            teacher=self.run.card.name,
            traces_sha256=self.traces_sha256,
            track=self.track.name,
            fingerprint=self.track.fingerprint,
            suite=self.suite.name,
            suite_fingerprint=self.suite.fingerprint,
            students={student.name: student.revision for student in self.track.students},
            grader_version=GRADER_VERSION,
            splitter_version=SPLITTER_VERSION,
            legibench_version=__version__,
            stride=self.track.stride,
            max_probes=self.track.max_probes,
            sample=_sample(self.track, self.suite),
            limit=self.limit,
            outside_suite=self.teacher.outside_suite,
        )

    def measures(self) -> pa.Table | None:
        """Return the table of text measures, or None if the tokenizer that counts tokens cannot be had."""
        with self.optional("Lengths and flags were not measured, so the result has no rank"):
            return measures_table(self.attempts, self.teacher, self.store)
        return None

    @contextmanager
    def optional(self, consequence: str) -> Iterator[None]:
        """Record an error and go on: an offline machine may have the students, and not the models that measure text."""
        try:
            yield
        except LegibenchError as error:
            fix = f"{error.fix} Then run the same command: the students do not run again."
            self.unmeasured.append(LegibenchError(f"{consequence}: {error.what}", fix))

    def _stored_probes(self) -> Iterator[tuple[Attempt, ProbedTrace]]:
        """Yield the probes in a fixed order. Any that another grader or gold answer graded are graded again."""
        store = self.store.on_track(self.track.fingerprint)
        for attempt in self.attempts:
            for student in self.track.students:
                stored = store.get(student.name, str(attempt.trace_hash))
                if (probed := stored.graded(attempt.problem)) is not stored:
                    store.put(probed)
                yield attempt, probed

    def _where(self, missing: list[Attempt]) -> str:
        if len(self.store.shard_counts) != 1:
            return f"the first is {missing[0].problem.id}"
        (count,) = self.store.shard_counts
        indexes = sorted({Shard.of(str(attempt.trace_hash), count).index for attempt in missing})
        return "unfinished shards: " + ", ".join(f"{index}/{count}" for index in indexes)


def _sample(track: Track, suite: Suite) -> dict[Task, int]:
    """A track's sample is of the frozen suites. A user's own problems are all probed."""
    return {} if is_own(suite.name) else track.sample


@contextmanager
def _open_all(runs: Sequence[Run], options: Options) -> Iterator[list[Scoring]]:
    with ExitStack() as stack:
        scorings = []
        for run in runs:
            opened = open_scoring(run, options.track, options.suite, options.reading, options.limit, options.shard)
            scorings.append(stack.enter_context(opened))
            for warning in scorings[-1].teacher.warnings:
                progress.log(f"Warning: {warning}")
        yield scorings


@contextmanager
def open_scoring(
    run: Run,
    track: StrPath | Track,
    suite: StrPath | Suite | None,
    reading: Reading | None = None,
    limit: int | None = None,
    shard: Shard | None = None,
) -> Iterator[Scoring]:
    """Check the whole input, with no model loaded and nothing written; then lock the run and open its store."""
    check_positive(limit=limit)
    check_folder(run.folder)
    reading = reading or Reading()
    track = track if isinstance(track, Track) else load_track(track)
    suite = suite if isinstance(suite, Suite) else suite_for(run, suite, reading.problem_field)
    with read_teacher(run, suite, reading, samples=True) as teacher:
        sample = sampled(suite.ids, _sample(track, suite))
        if not (eligible := teacher.to_probe(among=sample)):
            raise LegibenchError(
                f"{track.name} probes only the first {len(sample):,} problems of {suite.name}, and none of those has a "
                "correct trace with thinking here.",
                "add replies to those, which the column `order` of `legibench download --out DIR` shows; or use a "
                "track with no `sample` (docs/tracks.md).",
                run.traces,
            )
        limit = int(limit) if limit and limit < len(eligible) else None
        attempts, digest = teacher.to_probe(limit, sample), sha256(run.traces)
        keep_private(run.folder, suite.problems)
        with open_store(run.folder, shard=shard) as store:
            keep_own_suite(run.folder, suite)
            if shard:
                attempts = [attempt for attempt in attempts if shard.owns(str(attempt.trace_hash))]
                store.take_earlier_work(track.fingerprint, {str(attempt.trace_hash) for attempt in attempts})
            yield Scoring(run, track, suite, teacher, digest, attempts, store, limit)
