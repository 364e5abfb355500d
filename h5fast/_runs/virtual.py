"""Masters: files whose virtual datasets show several parts as one."""

import errno
import os
import warnings
from collections.abc import Mapping, Sequence

import h5py
import numpy as np
from h5py import h5d, h5p, h5s

from h5fast._format.marker import Marker
from h5fast._format.overlay import Overlay
from h5fast._runs.reading import Reader
from h5fast._runs.tree import copy_tree

# A reader keeps each part open, and past its limit on open files, often 1,024, reads the rest as fill.
MANY_PARTS = 500

Parts = Sequence[tuple[str, Mapping[str, int]]]  # each part's path from the master, and its datasets' rows


def master_image(model: h5py.File, path: str, marker: Marker, parts: Parts, interleave: bool = False) -> bytes:
    """A master for `path`, with the metadata of `model` and the marker's datasets made virtual.

    `model` lies in the folder of the first part.
    """
    overlay, folder = Overlay(), os.path.dirname(parts[0][0]) if parts else ""
    joined = [name for name in marker.all_datasets() if name in model]
    # The model's own virtual datasets name their sources from its folder, so from another they are read through it.
    relayed = [name for name in _virtual_names(model) if name not in joined] if folder else []

    def make(name: str) -> h5py.Dataset:
        creation = _creation(model[name])
        if name in joined:
            space = _map_rows(creation, model[name].shape[1:], name, parts, interleave)
        else:
            space = h5s.create_simple(model[name].shape)
            _map(creation, space, parts[0][0], name, space)
        return h5py.Dataset(h5d.create(master.id, None, model[name].id.get_type().copy(), space, dcpl=creation))

    with overlay.open(path, "w") as master:
        copy_tree(model, master, relayed + joined, make, folder)
        marker.store(master)
    return overlay.image()


def _creation(model: h5py.Dataset) -> h5p.PropDCID:
    creation = h5p.create(h5p.DATASET_CREATE)
    creation.set_layout(h5d.VIRTUAL)
    creation.set_obj_track_times(False)
    creation.set_attr_creation_order(model.id.get_create_plist().get_attr_creation_order())
    if model.dtype.kind == "f":  # what a missing part reads as
        creation.set_fill_value(np.array(np.nan, model.dtype))
    return creation


def _map_rows(creation: h5p.PropDCID, dims: tuple[int, ...], name: str, parts: Parts, interleave: bool) -> h5s.SpaceID:
    """Map the rows of every part, and return the space of them all."""
    zeros, ones = (0,) * len(dims), (1,) * len(dims)
    space = h5s.create_simple((sum(rows.get(name, 0) for _, rows in parts), *dims))
    start = 0
    for turn, (file, rows) in enumerate(parts):
        if not (count := rows.get(name, 0)):
            continue
        if interleave:
            space.select_hyperslab((turn, *zeros), (count, *ones), (len(parts), *ones), (1, *dims))
        else:
            space.select_hyperslab((start, *zeros), (1, *ones), block=(count, *dims))
        # With all of the source selected, a part that is too short raises instead of being padded.
        _map(creation, space, file, name, h5s.create_simple((count, *dims)))
        start += count
    space.select_all()
    return space


def _map(creation: h5p.PropDCID, space: h5s.SpaceID, file: str, name: str, source: h5s.SpaceID) -> None:
    creation.set_virtual(
        space, os.fsencode(file).replace(b"%", b"%%"), f"/{name}".encode().replace(b"%", b"%%"), source
    )


def source_files(path: str) -> list[str]:
    """Every file that the virtual datasets in `path` read, through other masters too."""
    found = [path]
    for master in found:
        if not os.path.exists(master):
            continue
        with Reader(master) as reader, reader.look() as file:
            sources = [os.path.normpath(os.path.join(os.path.dirname(master), name)) for name in _sources(file)]
        found += [source for source in dict.fromkeys(sources) if source not in found]
    return found[1:]


def _virtual_names(file: h5py.File) -> list[str]:
    names: list[str] = []
    file.visititems(lambda name, member: names.append(name) if getattr(member, "is_virtual", False) else None)
    return names


def _sources(file: h5py.File) -> list[str]:
    names: list[str] = []
    for dataset in _virtual_names(file):
        creation = file[dataset].id.get_create_plist()
        names += map(creation.get_virtual_filename, range(creation.get_virtual_count()))
    return [name.replace("%%", "%") for name in names if name != "." and "%b" not in name.replace("%%", "")]


def missing_parts(path: str, missing: Sequence[str]) -> FileNotFoundError:
    names = ", ".join(os.path.basename(each) for each in missing)
    return FileNotFoundError(errno.ENOENT, f"{path} lacks {names}, whose rows read as fill values", missing[0])


def warn_of_many_parts(path: str, count: int) -> None:
    warnings.warn(
        f"{path} has {count} parts. A reader whose limit on open files (ulimit -n) is below the number of "
        "parts silently gets fill values for the rest; make the parts larger",
        RuntimeWarning,
        stacklevel=3,
    )
