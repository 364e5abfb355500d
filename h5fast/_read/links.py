"""Finds what lies in other files.

h5fast reads a file through an overlay, which shows HDF5 that one file only. So HDF5 can follow
neither an external link nor a virtual dataset out of it, and that is done here.
"""

import contextlib
import errno
import os
from collections.abc import Iterator
from typing import NamedTuple

import h5py
from h5py import h5l, h5s

from h5fast._format.marker import join
from h5fast._os.files import is_present, resolve
from h5fast._read.reading import Reader

MOST_LINKS = 16  # as many as HDF5 follows for one name

Extent = tuple[int, int | None]  # the rows that a dataset has, and the most that it may have


class Place(NamedTuple):
    """A file, and a name within it."""

    path: str
    name: str


def leads_out(file: h5py.File, name: str) -> Place | None:
    """Where `name` goes on, if an external link is on its way. Soft links are followed."""
    group, steps, links = file["/"], _steps(name), 0
    while steps and links <= MOST_LINKS and isinstance(group, h5py.Group):
        step, *steps = steps
        if not group.id.links.exists(step):
            break
        kind = group.id.links.get_info(step).type
        if kind == h5l.TYPE_HARD:
            group = group[step]
        elif kind == h5l.TYPE_SOFT:
            target = group.id.links.get_val(step)
            group = file["/"] if target.startswith(b"/") else group
            steps, links = _steps(_text(target)) + steps, links + 1
        else:
            other, target = group.id.links.get_val(step)
            return Place(_find(file.filename, os.fsdecode(other)), join(*map(_text, [target, *steps])))
    return None


def _steps(name: str) -> list[bytes]:
    return [step.encode(errors="surrogateescape") for step in join(name).split("/") if step]


def _text(name: bytes) -> str:
    return name.decode(errors="surrogateescape")


def _find(holder: str, name: str) -> str:
    """The file that a link in `holder` names, searched for in HDF5's order."""
    short = os.path.basename(name) if os.path.isabs(name) else name
    named = os.path.join(os.path.dirname(holder), name)
    tries = [named, os.path.join(os.path.dirname(holder), short), short]
    return resolve(next(filter(is_present, tries), named))


@contextlib.contextmanager
def arrive(place: Place) -> Iterator[tuple[Place, h5py.File]]:
    """The place to which `place` leads after all external links, and a look at its file."""
    for _ in range(MOST_LINKS + 1):
        with Reader(place.path) as reader, reader.look() as file:
            if (further := leads_out(file, place.name)) is None:
                yield place, file
                return
        place = further
    raise OSError(errno.ELOOP, f"too many external links on the way to {place.name!r}", place.path)


def extent_at(place: Place) -> Extent | None:
    """The extent of the dataset at `place`. None if no dataset with rows can be read there."""
    with contextlib.suppress(OSError), arrive(place) as (end, file):
        return extent_of(file.get(end.name or "/"))
    return None


def extent_of(member: object) -> Extent | None:
    """None for anything but a dataset with at least one axis."""
    if not isinstance(member, h5py.Dataset):
        return None
    with measurable(member) as dataset:
        return (len(dataset), dataset.maxshape[0]) if dataset.shape else None


def external_links(file: h5py.File) -> dict[str, Place]:
    """Where each external link in `file` leads."""
    names: list[bytes] = []
    file.id.links.visit(lambda name, link: names.append(name) if link.type == h5l.TYPE_EXTERNAL else None, info=True)
    return {_text(name): place for name in names if (place := leads_out(file, _text(name)))}


def grows_with_sources(member: object) -> bool:
    """Whether `member` is a virtual dataset with no limit, whose shape HDF5 takes from the other files."""
    if not (isinstance(member, h5py.Dataset) and member.is_virtual):
        return False
    creation = member.id.get_create_plist()
    if not creation.get_virtual_count():
        return False
    limits = creation.get_virtual_vspace(0).get_simple_extent_dims(maxdims=True)
    return h5s.UNLIMITED in (limits or ())


@contextlib.contextmanager
def measurable(dataset: h5py.Dataset) -> Iterator[h5py.Dataset]:
    """`dataset`, opened anew by its file's name if its shape cannot be found through an overlay."""
    if grows_with_sources(dataset):
        with h5py.File(dataset.file.filename, "r") as plain:
            yield plain[dataset.name]
    else:
        yield dataset
