"""The committed entries, and what the manual says of them. tests/submitting/test_submissions.py recomputes each."""

from pathlib import Path

import pytest

from legibench.ranking.board import open_boards
from legibench.scoring.controls import DEFAULT_KINDS, DOCTORINGS

ROOT = Path(__file__).parents[2]
MATH = {
    *("deepseek-v3.2", "deepseek-v3.2-exp", "deepseek-v3.2-special", "doubao-seed-1.6"),
    *("deepseek-r1", "qwq-32b", "deepseek-r1-distill-qwen-32b", "s1.1-32b"),
}
LSAT = {
    *("mimo-v2.5-pro", "mimo-v2-flash", "mistral-small-2603", "deepseek-v4-flash"),
    *("nemotron-3-nano-30b-a3b", "gpt-oss-120b", "gpt-oss-20b"),
}


@pytest.fixture(scope="module")
def boards():
    """Later entries may join them, and must not fail these tests."""
    found = open_boards([ROOT / "submissions"])
    return {f"{one.track}/{one.suite}": one for one in found}


def rows(text):
    return [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in text.splitlines() if line.startswith("|")]


@pytest.mark.parametrize(
    ("board", "teachers", "licence"),
    [
        ("cpu-v2/math-39", MATH, "MIT"),
        ("cpu-v2/math-39", {"gpt-oss-20b"}, None),
        ("cpu-v2/math-500", {"gpt-oss-20b"}, None),
        ("cpu-v2/gpqa-diamond", {"deepseek-r1", "qwq-32b", "gpt-oss-120b"}, None),
        ("cpu-v2/lsat-ar", LSAT, "Apache-2.0"),
        ("cpu-v1/math-39", MATH, "MIT"),
    ],
)
def test_each_real_teacher_is_ranked_unflagged_and_credits_its_source(boards, board, teachers, licence):
    ranked = {one.entry.slug: one for one in boards[board].ranked}
    for one in map(ranked.__getitem__, teachers):
        assert not one.flags and one.entry.card.traces_by == "third-party" and one.entry.card.source.commit
        assert one.entry.card.source.licence == licence


def test_every_control_of_the_earlier_board_is_still_flagged(boards):
    controls = [one for one in boards["cpu-v1/math-39"].scores if one.entry.card.control]
    assert len(controls) == 12 and all(one.flags for one in controls)


@pytest.mark.parametrize(
    ("suite", "source", "kinds", "column"),
    [("math-39", "doubao-seed-1.6", DOCTORINGS, 2), ("gpqa-diamond", "gpt-oss-120b", DEFAULT_KINDS, 4)],
)
def test_every_control_is_flagged_as_the_manual_says(boards, suite, source, kinds, column):
    manual = {row[0]: row[column : column + 2] for row in rows((ROOT / "docs/controls.md").read_text())}
    entries = {one.entry.slug: one for one in boards[f"cpu-v2/{suite}"].scores}
    for kind in kinds:
        one = entries[f"control-{kind}-{source}"]
        assert manual[kind] == [f"{one.point('fotu'):.3f}", ", ".join(flag.name for flag in one.flags) or "none"]
        assert ("No flag catches it." in one.why_unranked[0]) == (not one.flags)
