"""A stream, and the files that hold its rows. This is the reader behind both `read` and `follow`."""

import bisect
import errno
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import h5py

from h5fast._errors import WriterLostError
from h5fast._format.catalogue import Catalogue
from h5fast._format.entry import Entry, join
from h5fast._format.renames import is_in_place
from h5fast._os.files import StrPath, is_present, resolve
from h5fast._read.file_rows import ByColumn, FileRows
from h5fast._read.members import leads_out
from h5fast._read.parts import load_run, part_numbers, part_path, stream_in_part
from h5fast._read.reader import Reader
from h5fast._read.selection import NoSuchStreamError, Selection, select
from h5fast._read.state import State, state_of
from h5fast._read.views import FileView, OpenParts
from h5fast._read.virtual_sources import missing_parts

RETRIES = 3


@dataclass
class RowMap:
    """Where the rows were at one moment. `parts[i]` holds those from `bounds[i]` to `bounds[i + 1]`.

    A part of None is the file that was named. The rows of a part that is read alone count from 0, and `earlier` is
    then the number that its run has before it.
    """

    bounds: list[int]
    parts: list[int | None]
    state: State
    earlier: int = 0
    damage: OSError | None = None  # why a closed file has no more rows than these

    def place_of(self, row: int) -> int:
        return bisect.bisect_right(self.bounds, row) - 1


class Source:
    """Its owner calls it from one thread at a time, within `explaining_errors`."""

    def __init__(self, path: StrPath, stream: str, columns: Iterable[str] | None) -> None:
        self._reader: Reader | None = None  # once open, it stays the same file whatever takes its name
        self._root: FileView | None = None  # a view of that file
        self._parts = OpenParts()
        # The rows of the part that `row` read last, and its function that reads one. Reset before any file may close.
        self.recent: tuple[int, int, Callable[[int], ByColumn]] | None = None
        self._part_paths: dict[int, str] = {}
        self.selection: Selection | None = None
        self.may_be_live = False  # as of the last `find_rows`
        self._run: Catalogue | None = None  # as it was first seen, less its streams
        self._identity: object = None
        self._is_verified = False  # whether the reader's file is known to have that identity
        if not isinstance(stream, str):  # checked last, as `__del__` needs all of the above
            raise TypeError(f"expected the name of a stream, got {type(stream).__name__}")
        self.path, self.name, self._keys = resolve(path), join(stream), _column_names(columns)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {
            "_reader": None,
            "_root": None,
            "recent": None,
            "_parts": OpenParts(),
            "_is_verified": False,
        }

    def forget(self) -> None:
        """Close the views of all files. The next read opens new ones."""
        root, self._root, self.recent = self._root, None, None
        self._parts.close()
        if root:
            root.close()
        if self._rolls or self.selection is None:  # a writer replaces its master as the run goes on
            self._close_reader()

    def release(self) -> None:
        """Close all files. The next read opens them again."""
        try:
            self.forget()
        finally:
            self._close_reader()

    __del__ = release

    def _close_reader(self) -> None:
        reader, self._reader, self._is_verified = self._reader, None, False
        if reader:
            reader.close()

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        """After an error, closes all views. The error becomes a BlockingIOError if a writer has overtaken one."""
        try:
            yield
        except BaseException as error:
            try:
                if isinstance(error, Exception):
                    self._parts.check()
                    if self._root:
                        self._root.check()
            finally:
                self.forget()
            raise

    @property
    def _rolls(self) -> bool:
        return self._run is not None and self._run.kind == "master"

    # Finding the rows

    def find_rows(self, until: int | None = None) -> RowMap:
        """Where the rows are now. It need not look past the part that holds the row `until`."""
        self.forget()
        reader = self._reader = self._reader or Reader(self.path)
        state = "live" if self._rolls else state_of(reader, None)  # asked first: a dead writer's file is then final
        self.may_be_live = state == "live"
        root = self._root = FileView(reader)
        if self.selection is None and (place := leads_out(root.file, self.name)):
            self.path, self.name = place
            return self.find_rows(until)
        catalogue, stream = self._find_stream(root) if self.selection else self._attach(root)
        if not self._rolls:
            # Another program's writer holds no lock, and cannot be seen by another user or from another machine.
            row_map = self._map_of(root, stream, 0, "live" if state == "dead" and not self._run else state)
            return replace(row_map, earlier=stream.bounds_of()[0] if stream else 0)
        assert catalogue and stream
        state = state_of(reader, catalogue)
        self.may_be_live = state == "live"
        if stream.replaced:  # then some of its columns are in the master itself
            self._refuse_shifted(root, stream)
            return self._map_of(root, stream, stream.bounds_of()[0], state)
        root.check()
        self.forget()
        row_map = RowMap([*stream.bounds_of()], [*stream.parts], state)
        for number in part_numbers(self.path, catalogue)[catalogue.mapped - catalogue.first :]:
            if until is not None and until < row_map.bounds[-1]:
                break
            if (rows := self._rows_in_part(number)) and (count := self._count(rows, row_map)):
                row_map.bounds.append(row_map.bounds[-1] + count)
                row_map.parts.append(number)
        return row_map

    def _refuse_shifted(self, master: FileView, stream: Entry) -> None:
        """`keep_files` removes no rows from a dataset that the user has put in a master."""
        lengths = {master.array(path).length for path in stream.paths if path not in stream.ragged}
        if stream.bounds_of()[0] and len(lengths) > 1:
            raise ValueError(
                f"{self.path}: {stream.replaced} were replaced in the master and no longer line up with the other "
                f"columns of {self.name!r}, whose oldest rows have been removed"
            )

    def _map_of(self, root: FileView, stream: Entry | None, first: int, state: State) -> RowMap:
        row_map = RowMap([first], [None], state)
        row_map.bounds.append(first + self._count(self._enter(root, stream), row_map))
        return row_map

    @staticmethod
    def _count(rows: FileRows, row_map: RowMap) -> int:
        count = rows.count()
        rows.opened.check()
        if rows.lacking and not rows.opened.reader.flags:
            row_map.damage = rows.lacking.lacks_values()
        return count

    def _attach(self, root: FileView) -> tuple[Catalogue | None, Entry | None]:
        file = root.file
        is_dangling = self.name and file.get(self.name) is None
        if is_dangling and isinstance(link := file.get(self.name, getlink=True), h5py.ExternalLink):
            raise FileNotFoundError(errno.ENOENT, f"{self.name!r} is a link to nothing in {link.filename}", self.path)
        catalogue = load_run(file)
        selection = select(file, catalogue, self.name, self._keys)
        root.check()
        self.selection, self._run = selection, catalogue and replace(catalogue, entries={})
        self._identity, self._is_verified = _identity_of(root, catalogue), True
        return catalogue, selection.stream

    def _find_stream(self, root: FileView) -> tuple[Catalogue | None, Entry | None]:
        """The stream that was selected, whatever its name is now, and the catalogue if that had to be read."""
        assert self.selection
        stream = self.selection.stream
        # To read the whole catalogue again each time would cost ever more as streams pile up.
        if self._is_verified and (stream is None or is_in_place(root.file, stream)):
            return None, stream
        catalogue = load_run(root.file)
        if not self._is_verified and _identity_of(root, catalogue) != self._identity:
            raise WriterLostError(errno.ESTALE, "another run has replaced the one that was being read", self.path)
        self._is_verified = True
        if not (catalogue and stream):
            return catalogue, None
        now = catalogue.locate(root.file, stream.id)
        if now is None or _members(stream) - _members(now):
            message = f"{self.name!r}, or a column of it, was deleted or replaced while it was followed or read"
            raise WriterLostError(errno.ESTALE, message, self.path)
        return catalogue, now

    # Reading them

    def rows_in(self, part: int | None, least: int = 0) -> FileRows:
        """The rows in a part of a `RowMap`, which must have at least so many. Valid until the next call."""
        self.recent = None
        rows = self._rows_in_root() if part is None else self._rows_in_part(part)
        if rows is None or rows.held < least:
            path = self.path if part is None else self._part_paths[part]
            raise OSError(errno.EBADMSG, f"it lacks rows of {self.name!r}, of which it should have {least}", path)
        return rows

    def row(self, row_map: RowMap, row: int) -> ByColumn:
        """Until the next call of another method, `recent` reads further rows of the same part."""
        place = row_map.place_of(row)
        low, high = row_map.bounds[place : place + 2]
        self.recent = low, high, self.rows_in(row_map.parts[place], high - low).row
        return self.recent[2](row - low)

    def _rows_in_root(self) -> FileRows:
        if self._root is None:
            self._reader = self._reader or Reader(self.path)
            self._root = FileView(self._reader)
        return self._root.derived.get(FileRows) or self._enter(self._root, self._find_stream(self._root)[1])

    def _rows_in_part(self, number: int) -> FileRows | None:
        assert self._run and self.selection and self.selection.stream
        if not (path := self._part_paths.get(number)):
            if len(self._part_paths) > 1000:
                self._part_paths.clear()
            path = self._part_paths[number] = part_path(self.path, self._run, number)
        try:
            opened = self._parts.get(path)
        except FileNotFoundError:
            if is_present(path):
                raise
            raise missing_parts(self.path, [path]) from None
        if rows := opened.derived.get(FileRows):
            return rows
        home = stream_in_part(opened.file, number, self.path, self._run, self.selection.stream.id)
        return self._enter(opened, home) if home else None

    def _enter(self, opened: FileView, home: Entry | None) -> FileRows:
        assert self.selection
        rows = opened.derived[FileRows] = FileRows(self.selection, opened, home, self._parts)
        return rows


class Retries:
    """A read can meet a block halfway through its write. Only reads that keep failing for `seconds` mean damage."""

    def __init__(self) -> None:
        self.failures, self._since = 0, 0.0

    def allow(self, error: Exception, seconds: float) -> bool:
        """Whether another try may succeed."""
        lasting = (WriterLostError, NoSuchStreamError, PermissionError, IsADirectoryError)
        if isinstance(error, lasting) or not isinstance(error, OSError | KeyError | RuntimeError):
            return False
        if not self.failures:
            self._since = time.monotonic()
        self.failures += 1
        return self.failures <= RETRIES or time.monotonic() - self._since < seconds


def _column_names(columns: Iterable[str] | None) -> list[str] | None:
    if columns is None:
        return None
    names = list(columns) if isinstance(columns, Iterable) and not isinstance(columns, str | bytes) else [columns]
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"expected the names of columns, got {columns!r}")
    if not names:
        raise ValueError("expected at least one name in columns, or None for all")
    return [str(name) for name in names]


def _identity_of(root: FileView, catalogue: Catalogue | None) -> object:
    """The run's id, or else the inode. The device's number is left out: it differs between machines."""
    return catalogue.run if catalogue else os.fstat(root.reader.fd).st_ino


def _members(stream: Entry) -> set[tuple[str, bool]]:
    return {(stream.origin(path), path in stream.replaced) for path in stream.paths}
