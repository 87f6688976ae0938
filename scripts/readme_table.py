"""Rewrite the README's table of results from the entries in submissions/. Run it with .venv/bin/python."""

import re
from collections.abc import Sequence
from pathlib import Path

from legibench.problems.manifests import suites_inside
from legibench.ranking import tables
from legibench.ranking.board import Board, open_boards
from legibench.ranking.overview import TASK_SUITES, Overview
from legibench.ranking.render import markdown_text
from legibench.ranking.scores import Scores
from legibench.traces.card import read_card
from legibench.tracks.track import NEWEST

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"(?<=<!-- results -->\n).*?(?=<!-- /results -->)", re.DOTALL)
# The teachers that scripts/board scores, by slug.
PLANNED = {path.stem: read_card(path) for path in sorted((ROOT / "scripts/board-cards").glob("*.toml"))}


def cells(scores: Scores | None) -> list[str]:
    if scores is None:
        return [tables.NOTHING] * 2
    fotu, accuracy = (tables.parts(scores.estimate(name), tables.metric_column(name)) for name in ("fotu", "accuracy"))
    return [" ".join(fotu).strip() + (", no rank" if scores.why_unranked else ""), accuracy[0]]


def block(boards: Sequence[Board]) -> str:
    found = Overview(NEWEST["cpu"], [board for board in boards if board.track == NEWEST["cpu"]])
    head = ["Teacher", *(f"{task.upper()} {metric}" for task in TASK_SUITES for metric in ("FOTU", "accuracy"))]
    rows = [head, ["---", *["--:"] * (len(head) - 1)]]
    for results in found.teachers.values():
        name = markdown_text(next(iter(results.values())).name)
        rows.append([name, *(cell for task in TASK_SUITES for cell in cells(results.get(task)))])
    lines = [*(f"| {' | '.join(row)} |" for row in rows), ""]
    for task, suites in TASK_SUITES.items():
        suite = found.boards[task].suite if task in found.boards else suites[-1]
        planned = (
            slug for slug, card in PLANNED.items() if any(suite in (on, *suites_inside(on)) for on in card.suites)
        )
        waiting = ", ".join(f"`{slug}`" for slug in planned if task not in found.teachers.get(slug, {}))
        sentences = [f"- {task.upper()} is the suite `{suite}`."]
        if board := found.boards.get(task):
            said = tables.about_sample(board.scores[0]), tables.no_difference(board), tables.cut_off(board)
            sentences += map(markdown_text, filter(None, said))
        sentences.append(waiting and f"Not scored yet: {waiting}.")
        lines.append(" ".join(filter(None, sentences)))
    return "\n".join([*lines, ""])


if __name__ == "__main__":
    readme, text = ROOT / "README.md", block(open_boards([ROOT / "submissions"]))
    readme.write_text(BLOCK.sub(lambda _: text, readme.read_text(encoding="utf-8")), encoding="utf-8")
