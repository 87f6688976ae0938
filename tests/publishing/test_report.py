import csv
import html
import io
import json
import re

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from legibench.ranking import plots, render, tables
from legibench.ranking.board import open_boards
from legibench.ranking.tables import Column, Table
from legibench.results.find import default_entries
from legibench.traces.card import Source

from support.browser import chromium, visit
from support.entries import command, edit_rows, edit_summary, files_under, ready_run, scored
from synthetic import write_entry

HOSTILE = ["=1+1 </script><script>alert(1)</script>", '<a href="//x.invalid">a</a> %{y} | **b** $c_1$']
TEXT = st.lists(st.sampled_from([*'=+-@;,"|\\*_`[]()<>&#$%{}~^ \na', "<b>", "&lt;", "www.a.org", "http://a.org"])).map(
    "".join
)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("report")
    for seed, name in enumerate([*HOSTILE, "c", "d", "e"]):
        write_entry(home / "submissions", name, skill=0.6 - 0.08 * seed, steps=60 + 10 * (seed * 3 % 5), seed=seed)
    write_entry(home / "submissions", "doctored", skill=0.99, control="answer-first")
    done = command("report", home / "submissions", "--out", home / "out")
    assert done.exit_code == 0 and "Flagged instant" in done.text
    return home


def of_text(text):
    return Table("t", "T", "", [Column("a", "A"), Column("b", "B")], [[text, "end"]])


def test_each_table_comes_in_three_formats_that_agree_with_the_json(home):
    (board,) = json.loads(command("report", home / "submissions", "--json").stdout)
    folder = home / "out/cpu-v2/math-39"
    keys = {
        "ranking",
        "companions",
        "efficiency",
        "flags",
        "correlations",
        "sources",
        "by-task",
        "by-student",
        "by-level",
        "by-subject",
    }
    assert set(files_under(folder)) == {f"{key}.{suffix}" for key in keys for suffix in ("md", "csv", "tex")}
    ranking, top = pd.read_csv(folder / "ranking.csv"), board["ranking"][0]
    assert ranking["fotu_low"].tolist() == pytest.approx([row["fotu_low"] for row in board["ranking"]], abs=1e-6)
    assert ranking["rank"].fillna(0).tolist() == [1, 2, 3, 4, 5, 0] and ranking["teacher"][0] == "'" + HOSTILE[0]
    assert f"{top['fotu']:.3f} [{top['fotu_low']:.3f}, {top['fotu_high']:.3f}]" in (folder / "ranking.md").read_text()
    assert f"{top['fotu']:.3f} {{\\scriptsize" in (folder / "ranking.tex").read_text()


def test_the_papers_values_stand_beside_ours_and_are_marked(home):
    table = pd.read_csv(home / "out/cpu-v2/math-39/correlations.csv")
    assert table["paper"].tolist() == [-0.35, 0.68, -0.5, 0.91, 0.81]
    assert table["spearman"].notna().tolist() == [True] * 4 + [False] and set(table["teachers"]) == {5}
    assert "reported on other teachers and students" in (home / "out/cpu-v2/math-39/correlations.md").read_text()


def test_the_same_entries_give_the_same_bytes(home, tmp_path):
    command("report", home / "submissions", "--out", tmp_path)
    assert files_under(tmp_path) == files_under(home / "out")


@pytest.mark.slow
def test_the_page_draws_its_plots_offline_and_shows_names_as_text(home):
    with chromium() as browser, visit(browser, (home / "out/index.html").as_uri()) as page:
        page.wait_for_function("document.querySelectorAll('.plot .legend').length == 4")
        assert page.locator("table.ranking .teacher").all_inner_texts()[:2] == HOSTILE
        assert page.locator(".plot").nth(2).locator(".legendtext").all_text_contents()[:2] == HOSTILE
        assert page.locator(".plot").nth(2).get_by_text("Pareto front").count() == 1
        assert page.locator("a[href*=invalid]").count() == 0 and page.trouble == []


def test_another_page_is_not_overwritten_and_no_entries_are_an_error(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "index.html").write_text("mine")
    assert "is in the way" in command("report", home / "submissions", "--out", tmp_path).text
    assert files_under(tmp_path) == {"index.html": b"mine"}
    assert "holds no results" in command("report", tmp_path).text
    assert "has results only on cpu-v2" in command("report", home / "submissions", "--suite", "core").text


def test_what_is_left_out_or_out_of_date_is_told(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command("report", home / "submissions")
    edit_rows(scored(ready_run(tmp_path / "runs/changed")), lambda rows: rows[1:])
    ready_run(tmp_path / "runs/unscored", "terse")
    said = command("report", "runs").stderr
    assert "left out 1 run that `legibench score` has not scored (unscored)" in said
    assert "its traces have changed since" in said and "math-39 holds the tables of an earlier report" in said
    assert "model-written" in (tmp_path / "legibench-report/cpu-v2/sample/ranking.md").read_text()


def test_outside_a_clone_submissions_means_the_entries_that_came_with_legibench(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mine = write_entry(tmp_path / "mine", "mine")
    boards = json.loads(
        command("report", mine, "submissions/qwq-32b", "DeepSeek-R1", "--suite", "math-39", "--json").stdout
    )
    teachers = {board["track"]: {row["teacher"] for row in board["ranking"]} for board in boards}
    assert teachers["cpu-v2"] >= {"mine", "DeepSeek-R1"} and teachers["cpu-v1"] == {"QwQ-32B", "DeepSeek-R1"}
    for source, track in ("deepseek-r1", "cpu-v2"), ("submissions/deepseek-r1/cpu-v1/math-39", "cpu-v1"):
        assert json.loads(command("report", source, "--track", "cpu", "--json").stdout)[0]["track"] == track
    edit_summary(mine, fotu=0.9)
    assert "`fotu` is 0.9" in command("report", mine).text
    assert "is a file" in command("report", "qwq-32b", "--out", mine / "summary.json").text


@given(TEXT)
def test_any_text_stays_text_in_markdown(text):
    page = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(render.to_markdown(of_text(text)))
    first, last = re.findall(r"<td>(.*?)</td>", page)
    assert "<" not in first and (html.unescape(first), last) == (render.one_line(text), "end")


@given(TEXT, st.sampled_from(",;"))
def test_any_text_stays_text_in_a_spreadsheet(text, delimiter):
    cells = [cell for row in csv.reader(io.StringIO(render.to_csv(of_text(text))), delimiter=delimiter) for cell in row]
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in cells)


@given(TEXT)
def test_any_text_stays_text_in_latex(text):
    rest = re.sub(r"\\text[a-z]+\{\}|\\[&%$#_{}]|\{[\[*]\}", "", render.latex_text(text))
    assert not set(rest) & set("\\&%$#_{}~^<>|[\n")


def test_a_teacher_looks_the_same_in_every_plot_and_unlike_any_other(home):
    (board,) = open_boards([home / "submissions"], None, None)

    def colours(plot, part):
        return {one["name"]: one[part]["color"] for one in plot["data"] if part in one and "hovertemplate" in one}

    ranked = [one for one in board.in_order() if not one.why_unranked]
    everyone = plots.curves_plot(ranked, board=board)
    some = colours(plots.curves_plot(ranked[:1:-1], board=board), "line")
    assert some == colours(plots.accuracy_plot(board, ranked[2:]), "marker")
    assert some and some.items() < colours(everyone, "line").items()
    assert len({one["line"]["dash"] for one in everyone["data"] if "name" in one}) == len(ranked)


def test_the_caveat_on_third_parties_follows_the_cards(tmp_path):
    def said_after(name, **card):
        write_entry(tmp_path, name, skill=0.5, steps=40, seed=ord(name), **card)
        return tables.third_parties(*open_boards([tmp_path], None, None))

    theirs = {"traces_by": "third-party"}
    assert said_after("a", description="Its makers had no part.") is None
    assert said_after("e", traces_by="makers") is None
    said_after("b", traces_location="https://github.com/one/repo/b.json", **theirs)
    source = Source(repository="https://github.com/one/repo", commit="0" * 40, paths=["c.json"])
    said = said_after("c", source=source, **theirs)
    assert said == "Third parties made the traces of 2 of the ranked entries: the models' makers had no part in them."
    assert "2 sources that may have used" in said_after("d", traces_location="https://example.org/two/repo", **theirs)


def test_a_board_names_the_teachers_whose_accuracy_suffers_from_cut_off_replies():
    def said(suite):
        return tables.cut_off(*open_boards([default_entries()], "cpu-v2", suite))

    assert "gpt-oss-20b (16% of its replies) and Nemotron-3-Nano-30B-A3B (7% of its replies)" in said("lsat-ar")
    assert "QwQ-32B (13% of its replies)" in said("gpqa-diamond") and "gpt-oss-120b" not in said("gpqa-diamond")
