"""A file as HDF5 would see it after some changes, with the file itself left alone.

Reading through an overlay takes no lock and shares no state with other handles in the process.
Writing through one cannot fail for lack of disk space, or be cut short by a kill.
"""

import os

import h5py
from h5py import h5f, h5fd, h5p

from h5fast._pages import PAGE, Pages


class Overlay(Pages):
    """Changes in memory, over the descriptor `fd` or over nothing."""

    def open(self, name: str, mode: str, libver: int = h5f.LIBVER_V110) -> h5py.File:
        """Open as HDF5, with `mode` "r", "r+" or "w". `name` is only what the file calls itself."""
        access = access_list(libver)
        access.set_fileobj_driver(h5fd.fileobj_driver, self)
        if mode == "w":
            creation = h5p.create(h5p.FILE_CREATE)
            creation.set_obj_track_times(False)
            if libver == h5f.LIBVER_V110:
                creation.set_file_space_strategy(h5f.FSPACE_STRATEGY_AGGR, False, 1)  # see `may_align`
            return h5py.File(h5f.create(os.fsencode(name), h5f.ACC_TRUNC, fcpl=creation, fapl=access))
        return h5py.File(h5f.open(os.fsencode(name), h5f.ACC_RDONLY if mode == "r" else h5f.ACC_RDWR, access))

    def image(self) -> bytes:
        """The whole content."""
        return bytes(self.get(0, self.size))


def access_list(libver: int = h5f.LIBVER_V110) -> h5p.PropFAID:
    """How h5fast opens the files that it owns: in a format that HDF5 1.10 reads, or an older one."""
    access = h5p.create(h5p.FILE_ACCESS)
    access.set_libver_bounds(libver, h5f.LIBVER_V18 if libver == h5f.LIBVER_EARLIEST else libver)
    if libver == h5f.LIBVER_V110:
        # A kill can tear a write only at a page boundary. This keeps every block of metadata that
        # fits in a page within one.
        access.set_alignment(200, PAGE)
    access.set_file_locking(False, True)  # or any reader could keep the writer out
    metadata_slots, slots, _, policy = access.get_cache()
    access.set_cache(metadata_slots, slots, 0, policy)
    return access


def may_align(file: h5py.File) -> bool:
    """Whether `file` keeps no list of free space.

    Each aligned chunk would add its gap to that list, and HDF5 would search all of it for the next.
    """
    return file.id.get_create_plist().get_file_space_strategy()[0] == h5f.FSPACE_STRATEGY_AGGR


def memory_file() -> h5py.File:
    """A new file that exists only in memory."""
    return h5py.File(f"h5fast-{os.urandom(16).hex()}", "w", driver="core", backing_store=False, rdcc_nbytes=0)
