"""A file as HDF5 would see it after some changes, with the file itself left alone.

Reading through an overlay takes no lock and shares no state with other handles in the process.
Writing through one cannot fail for lack of disk space, or be cut short by a kill. The same holds for
the files that its external links and virtual datasets lead to. src/h5fast/driver/view.h does the work.
"""

import errno
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager

import h5py
from h5py import h5f, h5p

from h5fast._core import Pages
from h5fast._format.access import access_list
from h5fast._h5py import phil


class Overlay(Pages):
    """Changes in memory, over the descriptor `fd` or over nothing."""

    def open(self, name: str, mode: str, libver: int = h5f.LIBVER_V110, *, any_copy: bool = False) -> h5py.File:
        """Open as HDF5, with `mode` "r", "r+" or "w". Links to other files are looked for from the folder of `name`."""
        with phil, closing(access_list(libver, any_copy=any_copy)) as access:
            self.select(access)
            if mode == "w":
                creation = h5p.create(h5p.FILE_CREATE)
                creation.set_obj_track_times(False)
                if libver == h5f.LIBVER_V110:
                    creation.set_file_space_strategy(h5f.FSPACE_STRATEGY_AGGR, False, 1)  # see `may_align`
                return h5py.File(h5f.create(os.fsencode(name), h5f.ACC_TRUNC, fcpl=creation, fapl=access))
            return h5py.File(h5f.open(os.fsencode(name), h5f.ACC_RDONLY if mode == "r" else h5f.ACC_RDWR, access))

    @contextmanager
    def editing(self, name: str, mode: str = "r+", libver: int = h5f.LIBVER_V110) -> Iterator[h5py.File]:
        """`open`, for the user's code. Raises if that has done what could not be applied with the rest."""
        with self.open(name, mode, libver) as file:
            yield file
        if self.wrote_elsewhere:
            raise ValueError(
                f"an edit of {name} cannot change another file, through an external link or the rows of a virtual "
                "dataset; nothing was applied"
            )
        if self.is_open:
            raise OSError(errno.EBUSY, "an appender of the edited file is still open; nothing was applied", name)

    def image(self) -> bytes:
        """The whole content."""
        return bytes(self.get(0, self.size))
