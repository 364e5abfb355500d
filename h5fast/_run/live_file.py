"""A file in SWMR mode: it is whole at every instant, readers can follow it, and its metadata can be edited."""

import contextlib
import errno
import os
import tempfile
from collections.abc import Iterable, Sequence
from typing import cast

from h5py import h5d, h5f

from h5fast._core import PAGE, LiveSlab, Progress, Slab, Space, TailSlab, open_in_swmr, refuse_after_failure
from h5fast._errors import FileBusyError
from h5fast._format.access import access_list
from h5fast._format.catalogue import Catalogue
from h5fast._format.checkpoint import drop_last_area
from h5fast._format.overlay import Overlay
from h5fast._format.superblock import OPEN_IN_SWMR, find_superblock
from h5fast._h5py import phil
from h5fast._os.drafts import put_file
from h5fast._os.durability import Durability
from h5fast._os.files import is_at, read_at, truncate, write_at
from h5fast._os.locks import Lock, overwritten
from h5fast._repair.plan import commit_or_fail
from h5fast._run.checkpoints import Checkpoints, mark_open
from h5fast._run.open_file import OpenFile
from h5fast._run.open_stream import OpenStream


class LiveFile(OpenFile):
    """`align` is false for a file in which HDF5 would keep track of the gaps."""

    def __init__(self, lock: Lock, catalogue: Catalogue, durability: Durability) -> None:
        super().__init__(lock, durability)
        self.catalogue, self.align = catalogue, True
        self._superblock = (0, b"")  # its offset, and its bytes while the file is attached
        self._checkpoints: Checkpoints | None = None
        self._progress: dict[OpenStream, Progress] = {}
        self._is_broken = False
        self._is_synced = False  # by an edit, since which no stream has been open

    @classmethod
    def create(
        cls,
        path: str,
        content: Overlay,
        catalogue: Catalogue,
        streams: Sequence[OpenStream],
        durability: Durability,
        replace: bool,
    ) -> "LiveFile":
        """Put a new file at `path`, ready to `attach` the same `streams`."""
        checkpoints = mark_open(content, streams, durability.active)
        file = cls(put_file(path, content.image(), durability, replace=replace), catalogue, durability)
        file._checkpoints = checkpoints
        return file

    def attach(self, streams: Sequence[OpenStream]) -> None:
        progress = self._checkpoints.start(self.lock.fd) if self._checkpoints else []
        self._progress = dict(zip(streams, progress, strict=False))
        if streams:
            self.lock.unprotect()  # HDF5 opens it by name
        try:
            super().attach(streams)
        except BaseException:
            self._mark_closed()
            raise
        self.lock.protect()
        superblock = find_superblock(Overlay(self.lock.fd))
        self._superblock = superblock.offset, superblock.data

    def attach_again(self, streams: Sequence[OpenStream]) -> None:
        self.reopen(self.view(), streams)

    def _open(self, streams: Sequence[OpenStream]) -> None:
        # Keep each block of the index that fits in a page within one, so that no kill can tear it. Beside small chunks
        # those gaps would be most of the file, so there a sector must do, if a torn entry of a chunk can be mended.
        is_mendable = self._checkpoints or not any(each.filters for s in streams for each in s.layouts.values())
        is_compact = is_mendable and all(stream.is_short for stream in streams)
        access = access_list()
        access.set_alignment(*((1, 1) if not self.align else (1, 512) if is_compact else (200, PAGE)))
        self._space = Space(self.lock.fd, self.lock.path)
        self._handle = open_in_swmr(os.fsencode(self.lock.path), access)

    def _slab(self, stream: OpenStream, column: int, path: str, dataset: h5d.DatasetID) -> Slab:
        layout, progress = stream.layouts[path], self._progress.get(stream)
        if not layout.filters:
            return LiveSlab(layout, dataset, self._handle, self._space, progress, column)
        filters = stream.filter_pipeline(path, dataset)
        return TailSlab(layout, dataset, self._handle, self._space, filters, progress, column)

    def flush(self) -> None:
        """Only raise after a failed write, since each write flushes its own datasets."""
        if self._handle:
            refuse_after_failure(self._handle)

    def refuse_if_lost(self) -> None:
        super().refuse_if_lost()
        offset, expected = self._superblock
        if self.is_attached and read_at(self.lock.fd, offset, len(expected)) != expected:
            self._is_broken = True
            raise overwritten(self.lock.path)

    def _finish_undoing(self, streams: Iterable[OpenStream]) -> None:
        if not self._is_broken:
            self.flush()
            for slab in [slab for stream in streams for slab in self._slabs.get(stream, ())]:
                cast(LiveSlab, slab).finish_undo()

    def seal(self, stream: OpenStream) -> None:
        self._finish_undoing([stream])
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
        if not self._is_synced:
            self.durability.sync(self.lock.fd, self.lock.path)

    def trim(self) -> None:
        """Also lengthen the file: the end of its last chunk may be unwritten, and HDF5 refuses a short file."""
        with phil:
            self._finish_undoing(self._slabs)
            if self._handle:
                self._space.release(self.size())
                truncate(self.lock.fd, self.size())

    def view(self) -> Overlay:
        """The file as it would be if it were closed now. No rows may be written while the view is in use."""
        with phil:
            self.refuse_if_lost()
            overlay = Overlay(self.lock.fd)
            superblock = find_superblock(overlay)
            self.flush()
            overlay.size = self.size() if self._handle else superblock.end
        drop_last_area(overlay)
        overlay.put(superblock.offset, superblock.changed(0, overlay.size))
        return overlay

    def reopen(self, content: Overlay, streams: Sequence[OpenStream]) -> None:
        """Go on from `content`, an edited `view`. What the file held must be trimmed, and on the device.

        After a failure the file may be detached, but it is as it was, or else needs `recover`.
        """
        if not is_at(self.lock.fd, self.lock.path):
            raise FileNotFoundError(errno.ENOENT, "the file has been moved, so it cannot be edited", self.lock.path)
        self.refuse_other_handles()
        checkpoints = mark_open(content, streams, self.durability.active)
        if not self.catalogue.open:  # a file that is not marked as open must not be left read-only by a kill
            self.lock.unprotect()
        self._is_synced = False
        self.detach()
        commit_or_fail(self.lock, content, self.durability)
        self._is_synced = self.durability.active and not streams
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
                self._finish_undoing(self._slabs)
                if self._is_broken and self._handle:
                    self._disconnect()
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
        self.lock.unprotect()
        self.detach()
        if was_attached and (self.is_whole or not was_open):
            self._mark_closed()
        self.durability.for_last_steps().sync(self.lock.fd, self.lock.path)

    @property
    def is_whole(self) -> bool:
        """Whether the closed file opens without `recover`."""
        overlay = Overlay(self.lock.fd)
        return not (self._is_broken or overlay.is_interrupted or find_superblock(overlay).flags)

    def _mark_closed(self) -> None:
        """HDF5 has closed the file, or else never opened it. It does not know how far `trim` has made it reach."""
        self._checkpoints = None
        if self._is_broken:
            return
        superblock = find_superblock(overlay := Overlay(self.lock.fd))
        if superblock.flags in (0, OPEN_IN_SWMR) and not overlay.is_interrupted:
            with contextlib.suppress(OSError):  # then `recover` does it
                if superblock.flags:
                    write_at(self.lock.fd, superblock.offset, superblock.changed(0))
                truncate(self.lock.fd, superblock.end)
