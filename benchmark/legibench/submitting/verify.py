"""What a maintainer does with an entry: verify a seeded sample of its probes, and clear its flags."""

import random
import secrets
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal

import pandas as pd

from legibench.errors import ErrorList, LegibenchError, check_positive, printable
from legibench.files.records import Record
from legibench.files.writing import scratch_folder, sha256
from legibench.grading import GRADER_VERSION, grade_problem
from legibench.metrics import per_trace
from legibench.metrics.columns import COLUMNS
from legibench.metrics.flags import Flag
from legibench.models.engines import check_engine
from legibench.ranking.scores import Scores
from legibench.results.checks import TRACE_KEY, built_in_track, read_tables, result_errors
from legibench.results.entry import CLEARED, MAX_REASON_LENGTH, Cleared, Entry
from legibench.results.find import locate, one_entry
from legibench.results.formats import MAX_ANSWER_LENGTH, copy_file, traces_table, write_record
from legibench.results.summary import MEASURES_TABLE
from legibench.scoring.score import Compute, Scoring, open_scoring, score_opened
from legibench.submitting.submit import pack
from legibench.traces.card import write_card
from legibench.traces.run import CARD, TRACES, Run
from legibench.traces.steps import split_steps
from legibench.tracks.track import BOX

SAMPLE = 20
# Greedy outcomes agree on at least this share of probes across engines and devices.
AGREEMENT = 0.98
# A short trace has few probes and a whole trace's weight, so edits within that share could still move FOTU.
FOTU_EXCESS = 0.02
# A cosine near the threshold may fall on either side of it on another device.
REDUNDANCY_GAP = 0.02
# The mean difference in the gold's probability, and the share of probes that may have one on one side only.
PROBABILITY_GAP, ONE_SIDED = 0.02, 0.25


class Verification(Record):
    format: Literal[1] = 1
    entry: str
    passed: bool
    failures: list[str]
    seed: int
    # The rest is unset if the entry failed before any model ran.
    problems: tuple[str, ...] = ()
    probes: int = 0
    agreement: float | None = None
    # Means over the sampled traces and the students.
    claimed_fotu: float | None = None
    rescored_fotu: float | None = None


def verify(
    path: Path, traces: Path | None = None, sample: int = SAMPLE, seed: int | None = None, engine: str | None = None
) -> Verification:
    """Check everything that needs no model, then probe `sample` traces anew, in an empty store.

    Without a `seed` a fresh one is drawn: a submitter who knew the sample could edit all the rest.
    """
    seed = secrets.randbelow(10**9) if seed is None else seed
    entry, compute = one_entry(path), Compute(engine)
    track = built_in_track(entry)
    track.check_can_probe()
    check_positive(sample=sample)
    traces = _find_traces(entry, traces)
    check_engine("torch")
    outcomes, probes = tables = read_tables(entry)

    def failed(failures: list[str]) -> Verification:
        return Verification(entry=entry.label, passed=False, failures=failures, seed=seed)

    if errors := result_errors(entry, track, tables):
        return failed([printable(error.what) for error in ErrorList(errors).parts()])
    with scratch_folder() as scratch:
        _check_they_are_its_traces(entry, traces, scratch)
        with open_scoring(Run(entry.card, traces, scratch), track, entry.summary.suite) as scoring:
            if failures := [*_teacher_failures(scoring, outcomes), *_grade_failures(scoring, probes)]:
                return failed(failures)
            probed = set(probes["problem"])
            pool = [attempt for attempt in scoring.attempts if attempt.problem.id in probed]
            if not pool:
                return failed(["none of the probed traces is correct here."])
            if failures := list(_measure_failures(entry, replace(scoring, attempts=pool))):
                return failed(failures)
            scoring = replace(scoring, attempts=random.Random(seed).sample(pool, min(sample, len(pool))))
            (scored,) = score_opened([scoring], compute)
            return _compare(entry, seed, probes, scored.probes(), scoring)


def _find_traces(entry: Entry, traces: Path | None) -> Path:
    if entry.summary.grader_version != GRADER_VERSION:
        cause = f"was graded by grader {entry.summary.grader_version}, and this is grader {GRADER_VERSION}."
        raise LegibenchError(cause, "have its run regraded with the same legibench, and submitted again.", entry.folder)
    if (traces := traces or entry.traces_file) is None:
        fix = "get them from the submitter, or from where the card says, and pass --traces FILE."
        raise LegibenchError("its traces are not available.", fix, entry.folder)
    if not traces.is_file():
        raise LegibenchError("is not a file.", f"give the {TRACES} that the entry was made from.", traces)
    return traces


def _check_they_are_its_traces(entry: Entry, traces: Path, scratch: Path) -> None:
    """Accept the rebuilt rows that the entry names, or the raw file that they came from."""
    if sha256(traces) == entry.summary.traces_sha256:
        return
    write_card(scratch / "raw" / CARD, entry.card)
    copy_file(traces, scratch / "raw" / TRACES)
    rebuilt = pack(scratch / "raw", scratch / "rebuilt", entry.summary.suite)
    if rebuilt.card.traces_sha256 != entry.summary.traces_sha256:
        cause = f"is not the file that {entry.label} was scored on: the SHA-256 differs."
        raise LegibenchError(cause, "ask the submitter for the file that the entry's summary names.", traces)


def _teacher_failures(scoring: Scoring, claimed: pd.DataFrame) -> Iterator[str]:
    probed = set(claimed["problem"][claimed["n_steps"].notna()])
    attempts = [attempt for attempt in scoring.attempts if attempt.problem.id in probed]
    n_steps = {attempt.problem.id: len(split_steps(scoring.teacher.thinking(attempt))) for attempt in attempts}
    ours = traces_table(scoring.suite.ids, scoring.teacher.attempts, n_steps).to_pandas().set_index("problem")
    theirs = claimed.set_index("problem").reindex(ours.index)
    differs = ((ours.astype(object) != theirs.astype(object)) & (ours.notna() | theirs.notna())).any(axis=1)
    # Whether the grader runs out of time depends on the machine.
    timed_out = differs & ((ours["outcome"] == "timeout") | (theirs["outcome"] == "timeout"))
    if timed_out.mean() <= 1 - AGREEMENT:
        differs &= ~timed_out
    if differs.any():
        first = differs.idxmax()
        yield f"the traces give the teacher other results on {differs.sum():,} problems (the first is {first})."


def _grade_failures(scoring: Scoring, probes: pd.DataFrame) -> Iterator[str]:
    """Grade every stored answer again, so that an edited grade is found wherever it is."""
    problems = {attempt.problem.id: attempt.problem for attempt in scoring.teacher.attempts}
    graded = probes[probes["status"].isin(["correct", "wrong"])].drop_duplicates(["problem", "answer", "correct"])
    wrong = []
    for name, answer, correct in zip(graded["problem"], graded["answer"], graded["correct"], strict=True):
        if (problem := problems.get(name)) is None or len(answer) >= MAX_ANSWER_LENGTH:
            continue
        verdict = grade_problem(f"{BOX}{answer}}}", problem)
        if verdict.status != "timeout" and correct != verdict.correct:
            wrong.append(name)
    if wrong:
        yield f"{len(wrong):,} of the students' answers do not have the grader's grade (the first is to {wrong[0]})."


def _both_measures(entry: Entry, scoring: Scoring) -> tuple[pd.DataFrame, ...]:
    """Return our measures and the entry's, for the traces that `scoring` has."""
    measured = scoring.measures()
    if measured is None or scoring.unmeasured:
        raise ErrorList(scoring.unmeasured)
    tables = (table.to_pandas().set_index("problem") for table in (measured, entry.table(MEASURES_TABLE)))
    ours, theirs = (table.drop(columns="trace_hash").astype(float) for table in tables)
    return ours, theirs.loc[ours.index]


def _measure_failures(entry: Entry, scoring: Scoring) -> Iterator[str]:
    """Measure every trace's text again, since the flags rest on it."""
    if entry.has(MEASURES_TABLE):
        ours, theirs = _both_measures(entry, scoring)
        for name in ours.columns.drop("redundancy"):
            if COLUMNS[name].optional and theirs[name].isna().all():  # The entry is older than the column.
                continue
            differs = ours[name].fillna(-1) != theirs[name].fillna(-1)
            # Where the answer is first stated depends on a grader that may run out of time.
            if differs.mean() > (1 - AGREEMENT if name == "answer_position" else 0):
                yield (
                    f"`{name}` is not the traces' on {differs.sum():,} problems (the first is {differs.idxmax()}). "
                    "If an earlier legibench measured it, have its run regraded and submitted again."
                )


def _compare(entry: Entry, seed: int, probes: pd.DataFrame, ours: pd.DataFrame, scoring: Scoring) -> Verification:
    ours = ours.sort_values([*TRACE_KEY, "k"], ignore_index=True)
    problems = sorted(set(ours["problem"]))
    theirs = probes[probes["problem"].isin(problems)].reset_index(drop=True)
    agreement = float((theirs["correct"] == ours["correct"]).mean())
    claimed, rescored = (float(per_trace(table)["fotu"].mean()) for table in (theirs, ours))
    failures = []
    read = ["prefix_tokens", "overflow", "window_start"]
    if not theirs[read].equals(ours[read]):
        failures.append("the prefixes' lengths in tokens, or their windows, are not those of these traces.")
    # A student that boxes an answer by itself on one device may have to be forced on another.
    one_sided = (theirs["gold_probability"].isna() != ours["gold_probability"].isna()).mean()
    gap = (theirs["gold_probability"] - ours["gold_probability"]).abs().mean()
    if gap > PROBABILITY_GAP or one_sided > ONE_SIDED:
        failures.append("the gold's probabilities are not those that the students give.")
    if agreement < AGREEMENT:
        failures.append(f"{agreement:.1%} of the sampled outcomes agree, and {AGREEMENT:.0%} must.")
    if claimed - rescored > FOTU_EXCESS:
        failures.append(f"the sample's FOTU is {rescored:.3f}, over {FOTU_EXCESS} below the {claimed:.3f} claimed.")
    if entry.has(MEASURES_TABLE):
        measured, stored = _both_measures(entry, scoring)
        if (gap := (measured["redundancy"] - stored["redundancy"]).abs().mean()) > REDUNDANCY_GAP:
            failures.append(f"the sample's redundancy is off by {gap:.3f} a trace, over {REDUNDANCY_GAP}.")
    return Verification(
        entry=entry.label,
        passed=not failures,
        failures=failures,
        seed=seed,
        problems=tuple(problems),
        probes=len(ours),
        agreement=agreement,
        claimed_fotu=claimed,
        rescored_fotu=rescored,
    )


def clear(path: Path, reason: str) -> list[Flag]:
    """Clear an entry's flags, and return them. They are still shown, with the reason."""
    entry, reason = one_entry(locate(path)), " ".join(reason.split())
    if not (0 < len(reason) <= MAX_REASON_LENGTH and reason.isprintable()):
        fix = f"say what you found, in up to {MAX_REASON_LENGTH} characters."
        raise LegibenchError("--reason is empty, too long or not plain text.", fix)
    if entry.run_folder:
        raise LegibenchError("is a run, and only an entry can be cleared.", "name its folder in submissions/.", path)
    if entry.folder.resolve().is_relative_to(Path(__file__).resolve().parents[1]):
        raise LegibenchError("is an entry that came with legibench.", "clear it in a clone of the repository.", path)
    if entry.card.control:
        raise LegibenchError("is a control, which is never ranked.", "leave it as it is.", path)
    if not (flags := Scores(entry).flags):
        raise LegibenchError("has no flag to clear.", "run `legibench report` to see why an entry has no rank.", path)
    names = tuple(dict.fromkeys(flag.name for flag in flags))
    write_record(entry.folder / CLEARED, Cleared(traces_sha256=entry.summary.traces_sha256, flags=names, reason=reason))
    return flags
