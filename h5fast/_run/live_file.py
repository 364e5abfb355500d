"""A file in SWMR mode: it is whole at every instant, readers can follow it, and its metadata can be edited."""

import contextlib
import errno
import os
import tempfile
from collections.abc import Sequence

from h5py import h5d, h5f

from h5fast._core import LiveSlab, Progress, Slab, TailSlab, open_in_swmr, refuse_after_failure
from h5fast._errors import FileBusyError
from h5fast._format.access import access_list
from h5fast._format.journal import commit
from h5fast._format.overlay import Overlay
from h5fast._format.superblock import OPEN_IN_SWMR, find_superblock
from h5fast._h5py import phil
from h5fast._os.drafts import put_file
from h5fast._os.durability import Durability
from h5fast._os.files import is_at, truncate, write_at
from h5fast._os.locks import Lock
from h5fast._run.checkpoints import Checkpoints, mark_open
from h5fast._run.open_file import OpenFile
from h5fast._run.open_stream import OpenStream


class LiveFile(OpenFile):
    """`align` is false for a file in which HDF5 would keep track of the gaps."""

    def __init__(self, lock: Lock, durability: Durability) -> None:
        super().__init__(lock, durability)
        self.align = True
        self._checkpoints: Checkpoints | None = None
        self._progress: dict[OpenStream, Progress] = {}
        self._is_broken = False

    @classmethod
    def create(
        cls, path: str, content: Overlay, streams: Sequence[OpenStream], durability: Durability, replace: bool
    ) -> "LiveFile":
        """Put a new file at `path`, ready to `attach` the same `streams`."""
        checkpoints = mark_open(content, path, streams, durability.active)
        file = cls(put_file(path, content.image(), durability, replace=replace), durability)
        file._checkpoints = checkpoints
        return file

    def attach(self, streams: Sequence[OpenStream]) -> None:
        progress = self._checkpoints.start(self.lock.fd) if self._checkpoints else []
        self._progress = dict(zip(streams, progress, strict=False))
        try:
            super().attach(streams)
        except BaseException:
            self._mark_closed()
            raise

    def _open(self) -> h5f.FileID:
        access = access_list()
        if not self.align:
            access.set_alignment(1, 1)
        return open_in_swmr(os.fsencode(self.lock.path), access)

    def _slab(self, stream: OpenStream, column: int, path: str, dataset: h5d.DatasetID) -> Slab:
        layout, progress = stream.layouts[path], self._progress.get(stream)
        if not layout.filters:
            return LiveSlab(layout, dataset, self._handle, self._space, progress, column)
        filters = stream.filter_pipeline(path, dataset)
        return TailSlab(layout, dataset, self._handle, self._space, filters, progress, column)

    def flush(self) -> None:
        """Each write has flushed its datasets already, or else failed for good."""
        if self._handle:
            refuse_after_failure(self._handle)

    def seal(self, stream: OpenStream) -> None:
        self.flush()
        for slab in self._slabs.get(stream, ()):
            if isinstance(slab, TailSlab):
                slab.seal()

    def release_stream(self, stream: OpenStream) -> None:
        self._progress.pop(stream, None)
        super().release_stream(stream)

    def sync(self) -> None:
        """Write a checkpoint of all that the file holds at the start of this call, and sync."""
        if self._checkpoints:
            with phil:
                self.flush()
                states = self._checkpoints.capture(self.lock.fd)
            self._checkpoints.write(self.lock.fd, states)
        self.durability.sync(self.lock.fd, self.lock.path)

    def trim(self) -> None:
        """The end of a chunk may not be written yet, and a closed file that is too short does not open."""
        with phil:
            super().trim()
            if self._handle:
                truncate(self.lock.fd, self.size())

    def view(self) -> Overlay:
        """The file as it would be if it were closed now. No rows may be written while the view is in use."""
        overlay = Overlay(self.lock.fd)
        superblock = find_superblock(overlay)
        with phil:
            self.flush()
            overlay.size = self.size() if self._handle else superblock.end
        overlay.put(superblock.offset, superblock.changed(0, overlay.size))
        return overlay

    def reopen(self, content: Overlay, streams: Sequence[OpenStream]) -> None:
        """Go on from `content`, an edited `view`. What the file held must be trimmed, and on the device.

        After a failure the file may be detached, but it is as it was, or else needs `recover`.
        """
        if not is_at(self.lock.fd, self.lock.path):
            raise FileNotFoundError(errno.ENOENT, "the file has been moved, so it cannot be edited", self.lock.path)
        self.refuse_other_handles()
        checkpoints = mark_open(content, self.lock.path, streams, self.durability.active)
        self.detach()
        try:
            commit(self.lock, content, self.durability)
        except OSError as error:
            if Overlay(self.lock.fd).is_interrupted:
                self.durability.fail(error, self.lock.path)
            raise
        self._checkpoints = checkpoints
        self.attach(streams)

    def refuse_other_handles(self) -> None:
        """HDF5 shares one open file among all handles in a process, and would write its stale cache over an edit."""
        handle, kinds = self._handle, h5f.OBJ_FILE | h5f.OBJ_GROUP | h5f.OBJ_DATASET
        with phil:
            if handle and h5f.get_obj_count(handle, kinds) > h5f.get_obj_count(handle, kinds | h5f.OBJ_LOCAL):
                message = "this process has the file open in h5py too; close that, and watch it with h5fast.follow"
                raise FileBusyError(errno.EBUSY, message, self.lock.path)

    def detach(self) -> None:
        with phil:
            try:
                self.flush()
            except OSError:
                self._disconnect()
            self._checkpoints = None
            super().detach()

    def _disconnect(self) -> None:
        """After a write has failed inside HDF5, nothing more of its cache may reach the file: `recover` mends that."""
        assert self._handle
        self._is_broken = True
        with tempfile.TemporaryFile() as scratch:
            os.dup2(scratch.fileno(), self._handle.get_vfd_handle(), inheritable=False)

    def close(self) -> None:
        """What the file holds must be trimmed, and on the device: a closed file has no checkpoints.

        If the user has a handle on it too, HDF5 closes it only with that, and its recorded end is stale until then.
        """
        was_attached, was_open = self.is_attached, self._handle is not None
        self.detach()
        if was_attached and (self.is_whole or not was_open):
            self._mark_closed()
        self.durability.for_last_steps().sync(self.lock.fd, self.lock.path)

    @property
    def is_whole(self) -> bool:
        """Whether the closed file opens without `recover`."""
        overlay = Overlay(self.lock.fd)
        return not (overlay.is_interrupted or find_superblock(overlay).flags)

    def _mark_closed(self) -> None:
        """HDF5 has closed the file, or else never opened it. It does not know how far `trim` has made it reach."""
        self._checkpoints = None
        superblock = find_superblock(overlay := Overlay(self.lock.fd))
        if superblock.flags in (0, OPEN_IN_SWMR) and not (self._is_broken or overlay.is_interrupted):
            with contextlib.suppress(OSError):  # then `recover` does it
                if superblock.flags:
                    write_at(self.lock.fd, superblock.offset, superblock.changed(0))
                truncate(self.lock.fd, superblock.end)
