"""When a part is full."""

import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass

from h5fast._core import PAGE, Sink
from h5fast._run.open_file import OpenFile
from h5fast._run.open_stream import OpenStream

Streams = Mapping[str, OpenStream]  # those that are open, by name


@dataclass
class Limits:
    """`rows` counts those of the stream `counted` or, if that is None, of all."""

    rows: int | None = None
    bytes: int | None = None
    seconds: float | None = None
    counted: str | None = None
    closed_rows: int = 0  # in the part, of the streams that are not open
    began: float = 0  # when the present part began

    def rows_in_part(self, streams: Streams) -> int:
        return self.closed_rows + sum(stream.sink.length for stream in streams.values())

    def is_over(self, streams: Streams) -> bool:
        """Whether the clock has left the part's period, forwards or back. An empty part is just given a new period."""
        if not self.seconds or (now := time.time()) // self.seconds == self.began // self.seconds:
            return False
        if not (has_rows := self.rows_in_part(streams) > 0):
            self.began = now
        return has_rows

    def seconds_left(self) -> float:
        return self.seconds - time.time() % self.seconds if self.seconds else float("inf")

    def is_reached(self, streams: Streams) -> bool:
        """If there are other streams, a full part stays open for them until the counted stream gets another row."""
        is_alone = list(streams) == [self.counted] and not self.closed_rows
        return is_alone and self.rows_in_part(streams) >= (self.rows or sys.maxsize)

    def room(self, file: OpenFile, streams: Streams, sink: Sink, rows: int, row_bytes: float) -> int:
        """How many rows `sink` may write before it asks again. It has `rows` at hand."""
        room = sys.maxsize
        if self.seconds:
            room = 0 if self.is_over(streams) else rows
        if self.rows and self.counted is None:
            room = min(room, rows, max(0, self.rows - self.rows_in_part(streams)))
        elif self.rows and (counted := streams.get(self.counted or "")) and sink is counted.sink:
            room = min(room, max(0, self.rows - sink.length))
        if self.bytes:
            room = min(room, self._room_in_bytes(self.bytes - file.size(), streams, sink, rows, row_bytes))
        return room

    def _room_in_bytes(self, free: int, streams: Streams, sink: Sink, rows: int, row_bytes: float) -> int:
        layouts = [slab.layout for slab in sink.slabs]
        fits, is_ragged = int(free / max(row_bytes, 1e-6)), any(layout.rule.ragged for layout in layouts)
        # Whole chunks of the widest column: a part-filled one takes as much room as a full one.
        band = 1 if is_ragged else max(layouts, key=lambda layout: layout.row_bytes).chunks[0]
        least = -sink.length % band if self.rows_in_part(streams) else band
        # Later rows may compress worse or be longer, and other streams take room too.
        worst = sum(2 * layout.row_bytes + PAGE / layout.chunks[0] for layout in layouts)
        sure = int(free / worst) if len(streams) == 1 and not is_ragged else 0
        return min(max((sink.length + fits) // band * band - sink.length, least), max(rows, sure))
