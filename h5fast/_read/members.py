"""What a name in a file leads to."""

from typing import NamedTuple

import h5py
from h5py import h5s

from h5fast._format.entry import join
from h5fast._os.files import resolve

Extent = tuple[int, int | None]  # the rows that a dataset has, and the most that it may have


class Place(NamedTuple):
    """A file, and a name within it."""

    path: str
    name: str


def leads_out(file: h5py.File, name: str) -> Place | None:
    """Where `name` ends, if external links take it to something in another file."""
    member = file.get(name or "/")
    if member is None or member.id.fileno == file.id.fileno:
        return None
    return Place(resolve(member.file.filename), join(member.file[member.ref].name))  # its own name may be the link's


def extent_of(member: object) -> Extent | None:
    """None for anything but a dataset with at least one axis."""
    return (len(member), member.maxshape[0]) if isinstance(member, h5py.Dataset) and member.shape else None


def grows_with_sources(member: object) -> bool:
    """Whether `member` is a virtual dataset with no limit, whose shape HDF5 takes from the other files."""
    if not (isinstance(member, h5py.Dataset) and member.is_virtual):
        return False
    creation = member.id.get_create_plist()
    if not creation.get_virtual_count():
        return False
    limits = creation.get_virtual_vspace(0).get_simple_extent_dims(maxdims=True)
    return h5s.UNLIMITED in (limits or ())
