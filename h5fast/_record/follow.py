"""`follow`: the rows of a stream as they are written."""

import errno
import math
import os
import time
from collections.abc import Generator
from typing import Any

import h5py

from h5fast._arguments import seconds, whole_number
from h5fast._errors import WriterLostError
from h5fast._format.marker import Marker, join, read_marker
from h5fast._format.superblock import OPEN_TO_WRITE
from h5fast._os.files import StrPath, is_at, resolve
from h5fast._os.locks import is_edited, is_live
from h5fast._runs.parts import part_path
from h5fast._runs.reading import Reader
from h5fast._runs.virtual import missing_parts

BATCH_BYTES = 2**23
POLL_SECONDS = 0.01
# A look can meet a block halfway through its write. One that fails for this long has met damage.
RETRY_SECONDS = 1.0


class NoSuchStreamError(KeyError):
    def __str__(self) -> str:
        return str(self.args[0])


def follow(path: StrPath, stream: str, *, start: int = 0, timeout: float | None = None) -> Generator[Any, None, None]:
    """Wait for the file at `path`, then yield each row of `stream` once, in batches.

    A batch is an array, or a dict of equally long arrays. A negative `start` counts from the end.
    Stops when the writer closes; raises WriterLostError after a dead writer's last row, and
    TimeoutError after `timeout` seconds with no news.
    """
    if not isinstance(stream, str):
        raise TypeError(f"expected the name of a stream, got {type(stream).__name__}")
    follower = _Follower(resolve(path), join(stream), whole_number("start", start, -(2**63)))
    return _batches(follower, seconds("timeout", timeout, zero=True))


def _batches(follower: "_Follower", timeout: float | None) -> Generator[Any, None, None]:
    news = fine = time.monotonic()
    try:
        while not follower.ended:
            batch = None
            try:
                batch = follower.poll()
                fine = time.monotonic()
            except BlockingIOError:  # the writer is editing the metadata
                fine = time.monotonic()
            except (WriterLostError, NoSuchStreamError, PermissionError, IsADirectoryError):
                raise
            except (OSError, KeyError, RuntimeError):
                if time.monotonic() - fine > RETRY_SECONDS:
                    raise
            if batch is not None:
                yield batch
                news = fine = time.monotonic()
            elif not follower.ended:
                if timeout is not None and time.monotonic() - news >= timeout:
                    absent = "new rows" if os.path.exists(follower.path) else "such file"
                    raise TimeoutError(errno.ETIMEDOUT, f"no {absent} for {timeout} s", follower.path)
                time.sleep(POLL_SECONDS)
    finally:
        follower.leave()


class _Follower:
    """Reads from row `position` of part `index`. A run in one file has only the part 0: that file."""

    def __init__(self, path: str, stream: str, start: int) -> None:
        self.path, self.stream, self.position = path, stream, start
        self.index = 0
        self.ended = False
        self._run: Marker | None = None
        self._rolls = False
        self._reader: Reader | None = None

    def leave(self) -> None:
        if self._reader:
            self._reader.close()
        self._reader = None

    def poll(self) -> Any:
        """The next batch, or None."""
        if self._reader is None and not self._rolls:
            if not os.path.exists(self.path):
                return None
            self._attach()
        # A writer can start and close between the probes of one look, so a loss must be seen twice.
        for _ in range(2):
            batch, lost = self._poll_run() if self._rolls else self._poll_file()
            if not lost:
                return batch
        raise WriterLostError(errno.EOWNERDEAD, "the writer died; h5fast.recover mends the file", self.path)

    def _attach(self) -> None:
        self._reader = Reader(self.path)
        try:
            with self._reader.look() as file:
                self._run = read_marker(file)
                self._columns(file, self._run)
        except BaseException:
            self.leave()
            raise
        if self._run and self._run.kind == "master":
            self._rolls = True
            self.leave()

    def _poll_file(self) -> tuple[Any, bool]:
        reader = self._reader
        assert reader
        live = is_live(reader.fd)  # asked first: what a dead writer's file holds after that is final
        if reader.flags == OPEN_TO_WRITE and is_edited(reader.fd):
            return None, False
        batch, _ = self._read(reader)
        if batch is not None or live or is_live(reader.fd):
            return batch, False
        self.ended = not reader.flags
        # Only a Recorder holds a lock that tells whether it lives.
        return None, bool(reader.flags and self._run and not is_edited(reader.fd))

    def _poll_run(self) -> tuple[Any, bool]:
        assert self._run
        with Reader(self.path) as master:
            live, marker = is_live(master.fd), master.marker()
            live = live or is_live(master.fd) or not is_at(master.fd, self.path)
        if marker is None or marker.run != self._run.run:
            raise WriterLostError(errno.ESTALE, "another run has replaced the one that was followed", self.path)
        if self.position < 0:
            total = 0
            for index in range(marker.begun):
                with self._part(marker, index) as part:
                    total += self._read(part, count_only=True)[1]
            self.position = max(0, total + self.position)
        while self.index < marker.begun:
            self._reader = self._reader or self._part(marker, self.index)
            batch, length = self._read(self._reader)
            if batch is not None:
                return batch, False
            if self.index + 1 == marker.begun:  # a resumed run may yet add to it
                if not length:  # or recovery may remove it, and a new one take its name
                    self.leave()
                break
            self.leave()
            self.index, self.position = self.index + 1, self.position - length
        self.ended = not live and not marker.open
        return None, not live and marker.open

    def _part(self, marker: Marker, index: int) -> Reader:
        path = part_path(self.path, marker, index)
        if not os.path.exists(path):
            raise missing_parts(self.path, [path])
        return Reader(path)

    def _read(self, reader: Reader, count_only: bool = False) -> tuple[Any, int]:
        """The next batch in one file, if any, and the stream's length there."""
        with reader.look() as file:
            marker = read_marker(file)
            if self._rolls and self._run:
                if marker is None or marker.run != self._run.run:
                    raise missing_parts(self.path, [reader.path])
                if self._stream_in(marker) is None and self.stream not in file:  # added by a later resume
                    return None, 0
            wanted, together = self._columns(file, marker)
            if any(dataset.is_virtual for dataset in together):
                raise ValueError(f"{reader.path}: {self.stream!r} is virtual; follow the files that it shows")
            length = min(len(dataset) for dataset in together)
            if count_only:
                return None, length
            start = self.position = self.position if self.position >= 0 else max(0, length + self.position)
            row_bytes = sum(math.prod(each.shape[1:]) * each.dtype.itemsize for each in wanted.values())
            stop = min(length, start + max(1, BATCH_BYTES // max(1, row_bytes)))
            if start >= stop:
                return None, length
            batch = {name: dataset[start:stop] for name, dataset in wanted.items()}
        self.position = stop
        return batch.get(None, batch), length

    def _stream_in(self, marker: Marker | None) -> str | None:
        """The stream that `self.stream` is, or is a column of."""
        if marker is None:
            return None
        owners = (name for name in marker.streams if self.stream in marker.datasets(name))
        return self.stream if self.stream in marker.streams else next(owners, None)

    def _columns(self, file: h5py.File, marker: Marker | None) -> tuple[dict[Any, Any], list[Any]]:
        """The datasets to read by column name (None for a lone one), and all that move with them."""
        stream, member = self._stream_in(marker), file.get(self.stream or "/")
        if marker and stream is not None:
            together = [file[name] for name in marker.datasets(stream)]
            names = marker.streams[stream] if stream == self.stream else None
            return dict(zip(names, together, strict=True)) if names else {None: member}, together
        members = dict(member.items()) if isinstance(member, h5py.Group) and not marker else {None: member}
        wanted = {name: each for name, each in members.items() if isinstance(each, h5py.Dataset) and each.shape}
        if marker or not wanted:
            known = f"; its streams are {list(marker.streams)}" if marker else ""
            raise NoSuchStreamError(f"{file.filename} has no stream {self.stream!r}{known}")
        growing = {name: each for name, each in wanted.items() if each.maxshape[0] != len(each)} or wanted
        return growing, list(growing.values())
