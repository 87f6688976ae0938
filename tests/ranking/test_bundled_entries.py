"""The committed entries, and what the manual says of them. tests/submitting/test_submissions.py recomputes each."""

from pathlib import Path

import pytest

from legibench.ranking.board import Board, open_boards
from legibench.scoring.controls import DOCTORINGS

ROOT = Path(__file__).parents[2]
TEACHERS = {
    *("deepseek-v3.2", "deepseek-v3.2-exp", "deepseek-v3.2-special", "doubao-seed-1.6"),
    *("deepseek-r1", "qwq-32b", "deepseek-r1-distill-qwen-32b", "s1.1-32b"),
}


@pytest.fixture(scope="module")
def board():
    """Without later entries, which must not fail these tests."""
    (whole,) = open_boards([ROOT / "submissions"], "cpu-v1", "math-39")
    source = "doubao-seed-1.6"
    return Board([one for one in whole.scores if one.entry.slug in TEACHERS or one.entry.slug.endswith(f"-{source}")])


def rows(text):
    return [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in text.splitlines() if line.startswith("|")]


def test_no_real_teacher_is_flagged_and_each_card_credits_its_source(board):
    assert set(board.ranks()) == TEACHERS and not any(one.flags for one in board.ranked)
    for card in (one.entry.card for one in board.ranked):
        assert (card.traces_by, card.source.licence) == ("third-party", "MIT")


def test_every_control_is_flagged_as_the_manual_says(board):
    controls = {one.entry.card.control: one for one in board.scores if one.entry.card.control}
    table = rows((ROOT / "docs/controls.md").read_text())
    manual = {row[0]: row[2:] for row in table if row[0] in DOCTORINGS and len(row) == 4}
    assert set(controls) <= set(manual) == set(DOCTORINGS)
    for kind, one in controls.items():
        assert one.flags and manual[kind][:2] == [
            f"{one.point('fotu'):.3f}",
            ", ".join(flag.name for flag in one.flags),
        ]
