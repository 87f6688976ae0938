import html
import json
import os
import re
import shutil
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path
from unittest import mock

import datasets
import pandas as pd
import pyarrow.parquet as pq
import pytest
import yaml
from huggingface_hub import constants
from hypothesis import given, settings
from hypothesis import strategies as st

import legibench
from legibench import LegibenchError
from legibench.models.tokenizer import ModelTokenizer
from legibench.problems import SUITES, manifest, open_suite, sources
from legibench.problems.sources import SOURCES
from legibench.publishing import dataset_tables
from legibench.publishing.dataset_build import build_dataset
from legibench.publishing.dataset_card import CARD_TEXT
from legibench.results.dataset_files import read_manifest
from legibench.results.find import default_entries, find_entries
from legibench.results.study_tables import STUDY_TABLES
from legibench.traces.card import Card, read_card, slugify, write_card
from legibench.tracks.track import load_track

from support.hub import Hub
from support.hub_dataset import as_entry, command, contents, doctor, edit_card, scored_sample, table
from support.models import smol_folder, write_track
from support.runs import copying_students, invoke, read_jsonl, sample_run, write_jsonl

RESULT = "results/cpu-v2/sample"


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for teacher in ("terse", "thorough"):
        scored_sample(folder / teacher, teacher)
    return folder


@pytest.fixture
def runs(scored, tmp_path):
    return shutil.copytree(scored, tmp_path / "runs")


@pytest.fixture(autouse=True)
def bare_machine(tmp_path, monkeypatch):
    """No source is available, and there is no `submissions/`."""
    monkeypatch.delenv("LEGIBENCH_DATA", raising=False)
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def configs(folder):
    return [one["config_name"] for one in next(yaml.safe_load_all((folder / "README.md").read_text()))["configs"]]


def card_functions():
    """The card's functions, without the lines that load the dataset."""
    names = {"ENTRY": ["teacher", "track", "suite"]}
    for function in re.findall(r"^def (?:fotu|prefixes)\(.*\n(?: .*\n)+", CARD_TEXT.read_text(), re.MULTILINE):
        exec(function, names)
    return names


@pytest.mark.slow
def test_datasets_opens_every_table_and_does_not_serve_an_earlier_build_from_its_cache(runs, out, tmp_path):
    load = partial(datasets.load_dataset, str(out), cache_dir=str(tmp_path / "cache"))
    for teacher in ("terse", "thorough"):
        rows = build_dataset(out, runs / teacher).rows
        for name in ("results", "probes"):
            assert set(load(name, split="sample")["teacher"]) == {f"sample-{teacher}"}
    filled = {name: count for name, count in rows.items() if f"{name}.parquet" not in STUDY_TABLES}
    assert {name: sum(load(name).num_rows.values()) for name in filled} == filled
    assert all(filled.values()) and list(load()) == ["sample"]


@settings(max_examples=25)
@given(st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from("xy"), st.integers(1, 400)), min_size=1), st.randoms())
@pytest.mark.slow
def test_the_cards_fotu_is_the_harnesss_on_any_table(traces, random):
    probes = pd.DataFrame(
        {"task": task, "student": student, "problem": str(number), "k": k, "n_steps": n}
        for number, (task, student, n) in enumerate(traces)
        for k in (*range(0, n, 3), n)
    ).assign(teacher="t", track="t", suite="s")
    probes["correct"] = [random.random() < 0.5 for _ in range(len(probes[:200]))] + [True] * len(probes[200:])
    assert card_functions()["fotu"](probes).item() == pytest.approx(legibench.transfer_metrics(probes).fotu)


def test_every_published_figure_follows_from_the_probes(runs, out):
    build_dataset(out, runs)
    assert pq.read_table(out / "problems/sample.parquet").to_pylist() == legibench.load_suite("sample").to_list()
    probes = table(out, "probes")
    for row in table(out, "results").to_dict("records"):
        figures = vars(legibench.transfer_metrics(probes[probes["teacher"] == row["teacher"]]))
        assert figures == pytest.approx({name: row[name] for name in figures})
        assert json.loads(row["summary"])["fotu"] == row["fotu"] and json.loads(row["card"])["name"] == row["name"]


@pytest.mark.slow
def test_a_row_gives_the_prefixes_that_the_student_got_in_the_teachers_option_order(out, tmp_path):
    run, suite = sample_run(tmp_path / "run"), open_suite("sample")
    choice = next(one for one in suite.problems if one.task == "lsat")
    seen = choice.with_options(choice.options[::-1])
    thinking = "First 🙂 𝔸. Second é.\r\n\r\nThird. Fourth. Fifth"
    reply = f"<think>{thinking}</think>\\boxed{{{seen.gold}}}"
    others = [row for row in read_jsonl(run / "traces.jsonl") if suite.find(row["problem"]) != choice]
    write_jsonl(run / "traces.jsonl", [{"problem": choice.id, "options": seen.options, "response": reply}, *others])
    with copying_students() as engine:
        legibench.score(run, write_track(tmp_path / "track.toml", stride=2))
    build_dataset(out, run)

    rows = pq.read_table(next(out.glob("prefixes/*/*/*"))).to_pylist()
    first, prefixes = rows[0], card_functions()["prefixes"]
    assert (first["options"], first["gold"], first["statement"]) == (list(seen.options), seen.gold, seen.statement)
    assert prefixes(first) == {0: "", 2: "First 🙂 𝔸. Second é.", 4: thinking.removesuffix(" Fifth"), 5: thinking}
    assert first["thinking"][first["step_starts"][2] : first["step_ends"][2]] == "Third."
    tokenizer, jobs = (
        ModelTokenizer(load_track("cpu").students[0], smol_folder()),
        {j.key.split()[0]: j for j in engine.jobs},
    )
    assert {row["trace_hash"] for row in rows} == set(jobs)
    for row in rows:
        job = jobs[row["trace_hash"]]
        assert [tokenizer.text(job.tokens[job.cuts[0] : cut]) for cut in job.cuts] == list(prefixes(row).values())


def test_every_correct_trace_that_was_scored_is_shared_whether_probed_or_not(out, tmp_path):
    run = sample_run(tmp_path / "run")
    rows = read_jsonl(run / "traces.jsonl")
    write_jsonl(run / "traces.jsonl", rows + [row | {"response": "<think>Unscored.</think>x"} for row in rows])
    with copying_students():
        probes = legibench.score(run, limit=4, duplicates="first").probes
    (note,) = build_dataset(out, run, "sample").notes
    assert "is partial" in note
    assert probes["problem"].nunique() == 4
    assert sorted(table(out, "prefixes")["problem"]) == sorted(manifest("sample").ids)
    assert not table(out, "prefixes")["thinking"].str.contains("Unscored").any()


def test_a_card_that_stops_sharing_takes_its_prefixes_out_of_the_next_build(runs, out):
    build_dataset(out, runs)
    edit_card(runs / "terse", share_traces=False)
    build_dataset(out, runs)
    assert [path.name for path in (out / "prefixes").iterdir()] == ["sample-thorough"]
    assert table(out, "results")["n_prefixes"].tolist() == [0, len(table(out, "prefixes"))]


@pytest.mark.parametrize("change", [{}, {"name": "Other"}, {"organisation": "Other", "revision": "2"}])
def test_a_result_of_other_traces_is_not_published_and_takes_nothing_from_the_card(runs, out, change):
    shutil.copyfile(runs / "thorough/traces.jsonl", runs / "terse/traces.jsonl")
    write_card(runs / "terse/card.toml", read_card(runs / "terse/card.toml").model_copy(update=change))
    with pytest.raises(LegibenchError, match="was scored on other traces"):
        build_dataset(out, runs / "terse", "sample")
    (entry,) = find_entries([runs / "terse"])
    assert (entry.slug, entry.card) == ("sample-terse", Card(name="sample-terse")) and not out.exists()
    assert "Other" not in invoke("report", runs / "terse", "--json").stdout


def test_a_new_name_holds_only_for_traces_that_are_there(runs):
    write_card(runs / "terse/card.toml", Card(name="Other"))
    assert find_entries([runs / "terse"])[0].slug == "other"
    (runs / "terse/traces.jsonl").unlink()
    assert find_entries([runs / "terse"])[0].slug == "sample-terse"


def test_what_looks_like_a_key_is_never_published(runs, out):
    key, traces, card = "sk-" + "a1" * 16, runs / "terse/traces.jsonl", runs / "terse/card.toml"
    traces.write_text(traces.read_text().replace("Start with", f"With {key}, start with"))
    with copying_students():
        legibench.score(runs / "terse")
    assert "1 of 11 traces" in build_dataset(out, runs / "terse", "sample").notes[0]
    assert not table(out, "prefixes")["thinking"].str.contains(key).any()
    write_card(card, read_card(card).model_copy(update={"description": key}))
    with pytest.raises(LegibenchError, match="`description` holds what looks like a key"):
        build_dataset(out, runs / "terse", "sample")


def test_traces_that_no_longer_read_as_they_were_scored_are_counted(runs, out):
    card = runs / "terse/card.toml"
    card.write_text(card.read_text() + '[thinking]\nmarkers = ["<think>", "."]\n')
    (note,) = build_dataset(out, runs / "terse", "sample").notes
    assert "do not read as they were scored" in note


def test_long_thinking_is_written_a_group_at_a_time(runs, out, tmp_path, monkeypatch):
    build_dataset(tmp_path / "whole", runs / "thorough")
    monkeypatch.setattr(dataset_tables, "GROUP_CHARACTERS", 1000)
    build_dataset(out, runs / "thorough")
    assert pq.ParquetFile(next(out.glob("prefixes/*/*/*"))).num_row_groups > 2
    pd.testing.assert_frame_equal(table(out, "prefixes"), table(tmp_path / "whole", "prefixes"))


@pytest.mark.slow
def test_a_build_is_offline_and_the_same_in_any_place_order_and_process(runs, out, tmp_path):
    with mock.patch.object(socket.socket, "connect", side_effect=AssertionError("a build made a request")):
        build_dataset(out, [runs / "terse", runs / "thorough"])
    moved = shutil.move(runs, tmp_path / "elsewhere")
    arguments = ["-m", "legibench", "dataset", "build", "again", f"{moved}/thorough", moved]
    with Hub() as hub:
        subprocess.run([sys.executable, *arguments], env=hub.environment(tmp_path / "home"), check=True)
    assert contents(tmp_path / "again") == contents(out) and not hub.requests


def test_the_command_takes_submissions_by_default_and_says_what_it_left_out(runs, out, tmp_path):
    as_entry(runs / "terse", tmp_path / "submissions/sample-terse")
    done = command("build", out)
    assert table(out, "results")["teacher"].tolist() == ["sample-terse"]
    assert "prefixes  left out" in done.stdout and "legibench download --suite full" in done.stderr
    command("build", out, "submissions", runs / "terse")
    assert "prefixes" in configs(out)


def test_entries_that_lack_the_same_thing_share_a_note(runs, out):
    for teacher in ("terse", "thorough"):
        (runs / teacher / "traces.jsonl").unlink()
    (note,) = build_dataset(out, runs, "sample").notes
    assert "no prefixes" in note and "sample-terse/cpu-v2/sample, sample-thorough/cpu-v2/sample" in note


@pytest.mark.slow
def test_a_report_ranks_a_built_dataset_as_it_does_its_sources(runs, out, tmp_path):
    def ranking(*sources):
        (board,) = json.loads(invoke("report", *sources, "--json").stdout)
        return [(row["teacher"], row["rank"], row["fotu"], row["fotu_low"]) for row in board["ranking"]]

    wanted = ranking(runs)
    build_dataset(out, runs / "terse", "sample")
    assert len(wanted) == 2 and ranking(out, runs / "thorough") == ranking(out, runs, out) == wanted
    build_dataset(out, runs, "sample")
    assert ranking(out) == wanted
    assert invoke("report", out, "--out", tmp_path / "report").exit_code == 0


def test_a_build_that_finds_no_result_fails(runs, out, tmp_path):
    (tmp_path / "empty").mkdir()
    with pytest.raises(LegibenchError, match="No results were found"):
        build_dataset(out, tmp_path / "empty")
    with pytest.raises(LegibenchError, match="No result is on the suites"):
        build_dataset(out, runs, "gpqa-diamond")
    assert not out.exists()


@pytest.mark.slow
def test_every_suite_builds_without_access_to_gpqa(runs, out, public_data, monkeypatch):
    monkeypatch.setenv("LEGIBENCH_DATA", str(public_data / "problems"))
    notes = build_dataset(out, runs).notes
    sizes = {path.stem: pq.read_metadata(path).num_rows for path in (out / "problems").iterdir()}
    assert sizes == {name: len(manifest(name).ids) for name in SUITES} and notes == ()


def test_a_source_that_was_downloaded_once_is_available(runs, out, public_data, monkeypatch):
    monkeypatch.setattr(sources, "_require_access", lambda source, config: None)
    monkeypatch.setattr(sources, "_load", lambda source, config: read_jsonl(public_data / "problems/math-500.jsonl"))
    sources.fetch(SOURCES["math-500"])
    built = build_dataset(out, [runs, default_entries() / "qwq-32b/cpu-v1/math-39"], "math-39")
    assert (built.rows["problems"], built.rows["results"]) == (39, 1) and "not asked for" in built.notes[0]
    assert "legibench download --traces" in built.notes[1]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(["--suite", "core"], "download --suite core"), (["--suite", "cor"], "no suite"), (["missing"], "does not exist")],
)
def test_bad_arguments_are_named_and_nothing_is_made(out, arguments, words):
    with pytest.raises(LegibenchError, match=words):
        command("build", out, *arguments)
    assert not out.exists()


def test_a_rebuild_drops_withdrawn_entries_and_keeps_a_users_files(runs, out):
    own = {"notes.txt": b"a", "probes/sample-terse/mine.csv": b"b", "submissions/x/card.toml": b"c", ".git/HEAD": b"d"}
    for name, data in own.items():
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_bytes(data)
    build_dataset(out, runs)
    build_dataset(out, runs / "thorough")
    assert own.items() <= contents(out).items()
    assert set(contents(out)) - set(own) == {*read_manifest(out).files, "manifest.json"}
    assert set(table(out, "probes")["teacher"]) == {"sample-thorough"}


@pytest.mark.parametrize("name", ["README.md", "manifest.json", "results/results.parquet", "probes/a/b/c.parquet"])
@pytest.mark.parametrize("built_before", [False, True])
def test_a_users_file_in_the_way_stops_the_build(runs, out, name, built_before):
    if built_before:
        build_dataset(out, runs / "terse")
    (out / name).parent.mkdir(parents=True, exist_ok=True)
    (out / name).write_text("{}")
    before = contents(out)
    with pytest.raises(LegibenchError, match=f"(?s){name}.*another folder"):
        build_dataset(out, runs / "thorough")
    assert contents(out) == before


def test_a_build_that_was_cut_off_while_moving_files_is_mended_by_the_next(runs, out, tmp_path):
    build_dataset(out, runs / "terse")

    def replace(source, target):
        if Path(target) == out / "results/results.parquet":
            raise OSError(28, "No space left on device")
        os.replace(source, target)  # noqa: PTH105

    with mock.patch.object(Path, "replace", replace), pytest.raises(LegibenchError, match="No space"):
        build_dataset(out, runs / "thorough")
    with pytest.raises(LegibenchError, match="has changed"):
        read_manifest(out)
    for folder in (out, tmp_path / "fresh"):
        build_dataset(folder, runs / "terse")
    assert contents(out) == contents(tmp_path / "fresh")


def test_all_unsound_entries_are_named_and_the_last_build_stays(runs, out):
    build_dataset(out, runs)
    before = contents(out)
    doctor(runs / "terse" / RESULT / "probes.parquet", "correct", lambda row: True)
    doctor(runs / "thorough" / RESULT / "probes.parquet", "k", lambda row: 0)
    with pytest.raises(LegibenchError, match=r"(?s)terse.*`correct` does not follow.*thorough.*a probe is missing"):
        build_dataset(out, runs)
    assert contents(out) == before


def test_a_strangers_text_stays_text_in_the_card(runs, out):
    name = "A | <script>x</script> [b](c) $results\n---\n# d"
    edit_card(runs / "terse", name=name)
    build_dataset(out, runs / "terse")
    lines = [line for line in (out / "README.md").read_text().splitlines() if "/script" in line]
    assert [line.count("|") for line in lines] == [10, 11]  # in the ranking, and in the credits
    assert not set("".join(line.split("|")[column] for line, column in zip(lines, (2, 1), strict=True))) & set("<>[]$")
    assert table(out, "results")["name"].item() == name


def test_a_name_in_a_caveat_stays_text_in_the_card(tmp_path, out):
    name = "<b>x</b> [a](http://a.invalid)"
    entry = shutil.copytree(default_entries() / "qwq-32b", tmp_path / "entries" / slugify(name))
    edit_card(entry, name=name)
    build_dataset(out, entry, "gpqa-diamond")
    (caveat,) = (line for line in (out / "README.md").read_text().splitlines() if "was cut off counts" in line)
    assert name in html.unescape(caveat) and not set(caveat) & set("<>[]") and "://" not in caveat


def test_the_card_explains_every_column(runs, out):
    card = (build_dataset(out, runs).folder / "README.md").read_text().split("## Columns")[1].split("\n## ")[0]
    columns = {name for path in out.rglob("*.parquet") for name in pq.read_schema(path).names}
    assert [name for name in columns if f"`{re.sub('_(low|high)$', '', name)}`" not in card] == []


@pytest.mark.parametrize("name", ["runs", "runs/terse", f"runs/terse/{RESULT}", "entries", "entries/a", "submissions"])
def test_a_source_in_the_place_of_the_output_is_left_as_it_is(runs, tmp_path, name):
    as_entry(runs / "terse", tmp_path / "entries/a")
    (tmp_path / "submissions").mkdir()
    before = contents(tmp_path)
    with pytest.raises(LegibenchError, match=f"dataset build out {name}"):
        command("build", name)
    assert contents(tmp_path) == before


def test_a_bare_traces_file_stands_for_its_results(runs, out):
    bare = shutil.copy(runs / "terse/traces.jsonl", "mine.jsonl")
    with pytest.raises(LegibenchError, match=r"has no results in mine\.legibench"):
        build_dataset(out, bare)
    with copying_students():
        legibench.score(bare, suite="sample")
    assert build_dataset(out, bare).rows["results"] == 1


@pytest.mark.slow
def test_published_prefixes_import_as_a_run_that_scores_as_its_teacher_did(runs, out, tmp_path):
    build_dataset(out, runs)
    for entry in find_entries([runs]):
        run, source = tmp_path / f"{entry.slug}-again", out / f"prefixes/{entry.label}.parquet"
        assert invoke("import", run, source, "--teacher", entry.slug, "--suite", "sample").exit_code == 0
        with copying_students():
            legibench.score(run)
        (again,) = find_entries([run])
        assert again.summary.by_task == entry.summary.by_task
        ours, theirs = (one.table("traces.parquet")["trace_hash"].to_pylist() for one in (again, entry))
        assert ours == theirs
