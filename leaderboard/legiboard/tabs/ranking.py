"""The tables: the overview of all tasks, and one board's ranking with its plots, which share their filters."""

from collections.abc import Sequence
from math import inf

import gradio as gr

from legibench.api import MAX_NAMED, METRICS, SHOWN_IN, BoardSlot, Leaderboard, Row, View
from legiboard import pages
from legiboard.links import FILTERS, NO_COLUMNS, OPTIONAL, SIZES, WEIGHTS, Query, columns_of, option, view_keys
from legiboard.tabs.base import ANY, Tab, Updates, Values, banner, captioned_plot, html, plots_in_a_row, table_holder

MAX_SEARCH_LENGTH = 200
CURVES_CAPTION = (
    "The students' accuracy as they read on. FOTU is a curve's mean height, and the bands are 95% intervals."
)
SCATTER_CAPTIONS = {
    "Accuracy against FOTU": "Solving problems and being easy to follow are different things. Bars are 95% intervals.",
    "Length against FOTU": "Length alone can raise FOTU. The front joins those that beat every shorter one.",
}


class OverviewTab(Tab):
    def __init__(self, leaderboard: Leaderboard) -> None:
        self._leaderboard, self.track = leaderboard, gr.Textbox(visible=False)
        self.table = table_holder("overview", pages.overview(leaderboard))
        self.outputs, self.linked = [self.table], {"track": self.track}

    def choices(self, board: BoardSlot, query: Query) -> Updates:
        return {self.track: query["track"] if query.get("track") in self._leaderboard.front_pages else ""}

    def draw(self, board: BoardSlot, values: Values) -> Updates:
        return {self.table: pages.overview(self._leaderboard, str(values[self.track]))}


class RankingTab(Tab):
    def __init__(self, board: BoardSlot) -> None:
        self.banner = banner()
        with gr.Row(elem_classes="lb-filters"):
            self.search = gr.Textbox(
                label="Search",
                placeholder="Name or organisation",
                max_lines=1,
                max_length=MAX_SEARCH_LENGTH,
                scale=2,
                min_width=170,
            )
            self.task = _menu("Task", _tasks(board))
            self.student = _menu("Student", _students(board), scale=2)
            self.weights = _menu("Weights", [ANY, *WEIGHTS])
            self.size = _menu("Size", [ANY, *SIZES])
            self.doctored = gr.Checkbox(
                label="Doctored traces", info="Add as reference rows", min_width=170, visible=_has_controls(board)
            )
        with gr.Accordion("Choose columns", open=False, elem_id="columns"):
            choices = [(METRICS[name].label, name) for name in OPTIONAL]
            self.columns = gr.CheckboxGroup(
                choices, value=list(SHOWN_IN["leaderboard"]), label="Columns", show_label=False, container=False
            )
        self.table = table_holder("ranking")
        self.controls = [self.task, self.student, self.search, self.weights, self.size, self.doctored, self.columns]
        self.outputs, self.linked = [self.table], dict(zip(FILTERS, self.controls, strict=True))

    def ranked_by(self, board: BoardSlot, values: Values) -> View:
        return board.view(values[self.task], values[self.student])

    def rows(self, board: BoardSlot, values: Values) -> list[Row]:
        """Rank the board for the chosen task and student. The other filters only hide rows, and change no rank."""
        words = str(values[self.search] or "").casefold().split()
        least, most = SIZES.get(str(values[self.size]), (-inf, inf))

        def is_shown(row: Row) -> bool:
            if (card := row.teacher.card).control:
                return bool(values[self.doctored])
            text = f"{card.name} {card.organisation or ''} {row.teacher.slug}".casefold()
            return (
                all(word in text for word in words)
                and values[self.weights] in (ANY, None, card.weights)
                and least < (card.parameters_billions or 0) <= most
            )

        return list(filter(is_shown, board.rows(self.ranked_by(board, values))))

    def choices(self, board: BoardSlot, query: Query) -> Updates:
        view = board.view(query.get("task"), query.get("student"))
        columns = list(filter(None, columns_of(query))) or pages.default_columns(board)
        return {
            self.task: gr.update(choices=_tasks(board), value=view.task or ANY, visible=len(board.tasks) > 1),
            self.student: gr.update(choices=_students(board), value=view.student or ANY),
            self.search: query.get("search", "")[:MAX_SEARCH_LENGTH],
            self.weights: option(query.get("weights", ""), WEIGHTS) or ANY,
            self.size: option(query.get("size", ""), SIZES) or ANY,
            self.doctored: gr.update(
                visible=_has_controls(board), value=query.get("doctored", "").lower() in ("yes", "true", "1")
            ),
            self.columns: [name for name in OPTIONAL if name in columns],
        }

    def query(self, board: BoardSlot, values: Values) -> Query:
        keys = {key: str(values[self.linked[key]] or "") for key in ("search", "weights", "size")}
        keys = {key: text for key, text in keys.items() if text and (key == "search" or text != ANY)}
        keys |= {"doctored": "yes"} if values[self.doctored] else {}
        if set(columns := self._columns(values)) != set(pages.default_columns(board)):
            keys["columns"] = ",".join(columns) or NO_COLUMNS
        return view_keys(board, self.ranked_by(board, values)) | keys

    def draw(self, board: BoardSlot, values: Values) -> Updates:
        view = self.ranked_by(board, values)
        return {self.table: pages.ranking(board, view, self.rows(board, values), self._columns(values))}

    def _columns(self, values: Values) -> list[str]:
        chosen = values[self.columns]
        return [name for name in OPTIONAL if isinstance(chosen, list) and name in chosen]


def _menu(label: str, choices: Sequence[str | tuple[str, str]], scale: int = 1) -> gr.Dropdown:
    return gr.Dropdown(choices, value=ANY, label=label, filterable=False, scale=scale, min_width=120)


def _has_controls(board: BoardSlot) -> bool:
    return len(board.models) < len(board.teachers)


def _tasks(board: BoardSlot) -> list[tuple[str, str]]:
    return [(ANY, ANY), *((task.upper(), task) for task in board.tasks)]


def _students(board: BoardSlot) -> list[tuple[str, str]]:
    return [(ANY, ANY), *((short, name) for name, short in board.students.items())]


class PlotsTab(Tab):
    def __init__(self, ranking: RankingTab) -> None:
        self._ranking, self.banner, self.note = ranking, banner(), html()
        self.plots = [captioned_plot("Transfer curves", CURVES_CAPTION), *plots_in_a_row(SCATTER_CAPTIONS)]
        self.outputs, self.linked = [self.note, *self.plots], ranking.linked

    def query(self, board: BoardSlot, values: Values) -> Query:
        return self._ranking.query(board, values)

    def ranked_by(self, board: BoardSlot, values: Values) -> View:
        return self._ranking.ranked_by(board, values)

    def draw(self, board: BoardSlot, values: Values) -> Updates:
        if not (teachers := [row.teacher for row in self._ranking.rows(board, values)]):
            return {self.note: pages.message("There is nothing to plot."), **dict.fromkeys(self.plots)}
        plots = board.plots(teachers, self.ranked_by(board, values))
        note = "The plots follow the ranking's filters. Click a name to hide it. A hollow point has no rank."
        if teachers[MAX_NAMED:]:
            note += f" Only the first {MAX_NAMED} rows have a curve: filter the ranking to see another's."
        return {self.note: pages.message(note, "quiet"), **dict(zip(self.plots, plots, strict=True))}
