"""What the pages say, without a browser."""

import html
import json
import re
import shutil
from itertools import combinations
from pathlib import Path
from unittest import mock
from urllib.parse import parse_qsl

import gradio as gr
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from starlette.requests import Request

from legibench.api import MAX_NAMED, WHOLE, SubmissionHandler, Teacher
from legibench.problems import SUITES, manifest, open_suite
from legibench.ranking.comparison import compare, comparison_json
from legibench.ranking.tables import CONTENTS
from legibench.ranking.trace_outcomes import has_text
from legiboard import links, open_leaderboard, pages
from legiboard.app import Page
from legiboard.endpoints import Endpoints
from legiboard.tabs.compare import CompareTab
from legiboard.tabs.explorer import MAX_LABEL_LENGTH, ExplorerTab, problem_labels

from support.entries import edit_table
from support.hub import Hub
from synthetic import write_board, write_entry

SUBMISSIONS = Path(__file__).parents[2] / "submissions"


@pytest.fixture(autouse=True)
def _no_local_problems(monkeypatch):
    monkeypatch.delenv("LEGIBENCH_DATA", raising=False)


@pytest.fixture(scope="module")
def page(entries):
    return Page(open_leaderboard(str(entries)), SubmissionHandler())


def words(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", page)).split())


def opened(page, query):
    """The words that a link shows, and the address that the page then writes."""
    updates = page._open(query)
    values = [updates.get(control, control.value) for control in page._controls]
    values = [value.get("value") if isinstance(value, dict) else value for value in values]
    drawn = page._draw(page._controls, updates[page.open_tab], *values, 1000)
    address = drawn.pop(page.drawn)["query"]
    return " ".join(
        words(getattr(part, "plot", part) or "") for part in (updates[page.notice], *drawn.values())
    ), address


def explored(board, **asked):
    """The explorer's words for a link, and its menu of teachers."""
    with gr.Blocks(analytics_enabled=False):
        tab = ExplorerTab(mock.Mock(boards={}))
    menus = tab.choices(board, asked)
    page = tab.draw(board, {menu: update["value"] for menu, update in menus.items()})[tab.page]
    return words(page), menus[tab.first]


def test_the_first_boards_caveats_are_in_the_banner_and_the_static_copy():
    results = open_leaderboard(str(SUBMISSIONS))
    for page in pages.headline(results.board("cpu-v1/math-39")), pages.static_copy(results):
        assert "makers had no part" in words(page) and "sources that may have used different prompts" in words(page)
    assert "rescored" not in words(page) and "third-party traces scored by maintainers" in words(page)


def test_a_link_with_a_track_opens_a_board_of_that_track():
    results = open_leaderboard(str(SUBMISSIONS))
    for track in "cpu-v1", "cpu-v2":
        assert links.board_of(results, {"track": track, "task": "MATH"}).id == f"{track}/math-39"


def test_an_exact_tie_has_no_leader(tmp_path):
    write_entry(tmp_path, "One", skill=0.6, steps=30, seed=1)
    write_entry(tmp_path, "Two", skill=0.6, steps=30, seed=1)
    said = words(pages.headline(open_leaderboard(str(tmp_path)).board()))
    assert "One and Two tie for first with FOTU" in said and "No two of the 2" in said and "ahead" not in said


def test_the_banner_the_compare_tab_and_the_api_agree_on_every_pair_of_the_first_board():
    results = open_leaderboard(str(SUBMISSIONS))
    board, api = results.board("cpu-v1/math-39"), Endpoints(results)
    assert "It cannot be told apart from s1.1-32B or DeepSeek-R1." in words(pages.headline(board))
    with gr.Blocks(analytics_enabled=False):
        tab = CompareTab()
    ranks = {row.teacher.slug: row.rank for row in board.rows() if row.rank}
    for a, b in combinations(ranks, 2):
        found = api.compare(a, b, board.id)
        assert found["leader"] == ("a" if b in ranks[a].beats else "b" if a in ranks[b].beats else None)
    # A third model, which lacks some of their problems, does not change a pair's verdict.
    chosen = ["qwq-32b", "deepseek-r1", "deepseek-v3.2", "doubao-seed-1.6"]
    said = words(tab.draw(board, {tab.teachers: chosen})[tab.verdicts])
    assert all(api.compare(a, b, board.id)["verdict"] in said for a, b in combinations(chosen, 2))


@pytest.mark.parametrize("pair", [("qwq-32b", "deepseek-r1"), ("gpt-oss-20b", "qwq-32b")])
def test_the_api_compares_a_pair_on_the_same_board_as_the_command(pair):
    by_command = comparison_json(compare(*(SUBMISSIONS / slug for slug in pair)))
    assert Endpoints(open_leaderboard(str(SUBMISSIONS))).compare(*pair) == by_command


def test_a_headline_says_how_many_problems_fotu_is_measured_on():
    results = open_leaderboard(str(SUBMISSIONS))
    assert "FOTU is measured on 64 of the 198 problems," in words(pages.headline(results.board("cpu-v2/gpqa-diamond")))
    assert "is measured on" not in words(pages.headline(results.board("cpu-v2/math-39")))


def test_the_banner_says_when_no_two_models_differ_and_the_api_finds_a_models_board(tmp_path):
    for seed in range(3):
        write_entry(tmp_path, f"t{seed}", "lsat-ar", seed=seed)
    for seed in range(2):
        write_entry(tmp_path, f"m{seed}", seed=seed)
    results = open_leaderboard(str(tmp_path))
    said = words(pages.headline(results.board()))
    assert "No two of the 3 ranked teachers can be told apart" in said and "leads" not in said
    assert (
        Endpoints(results).compare("m0", "m1")["suite"] == "math-39"
        and Endpoints(results).model("m0")["card"]["name"] == "m0"
    )


def test_a_messages_keys_become_code_and_all_else_stays_text():
    assert pages.with_code("`name` is `<b>` or <i>") == "<code>name</code> is `&lt;b&gt;` or &lt;i&gt;"


def test_the_explorer_shows_a_problem_that_is_on_this_machine_but_never_gpqas(entries, public_data, monkeypatch):
    monkeypatch.setenv("LEGIBENCH_DATA", str(public_data / "problems"))
    board = open_leaderboard(str(entries)).board("cpu-v2/core")
    labels = problem_labels(board)
    problem = next(one for one in open_suite("core-open").problems if one.options and one.id in labels)
    said, _ = explored(board, trace="small", problem=problem.id)
    assert problem.question.split(",")[0] in said and f"Answer: {problem.gold}" in said and "another order" in said
    assert labels[problem.id].endswith("…") == (len(" ".join(problem.question.split())) > MAX_LABEL_LENGTH)
    assert any(label.endswith("…") for label in labels.values())
    assert {id_.partition("-")[0] for id_, problem in board.problems.items() if problem.text} == {"math", "lsat"}


def test_the_explorer_downloads_no_problems(small, tmp_path):
    with Hub() as hub, hub.in_process(tmp_path):
        said, _ = explored(open_leaderboard(str(small / "entries")).board("cpu-v2/math-39"))
        assert "Up to step 3" in said and "Answer:" not in said and hub.requests == []


@pytest.mark.slow
def test_the_explorer_opens_on_a_teacher_with_text_and_marks_those(home, monkeypatch):
    board = open_leaderboard(str(home / "dataset")).board("cpu-v2/sample")
    first = board.teachers[0]
    monkeypatch.setattr(Teacher, "has_text", property(lambda one: one is not first and has_text(one._scores)))
    _, menu = explored(board)
    marked = {slug for label, slug in menu["choices"] if label.endswith("· with text")}
    assert menu["value"] in marked and not marked & {first.slug, "sample-rambling"}


def test_an_answer_from_a_window_says_how_much_was_read_also_on_a_covered_suite(entries, tmp_path):
    entries = shutil.copytree(entries / "small", tmp_path / "entries/small").parent
    edit_table(
        entries / "small/cpu-v2/core/probes.parquet",
        lambda rows: rows.assign(overflow=rows["k"] > 6, window_start=(rows["prefix_tokens"] - 120).clip(lower=0)),
    )
    said, _ = explored(open_leaderboard(str(entries)).board("cpu-v2/lsat-ar"), trace="small")
    assert "from the last 120 tokens" in said and "Up to step 9" in said and "beyond the students' context" not in said


def test_a_retired_tracks_overflow_is_folded_and_a_missing_answer_is_named(entries, tmp_path):
    entries = shutil.copytree(entries / "small", tmp_path / "entries/small").parent
    edit_table(
        entries / "small/cpu-v2/core/probes.parquet",
        lambda rows: rows.assign(overflow=rows["k"] > 6, answer=None, window_start=None),
    )
    board = open_leaderboard(str(entries)).board("cpu-v2/core")
    said, _ = explored(board, trace="small")
    assert said.count("lie beyond the students' context") == 1 and "Steps 7 to" in said and "Up to step 9" not in said
    assert re.search(r"✗ \w+: no answer", said)
    gpqa = min(id_ for id_ in board.teacher("small").probed if id_.startswith("gpqa-"))
    said, _ = explored(board, trace="small", problem=gpqa.removeprefix("gpqa-"))
    assert "GPQA's authors" in said and "no answer" not in said


def test_a_teacher_that_was_wrong_has_no_trace_and_the_page_says_why(tmp_path):
    board = open_leaderboard(str(tmp_path)).board("cpu-v2/sample")
    wrong = min(board.problems.keys() - board.teacher("sample-terse").probed)
    assert "no correct answer" in explored(board, trace="sample-terse", problem=wrong)[0]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"task": "LSAT"}, ["Large leads on LSAT", "⚑ uneven", "scored by submitter"]),
        (
            {"model": "small", "student": "SmolLM2-360M-Instruct"},
            ["are for SmolLM2-360M-Instruct alone", "where FOTU is"],
        ),
        ({"tab": "plots"}, ["Pareto front", "Share of the trace read"]),
        ({"model": "small"}, ["2 of 3", "Number Theory", "AUROC", "Acme"]),
        ({"compare": "small,large"}, ["Large has a higher FOTU than Small", "Large is ahead on"]),
        ({"board": "cpu-v2/sample", "trace": "sample-terse", "beside": "sample-rambling"}, ["Answer:", "✓ 135M"]),
        ({"board": "paper-v1/full", "tab": "model"}, ["No model has been scored", "This board has no entries"]),
    ],
)
def test_a_link_opens_its_tab(page, query, expected):
    said, _ = opened(page, query)
    assert [text for text in expected if text not in said] == []


@pytest.mark.parametrize(
    ("query", "said"),
    [
        ({"task": "<b>zzz"}, "a task that is not on this board, so all are shown: MATH, GPQA, LSAT."),
        ({"board": "lsat-ar", "task": "math"}, "a task that is not on this board, so all are shown: LSAT."),
        ({"student": "zzz"}, "a student that is not on this board"),
        ({"model": "zzz"}, "That model is not on this board"),
        ({"compare": "large,zzz,small"}, "a model that is not on this board"),
        ({"trace": "large", "beside": "zzz"}, "a model that is not on this board"),
        ({"track": "zzz"}, "a track that has no results"),
        ({"tab": "zzz"}, "a tab that is not here"),
        ({"weights": "zzz"}, "none of open, closed"),
        ({"size": "zzz"}, "none of up to 10B"),
        ({"columns": "sotu,zzz"}, "a column that is not here"),
        ({"sort": "-zzz"}, "a column that is not here"),
    ],
)
def test_a_link_that_names_what_is_not_here_says_so_and_is_not_quoted(page, query, said):
    shown, _ = opened(page, query)
    assert said in shown and "zzz" not in shown


@pytest.mark.parametrize(
    ("query", "address"),
    [
        ({}, "?"),
        (
            {"task": "LSAT", "student": "smollm2-360m-instruct"},
            "?board=cpu-v2/core&task=lsat&student=SmolLM2-360M-Instruct",
        ),
        ({"board": "LSAT-AR", "model": " Small"}, "?board=cpu-v2/lsat-ar&model=small"),
        ({"compare": "Small, LARGE,small"}, "?board=cpu-v2/core&compare=small,large"),
        ({"board": "lsat-ar · cpu-v2 · 4 models", "weights": "Closed"}, "?board=cpu-v2/lsat-ar&weights=closed"),
        ({"columns": "Regression rate,SOTU", "sort": "-FOTU"}, "?board=cpu-v2/core&columns=sotu,regression_rate"),
        ({"model": "sample-terse"}, "?board=cpu-v2/sample&model=sample-terse"),
    ],
)
def test_a_link_takes_names_as_they_are_shown_and_finds_their_board(page, query, address):
    said, written = opened(page, query)
    assert written == address and "The link" not in said


@settings(max_examples=25)
@given(
    st.fixed_dictionaries(
        {"board": st.just("cpu-v2/core")},
        optional={
            "tab": st.just("plots"),
            "task": st.just("gpqa"),
            "search": st.just("all") | st.text(min_size=1),
            "weights": st.sampled_from(links.WEIGHTS),
            "size": st.sampled_from(list(links.SIZES)),
            "doctored": st.just("yes"),
            "columns": st.sampled_from([links.NO_COLUMNS, "sotu", "baseline"]),
        },
    )
)
def test_the_address_of_a_view_is_the_link_that_opened_it(page, query):
    assert dict(parse_qsl(opened(page, query)[1][1:])) == query


def test_the_sample_names_no_leader_and_every_suite_says_what_it_holds(page):
    said, _ = opened(page, {"board": "sample", "task": "gpqa"})
    assert "model-written" in said and not re.search("leads|is first|on GPQA", said)
    for suite in SUITES:
        assert f"{len(manifest(suite).problems):,} " in CONTENTS[suite]


def test_the_front_page_has_every_real_model_of_its_track_and_the_banner_stays_short():
    results = open_leaderboard(str(SUBMISSIONS))
    said = words(pages.overview(results))
    for board in (board for board in results.boards.values() if board.track == "cpu-v2" and board.suite != "sample"):
        assert [teacher.name for teacher in board.models if teacher.name not in said] == []
        if board.teachers:
            assert len(words(pages.headline(board).partition("</summary>")[0]).split()) < 70
    assert "Control" not in said and "sample-terse" not in said


def test_every_model_is_named_in_the_plots_past_the_legends_limit_too(tmp_path):
    write_board(tmp_path, MAX_NAMED + 2, "math-39", 9, 2)
    board = open_leaderboard(str(tmp_path)).board()
    curves, *scatters = board.plots(board.teachers, WHOLE)
    lines = [trace for trace in curves["data"] if "name" in trace]
    assert len({(line["line"]["color"], line["line"]["dash"]) for line in lines}) == MAX_NAMED
    for *named, rest in ([trace for trace in plot["data"] if "marker" in trace] for plot in scatters):
        assert len({(trace["marker"]["color"], trace["marker"]["symbol"]) for trace in named}) == MAX_NAMED
        assert [trace["name"] for trace in named] + rest["text"] == [teacher.name for teacher in board.teachers]
        assert "text" in rest["mode"]


def test_the_api_and_the_download_give_one_table_and_list_what_there_is(page):
    def download(suffix, query=""):
        names = {"track": "cpu-v2", "suite": "core", "suffix": suffix}
        return page.endpoints._download(Request({"type": "http", "path_params": names, "query_string": query}))

    rows = page.endpoints.ranking(task="LSAT")
    assert json.loads(download("json", "task=lsat").body) == rows != page.endpoints.ranking()
    assert download("csv").body.decode().startswith("\ufeffrank,") and download("csv", "task=x").status_code == 404
    with pytest.raises(gr.Error, match="Choose among SmolLM2"):
        page.endpoints.ranking(student="x")
