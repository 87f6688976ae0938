"""Entries of made-up outcomes, for benchmarks and tests. No model stands behind them, and none is ever published."""

import hashlib
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from legibench.grading import GRADER_VERSION
from legibench.metrics import per_trace
from legibench.metrics.columns import TEXT_FORMULAS
from legibench.problems import manifest
from legibench.problems.manifests import sampled
from legibench.results.entry import read_entry
from legibench.results.formats import curves_table, write_record, write_table
from legibench.results.summary import (
    CURVES_TABLE,
    MEASURES_TABLE,
    PROBES_TABLE,
    SCHEMAS,
    SUMMARY,
    TRACES_TABLE,
    Summary,
    summarize,
)
from legibench.traces.card import Card, slugify, write_card
from legibench.traces.run import CARD
from legibench.tracks.track import Track, grid_size, grid_step, load_track


def write_entry(
    board: Path,
    name: str,
    suite: str = "math-39",
    *,
    skill: float = 0.4,
    accuracy: float = 0.9,
    steps: int = 30,
    seed: int = 0,
    track: str = "cpu",
    **card: Any,
) -> Path:
    """Students are right on about the last `skill` of a trace, give or take its problem's difficulty."""
    random, rules, frozen = np.random.default_rng(seed), load_track(track), manifest(suite)
    ids = [problem.id for problem in frozen.problems]
    traces = pd.DataFrame({"task": [id_.partition("-")[0] for id_ in ids], "problem": ids, "has_thinking": True})
    right = random.random(len(ids)) < accuracy
    taken = right & traces["problem"].isin(sampled(ids, rules.sample)).to_numpy()
    traces["outcome"], traces["answer"] = np.where(right, "correct", "wrong"), "A"
    traces["trace_hash"] = pd.Series([_hash(name + id_)[:32] for id_ in ids]).where(right)
    traces["n_steps"] = pd.Series(random.integers(steps // 2, steps * 3 // 2, len(ids)), dtype="Int32").where(taken)
    # The same for every teacher.
    difficulty = np.random.default_rng(len(ids)).normal(0, 0.15, len(ids))
    probed = traces[taken].assign(solved_at=1 - skill + difficulty[taken])
    probes = _probes(probed, rules, random)
    measures = probed.assign(
        tokens=probed["n_steps"] * 20,
        first_half=0.5,
        answer_position=0.9,
        abrupt=False,
        **dict.fromkeys(TEXT_FORMULAS, random.poisson(steps / 10, len(probed))),
        redundancy=random.uniform(0, 0.4, len(probed)),
    )
    folder = board / slugify(name) / rules.name / suite
    for table, rows in {TRACES_TABLE: traces, PROBES_TABLE: probes, MEASURES_TABLE: measures}.items():
        write_table(folder / table, pa.Table.from_pandas(rows, SCHEMAS[table], preserve_index=False))
    write_table(folder / CURVES_TABLE, curves_table(per_trace(probes)))
    summary = Summary(
        **dict(summarize(traces, probes, rules.sample)),
        teacher=name,
        traces_sha256=_hash(name),
        track=rules.name,
        fingerprint=rules.fingerprint,
        suite=suite,
        suite_fingerprint=frozen.fingerprint,
        students={student.name: str(student.revision) for student in rules.students},
        engines=(),
        grader_version=GRADER_VERSION,
        splitter_version=rules.splitter,
        legibench_version="synthetic",
        stride=rules.stride,
        max_probes=rules.max_probes,
        sample=rules.sample,
        limit=None,
        outside_suite=0,
    )
    write_record(folder / SUMMARY, summary)
    about = {"organisation": "synthetic", "revision": "0", "licence": "MIT", "weights": "open"}
    write_card(board / slugify(name) / CARD, Card.model_validate({"name": name, **about, **card}))
    return folder


def write_board(board: Path, count: int, suite: str, steps: int, distinct: int) -> None:
    """Past the first `distinct`, entries are copies under other names. They cost as much to read and to rank."""
    folders = [
        write_entry(
            board,
            f"synthetic-{n}",
            suite,
            skill=0.2 + 0.4 * n / distinct,
            accuracy=0.97 - 0.01 * (n % 5),
            steps=steps + n % 7 - 3,
            seed=n,
            track="paper",  # It probes every problem.
            weights=("open", "closed")[n % 2],
            parameters_billions=2 ** (n % 9),
        )
        for n in range(min(count, distinct))
    ]
    for n in range(distinct, count):
        source, name = read_entry(folders[n % distinct]), f"synthetic-{n}"
        folder = shutil.copytree(source.folder, board / name / source.summary.track / suite)
        write_record(folder / SUMMARY, source.summary.model_copy(update={"teacher": name}))
        write_card(board / name / CARD, source.card.model_copy(update={"name": name}))


def _probes(probed: pd.DataFrame, track: Track, random: np.random.Generator) -> pd.DataFrame:
    each = probed.merge(pd.DataFrame({"student": [student.name for student in track.students]}), how="cross")
    each["solved_at"] += random.normal(0, 0.08, len(each))
    probes = each.loc[each.index.repeat(grid_size(each["n_steps"].to_numpy(int), track.stride, track.max_probes))]
    n_steps = probes["n_steps"].to_numpy(int)
    k = grid_step(probes.groupby(level=0).cumcount(), n_steps, track.stride, track.max_probes)
    correct = (k / n_steps >= probes["solved_at"].to_numpy()) & (random.random(len(k)) > 0.03)
    grades = {"status": np.where(correct, "correct", "wrong"), "answer": np.where(correct, "A", "B")}
    probes = probes.assign(k=k, prefix_tokens=20 * k, overflow=False, window_start=0, gold_probability=np.nan)
    return probes.assign(correct=correct, **grades).reset_index(drop=True)


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
