import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import legibench

from support.entries import command
from synthetic import write_entry

SUBMISSIONS = Path(__file__).parents[2] / "submissions"


@pytest.fixture(scope="module")
def entries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("entries")
    for seed, (name, skill) in enumerate({"Low 1": 0.3, "twin": 0.3, "high": 0.5}.items()):
        write_entry(folder, name, skill=skill, seed=seed, accuracy=0.8)
    return folder


@pytest.fixture(autouse=True)
def board(entries, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(entries, tmp_path / "submissions")


def compared(*arguments):
    return json.loads(command("compare", *arguments, "--json").stdout)


def test_the_difference_is_of_the_problems_that_both_got_right(board):
    first, second = (pd.read_parquet(board / one / "cpu-v2/math-39/probes.parquet") for one in ("low-1", "high"))
    shared = set(first["problem"]) & set(second["problem"])
    a, b = (legibench.transfer_metrics(one[one["problem"].isin(shared)]).fotu for one in (first, second))
    found = compared("Low 1", board / "high")
    assert found["shared_problems"] == len(shared) < first["problem"].nunique()
    assert [one["value"] for one in found["fotu"].values()] == pytest.approx([a, b, a - b])
    assert found["leader"] == "b" and found["verdict"].startswith("high has a higher FOTU than Low 1")


def test_swapping_the_teachers_mirrors_the_interval():
    there, back = (compared(*pair)["fotu"]["difference"] for pair in (("twin", "high"), ("high", "twin")))
    assert (there["low"], there["high"]) == pytest.approx((-back["high"], -back["low"]))


def test_equals_cannot_be_told_apart():
    assert "cannot be told apart" in command("compare", "twin", "low-1").text
    assert "the very same traces" in command("compare", "twin", "twin").text


def test_too_few_shared_problems_give_no_verdict(board):
    write_entry(board, "weak", accuracy=0.003, seed=0)
    assert compared("weak", "twin")["verdict"].startswith("There is no verdict")


def test_what_cannot_be_compared_is_explained(board):
    write_entry(board, "far", "lsat-ar")
    assert "They share no board" in command("compare", "far", "twin").text
    assert "There are far, high, low-1, twin." in command("compare", "nobody", "twin").text
    assert "holds 4 teachers" in command("compare", board, "twin").text
    for name in ("twin", "high"):
        write_entry(board, name, "core-open")
    assert set(compared("twin", "high")["fotu_by_task"]) == {"math", "lsat"}
    for name in ("twin", "high"):
        write_entry(board, name, "gpqa-diamond")
    said = command("compare", "twin", "high").text
    assert "Suite core-open, track cpu-v2" in said and "with gpqa-diamond. Choose with --track and --suite" in said
    assert set(compared("twin", "high", "--suite", "lsat-ar")["fotu_by_task"]) == {"lsat"}


def test_a_retired_track_is_used_only_if_they_share_no_other(board):
    for slug in ("qwq-32b", "s1.1-32b"):
        shutil.copytree(SUBMISSIONS / slug, board / slug, ignore=shutil.ignore_patterns("cpu-v2"))
    for name, track in ("QwQ-32B", "cpu-v1"), ("s1.1-32B", "cpu-v2"):
        write_entry(board, name)
        for options in [], ["--track", "cpu"]:
            assert compared("qwq-32b", "s1.1-32b", *options)["track"] == track


def test_a_verdict_across_two_sources_comes_with_that_caveat():
    def said(first, second):
        return " ".join(
            command("compare", SUBMISSIONS / first, SUBMISSIONS / second, "--suite", "math-39").text.split()
        )

    assert "come from 2 sources" in said("gpt-oss-20b", "deepseek-r1")
    assert "Third parties made" in (one_source := said("qwq-32b", "deepseek-r1")) and "sources" not in one_source
