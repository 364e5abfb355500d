"""A file that h5fast owns, with HDF5's handle on it and a slab for each dataset that takes rows."""

import errno
import os
from collections.abc import Sequence

import h5py
from h5py import h5d, h5f

from h5fast._core import Commits, Slab, Space, adopting, flush_file
from h5fast._format.access import access_list
from h5fast._format.crash_safe import start_commits
from h5fast._h5py import phil
from h5fast._os.durability import Durability
from h5fast._os.files import is_deleted
from h5fast._os.locks import Lock
from h5fast._run.open_stream import OpenStream


class OpenFile:
    """Takes over `lock`. This class writes through the driver, so each flush is a commit.

    `rows` has the length of each dataset whose stream has left the file.
    """

    def __init__(self, lock: Lock, durability: Durability) -> None:
        self.lock, self.durability = lock, durability
        self.rows: dict[str, int] = {}
        self.is_attached = False
        self._handle: h5f.FileID | None = None
        self._slabs: dict[OpenStream, list[Slab]] = {}

    def attach(self, streams: Sequence[OpenStream]) -> None:
        """Have HDF5 open the file, and make the sinks of `streams` write to it."""
        with phil:
            try:
                if streams:
                    self.lock.exclude_readers()
                    self._open(streams)
                for stream in streams:
                    slabs = self._slabs[stream] = []
                    for path, here in zip(stream.columns, stream.paths, strict=True):
                        slabs.append(self._slab(stream, len(slabs), path, h5d.open(self._handle, here.encode())))
                    stream.sink.bind(slabs)
            except BaseException:
                self.detach()
                raise
            self.is_attached = True

    def attach_again(self, streams: Sequence[OpenStream]) -> None:
        """Open the file again for `streams`, after a step that failed or in order to start checkpoints."""
        self.attach(streams)

    def _open(self, streams: Sequence[OpenStream]) -> None:
        with adopting(name := os.fsencode(self.lock.path), unlocked=True):
            self._handle = handle = h5f.open(name, h5f.ACC_RDWR, access_list(h5f.LIBVER_EARLIEST))
        self._space = Space(handle.get_vfd_handle(), self.lock.path)
        commits = Commits.of(handle)
        assert commits
        start_commits(commits, handle, fsync=self.durability.active, has_timer=False)

    def _slab(self, stream: OpenStream, column: int, path: str, dataset: h5d.DatasetID) -> Slab:
        return Slab(stream.layouts[path], dataset, self._handle, self._space)

    def size(self) -> int:
        return self._handle.get_filesize() if self._handle else os.fstat(self.lock.fd).st_size

    def refuse_if_lost(self) -> None:
        if is_deleted(self.lock.fd, self.lock.path):
            message = "the file was deleted or replaced while it was being written, and its rows are gone with it"
            raise FileNotFoundError(errno.ENOENT, message, self.lock.path)

    def flush(self) -> None:
        """Needs h5py's lock, as do `seal` and `release_stream`."""
        if self._handle:
            flush_file(self._handle, f"flushing {self.lock.path!r}")
            for slabs in self._slabs.values():
                for slab in slabs:
                    slab.flushed()

    def seal(self, stream: OpenStream) -> None:
        """Bring the datasets of `stream` into their final form. This may fail, and more rows may still follow."""
        self.flush()

    def release_stream(self, stream: OpenStream) -> None:
        stream.sink.bind(())
        for path, slab in zip(stream.paths, self._slabs.pop(stream, ()), strict=False):
            self.rows[path] = slab.dataset.shape[0]
            slab.dataset.close()

    def sync(self) -> None:
        """Sync the open file, if a recovery could make use of that. This base class does nothing."""

    def trim(self) -> None:
        """Make the file as long as HDF5 has allocated, and give back the space that was reserved past that."""
        with phil:
            if self._handle and (commits := Commits.of(self._handle)):
                commits.commit(exact=True)

    def detach(self) -> None:
        """Have HDF5 close the file, and keep the lock. May be called again."""
        with phil:
            self.is_attached = False
            for stream in list(self._slabs):
                self.release_stream(stream)
            if handle := self._handle:
                try:
                    self.trim()
                except OSError:  # only a close that discards rows gets here with anything left to write
                    if commits := Commits.of(handle):
                        commits.discard()
                self._handle = None
                h5py.File(handle).close()  # unlike the id's own `close`, this ends others' references to it too

    def close(self) -> None:
        """Have HDF5 close the file for the last time. The lock stays with the caller."""
        self.detach()
