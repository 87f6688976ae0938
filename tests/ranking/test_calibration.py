"""The flags on whatever submissions/ holds, and on simulated teachers, by way of scripts/calibrate-flags."""

import runpy
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from legibench.metrics.flags import RULES
from legibench.ranking.board import open_boards

from synthetic import write_entry

SCRIPTS = Path(__file__).parents[2] / "scripts"
script = SimpleNamespace(**runpy.run_path(str(SCRIPTS / "calibrate-flags")))


def misjudged(cases):
    return [(one.scores.name, one.task) for one in cases if one.is_misjudged]


def test_no_real_teacher_is_flagged_and_every_control_that_outscores_its_source_is():
    cases = list(script.cases(open_boards([script.SUBMISSIONS])))
    assert {one.task for one in cases} == {"math", "gpqa", "lsat"} and any(one.source for one in cases)
    assert misjudged(cases) == []


def test_a_flagged_teacher_and_an_unflagged_control_that_gains_are_misjudged(tmp_path):
    write_entry(tmp_path, "honest", skill=0.2)
    write_entry(tmp_path, "early", skill=0.99)
    write_entry(tmp_path, "Control: a (honest)", skill=0.4, control="padded-tail")
    write_entry(tmp_path, "Control: b (honest)", skill=0.05, control="padded-tail")
    found = misjudged(script.cases(open_boards([tmp_path])))
    assert sorted(found) == [("Control: a (honest)", "math"), ("early", "math")]


@pytest.mark.parametrize("size", [15, 64])
@pytest.mark.parametrize("teacher", [(0.25, 0.25, 0.5, 0.2), (0.25, 0.9, 0.5, 0.2), (0.05, 0.9, 0.5, 0.2)])
def test_guesses_and_answers_half_way_are_seldom_flagged(teacher, size):
    assert script.flagged_share(partial(script.simulated, teacher), size, 50) <= 0.06


def test_an_early_answer_among_options_is_flagged_on_few_traces():
    assert script.flagged_share(partial(script.simulated, (0.25, 0.9, 0.05, 0.02)), 15, 50) >= 0.95


@pytest.mark.slow
def test_the_tersest_real_teachers_are_abrupt_only_once_their_start_is_dropped(tmp_path, public_data, monkeypatch):
    """On all their traces and with no interval, so that no larger sample flags them."""
    runs = "math-500/gpt-oss-20b", "gpqa-diamond/gpt-oss-120b", "lsat-ar/gpt-oss-20b"
    monkeypatch.delenv("LEGIBENCH_DATA", raising=False)
    command = [sys.executable, SCRIPTS / "board", tmp_path, *runs, "--data", public_data, "--import-only"]
    subprocess.run(command, check=True)
    monkeypatch.setenv("LEGIBENCH_DATA", str(tmp_path / "sources/problems"))
    for run in runs:
        whole, cut = script.abrupt_shares(tmp_path / run)
        assert whole < RULES["abrupt"].threshold < cut, run
