"""A follower's way through the files of a run."""

import errno
import os
from typing import Any, NamedTuple

import h5py

from h5fast._errors import WriterLostError
from h5fast._format.catalogue import Catalogue
from h5fast._format.entry import Entry
from h5fast._format.renames import is_in_place
from h5fast._format.superblock import OPEN_TO_WRITE
from h5fast._os.files import is_present
from h5fast._os.locks import is_edited
from h5fast._read.members import leads_out
from h5fast._read.parts import load_run, open_part, part_numbers, part_path, stream_in_part
from h5fast._read.reading import Reader
from h5fast._read.selection import Rows, Selection, select
from h5fast._read.state import State, state_of


class RowsRemovedError(FileNotFoundError):
    """`keep_files` has removed the next rows. The cursor has moved on to the first that is left."""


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
        self._run: Catalogue | None = None  # as it was first seen
        self._identity: object = None  # of a run in one file
        self._reader: Reader | None = None  # of that file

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
        with Reader(self.path) as reader, reader.look() as file:
            if not (place := leads_out(file, self.name)):
                link = file.get(self.name, getlink=True) if self.name else None
                if isinstance(link, h5py.ExternalLink) and file.get(self.name) is None:
                    raise FileNotFoundError(
                        errno.ENOENT, f"{self.name!r} is a link to nothing in {link.filename}", self.path
                    )
                self._run = load_run(file)
                selection = select(file, self._run, self.name, self._columns)
        if place:
            self.path, self.name = place
            return self._attach()
        self._selection = selection

    def _replaced(self) -> WriterLostError:
        return WriterLostError(errno.ESTALE, "another run has replaced the one that was followed", self.path)

    def _open_file(self) -> Reader:
        """The file of a run that does not roll over. Once open, it stays the same whatever takes its name."""
        if self._reader is None:
            reader = self._reader = Reader(self.path)
            try:
                catalogue, status = reader.catalogue(), os.fstat(reader.fd)
                identity = catalogue.run if catalogue else (status.st_dev, status.st_ino)
                if self._identity is None and getattr(catalogue, "run", None) != getattr(self._run, "run", None):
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
            with master.look() as file:
                catalogue = load_run(file)
                if catalogue is None or catalogue.run != self._run.run:
                    raise self._replaced()
                stream = self._stream_in(file, catalogue)
            assert stream
            state, bounds = state_of(master, catalogue), stream.bounds_of()
            if stream.replaced:  # then some of its columns are in the master itself
                return self._read(master, peek, bounds[0])[0], state
        later = part_numbers(self.path, catalogue)[catalogue.mapped - catalogue.first :]
        if self.position < 0:
            total = bounds[-1] + sum(self._read_part(catalogue, number, True, 0)[1] for number in later)
            self.position = max(bounds[0], total + self.position)
        if self.position < bounds[0]:
            if peek:
                return Batch(None, self.position, self.position), state
            gone, self.position = f"{self.position} to {bounds[0] - 1}", bounds[0]
            raise RowsRemovedError(errno.ENOENT, f"rows {gone} of {self.name!r} have been removed", self.path)
        if self.position < bounds[-1]:
            number, earlier, stop = stream.part_at(self.position)
            if not (batch := self._read_part(catalogue, number, peek, earlier)[0]):
                raise OSError(errno.EBADMSG, f"it lacks rows up to {stop}", part_path(self.path, catalogue, number))
            return batch, state
        earlier = bounds[-1]
        for number in later:
            batch, length = self._read_part(catalogue, number, peek, earlier)
            if batch:
                return batch, state
            earlier += length
        return None, state

    def _read_part(self, catalogue: Catalogue, number: int, peek: bool, earlier: int) -> tuple[Batch | None, int]:
        assert self._selection and self._selection.stream
        with open_part(self.path, catalogue, number) as reader, reader.look() as file:
            home = stream_in_part(file, self.path, catalogue, self._selection.stream.id)
            return self._batch(reader, self._selection.open(file, home), peek, earlier) if home else (None, 0)

    def _stream_in(self, file: h5py.File, catalogue: Catalogue | None) -> Entry | None:
        """The stream that is followed, whatever its name is now."""
        assert self._selection
        if not (catalogue and (stream := self._selection.stream)):
            return None
        now = catalogue.locate(file, stream.id)
        if now is None or _members(stream) - _members(now):
            message = f"{self.name!r}, or a column of it, was deleted or replaced while it was followed"
            raise WriterLostError(errno.ESTALE, message, self.path)
        return now

    def _read(self, reader: Reader, peek: bool, earlier: int = 0) -> tuple[Batch | None, int]:
        assert self._selection
        with reader.look() as file:
            stream = self._selection.stream
            # To read the whole catalogue again at each look would cost ever more as streams pile up.
            if stream and not is_in_place(file, stream):
                stream = self._stream_in(file, load_run(file))
            rows = self._selection.open(file, stream)
            if self.position < 0:
                self.position = earlier + max(0, rows.length + self.position)
            return self._batch(reader, rows, peek, earlier)

    def _batch(self, reader: Reader, rows: Rows, peek: bool, earlier: int) -> tuple[Batch | None, int]:
        """The next batch in a file that has `earlier` rows before it, if any, and the stream's length there."""
        if not 0 <= self.position - earlier < rows.length:
            if rows.lacking and not reader.flags:
                raise OSError(errno.EBADMSG, f"{rows.lacking!r} has fewer values than its index says", reader.path)
            return None, rows.length
        batch, count = (None, 0) if peek else rows.read(self.position - earlier)
        return Batch(batch, self.position, self.position + count), rows.length


def _members(stream: Entry) -> set[tuple[str, bool]]:
    return {(stream.origin(path), path in stream.replaced) for path in stream.paths}
