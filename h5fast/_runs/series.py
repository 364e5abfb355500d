"""Numbered files: moves the sinks of a pipeline on to the next when one is full."""

import os
import re
import sys
from collections.abc import Sequence
from typing import Protocol

from h5fast._append.store import Store
from h5fast._core import PAGE, Sink
from h5fast._os.signals import signals_deferred
from h5fast._runs.open_file import OpenFile


def split_name(path: str) -> tuple[str, str]:
    """The stem and suffix that the parts of `path` share."""
    return os.path.splitext(os.path.basename(path))


def part_name(stem: str, suffix: str, index: int) -> str:
    return f"{stem}_{index:06d}{suffix}"


def parts_in(folder: str, stem: str, suffix: str) -> dict[int, str]:
    """The paths of the files that are named like parts, by number, in order."""
    pattern = re.compile(rf"{re.escape(stem)}_([0-9]{{6}}|[1-9][0-9]{{6,}}){re.escape(suffix)}")
    matches = filter(None, map(pattern.fullmatch, os.listdir(folder)))
    return dict(sorted((int(match[1]), os.path.join(folder, match[0])) for match in matches))


class PartStore(Protocol):
    """Where the parts of a series go, and the file that lists them. A call that fails is made again."""

    def begin(self) -> OpenFile:
        """Open the next part."""

    def end(self, part: OpenFile) -> None:
        """Take back a part that is closed, but still locked. It may have no rows."""

    def show(self, closing: bool) -> None:
        """Bring the list up to date."""

    def finish(self) -> None:
        """Make the last changes to the list. This call alone is not made again."""

    def release(self) -> None:
        """Let go of the list."""


class Series(Store):
    """A pipeline's store. A part is begun only for a row, so none is empty."""

    def __init__(
        self,
        shelf: PartStore,
        sinks: Sequence[Sink],
        rows_per_file: int | None,
        bytes_per_file: int | None,
        part: OpenFile | None = None,
    ) -> None:
        self._shelf, self._sinks, self._part = shelf, sinks, part
        self._rows_per_file, self._bytes_per_file = rows_per_file, bytes_per_file
        self._settled, self._ending = True, False
        sinks[0].period = rows_per_file or 0
        self._bind()

    def _bind(self) -> None:
        for sink, slabs in zip(self._sinks, self._part.slabs if self._part else (), strict=False):
            sink.bind(slabs)

    def room(self, sink: Sink, rows: int, row_bytes: float) -> int:
        return self._room(self._part, sink, rows, row_bytes) if self._settled and self._part else 0

    def make_room(self, sink: Sink) -> None:
        def roll() -> None:
            if not sink.room:
                self._move(end=self._settled and self._part is not None, begin=True)
                sink.room = self.room(sink, 1, 1)

        self.signals.run(roll)

    def _move(self, *, end: bool, begin: bool, closing: bool = False) -> None:
        """A full disk can stop this at any step. The next call goes on from there."""
        with signals_deferred():
            self._settled, self._ending = False, self._ending or end
            if self._ending and self._part:
                self._part.finalize()
                for sink in self._sinks:
                    sink.leave_file()
                self._part.close()
                self._shelf.end(self._part)
                self._part = None
            self._ending = False
            if begin and not self._part:
                self._part = self._shelf.begin()
                self._bind()
            self._shelf.show(closing)
            self._settled = True

    def _room(self, part: OpenFile, sink: Sink, rows: int, row_bytes: float) -> int:
        room = sys.maxsize
        if self._rows_per_file and sink is self._sinks[0]:
            room = max(0, self._rows_per_file - sink.length)
        if self._bytes_per_file:
            # Whole chunks of the widest column: a part-filled one takes as much room as a full one.
            layouts, free = [slab.layout for slab in sink.slabs], self._bytes_per_file - part.size()
            band = max(layouts, key=lambda layout: layout.row_bytes).chunks[0]
            fits = int(free / max(row_bytes, 1e-6))
            least = -sink.length % band if any(each.length for each in self._sinks) else band
            # Later rows may compress worse, and other streams take room too.
            worst = sum(2 * layout.row_bytes + PAGE / layout.chunks[0] for layout in layouts)
            sure = int(free / worst) if len(self._sinks) == 1 else 0
            room = min(room, max((sink.length + fits) // band * band - sink.length, least), max(rows, sure))
        return room

    def flush(self) -> None:
        # With other streams the part stays open for their rows, until the first has one more.
        full = len(self._sinks) == 1 and self._sinks[0].length >= (self._rows_per_file or sys.maxsize)
        if full or not self._settled:
            self._move(end=full, begin=False)
        if self._part:
            self._part.sync()

    def finalize(self) -> None:
        self.signals.run(lambda: self._move(end=True, begin=False, closing=True))

    def finish(self) -> None:
        if self._part is not None:
            self._part.close()
        self._shelf.finish()

    def release(self) -> None:
        try:
            if self._part is not None:
                with self._part.lock:
                    self._part.close()
        finally:
            self._shelf.release()
