"""Numbered files: moves the streams on to the next when one is full."""

import sys
from collections.abc import Sequence

from h5fast._core import PAGE, Sink
from h5fast._h5py import phil
from h5fast._os.durability import Durability
from h5fast._run.open_file import OpenFile
from h5fast._run.open_stream import OpenStream
from h5fast._run.store import RunStore


class Series(RunStore):
    """A part is begun only for a row, so none is empty, and only once the one before is closed and synced.

    `rows_per_file` counts the rows of the first of `streams` or, if there are none, of all that are added.
    Subclasses say where the parts go, and keep the file that lists them.
    """

    def __init__(
        self,
        durability: Durability,
        streams: Sequence[OpenStream],
        rows_per_file: int | None,
        bytes_per_file: int | None,
    ) -> None:
        super().__init__(durability, streams)
        self._rows_per_file, self._bytes_per_file = rows_per_file, bytes_per_file
        self._counted = streams[0].name if streams else None
        self._closed_in_part: dict[str, int] = {}  # the rows of the streams that are in the part, and not open
        self._is_full = False
        if streams:
            streams[0].sink.period = rows_per_file or 0

    def _begin_part(self, streams: Sequence[OpenStream]) -> OpenFile:
        """Make the next part, ready to attach `streams`. This and the next two are called again after a failure."""
        raise NotImplementedError

    def _end_part(self, part: OpenFile) -> None:
        """Take back a part that is closed, but still locked. It may have no rows."""
        raise NotImplementedError

    def _list_parts(self, closing: bool) -> None:
        """Bring the list up to date."""
        raise NotImplementedError

    def _lacks_file(self) -> bool:
        return self._is_full or super()._lacks_file()

    def _counted_rows(self) -> int:
        rows = self._closed_in_part | {name: stream.sink.length for name, stream in self.streams.items()}
        return sum(rows.values()) if self._counted is None else rows.get(self._counted, 0)

    def _room_in_file(self, sink: Sink, rows: int, row_bytes: float) -> int:
        assert self.file
        room, counted = sys.maxsize, self.streams.get(self._counted) if self._counted is not None else None
        if self._rows_per_file and self._counted is None:
            room = min(rows, max(0, self._rows_per_file - self._counted_rows()))
        elif self._rows_per_file and counted and sink is counted.sink:
            room = max(0, self._rows_per_file - sink.length)
        if self._bytes_per_file:
            room = min(room, self._room_in_bytes(self._bytes_per_file - self.file.size(), sink, rows, row_bytes))
        self._is_full = not room
        return room

    def _room_in_bytes(self, free: int, sink: Sink, rows: int, row_bytes: float) -> int:
        layouts = [slab.layout for slab in sink.slabs]
        fits, is_ragged = int(free / max(row_bytes, 1e-6)), any(layout.rule.ragged for layout in layouts)
        # Whole chunks of the widest column: a part-filled one takes as much room as a full one.
        band = 1 if is_ragged else max(layouts, key=lambda layout: layout.row_bytes).chunks[0]
        has_rows = any(self._closed_in_part.values()) or any(each.sink.length for each in self.streams.values())
        least = -sink.length % band if has_rows else band
        # Later rows may compress worse or be longer, and other streams take room too.
        worst = sum(2 * layout.row_bytes + PAGE / layout.chunks[0] for layout in layouts)
        sure = int(free / worst) if len(self.streams) == 1 and not is_ragged else 0
        return min(max((sink.length + fits) // band * band - sink.length, least), max(rows, sure))

    def _provide_file(self) -> None:
        """A full disk can stop this at any step. The next call goes on from there."""
        if not self._lacks_file():
            return
        if self._is_full:
            self._close_part()
        streams = list(self.streams.values())
        if self.file is None:
            self.use(self._begin_part(streams))
            assert self.file
            self.file.attach(streams)
        elif not self.file.is_attached:
            self._attach_again()
        self._after_rollover()

    def _attach_again(self) -> None:
        assert self.file
        self.file.attach(list(self.streams.values()))

    def _after_rollover(self) -> None:
        self._list_parts(closing=False)

    def _close_part(self) -> None:
        if part := self.file:
            with phil:
                self._is_full = True
                self._seal_file()
                for stream in self.streams.values():
                    stream.sink.leave_file()
            self._settle_file()
            part.close()
            part.refuse_if_deleted()
            self._end_part(part)
            with phil:
                self.file, self._closed_in_part = None, {}
            part.lock.release()
            self._write_behind.finish_file()
        self._is_full = False

    def _settle_file(self) -> None:
        super()._settle()

    def _settle(self) -> None:
        if self._is_full:
            self._close_part()
        self._settle_file()

    def flush(self) -> None:
        super().flush()
        # With other streams the part stays open for their rows, until the first has one more.
        if self.file and list(self.streams) == [self._counted] and not self._closed_in_part:
            self._is_full |= self._counted_rows() >= (self._rows_per_file or sys.maxsize)

    def after_flush(self, asked: bool) -> None:
        super().after_flush(asked)
        if self._is_full or self._is_list_behind():
            self._catch_up(asked)

    def _is_list_behind(self) -> bool:
        raise NotImplementedError

    def _catch_up(self, asked: bool) -> None:
        with self.exclusively():
            if not self.is_finished:
                self._tick()

    def _tick(self) -> None:
        if self._is_full:
            self._close_part()
        self._list_parts(closing=False)

    def retire(self, sink: Sink) -> None:
        name = next(name for name, stream in self.streams.items() if stream.sink is sink)
        super().retire(sink)
        self._closed_in_part[name] = sink.length

    def finalize(self) -> None:
        with self.exclusively():
            if not self.is_finished:
                self._close_part()
                self._list_parts(closing=True)

    def finish(self) -> None:
        with self.exclusively():
            self.is_finished = True
            if self.file:  # `finalize` has failed, and the rows that remain were discarded
                self.file.close()
