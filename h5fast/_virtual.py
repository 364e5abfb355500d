"""Masters: files whose virtual datasets show several parts as one."""

import errno
import os
import warnings
from collections.abc import Mapping, Sequence

import h5py
import numpy as np
from h5py import h5d, h5p, h5s

from h5fast._marker import Marker
from h5fast._overlay import Overlay
from h5fast._reading import Reader
from h5fast._tree import copy_tree

# A reader keeps each part open, and past its limit on open files, often 1,024, reads the rest as fill.
MANY_PARTS = 500

Parts = Sequence[tuple[str, Mapping[str, int]]]  # each part's path from the master, and its datasets' rows


def master_image(model: h5py.File, path: str, marker: Marker, parts: Parts, interleave: bool = False) -> bytes:
    """A master for `path`, with the metadata of `model` and the marker's datasets made virtual."""
    overlay = Overlay()
    with overlay.open(path, "w") as master:
        names = [name for name in marker.all_datasets() if name in model]
        copy_tree(model, master, names, lambda name: _virtual(master, model[name], name, parts, interleave))
        marker.store(master)
    return overlay.image()


def _virtual(master: h5py.File, model: h5py.Dataset, name: str, parts: Parts, interleave: bool) -> h5py.Dataset:
    dims = model.shape[1:]
    zeros, ones = (0,) * len(dims), (1,) * len(dims)
    space = h5s.create_simple((sum(rows.get(name, 0) for _, rows in parts), *dims))
    creation = h5p.create(h5p.DATASET_CREATE)
    creation.set_layout(h5d.VIRTUAL)
    creation.set_obj_track_times(False)
    if model.dtype.kind == "f":  # what a missing part reads as
        creation.set_fill_value(np.array(np.nan, model.dtype))
    start = 0
    for turn, (file, rows) in enumerate(parts):
        if not (count := rows.get(name, 0)):
            continue
        if interleave:
            space.select_hyperslab((turn, *zeros), (count, *ones), (len(parts), *ones), (1, *dims))
        else:
            space.select_hyperslab((start, *zeros), (1, *ones), block=(count, *dims))
        # With all of the source selected, a part that is too short raises instead of being padded.
        source = h5s.create_simple((count, *dims))
        creation.set_virtual(space, _literal(os.fsencode(file)), _literal(f"/{name}".encode()), source)
        start += count
    space.select_all()
    return h5py.Dataset(h5d.create(master.id, None, model.id.get_type().copy(), space, dcpl=creation))


def _literal(name: bytes) -> bytes:
    return name.replace(b"%", b"%%")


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


def _sources(file: h5py.File) -> list[str]:
    names: list[str] = []

    def visit(_: str, member: object) -> None:
        if isinstance(member, h5py.Dataset) and member.is_virtual:
            creation = member.id.get_create_plist()
            names.extend(creation.get_virtual_filename(i) for i in range(creation.get_virtual_count()))

    file.visititems(visit)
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
