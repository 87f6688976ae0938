"""Commands that show results: `report`, `compare`, `explain` and `leaderboard`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, echo

from legibench.cli.options import AsJson, OnlySuite, OnlyTrack, Source

if TYPE_CHECKING:
    from legibench.ranking.board import Board


def report(
    sources: Annotated[
        list[Path] | None,
        Argument(help="Scored runs, entries, folders of them, or built datasets. Default: submissions/."),
    ] = None,
    out: Annotated[Path, Option(metavar="DIR", help="Where the page and the tables go.")] = Path("legibench-report"),
    track: OnlyTrack = None,
    suite: OnlySuite = None,
    as_json: Annotated[bool, Option("--json", help="Print every table as JSON, and write no file.")] = False,
) -> None:
    """Rank teachers, with intervals and flags. Writes an HTML page, and tables in Markdown, CSV and LaTeX."""
    from legibench.cli import output
    from legibench.publishing.report import sections, write_report
    from legibench.ranking.board import open_boards

    parts = sections(open_boards(sources or (), track, suite, output.warn))
    if as_json:
        echo(json.dumps([part.as_json() for part in parts], indent=2))
        return
    page = write_report(out.expanduser(), parts, output.warn)
    for part in parts:
        _show_board(part.board)
    output.show(f"The page, with the plots and every figure: {page}. The tables are in folders beside it.")


def _show_board(board: "Board") -> None:
    from legibench.cli import output
    from legibench.ranking import tables

    output.show(f"Suite {board.suite}, track {board.track} ({board.fingerprint})")
    if len(board.runs) > 1:
        own = tables.checkpoints(board)
        cells = ([tables.parts(*pair) for pair in zip(row, own.columns, strict=True)] for row in own.rows)
        in_order = ([name[0], " ".join(fotu), *(cell[0] for cell in rest)] for name, fotu, *rest, _ in cells)
        output.show_table(["your runs, in order", "FOTU [95%]", "at 512 tokens", "accuracy", "tokens"], in_order)
    rows = []
    for scores in board.in_order():
        rank = tables.parts(board.ranks().get(scores.entry.slug), tables.RANK)
        fotu, accuracy = (tables.parts(scores.estimate(key), tables.metric_column(key)) for key in ("fotu", "accuracy"))
        name = f"{scores.name} (local run)" if scores.entry.run_folder else scores.name
        rows.append([name, " ".join(rank).strip(), " ".join(fotu).strip(), accuracy[0]])
    output.show_table(["teacher", "rank (range)", "FOTU [95%]", "accuracy"], rows)
    if level := tables.no_difference(board):
        output.show(level)
    for scores in board.in_order():
        if notes := tables.notes(scores):
            output.show("\n  ".join([f"{scores.name}:", *notes]))
    output.show("\n".join([*tables.caveats(board), ""]))


TEACHER = "A scored run, an entry's folder, or the name of an entry in submissions/."


def compare(
    first: Annotated[str, Argument(metavar="A", help=TEACHER)],
    second: Annotated[str, Argument(metavar="B", help="Another.")],
    track: OnlyTrack = None,
    suite: OnlySuite = None,
    as_json: AsJson = False,
) -> None:
    """Say whether two teachers differ, paired on the problems that both got right."""
    from legibench.cli import output
    from legibench.ranking import comparison
    from legibench.ranking.tables import notes

    pair = comparison.compare(first, second, track, suite, output.warn)
    if as_json:
        echo(json.dumps(comparison.comparison_json(pair), indent=2))
        return
    table = comparison.comparison_table(pair)
    output.show(f"Suite {pair.first.entry.summary.suite}, track {pair.first.entry.summary.track}")
    output.show(f"A: {pair.first.name}\nB: {pair.second.name}")
    output.show_table([column.label for column in table.columns], [list(map(str, row)) for row in table.rows])
    output.show(table.note)
    for letter, scores in ("A", pair.first), ("B", pair.second):
        for note in notes(scores):
            output.show(f"{letter}: {note}")
    output.show("\n".join(["", *pair.caveats, "", pair.verdict]))


def explain(
    run: Annotated[str, Argument(metavar="RUN", help=TEACHER)],
    against: Annotated[
        str | None, Option(metavar="RUN", help="The reference. Default: the best other entry on the same board.")
    ] = None,
    problem: Annotated[str | None, Option(metavar="ID", help="Only this problem, with all of its text.")] = None,
    track: OnlyTrack = None,
    suite: OnlySuite = None,
    as_json: AsJson = False,
) -> None:
    """Show where a run falls behind, where students first succeed, and which steps lose them. It runs no model."""
    from legibench.cli import output
    from legibench.ranking import explanation

    sides = explanation.sides_of(run, against, problem, track, suite, output.warn)
    found = explanation.explain(sides, problem, gpqa_text=sys.stdout.isatty() and not as_json)
    if as_json:
        echo(json.dumps(found, indent=2))
    else:
        explanation.describe(found, problem is not None, output.show, output.show_table)


def leaderboard(
    results: Source = None,
    port: Annotated[
        int | None, Option(metavar="P", min=1, max=65535, help="Default: the first free one from 7860.")
    ] = None,
    host: Annotated[str, Option(metavar="ADDRESS", help="0.0.0.0 lets other machines in.")] = "127.0.0.1",
    repo: Annotated[
        str | None,
        Option(metavar="ORG/NAME", help="The Hub dataset that takes submissions. Default: that of --results."),
    ] = None,
    inbox: Annotated[Path | None, Option(metavar="DIR", help="A local inbox that takes them instead.")] = None,
    work: Annotated[Path, Option(metavar="DIR", help="The queue's own folder, for its verdicts.")] = Path("runs/queue"),
    public: Annotated[
        bool, Option("--public", help="Hide your runs' traces, as on any other --host. For use behind a proxy.")
    ] = False,
) -> None:
    """Open the leaderboard. It only reads results, and runs no model."""
    import signal
    import threading

    from legibench.api import SubmissionHandler
    from legiboard import open_leaderboard
    from legiboard.guard import is_loopback, on_a_space

    found = open_leaderboard(results, local=is_loopback(host) and not (public or on_a_space()))
    for reason in found.skipped:
        echo(f"Skipped {reason}", err=True)
    handler = SubmissionHandler(
        repo or (None if inbox else found.repo), inbox and inbox.expanduser().resolve(), work.expanduser()
    )

    from legiboard.server import serving

    stop = threading.Event()
    with serving(found, handler, host, port) as url:
        for kind in (signal.SIGINT, signal.SIGTERM):
            signal.signal(kind, lambda *_: stop.set())
        echo(f"The leaderboard is at {url} (Ctrl-C stops it).")
        while not stop.wait(1):  # Windows delivers no signal during an endless wait.
            pass
