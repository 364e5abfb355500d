"""Reads a file in any state, live or dead, without taking a lock or changing a byte.

Each view opens the file anew, so nothing stale is cached. The writer puts down chunks, then the
index, then the extent; a reader takes them in the opposite order, and so sees whole rows only.
"""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

import h5py

from h5fast._format.catalogue import Catalogue, load_catalogue
from h5fast._format.metadata import Damage
from h5fast._format.overlay import Overlay
from h5fast._format.superblock import JOURNALLED, OPEN_IN_SWMR, find_superblock
from h5fast._os.files import open_to_read
from h5fast._os.locks import has_writer, is_edited, is_live
from h5fast._repair.survey import survey

ENDLESS = 2**60


@contextmanager
def naming_errors(path: str) -> Iterator[None]:
    """h5py's messages do not say which file could not be read."""
    try:
        yield
    except (OSError, KeyError, RuntimeError) as error:
        if getattr(error, "filename", None):
            raise
        raise OSError(errno.EBADMSG, f"cannot be read as HDF5: {error}", path) from None


class Reader:
    """One file, which stays the same one whatever is renamed over it. `flags` are as of the last view."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._file = open_to_read(path)
        self.fd = self._file.fileno()
        self.flags = 0
        self._mended: tuple[object, Overlay] | None = None

    @contextmanager
    def view(self) -> Iterator[h5py.File]:
        """The file as it is now; for a dead Recorder's, as `recover` would leave it."""
        overlay = Overlay(self.fd)
        try:
            superblock = find_superblock(overlay)
        except Damage as damage:
            if overlay.is_torn():  # a commit has begun since the overlay was made
                raise self._changing() from None
            raise OSError(errno.EBADMSG, f"cannot be read: {damage}", self.path) from None
        self.flags, live = superblock.flags, is_live(self.fd)
        # A writer in SWMR mode does not keep the end of the file up to date, and clears the flags during an edit.
        if self.flags or (live and superblock.is_modern):
            overlay.pinned, overlay.size = (superblock.offset, superblock.changed(0, ENDLESS)), ENDLESS
        if self.flags in (JOURNALLED, OPEN_IN_SWMR) and not live and not has_writer(self.fd):
            overlay = self._as_mended(overlay)
        elif self.flags == JOURNALLED:
            raise OSError(errno.EAGAIN, "is being edited", self.path)
        if overlay.is_overwriting and is_edited(self.fd):
            raise self._changing()
        self.overlay = overlay  # for a caller that reads bytes of the same view
        try:
            with overlay.open(self.path, "r") as file:
                yield file
        except Exception as error:
            if overlay.is_torn():
                raise self._changing() from error
            raise
        if overlay.is_torn():
            raise self._changing()

    def _changing(self) -> BlockingIOError:
        return BlockingIOError(errno.EAGAIN, "was changed while it was being read", self.path)

    def _as_mended(self, overlay: Overlay) -> Overlay:
        if self.flags == OPEN_IN_SWMR:
            with overlay.open(self.path, "r") as file:
                if load_catalogue(file) is None:  # another program's, and it may well be alive
                    return overlay
        status = os.fstat(self.fd)
        version = (status.st_size, status.st_mtime_ns)
        if self._mended is None or self._mended[0] != version:
            self._mended = version, survey(self.fd, self.path).plan.overlay
        return self._mended[1]

    def catalogue(self) -> Catalogue | None:
        """As it was written: see `load_catalogue`."""
        with self.view() as file:
            return load_catalogue(file)

    def catalogue_or_none(self) -> Catalogue | None:
        """The catalogue; None also for a file that cannot be read as HDF5."""
        try:
            return self.catalogue()
        except OSError:
            return None

    def close(self) -> None:
        self._file.close()

    def __enter__(self) -> "Reader":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
