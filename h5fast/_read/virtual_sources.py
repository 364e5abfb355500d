"""The other files that virtual datasets read."""

import errno
import functools
import math
import os
import re
from collections.abc import Callable, Sequence

import h5py
from h5py import h5g, h5l, h5p, h5s

from h5fast._format.catalogue import PARTS
from h5fast._os.files import is_present
from h5fast._read.reader import Reader, naming_errors

_PART = re.compile(rf"/{PARTS}/[0-9]+(?=/)")


def source_files(path: str) -> list[str]:
    """Every file that the virtual datasets in `path` read, through other masters too."""
    if not is_present(path):
        return []
    with Reader(path) as reader, reader.view() as file:
        return sources_of(file, path)


def sources_of(file: h5py.File, path: str) -> list[str]:
    """`source_files`, for a file that is open."""
    found = dict.fromkeys([path, *_sources(file, path)])
    pending = list(found)[1:]
    for source in pending:
        if is_present(source):
            with naming_errors(source), Reader(source) as reader, reader.view() as other:
                more = [each for each in dict.fromkeys(_sources(other, source)) if each not in found]
            found |= dict.fromkeys(more)
            pending += more
    return pending


def virtual_names(file: h5py.File) -> list[str]:
    names: list[str] = []
    file.visititems(lambda name, member: names.append(name) if getattr(member, "is_virtual", False) else None)
    return names


def _sources(file: h5py.File, path: str) -> list[str]:
    names = [source for dataset in virtual_names(file) for source, _ in mapped_rows(file[dataset])]
    return [os.path.normpath(os.path.join(os.path.dirname(path), name)) for name in names]


def mapped_rows(dataset: h5py.Dataset) -> list[tuple[str, Callable[[], int]]]:
    """The other files that a virtual dataset reads, each with a function that gives how many rows it takes from it."""
    return [(name, functools.partial(_rows_in, selection)) for name, selection in mappings_of(dataset)]


def mappings_of(dataset: h5py.Dataset) -> list[tuple[str, Callable[[], h5s.SpaceID]]]:
    """As `mapped_rows`, but each function gives the selection in `dataset`."""
    creation, root = dataset.id.get_create_plist(), h5g.open(dataset.id, b"/")
    links = root.links
    found: list[tuple[str, Callable[[], h5s.SpaceID]]] = []
    for index in range(creation.get_virtual_count()):
        try:
            name = creation.get_virtual_filename(index)
        except UnicodeDecodeError as error:
            name = os.fsdecode(bytes(error.object))
        if name == "." and (link := _PART.match(creation.get_virtual_dsetname(index))):
            # A part that is still open has no link, and nor has one that was removed.
            if links.exists(link[0].encode()) and links.get_info(link[0].encode()).type == h5l.TYPE_EXTERNAL:
                part = os.fsdecode(links.get_val(link[0].encode())[0])
                found.append((part, functools.partial(creation.get_virtual_vspace, index)))
        elif name != "." and "%b" not in name.replace("%%", ""):
            found.append((name.replace("%%", "%"), functools.partial(creation.get_virtual_vspace, index)))
    return found


def source_dataset(creation: h5p.PropDCID, index: int) -> str:
    """The path, within its own file, of the dataset that one mapping of a virtual dataset reads."""
    path = creation.get_virtual_dsetname(index).replace("%%", "%")
    return path[link.end() + 1 :] if (link := _PART.match(path)) else path.lstrip("/")


def _rows_in(selection: Callable[[], h5s.SpaceID]) -> int:
    space = selection()
    return space.get_select_npoints() // math.prod(space.shape[1:])


def missing_parts(path: str, missing: Sequence[str]) -> FileNotFoundError:
    names = ", ".join(os.path.basename(each) for each in missing[:5]) + " and more" * (len(missing) > 5)
    advice = "keep a master and its parts in one folder, and after renaming them all call h5fast.recover"
    return FileNotFoundError(errno.ENOENT, f"{path} lacks {names}; {advice}", missing[0])
