"""Checking that a result's tables are whole and sound, and that its summary follows from them. No model runs."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, product
from typing import Any, get_args

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from legibench.errors import ErrorList, LegibenchError, excerpt
from legibench.grading import Status
from legibench.metrics import per_trace
from legibench.metrics.bootstrap import ROUNDING, Reals, problem_of
from legibench.metrics.columns import COLUMNS, MEASURES, PER_TRACE
from legibench.metrics.transfer import BINS, TRACE
from legibench.problems import SUITES, manifest
from legibench.problems.manifests import UNCORRECTED, WITHDRAWN, is_own, suites_inside
from legibench.results.entry import Entry, not_public
from legibench.results.formats import MAX_ANSWER_LENGTH, OPTIONAL_COLUMNS, WRITE_AGAIN, as_frame, curves_table
from legibench.results.outcomes import Outcome
from legibench.results.study_tables import STUDY_TABLES
from legibench.results.summary import (
    CURVES_TABLE,
    FORMAT,
    MEASURES_TABLE,
    PROBES_TABLE,
    SINCE_FORMAT_2,
    SUMMARY,
    TRACES_TABLE,
    SuiteMetrics,
    Summary,
    in_sample,
    is_copy,
    summarize,
)
from legibench.tracks.track import BUILT_IN, NEWEST, RetiredTrack, Track, grid_size, grid_step, load_track

# Sums taken in another order, or by another release of pandas, differ in their last digits.
TOLERANCE = 1e-9
TRACE_KEY = ["problem", "student"]

Tables = tuple[pd.DataFrame, pd.DataFrame]
# A file's name, and a generator of what is wrong with it.
Check = tuple[str, Iterator[str]]


def is_built_in(track: str) -> bool:
    return track in {path.stem for path in BUILT_IN.glob("*.toml")}


def is_uncorrected(entry: Entry) -> bool:
    """Test whether it was scored on its suite as that stood before LSAT's gold answers were corrected."""
    return entry.summary.suite_fingerprint == UNCORRECTED.get(entry.summary.suite)


def built_in_track(entry: Entry) -> Track:
    """Load the entry's track, but never from a file: its name is untrusted, and could be a path."""
    if not is_built_in(entry.summary.track):
        cause = f"is a result on the track {excerpt(entry.summary.track)}, which is not built in."
        raise LegibenchError(cause, f"score it on {' or '.join(NEWEST)}; only those have a board.", entry.folder)
    return load_track(entry.summary.track)


def curve_rows(table: pa.Table) -> Reals | None:
    """Return the curves as the rows of a matrix, or None if any has the wrong number of bins."""
    curves = table["curve"]
    if curves.null_count or pc.any(pc.not_equal(pc.list_value_length(curves), BINS + 1)).as_py():
        return None
    return np.asarray(pc.list_flatten(curves).to_numpy().reshape(-1, BINS + 1))


def read_tables(entry: Entry) -> Tables:
    """Read the tables of traces and probes whole, so that nothing rests on how a file groups its rows."""
    frames = []
    for name, nullable in (TRACES_TABLE, ("trace_hash", "n_steps")), (PROBES_TABLE, OPTIONAL_COLUMNS):
        table, path = entry.table(name), entry.folder / name
        required = set(table.column_names) - {"answer", *nullable}
        if not len(table) or any(table[key].null_count for key in required):
            raise LegibenchError("is empty, or has empty cells.", WRITE_AGAIN, path)
        # Metadata that pandas once wrote could ask it for an index, or for other types.
        frame = table.to_pandas(ignore_metadata=True)
        texts = list(frame.select_dtypes("category"))
        if any(len(text) > MAX_ANSWER_LENGTH for key in texts for text in frame[key].cat.categories):
            raise LegibenchError(f"holds a text of over {MAX_ANSWER_LENGTH} characters.", WRITE_AGAIN, path)
        frames.append(frame.astype(dict.fromkeys(texts, object)))
    return frames[0], frames[1].sort_values([*TRACE_KEY, "k"], ignore_index=True)


def read_checked_tables(entry: Entry) -> Tables:
    """Read the tables of traces and probes, and raise unless they are sound and the summary follows from them."""
    tables = read_tables(entry)
    if errors := _first_errors(entry, _table_checks(entry, tables)):
        raise ErrorList(errors)
    return tables


def table_errors(entry: Entry, tables: Tables) -> list[LegibenchError]:
    """Check what must hold on any track, a user's own too. No cell is quoted before it is known to be an id.

    The study tables are left to `Entry.study_rows`, which checks them as it reads them.
    """
    return _first_errors(entry, _table_checks(entry, tables) + _small_checks(entry, tables))


def result_errors(entry: Entry, track: Track, tables: Tables) -> list[LegibenchError]:
    """Check as `table_errors` does, and also the track, the study tables, and that answers fit their grades."""
    if error := not_public(entry.summary, entry.folder):
        return [error]
    traces, probes = tables
    *sound, summed = _table_checks(entry, tables, track.stride)
    unlike_track = probes["window_start"].isna() != isinstance(track, RetiredTrack)
    windows = _rows(probes, {"`window_start` is not as the track has it": unlike_track})
    answers = [(TRACES_TABLE, _letters(traces)), (PROBES_TABLE, chain(_letters(probes), _answers(probes), windows))]
    checks = [(SUMMARY, _provenance(entry, track)), *sound, *answers, summed, *_small_checks(entry, tables)]
    present = filter(entry.has, STUDY_TABLES)
    studies = ((name, STUDY_TABLES[name].errors(as_frame(entry.table(name)))) for name in present)
    return _first_errors(entry, chain(checks, studies))


def _table_checks(entry: Entry, tables: Tables, stride: int | None = None) -> list[Check]:
    traces, probes = tables
    return [
        (SUMMARY, _suite(entry)),
        (TRACES_TABLE, _traces(entry, traces)),
        (PROBES_TABLE, _probes(entry.summary, stride or stride_of(entry, probes), traces, probes)),
        (SUMMARY, _summary(entry, traces, probes)),
    ]


def _small_checks(entry: Entry, tables: Tables) -> list[Check]:
    checks = [(CURVES_TABLE, _curves(entry, tables[1])), (MEASURES_TABLE, _measures(entry, tables[0]))]
    return [(name, causes) for name, causes in checks if entry.has(name)]


def _first_errors(entry: Entry, checks: Iterable[Check]) -> list[LegibenchError]:
    """Return the errors of the first check that fails. Each check relies on the earlier ones."""
    for name, causes in checks:
        if errors := [LegibenchError(cause, WRITE_AGAIN, entry.folder / name) for cause in causes]:
            return errors
    return []


def stride_of(entry: Entry, probes: pd.DataFrame) -> int:
    """Return the summary's stride. Format 1 has none, so there it is the widest step between two probes."""
    return entry.summary.stride or max(int(probes.groupby(TRACE_KEY)["k"].diff().fillna(1).max()), 1)


def _provenance(entry: Entry, track: Track) -> Iterator[str]:
    summary = entry.summary
    for key, ours in {
        "fingerprint": track.fingerprint,
        "students": {student.name: student.revision for student in track.students},
        "splitter_version": track.splitter,
        "stride": summary.stride and track.stride,
        "max_probes": track.max_probes,
        "sample": track.sample,
    }.items():
        if getattr(summary, key) != ours:
            yield f"`{key}` is not that of {track.name}."


def _suite(entry: Entry) -> Iterator[str]:
    if is_own(entry.summary.suite):
        return
    if entry.summary.suite_fingerprint != manifest(entry.summary.suite).fingerprint and not is_uncorrected(entry):
        yield f"`suite_fingerprint` is not that of {entry.summary.suite}: it was scored on another version."


def _traces(entry: Entry, traces: pd.DataFrame) -> Iterator[str]:
    suite, ids = entry.summary.suite, traces["problem"]
    listed = set(problem_of(traces)) if entry.summary.has_samples else set(ids)
    wanted = listed if is_own(suite) else manifest(suite).ids.union(WITHDRAWN if is_uncorrected(entry) else ())
    if listed != wanted or ids.duplicated().any():
        yield f"does not list each problem of {suite} once."
        return
    eligible = (traces["outcome"] == "correct") & traces["has_thinking"]
    probed = traces["n_steps"].notna()
    hashed = traces["trace_hash"].fillna("").astype(str).str.fullmatch("[0-9a-f]{32}")
    bad_rows = {
        "the task is not the problem's": ids.str.split("-").str[0] != traces["task"],
        "the outcome is of no known kind": ~traces["outcome"].isin(get_args(Outcome)),
        # A trace that became correct when an entry was regraded has none, as an entry holds no text to hash.
        "the hash does not fit the outcome": (traces["trace_hash"].notna() | probed) & ~(hashed & eligible),
        "it was probed without being correct and having thinking": probed & ~eligible,
        "it was probed outside the track's sample": probed & ~in_sample(traces, entry.summary.sample),
    }
    yield from _rows(traces, bad_rows)


def _probes(summary: Summary, stride: int, traces: pd.DataFrame, probes: pd.DataFrame) -> Iterator[str]:
    probed = traces[traces["n_steps"].notna()].set_index("problem")
    each = probes.groupby(TRACE_KEY)
    if set(each.groups) != set(product(probed.index, summary.students)):
        yield "does not hold every student's probes of exactly the traces that were probed."
        return
    index, n_steps = each.cumcount(), probes["n_steps"].astype("int64")
    off_grid = probes["k"] != grid_step(index, n_steps, stride, summary.max_probes)
    incomplete = each["k"].transform("size") != grid_size(n_steps, stride, summary.max_probes)
    after = each[["status", "overflow"]].shift()
    inherits = (probes["status"] == after["status"]) | ~is_copy(probes)
    start, probability = probes["window_start"], probes["gold_probability"]
    windowed = (start.gt(0) == probes["overflow"]) & start.between(0, probes["prefix_tokens"])
    bad_rows = {
        "the task is not the problem's": probes["task"] != probes["problem"].map(probed["task"]),
        "`n_steps` is not the trace's": (n_steps != probes["problem"].map(probed["n_steps"])) | (n_steps < 1),
        "a probe is missing, repeated or off the track's stride": off_grid | incomplete,
        "the status is of no known kind": ~probes["status"].isin(get_args(Status)),
        "`correct` does not follow from the status": probes["correct"] != (probes["status"] == "correct"),
        "an overflow does not repeat the last probe that fits": ~inherits,
        "a probe fits after one that overflows": after["overflow"].eq(True) & ~probes["overflow"],
        "`window_start` does not fit the prefix": start.notna() & ~windowed,
        "`gold_probability` is out of range": probability.notna() & ~probability.between(0, 1),
    }
    yield from _rows(probes, bad_rows)


def _answers(probes: pd.DataFrame) -> Iterator[str]:
    unfit = probes["answer"].isna() != (probes["status"] == "unparsed")
    yield from _rows(probes, {"the status does not fit the answer": unfit})
    graded = probes[(probes["status"] != "timeout") & (probes["answer"].fillna("").str.len() < MAX_ANSWER_LENGTH)]
    both_ways = graded.groupby(["problem", "answer"])["correct"].transform("nunique") > 1
    yield from _rows(graded, {"one answer is graded both right and wrong": both_ways})


def _letters(table: pd.DataFrame) -> Iterator[str]:
    """Allow only a letter as the answer to a choice, so that no table can carry GPQA's text."""
    longer = (table["task"] != "math") & (table["answer"].fillna("").str.len() > 1)
    yield from _rows(table, {"the answer is not a letter": longer})


def _curves(entry: Entry, probes: pd.DataFrame) -> Iterator[str]:
    stored = entry.table(CURVES_TABLE)
    columns = [name for name in PER_TRACE if name not in OPTIONAL_COLUMNS or stored[name].null_count < len(stored)]
    found = []
    for table in stored, curves_table(per_trace(probes)):
        frame, curves = as_frame(table.drop_columns("curve")).sort_values(TRACE), curve_rows(table)
        if curves is None:
            yield f"a curve does not have {BINS + 1} bins."
            return
        found.append((frame[TRACE].to_numpy(), np.hstack([frame[columns], curves[frame.index]])))
    (their_keys, theirs), (our_keys, ours) = found
    if not (np.array_equal(their_keys, our_keys) and np.allclose(theirs, ours, 0, ROUNDING, equal_nan=True)):
        yield "does not follow from the probes."


def _measures(entry: Entry, traces: pd.DataFrame) -> Iterator[str]:
    measures, probed = as_frame(entry.table(MEASURES_TABLE)), traces[traces["n_steps"].notna()]
    theirs, ours = (set(zip(table["problem"], table["trace_hash"], strict=True)) for table in (measures, probed))
    if len(measures) != len(probed) or theirs != ours:
        yield "does not list each probed trace once."
        return
    for name in MEASURES:
        if not COLUMNS[name].accepts(measures[name].to_numpy(float, na_value=np.nan)):
            yield f"`{name}` is empty or out of range."
    # Earlier releases left it empty where a problem has options.
    is_open = measures["problem"].str.startswith("math-")
    if not is_own(entry.summary.suite) and (measures["abrupt"].isna() & is_open).any():
        yield "`abrupt` must be set for mathematics."


def _rows(table: pd.DataFrame, checks: "dict[str, pd.Series[bool]]") -> Iterator[str]:
    for cause, bad in checks.items():
        if bad.any():
            first = table["problem"][bad].iloc[0]
            yield f"{cause}, in {bad.sum():,} rows (the first is of {excerpt(first, 22)})."


def _summary(entry: Entry, traces: pd.DataFrame, probes: pd.DataFrame) -> Iterator[str]:
    keys = set(SuiteMetrics.model_fields)
    if entry.summary.format == 1:  # These are worked out when it is opened.
        keys -= set(SINCE_FORMAT_2) if (traces["outcome"] == "missing").any() else {"covers"}
    ours = summarize(traces, probes, entry.summary.sample)
    yield from _differences("", entry.summary.model_dump(include=keys), ours.model_dump(include=keys))


def _differences(key: str, claimed: Any, ours: Any) -> Iterator[str]:
    if isinstance(claimed, dict) and isinstance(ours, dict) and claimed.keys() == ours.keys():
        for inner in ours:
            yield from _differences(f"{key}.{inner}".lstrip("."), claimed[inner], ours[inner])
    elif isinstance(claimed, float) and isinstance(ours, float):
        if not math.isclose(claimed, ours, abs_tol=TOLERANCE):
            yield f"`{key}` is {claimed}, and the tables give {ours}."
    elif isinstance(claimed, dict):
        yield f"`{key}` has other keys than the tables give."
    elif claimed != ours and not (claimed is None and key.rpartition(".")[2] in OPTIONAL_COLUMNS):
        yield f"`{key}` is {excerpt(claimed)}, and the tables give {excerpt(ours)}."


def upgraded(entry: Entry) -> Entry:
    """Return the entry with a summary of the newest format. The stored files stay as they are."""
    summary = entry.summary
    if summary.format == FORMAT:
        return entry
    update = {"format": FORMAT}
    if summary.traces.get("missing") or (summary.suite in SUITES and suites_inside(summary.suite)):
        update |= dict(summarize(*read_checked_tables(entry), summary.sample))
    return replace(entry, summary=summary.model_copy(update=update))


def covered_parts(entry: Entry) -> Iterator[Entry]:
    """Yield the entry's result on each smaller suite on which it is whole, the largest first."""
    entry = upgraded(entry)
    summary = entry.summary
    for suite in suites_inside(summary.suite) if summary.suite in SUITES else ():
        if covered := summary.covers.get(suite):
            about: dict[str, object] = {"suite": suite, "suite_fingerprint": manifest(suite).fingerprint, "limit": None}
            about["covers"] = {name: summary.covers[name] for name in suites_inside(suite) if name in summary.covers}
            yield replace(entry, summary=summary.model_copy(update=dict(covered) | about), scored_on=summary.suite)


def one_on_each_board(entries: Iterable[Entry]) -> list[Entry]:
    """Keep one result for each teacher and board: a whole one if there is any, and then the smallest suite's."""

    def preference(entry: Entry) -> tuple[bool, int]:
        return entry.summary.partial, SUITES.index(entry.scored_on) if entry.scored_on else -1

    found: dict[tuple[str, ...], Entry] = {}
    for entry in entries:
        key = entry.label, entry.summary.fingerprint, entry.summary.suite_fingerprint
        found[key] = min(found.get(key, entry), entry, key=preference)
    return list(found.values())
