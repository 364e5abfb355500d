"""Hands a growing file to the device as it is written, and drops it from the page cache soon after.

Left alone, Linux starts to write only when gigabytes are dirty, and a long run pushes all else out of memory.
Nothing here makes a row durable; it only leaves a sync little to do.
"""

import contextlib
import os
import threading
from io import FileIO
from queue import SimpleQueue

from h5fast._append.threads import start_thread
from h5fast._core import h5py_unlocked
from h5fast._os import device
from h5fast._os.durability import Durability
from h5fast._os.files import open_to_read

STEP = 2**23  # bytes written between two steps
WINDOW = 2**27  # how much of the file's end stays cached, so that no step waits for what it has just started
MOST_LATE = 3 * 2**26  # bytes written since the last step, at which the writer must wait
PIECE = 2**21  # Linux caches files in pieces up to this size, and drops only whole ones


class WriteBehind:
    """Follows one file at a time. Its thread starts with the first step that has anything to do."""

    def __init__(self, durability: Durability) -> None:
        self._durability = durability
        self._lock = threading.RLock()
        self._wake: SimpleQueue[bool] | None = None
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
        with h5py_unlocked(), self._lock:
            self._let_go()
        self._file, self._path = open_to_read(path), path
        self._first = self._started = self._evicted = os.fstat(self._file.fileno()).st_size

    def count(self, size: int) -> None:
        """About `size` more bytes are going into the file. This never waits."""
        self._written += size
        if self._written - self._asked >= STEP and self._file:
            self._asked = self._written
            if self._wake is None:
                if os.fstat(self._file.fileno()).st_size - self._first < STEP and not self.sweeps:
                    self._done = self._written
                    return
                wake: SimpleQueue[bool] = SimpleQueue()
                start_thread(lambda: self._work(wake))
                self._wake = wake
            self._wake.put(True)

    @property
    def is_late(self) -> bool:
        return self._written - self._done > MOST_LATE

    def is_busy_here(self) -> bool:
        return self._lock._is_owned()  # type: ignore[attr-defined]

    def _work(self, wake: "SimpleQueue[bool]") -> None:
        while wake.get():
            if wake.empty():
                self.step()

    def step(self) -> None:
        """Start what is new, then wait for what is older than the window, and drop that."""
        with h5py_unlocked(), self._lock:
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
        """The file is closed, and all of it may leave the cache. That takes a while, so a rollover does not wait."""
        with h5py_unlocked(), self._lock:
            self._drop_finished()
            self._finished, self._file = self._file, None
            if self._wake:
                self._wake.put(True)
            else:
                self._drop_finished()

    def _drop_finished(self) -> None:
        self._finished, file = None, self._finished
        if file:
            with file, contextlib.suppress(OSError):  # whatever had to last is synced already
                device.evict(file.fileno(), 0, os.fstat(file.fileno()).st_size)

    def _let_go(self) -> None:
        self._file, file = None, self._file
        if file:
            file.close()

    def close(self) -> None:
        with h5py_unlocked(), self._lock:
            self._let_go()
            self._drop_finished()
        if self._wake:
            self._wake.put(False)
