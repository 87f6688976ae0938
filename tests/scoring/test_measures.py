"""The measures as `score` makes, keeps and publishes them."""

import shutil
from unittest import mock

import pandas as pd
import pytest

import legibench
from legibench.errors import LegibenchError
from legibench.ranking.scores import Scores
from legibench.results.find import one_entry
from legibench.results.submissions import check_submissions

from support.entries import command, edit_table, quick_students, ready_run, scored

RESULT = "cpu-v2/sample"


def offline(name):
    return mock.patch(
        f"legibench.scoring.measures.{name}", side_effect=LegibenchError("It cannot be downloaded.", "connect.")
    )


@pytest.fixture
def run(tmp_path):
    return ready_run(tmp_path / "run")


@pytest.fixture(scope="module")
def submitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("submitted")
    (folder / "submissions").mkdir()
    run = scored(ready_run(folder / "run"))
    assert command("submit", run, "--submissions", folder / "submissions", "--yes").exit_code == 0
    return folder / "submissions"


@pytest.fixture
def entry(submitted, tmp_path):
    return shutil.copytree(submitted, tmp_path / "submissions") / "sample-thorough" / RESULT


def measures(run):
    return pd.read_parquet(run / "results" / RESULT / "measures.parquet").set_index("problem")


def test_length_is_the_smol_students_longest_prefix(run):
    probes = pd.read_parquet(scored(run) / "results" / RESULT / "probes.parquet")
    assert measures(run)["tokens"].to_dict() == probes.groupby("problem")["prefix_tokens"].max().to_dict()


def test_a_second_run_measures_nothing_again(run):
    before = measures(scored(run))
    with offline("sentence_encoder"), offline("token_counter"):
        assert "Warning" not in command("score", run).text
    pd.testing.assert_frame_equal(measures(run), before)
    assert before["redundancy"].notna().all()


def test_shards_bring_their_redundancy_to_the_merge(run):
    with quick_students():
        for shard in ("1/2", "2/2"):
            assert command("score", run, "--shard", shard).exit_code == 0
        with offline("sentence_encoder"):
            assert command("score", run, "--merge").exit_code == 0
    assert measures(run)["redundancy"].notna().all()


def test_without_the_encoder_a_run_is_scored_and_its_redundancy_is_null_until_later(run):
    with quick_students(), offline("sentence_encoder"), pytest.warns(UserWarning, match="Redundancy was not measured"):
        legibench.score(run)
    assert Scores(one_entry(run)).estimate("redundancy").value is None
    assert measures(scored(run))["redundancy"].notna().all()


def test_without_the_tokenizer_a_run_is_scored_and_has_no_rank(run):
    with quick_students(), offline("token_counter"):
        done = command("score", run)
    assert done.exit_code == 0 and "so the result has no rank" in done.text
    assert Scores(one_entry(run)).why_unranked[0].startswith("Unchecked")


@pytest.mark.parametrize(
    ("table", "change", "said"),
    [
        ("curves", lambda rows: rows.assign(second=0.0), "does not follow from the probes"),
        ("curves", lambda rows: rows.assign(curve=rows["curve"].map(lambda one: one * 0)), "does not follow"),
        ("curves", lambda rows: rows.assign(curve=rows["curve"].map(lambda one: one[1:])), "51 bins"),
        ("curves", lambda rows: rows.assign(student="A sentence of a trace."), "does not follow"),
        ("curves", lambda rows: rows[1:], "does not follow"),
        ("measures", lambda rows: rows[1:], "each probed trace once"),
        ("measures", lambda rows: rows.assign(trace_hash="A sentence of a trace."), "each probed trace once"),
        ("measures", lambda rows: rows.assign(tokens=None), "`tokens` is empty"),
        ("measures", lambda rows: rows.assign(first_half=-1.0), "`first_half` is empty or out of range"),
        ("measures", lambda rows: rows.assign(abrupt=None), "`abrupt` must be set"),
    ],
)
def test_an_edited_small_table_fails_the_boards_check(entry, table, change, said):
    edit_table(entry / f"{table}.parquet", change)
    (found,) = map(str, check_submissions(entry.parents[2]))
    assert said in found and "sentence" not in found


@pytest.mark.parametrize(
    ("column", "said"),
    [
        ("first_half", "`first_half` is not the traces'"),
        ("answer_position", "`answer_position` is not the traces'"),
        ("redundancy", "redundancy is off"),
    ],
)
def test_verify_measures_the_text_again(run, entry, column, said):
    edit_table(entry / "measures.parquet", lambda rows: rows.assign(**{column: 0.55}))
    with quick_students():
        done = command("verify", entry, "--traces", run / "traces.jsonl")
    assert done.exit_code == 1 and said in done.text


def test_a_result_measured_by_an_earlier_rule_opens_and_is_measured_again_with_no_student(run, tmp_path):
    def verify(folder):
        (tmp_path / folder).mkdir()
        assert command("submit", run, "--submissions", tmp_path / folder, "--yes").exit_code == 0
        assert not list(check_submissions(tmp_path / folder))
        with quick_students():
            return command("verify", tmp_path / folder / "sample-thorough" / RESULT, "--traces", run / "traces.jsonl")

    with mock.patch.multiple("legibench.scoring.measures", VERSION=0, opens_abruptly=lambda *_: True):
        assert measures(scored(run))["abrupt"].all()
    assert "have its run regraded" in " ".join(verify("before").text.split())
    with quick_students() as engine:
        assert command("regrade", run).exit_code == 0 and not engine.jobs
    assert not measures(run)["abrupt"].all() and verify("after").exit_code == 0
