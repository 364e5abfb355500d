"""A follower's way through the files of a run."""

import errno
import os
from dataclasses import replace
from typing import Any, NamedTuple

from h5fast._errors import WriterLostError
from h5fast._format.marker import Marker, read_marker
from h5fast._format.superblock import OPEN_TO_WRITE
from h5fast._os.files import is_present
from h5fast._os.locks import is_edited
from h5fast._read.links import Place, arrive
from h5fast._read.parts import count_parts, part_path
from h5fast._read.reading import Reader
from h5fast._read.selection import Selection, select
from h5fast._read.sources import missing_parts
from h5fast._read.state import State, state_of


class Batch(NamedTuple):
    """The rows from `start` to `stop`."""

    rows: Any
    start: int
    stop: int


class Cursor:
    """Finds the rows at `position`, which its owner moves on. `ended` is set once none will come."""

    def __init__(self, path: str, name: str, columns: list[str] | None, position: int) -> None:
        self.path, self.name, self.position = path, name, position
        self.ended = False
        self._columns = columns
        self._selection: Selection | None = None
        self._run: Marker | None = None  # as it was first seen
        self._identity: object = None  # of a run in one file
        self._reader: Reader | None = None  # of that file, or of the present part
        self._part = 0
        self._earlier = 0  # the rows in the parts before that one

    def release(self) -> None:
        """Close the file. The next look opens it again."""
        reader, self._reader = self._reader, None
        if reader:
            reader.close()

    def look(self, peek: bool) -> Batch | None:
        """The next batch, if any row is there. With `peek`, it is empty."""
        if self._selection is None:
            if not is_present(self.path):
                return None
            self._attach()
        # A writer can start and close between the probes of one look, so a loss must be seen twice.
        for _ in range(2):
            batch, state = self._look_at_parts(peek) if self._rolls else self._look_at_file(peek)
            if batch or state != "dead":
                self.ended = not batch and state == "closed"
                return batch
        raise WriterLostError(errno.EOWNERDEAD, "the writer died; h5fast.recover mends the file", self.path)

    @property
    def _rolls(self) -> bool:
        return self._run is not None and self._run.kind == "master"

    def _attach(self) -> None:
        with arrive(Place(self.path, self.name)) as (place, file):
            self._run = read_marker(file)
            selection = select(file, self._run, place.name, self._columns)
        (self.path, self.name), self._selection = place, selection

    def _replaced(self) -> WriterLostError:
        return WriterLostError(errno.ESTALE, "another run has replaced the one that was followed", self.path)

    def _open_file(self) -> Reader:
        """The file of a run that does not roll over. Once open, it stays the same whatever takes its name."""
        if self._reader is None:
            reader = self._reader = Reader(self.path)
            try:
                marker, status = reader.marker(), os.fstat(reader.fd)
                identity = marker.run if marker else (status.st_dev, status.st_ino)
                if self._identity is None and getattr(marker, "run", None) != getattr(self._run, "run", None):
                    self._selection = None
                    raise BlockingIOError  # replaced before any row was given, so begin again
                if self._identity not in (None, identity):
                    raise self._replaced()
            except BaseException:
                self.release()
                raise
            self._identity = identity
        return self._reader

    def _look_at_file(self, peek: bool) -> tuple[Batch | None, State]:
        reader = self._open_file()
        state = state_of(reader, self._run)  # asked first: what a dead writer's file holds after that is final
        if reader.flags == OPEN_TO_WRITE and is_edited(reader.fd):  # outside SWMR mode, nothing is safe to read
            return None, "live"
        # Another program's writer holds no lock, and cannot be seen by another user or from another machine.
        return self._read(reader, peek)[0], "live" if state == "dead" and not self._run else state

    def _look_at_parts(self, peek: bool) -> tuple[Batch | None, State]:
        assert self._run
        with Reader(self.path) as master:
            marker = master.marker()
            state = state_of(master, marker)
        if marker is None or marker.run != self._run.run:
            raise self._replaced()
        count = count_parts(self.path, replace(marker, begun=max(marker.begun, self._part)))
        if self.position < 0:
            total = 0
            for index in range(count):
                with self._open_part(marker, index) as part:
                    total += self._read(part, peek=True)[1]
            self.position = max(0, total + self.position)
        while self._part < count:
            self._reader = self._reader or self._open_part(marker, self._part)
            batch, length = self._read(self._reader, peek)
            if batch:
                return batch, state
            if self._part + 1 == count:  # a resumed run may yet add to it
                if not length:  # or recovery may remove it, and a new one take its name
                    self.release()
                break
            self.release()
            self._part, self._earlier = self._part + 1, self._earlier + length
        return None, state

    def _open_part(self, marker: Marker, index: int) -> Reader:
        path = part_path(self.path, marker, index)
        if not is_present(path):
            raise missing_parts(self.path, [path])
        return Reader(path)

    def _read(self, reader: Reader, peek: bool) -> tuple[Batch | None, int]:
        """The next batch in one file, if any, and the stream's length there."""
        assert self._selection
        with reader.look() as file:
            starts: dict[str, int] = {}
            if self._run and self._run.kind in ("master", "part"):
                marker = read_marker(file)
                if marker is None or marker.run != self._run.run:
                    raise missing_parts(self.path, [reader.path])
                if self._selection.counted[0] not in file:  # the stream was added later, or closed earlier
                    return None, 0
                starts = marker.starts
            rows = self._selection.open(file, starts)
            if self.position < 0 and not self._rolls:
                self.position = max(0, rows.length + self.position)
            if not 0 <= self.position - self._earlier < rows.length:
                if rows.lacking and not reader.flags:
                    raise OSError(errno.EBADMSG, f"{rows.lacking!r} has fewer values than its index says", reader.path)
                return None, rows.length
            batch, count = (None, 0) if peek else rows.read(self.position - self._earlier)
        return Batch(batch, self.position, self.position + count), rows.length
