"""Hands a growing file to the device as it is written, and drops it from the page cache soon after.

Left alone, Linux starts to write only when gigabytes are dirty, and a long run pushes all else out of memory.
Nothing here makes a row durable; it only leaves a sync little to do.
"""

import contextlib
import os
from io import FileIO

from h5fast._os import device
from h5fast._os.durability import Durability
from h5fast._os.files import open_to_read

STEP = 2**23  # bytes written between two steps
WINDOW = 2**27  # how much of the file's end stays cached, so that no step waits for what it has just started
MOST_LATE = 3 * 2**26  # bytes written since the last step, at which the writer must wait
PIECE = 2**21  # Linux caches files in pieces up to this size, and drops only whole ones


class WriteBehind:
    """Follows one file at a time. `count` may be called at any moment, and the rest by one thread at a time."""

    def __init__(self, durability: Durability) -> None:
        self._durability = durability
        self._file: FileIO | None = None
        self._path = ""
        self._finished: FileIO | None = None  # the file before, which the next step drops from the cache
        self._first = self._started = self._evicted = 0  # offsets in the file
        self._written = self._asked = self._done = 0  # counts of bytes
        self.sweeps = False  # whether much is written far from the end, into chunks that fill slowly

    def follow(self, path: str) -> None:
        """Go on with the file at `path`, from its present end.

        It is opened anew, because Linux reports a failed write once to each opening, and the sync must hear of it too.
        """
        self._file, self._path = open_to_read(path), path
        self._first = self._started = self._evicted = os.fstat(self._file.fileno()).st_size

    def count(self, size: int) -> bool:
        """About `size` more bytes are going into the file. Returns whether that makes a step due."""
        self._written += size
        if is_due := self._written - self._asked >= STEP:
            self._asked = self._written
        return is_due

    @property
    def is_late(self) -> bool:
        return self._written - self._done > MOST_LATE

    def step(self) -> None:
        """Start what is new, then wait for what is older than the window, and drop that."""
        written = self._written
        self._drop_finished()
        if self._file:
            try:
                end = os.fstat(fd := self._file.fileno()).st_size // PIECE * PIECE
                device.start_writing(fd, self._started, end)
                behind = max(self._evicted, end - WINDOW)
                device.evict(fd, *((self._first, max(end, behind)) if self.sweeps else (self._evicted, behind)))
                self._started, self._evicted = max(self._started, end), behind
            except OSError as error:
                self._durability.fail(error, self._path)
        self._done = written

    def finish_file(self) -> None:
        """The file is closed, and all of it may leave the cache. That takes a while, so it waits for the next step."""
        self._drop_finished()
        self._finished, self._file = self._file, None

    def _drop_finished(self) -> None:
        self._finished, file = None, self._finished
        if file:
            with (
                file,
                contextlib.suppress(OSError),
            ):  # this only frees the page cache; what must survive is synced already
                device.evict(file.fileno(), 0, os.fstat(file.fileno()).st_size)

    def close(self) -> None:
        self._file, file = None, self._file
        if file:
            file.close()
        self._drop_finished()
