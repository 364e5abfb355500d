"""A follower's way through the rows of a source."""

import errno
from typing import Any, NamedTuple

from h5fast._errors import WriterLostError
from h5fast._os.files import is_present
from h5fast._read.source import Source
from h5fast._read.state import State


class RowsRemovedError(FileNotFoundError):
    """`keep_files` has removed the next rows. The cursor has moved on to the first that is left."""


class Batch(NamedTuple):
    """The rows from `start` to `stop`."""

    rows: Any
    start: int
    stop: int


class Cursor:
    """Finds the rows at `position`, which its owner moves on. `ended` is set once none will come."""

    def __init__(self, source: Source, position: int) -> None:
        self.source, self.position = source, position
        self.ended = False

    def next_batch(self, peek: bool) -> Batch | None:
        """The next batch, if any row is there. With `peek`, it is empty."""
        if self.source.selection is None and not is_present(self.source.path):
            return None
        # A writer can start and close between two probes of its lock, so a loss must be seen twice.
        for _ in range(2):
            with self.source.explaining_errors():
                batch, state = self._next_batch(peek)
            self.source.forget()
            if batch or state != "dead":
                self.ended = not batch and state == "closed"
                return batch
        raise WriterLostError(errno.EOWNERDEAD, "the writer died; h5fast.recover mends the file", self.source.path)

    def _next_batch(self, peek: bool) -> tuple[Batch | None, State]:
        source = self.source
        row_map = source.find_rows(None if self.position < 0 else self.position)
        first, end = row_map.bounds[0], row_map.bounds[-1]
        if self.position < 0:
            self.position = max(first, end + self.position)
        if self.position >= end:
            if row_map.damage:
                raise row_map.damage
            return None, row_map.state
        if peek:
            return Batch(None, self.position, self.position), row_map.state
        if self.position < first:
            gone, self.position = f"{self.position} to {first - 1}", first
            raise RowsRemovedError(errno.ENOENT, f"rows {gone} of {source.name!r} have been removed", source.path)
        place = row_map.place_of(self.position)
        earlier, count = row_map.bounds[place], row_map.bounds[place + 1] - row_map.bounds[place]
        rows = source.rows_in(row_map.parts[place], count)
        stop = rows.end_of_batch(self.position - earlier, count)
        batch = rows.read(self.position - earlier, stop)
        return Batch(batch.get(None, batch), self.position, earlier + stop), row_map.state
