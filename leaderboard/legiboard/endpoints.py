"""What programs can read: the API for `gradio_client`, and the downloads."""

import json
from collections.abc import Iterable
from typing import Any

import gradio as gr
from gradio.events import api
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from legibench.api import BoardSlot, Leaderboard, Teacher, View, slugify

MAX_LISTED = 30


class NotFound(gr.Error):
    """Lists what there is, and never repeats what was asked for."""

    def __init__(self, what: str, known: Iterable[str]) -> None:
        names = list(known)
        more = f", and {len(names) - MAX_LISTED} more" if names[MAX_LISTED:] else ""
        listed = f"Choose among {', '.join(names[:MAX_LISTED])}{more}." if names else "It has no entries."
        super().__init__(f"There is no such {what}. {listed}", print_exception=False)


class Endpoints:
    def __init__(self, leaderboard: Leaderboard) -> None:
        self._leaderboard = leaderboard
        self.downloads = Route("/download/{track}/{suite}/ranking.{suffix}", self._download)

    def register(self) -> None:
        for function in self.boards, self.ranking, self.model, self.compare:
            api(function, api_name=function.__name__, concurrency_id="api", concurrency_limit=2)

    def boards(self) -> list[dict[str, Any]]:
        """List each board's id, track, suite, tasks and students, and its number of entries."""
        return [
            {
                "board": board.id,
                "track": board.track,
                "suite": board.suite,
                "entries": len(board.teachers),
                "tasks": board.tasks,
                "students": list(board.students),
            }
            for board in self._leaderboard.boards.values()
        ]

    def ranking(self, board: str = "", task: str = "", student: str = "") -> list[dict[str, Any]]:
        """List a board's rows, controls included. The default is the first board, with all its tasks and students."""
        found = self._board(board)
        return found.records(_view(found, task, student)) if found.teachers else []

    def model(self, slug: str, board: str = "") -> dict[str, Any]:
        """Get one entry's card, its metrics with their intervals, its breakdowns and its curve."""
        teacher = _teacher(self._board(board, slug), slug)
        return {
            "card": teacher.card.model_dump(mode="json"),
            "origin": teacher.origin,
            "notes": teacher.notes,
            "figures": {name: estimate._asdict() for name, estimate in teacher.estimates.items()},
            "fotu_by": {label: fotu._asdict() for parts in teacher.breakdowns().values() for label, fotu, _ in parts},
            "curve": teacher.curve(),
        }

    def compare(self, a: str, b: str, board: str = "") -> dict[str, Any]:
        """Compare two entries, named by their slugs, as `legibench compare --json` does."""
        found = self._board(board) if board else self._leaderboard.board_to_compare(a, b)
        return found.compare_json(_teacher(found, a), _teacher(found, b))

    def _download(self, request: Request) -> Response:
        suffix = request.path_params["suffix"]
        try:
            board = self._board("{track}/{suite}".format_map(request.path_params))
            view = _view(board, *(request.query_params.get(name, "") for name in ("task", "student")))
        except NotFound as error:
            return PlainTextResponse(error.message, 404)
        if not board.teachers or suffix not in ("csv", "json"):
            return PlainTextResponse("There is no such table.", 404)
        if suffix == "csv":  # The mark at its start tells Excel that it is UTF-8.
            text, kind = "\ufeff" + board.csv(view), "text/csv"
        else:
            text, kind = json.dumps(board.records(view), indent=2), "application/json"
        name = slugify(f"legibench {board.id} {view.task or ''} {board.students.get(view.student or '', '')}")
        headers = {"Content-Disposition": f'attachment; filename="{name}.{suffix}"'}
        return Response(text.encode(errors="replace"), 200, headers, kind)

    def _board(self, id_: str, *slugs: str) -> BoardSlot:
        """Find a board by its id. Without one, take the first that has all these entries, or else the default."""
        boards = self._leaderboard.boards
        if id_ and str(id_) not in boards:
            raise NotFound("board", boards)
        return self._leaderboard.board(id_) if id_ else self._leaderboard.board_with(slugs)


def _teacher(board: BoardSlot, name: str) -> Teacher:
    if not (found := board.teacher(name)):
        raise NotFound("entry on this board", (teacher.slug for teacher in board.teachers))
    return found


def _view(board: BoardSlot, task: str, student: str) -> View:
    if str(task or "").strip() and not board.task(task):
        raise NotFound("task on this board", board.tasks)
    if str(student or "").strip() and not board.student(student):
        raise NotFound("student on this board", board.students.values())
    return board.view(task, student)
