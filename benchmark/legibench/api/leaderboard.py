"""Reading the boards from their source, and again when it changes."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from legibench.api.boards import BoardSlot, FrontPage
from legibench.errors import ErrorList, LegibenchError
from legibench.problems import SUITES
from legibench.ranking.board import board_id, boards_of, on_all_suites, search_runs
from legibench.ranking.comparison import preference
from legibench.ranking.overview import overviews
from legibench.ranking.scores import Scores
from legibench.results.dataset_files import MANIFEST, read_manifest
from legibench.results.entry import Entry, trace_hashes
from legibench.results.find import (
    Dataset,
    DatasetEntry,
    Found,
    bundled_entries,
    default_entries,
    open_dataset,
    result_folders,
    search,
)
from legibench.results.submissions import ENTRY_FILES
from legibench.submitting.intake import for_visitors
from legibench.traces.run import CARD
from legibench.tracks.track import NEWEST


class Leaderboard:
    def __init__(self, source: str | None, sample: Path, local: bool = False) -> None:
        """Read a built dataset, a folder of entries or of runs, or a dataset on the Hub; by default, `submissions/`.

        `sample` is a built dataset, whose entries are added to the source's.
        With `local`, runs show their traces whatever their cards say, so only this machine may read the pages.
        """
        self._source, self._sample, self._reading = source, search([sample]).entries, threading.Lock()
        self._known: dict[str, tuple[int | None, Scores]] = {}
        dataset = None if source is None or Path(source).expanduser().exists() else open_dataset(source)
        # The dataset on the Hub, if that is the source.
        self.repo = dataset.repo if dataset else None
        self._version, found = self._version_of(dataset), self._search(dataset)
        # Settled once, since the server's guard is set up by it. Otherwise a run that came later would be exposed.
        self.is_private = local and any(entry.run_folder for entry in found.entries)
        self._show(found)

    def refresh(self, ask_hub: bool = False) -> bool:
        """Read the source again if it has changed, and return whether it had. If that fails, the old boards stay."""
        if self.repo and not ask_hub:
            return False
        with suppress(LegibenchError, OSError):
            dataset = open_dataset(str(self._source)) if self.repo else None
            with self._reading:
                if (version := self._version_of(dataset)) != self._version:
                    self._show(self._search(dataset))
                    self._version = version
                    return True
        return False

    @property
    def _folder(self) -> Path:
        return (default_entries() if self._source is None else Path(self._source).expanduser()).resolve()

    def _version_of(self, dataset: Dataset | None) -> object:
        """Return something that changes with the results. Their files are replaced whole, which touches the folder."""
        if dataset:
            return dataset.folder  # Named by its commit.
        if not (folder := self._folder).exists():
            return None
        results = [] if (folder / MANIFEST).exists() else result_folders(folder)
        cards = (parent / CARD for result in results for parent in result.parents[1:3])
        return [(path, path.stat().st_mtime_ns) for path in (folder / MANIFEST, *results, *cards) if path.exists()]

    def _search(self, dataset: Dataset | None) -> Found:
        self._folders = [dataset.folder if dataset else self._folder]
        if dataset:
            return search([dataset])
        found, _ = search_runs(list(filter(Path.exists, self._folders)))
        # A trial submission on `sample`, in a new `submissions/`, does not take the place of the real entries.
        is_trial = self._source is None and all(entry.summary.suite == "sample" for entry in found.entries)
        if is_trial and (bundled := bundled_entries().resolve()).exists() and bundled not in self._folders:
            self._folders.append(bundled)
            found, _ = search_runs(self._folders)
        return found

    def _scores_of(self, entry: Entry) -> Scores:
        """Reuse an unchanged entry's, so that a newcomer to a large board appears quickly."""
        changed = entry.folder.stat().st_mtime_ns if entry.folder.exists() else None
        when, scores = self._known.get(entry.label, (None, None))
        if not (scores and changed and (when, scores.entry) == (changed, entry)):
            self._known[entry.label] = changed, (scores := Scores(entry))
        return scores

    def _show(self, found: Found) -> None:
        entries, namesakes = _with_sample(found.entries, self._sample)
        on_suites, unreadable = on_all_suites(entries)
        boards, inconsistent = boards_of(on_suites, scores_of=self._scores_of)
        labels = {entry.label for entry in found.entries}
        boards.sort(
            key=lambda board: board.suite == "sample" and labels.isdisjoint(s.entry.label for s in board.scores)
        )
        self._entries, self._errors = found.entries, [*found.errors, *unreadable, *inconsistent]
        tags = (entry.dataset.manifest.default_tag for entry in self._entries if isinstance(entry, DatasetEntry))
        self.tag = next(tags, None)
        # Why any entry was left out.
        self.skipped = [finding.what for finding in for_visitors([*self._errors, *namesakes], self._folders)]
        slots = {
            board: BoardSlot(board_id(board, boards), board.track, board.suite, board, self.is_private)
            for board in boards
        }
        by_id = {slot.id: slot for slot in slots.values()}
        for track, suite in ((track, suite) for track in NEWEST.values() for suite in SUITES if suite != "sample"):
            by_id.setdefault(f"{track}/{suite}", BoardSlot(f"{track}/{suite}", track, suite))
        # Each is replaced whole, since other threads are reading them.
        self.boards, self.front_pages = by_id, {each.track: FrontPage(each, slots) for each in overviews(boards)}

    def board(self, id_: object = None) -> BoardSlot:
        """Return the board with this id, or else the default one."""
        return self.boards.get(str(id_)) or next(iter(self.boards.values()))

    def board_with(self, teachers: Sequence[str] = (), task: str = "", student: str = "", track: str = "") -> BoardSlot:
        """Return the first board that has all that is named, or else the default one."""
        for board in (board for board in self.boards.values() if track in ("", board.track)):
            has_view = (not task or board.task(task)) and (not student or board.student(student))
            # The sample's tasks only look like the real ones.
            if has_view and all(map(board.teacher, teachers)) and (teachers or board.suite != "sample"):
                return board
        return self.board()

    def board_to_compare(self, first: str, second: str) -> BoardSlot:
        """Return the board on which `legibench compare` would compare two teachers, or else the default one."""
        shared = {
            board: preference(teacher.summary)
            for board in self.boards.values()
            if (teacher := board.teacher(first)) and board.teacher(second)
        }
        return min(shared, key=shared.__getitem__, default=self.board())

    @property
    def entries(self) -> list[Entry]:
        """What an upload is checked against. The queue knows nothing of runs, or of the bundled sample."""
        return [entry for entry in self._entries if not entry.run_folder]

    def public_files(self) -> dict[str, Path]:
        """List the files to copy into a Space: a built dataset's or the entries', and none for a dataset on the Hub."""
        if self._errors:
            raise ErrorList(self._errors)
        if self.repo:
            return {}
        if (self._folder / MANIFEST).exists():
            return {name: self._folder / name for name in (MANIFEST, *read_manifest(self._folder).files)}
        files = {}
        for entry in self._entries:
            if entry.run_folder:
                fix = "make an entry or a dataset of it first, with `legibench submit` or `legibench dataset build`."
                raise LegibenchError("is a run, whose card has not been checked for publishing.", fix, entry.run_folder)
            files[f"{entry.slug}/{CARD}"] = entry.folder.resolve().parents[1] / CARD
            files |= {f"{entry.label}/{name}": entry.folder / name for name in ENTRY_FILES if entry.has(name)}
        return files


def _with_sample(entries: list[Entry], sample: list[Entry]) -> tuple[list[Entry], list[LegibenchError]]:
    """Add the sample's teachers. One gives way to a namesake that can bring text. Also say which others it hides."""
    kept, hidden = {entry.label: entry for entry in sample}, []
    for entry in entries:
        if entry.label not in kept or entry.run_folder or isinstance(entry, DatasetEntry) or entry.traces_file:
            kept[entry.label] = entry
        elif trace_hashes(entry) != trace_hashes(kept[entry.label]):
            hidden.append(LegibenchError("has the name of one of the sample's teachers.", "rename it.", entry.folder))
    return list(kept.values()), hidden
