"""Views of files that are kept, so that a read need not open its file. Only so many are open at a time."""

import contextlib
import errno
from collections import OrderedDict
from typing import Any

from h5fast._format.superblock import OPEN_TO_WRITE
from h5fast._os.locks import busy, is_edited
from h5fast._os.system import system
from h5fast._read.arrays import Array, open_array
from h5fast._read.reader import Reader

CACHE_BYTES, PART_CACHE_BYTES = 2**23, 2**20  # of decoded chunks, for each dataset


class FileView:
    """One `Reader.view`, kept until `close`. In `derived`, callers cache what they have built on it."""

    def __init__(self, reader: Reader, cache_bytes: int = CACHE_BYTES) -> None:
        self.reader, self._cache_bytes = reader, cache_bytes
        self.derived: dict[object, Any] = {}
        with contextlib.ExitStack() as stack:
            try:
                self.file = stack.enter_context(reader.view())
            finally:
                if reader.flags == OPEN_TO_WRITE and is_edited(reader.fd):  # outside SWMR mode, nothing is safe to read
                    raise busy(reader.path)
            self._overlay = reader.overlay
            self._stack = stack.pop_all()

    def array(self, path: str) -> Array:
        if path not in self.derived:
            self.derived[path] = open_array(self.file, path, self._overlay, self._cache_bytes)
        return self.derived[path]

    def check(self) -> None:
        """Call this after a read. Raises if a writer has overtaken this view, so that the read may be wrong."""
        if self._overlay.is_torn():
            raise BlockingIOError(errno.EAGAIN, "was changed while it was being read", self.reader.path)

    def close(self) -> None:
        self.derived.clear()
        with contextlib.suppress(BlockingIOError):
            self._stack.close()


class OpenParts:
    """The parts that were read last, by path. They take an eighth of the limit on open files at most."""

    def __init__(self) -> None:
        self._open: OrderedDict[str, FileView] = OrderedDict()

    def get(self, path: str) -> FileView:
        """This may close any other."""
        if opened := self._open.get(path):
            self._open.move_to_end(path)
            return opened
        self.close(keep=min(128, system.most_open_files() // 8) - 1)
        reader = Reader(path)
        try:
            opened = self._open[path] = FileView(reader, PART_CACHE_BYTES)
        except BaseException:
            reader.close()
            raise
        return opened

    def check(self) -> None:
        for opened in self._open.values():
            opened.check()

    def close(self, keep: int = 0) -> None:
        while len(self._open) > max(0, keep):
            opened = self._open.popitem(last=False)[1]
            with opened.reader:
                opened.close()
