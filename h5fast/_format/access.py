"""HDF5's settings for the files that h5fast opens itself."""

import h5py
from h5py import h5f, h5p


def access_list(libver: int = h5f.LIBVER_V110, *, any_copy: bool = False) -> h5p.PropFAID:
    """How h5fast opens the files that it owns: in a format that HDF5 1.10 reads, or an older one.

    `any_copy` also lets in objects that are copied from a file in a newer format, which they keep.
    """
    access = h5p.create(h5p.FILE_ACCESS)
    access.set_libver_bounds(libver, h5f.LIBVER_LATEST if any_copy else max(libver, h5f.LIBVER_V18))
    if libver == h5f.LIBVER_V110:
        # A kill can tear a write only at a page boundary. This keeps a dataset's header within a page, as a rule.
        access.set_alignment(200, 512)
    access.set_file_locking(False, True)  # or any reader could keep the writer out
    metadata_slots, slots, _, policy = access.get_cache()
    access.set_cache(metadata_slots, slots, 0, policy)
    return access


def may_align(file: h5py.File) -> bool:
    """Whether `file` keeps no list of free space.

    Each aligned chunk would add its gap to that list, and HDF5 would search all of it for the next.
    """
    return file.id.get_create_plist().get_file_space_strategy()[0] == h5f.FSPACE_STRATEGY_AGGR
