"""What describes a built dataset on the Hub: the text of its card, and `eval.yaml`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
import yaml
from jinja2 import StrictUndefined, Template

from legibench.metrics.columns import COLUMNS, MEASURES, PER_TRACE
from legibench.problems import manifest
from legibench.problems.sources import SOURCES
from legibench.publishing.addresses import Addresses
from legibench.publishing.dataset_tables import RESULTS_SCHEMA
from legibench.ranking import tables
from legibench.ranking.board import Board
from legibench.ranking.render import markdown_text, one_line, to_markdown
from legibench.results.checks import is_built_in
from legibench.results.dataset_files import RESULTS_FILE, TAG_TO_COME
from legibench.results.study_tables import STUDY_TABLES
from legibench.tracks.track import BUILT_IN, NEWEST, RETIRED, load_track
from legibench.version import __version__

CARD_TEXT = Path(__file__).with_suffix(".md")
MAX_CELL_LENGTH = 200


def card_text(
    where: Addresses,
    problems: Mapping[str, int],
    rows: Mapping[str, int],
    results: Mapping[str, Sequence[Mapping[str, Any]]],
    boards: Sequence[Board],
) -> str:
    """Fill in the card, without its header. `problems` and `rows` count rows, and `results` has them by split."""
    split = next(filter(results.get, results))
    with_text = (row for row in results[split] if row["n_prefixes"] and is_built_in(row["track"]))
    columns = {"curves": PER_TRACE, "measures": MEASURES, "results": RESULTS_SCHEMA.names}
    tracks = {NEWEST["cpu"], *(board.track for board in boards if board.track in NEWEST.values())}
    template = Template(CARD_TEXT.read_text(encoding="utf-8"), trim_blocks=True, undefined=StrictUndefined)
    template.globals.update(plain=_plain, manifest=manifest, split_name=split_name, COLUMNS=COLUMNS, tables=tables)
    text = template.render(
        markdown_text=markdown_text,
        where=where,
        version=__version__,
        tag=TAG_TO_COME,
        problems=problems,
        rows={name: f"{count:,}" if count else "none: left out of this release" for name, count in rows.items()},
        results=results,
        split=split,
        RETIRED=RETIRED,
        student=load_track("cpu").students[0],
        open_task=lambda suite: next(task for task in manifest(suite).counts if task != "gpqa"),
        example=next(with_text, None),
        boards=list(_rankings([board for board in boards if board.suite != "sample"] or boards)),
        tracks=[(BUILT_IN / f"{name}.toml").read_text(encoding="utf-8").partition("\n")[2] for name in sorted(tracks)],
        studies={Path(file).stem: table for file, table in STUDY_TABLES.items()},
        columns=columns,
        on_hub={name: f"`{source.repo}` at `{source.revision[:7]}`" for name, source in SOURCES.items()},
    )
    return f"{text}\n"


def _rankings(boards: Sequence[Board]) -> Iterator[tuple[Board, str]]:
    """Yield each board that has a real teacher, with its ranking as Markdown. Controls are left out."""
    for board in sorted(boards, key=lambda board: board.track in RETIRED):
        ranking = tables.ranking(board)
        pairs = zip(ranking.rows, board.in_order(), strict=True)
        if real := [row for row, scores in pairs if not scores.entry.card.control]:
            yield board, to_markdown(replace(ranking, rows=real, note=""))


def _plain(text: str | None) -> str:
    line = one_line(text or "")
    return markdown_text(line if len(line) <= MAX_CELL_LENGTH else line[:MAX_CELL_LENGTH] + "...")


def split_name(suite: str) -> str:
    """Name a suite's split, in which `datasets` allows no hyphen."""
    return suite.replace("-", "_")


def eval_yaml(folder: Path) -> str:
    """Describe a built dataset as https://huggingface.co/docs/hub/eval-results asks, with a task for each board."""
    rows = pq.read_table(folder / RESULTS_FILE, columns=["track", "suite"]).to_pylist()
    boards = {(row["track"], row["suite"]) for row in rows if (folder / f"problems/{row['suite']}.parquet").exists()}
    tasks = [
        {"id": split_name(f"{track}_{suite}"), "config": "problems", "split": split_name(suite)}
        for track, suite in sorted(boards, key=lambda board: (board[0] in RETIRED, board))
    ]
    about = "FOTU: how often a weak model can finish a problem from the first part of a reasoning model's thinking."
    values = {"name": "legibench", "description": about, "evaluation_framework": "legibench", "tasks": tasks}
    return yaml.safe_dump(values, sort_keys=False)
