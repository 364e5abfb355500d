"""A file as HDF5 would see it after some changes, with the file itself left alone.

Reading through an overlay takes no lock and shares no state with other handles in the process.
Writing through one cannot fail for lack of disk space, or be cut short by a kill.
"""

import atexit
import errno
import gc
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager

import h5py
from h5py import h5d, h5f, h5fd, h5p

from h5fast._core import Pages, file_object
from h5fast._format.access import access_list
from h5fast._h5py import phil
from h5fast._os.system import system


class Overlay(Pages):
    """Changes in memory, over the descriptor `fd` or over nothing."""

    def open(self, name: str, mode: str, libver: int = h5f.LIBVER_V110) -> h5py.File:
        """Open as HDF5, with `mode` "r", "r+" or "w". `name` is only what the file calls itself."""
        # The list refers to this object too, so no fork may find it open: see `_close_inherited`.
        with phil, closing(access_list(libver)) as access:
            access.set_fileobj_driver(h5fd.fileobj_driver, self)
            self.superblock_at, self.opened_in_process = -1, os.getpid()
            if mode == "w":
                creation = h5p.create(h5p.FILE_CREATE)
                creation.set_obj_track_times(False)
                if libver == h5f.LIBVER_V110:
                    creation.set_file_space_strategy(h5f.FSPACE_STRATEGY_AGGR, False, 1)  # see `may_align`
                file = h5f.create(os.fsencode(name), h5f.ACC_TRUNC, fcpl=creation, fapl=access)
                h5f.flush(file)  # or a link would find an empty file here, and make it anew
            else:
                file = h5f.open(os.fsencode(name), h5f.ACC_RDONLY if mode == "r" else h5f.ACC_RDWR, access)
        self.superblock_at = file.get_create_plist().get_userblock()
        return h5py.File(file)

    @contextmanager
    def editing(self, name: str, mode: str = "r+", libver: int = h5f.LIBVER_V110) -> Iterator[h5py.File]:
        """`open`, for the user's code, which must not go on with what it has read through a link."""
        try:
            with self.open(name, mode, libver) as file:
                yield file
        finally:
            if self.strayed:
                raise OSError(
                    errno.ENOTSUP,
                    "an edit cannot read through an external link or a virtual dataset; open the other file itself",
                    name,
                )

    def image(self) -> bytes:
        """The whole content."""
        return bytes(self.get(0, self.size))


def _close_inherited(first_own_list: int) -> None:
    """A thread that had an overlay open at a fork does not exist in the child.

    HDF5 would close that file as the child ends, through Python, and crash because Python is gone by then.
    """
    with phil:
        for file in h5f.get_obj_ids(types=h5f.OBJ_FILE):
            overlay = file_object(file) if file.valid else None
            if isinstance(overlay, Overlay) and overlay.opened_in_process != os.getpid():
                overlay.fd = -1  # the child cannot read a file that its parent writes
                h5py.File(file).close()
        # A virtual dataset's creation list holds a copy of its file's access list. HDF5 1.10 cannot enumerate lists.
        for each in gc.get_objects():
            is_inherited_list = type(each) is h5p.PropDCID and each.id < first_own_list
            if is_inherited_list and each.valid and each.get_layout() == h5d.VIRTUAL:
                each.close()


# HDF5 numbers its lists in the order in which they are made.
system.at_fork(after_in_child=lambda: atexit.register(_close_inherited, h5p.create(h5p.DATASET_CREATE).id))
