"""Masters: files whose virtual datasets show several parts as one."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence

import h5py
import numpy as np
from h5py import h5d, h5p, h5s

from h5fast._format.marker import Marker
from h5fast._format.overlay import Overlay
from h5fast._parts.tree import copy_tree
from h5fast._read.sources import virtual_names
from h5fast._values.conventions import stated_missing

# A reader keeps each part open, and past its limit on open files, often 1,024, reads the rest as fill.
MANY_PARTS = 500

Hook = Callable[[h5py.File], object]
Parts = Sequence[tuple[str, Mapping[str, int]]]  # each part's path from the master, and its datasets' rows
# For each dataset: a creation list that maps the first parts, how many those are, and their rows.
Mappings = dict[str, tuple[h5p.PropDCID, int, int]]


def master_image(
    model: h5py.File,
    path: str,
    marker: Marker,
    parts: Parts,
    interleave: int = 0,
    mappings: Mappings | None = None,
    own: Mapping[str, Callable[[h5py.File], h5py.Dataset]] | None = None,
    finish: Callable[[h5py.Dataset], None] | None = None,
) -> bytes:
    """A master for `path`, with the metadata of `model` and the marker's datasets made virtual.

    `model` lies in the folder of the first part. `mappings` keeps the work for the next call, with more parts.
    `own` has a function for each dataset that the master stores itself, which makes it with no name.
    `interleave` is the rows that each part gives in its turn, or 0. `finish` is called with each joined dataset.
    """
    overlay, folder = Overlay(), os.path.dirname(parts[0][0]) if parts else ""
    joined = dict.fromkeys(name for name in marker.all_datasets() if name in model)
    # The model's own virtual datasets name their sources from its folder, so from another they are read through it.
    relayed = [name for name in virtual_names(model) if name not in joined] if folder else []

    def make(name: str) -> h5py.Dataset:
        if own and name in own:
            return own[name](master)
        if name in joined:
            known, may_grow = {} if mappings is None else mappings, marker.kind == "stitched"
            creation, space = _map_rows(known, model[name], name, parts, interleave, may_grow)
        else:
            creation = _creation(model[name])
            space = h5s.create_simple(model[name].shape)
            _map(creation, space, parts[0][0], name, space)
        return h5py.Dataset(h5d.create(master.id, None, model[name].id.get_type().copy(), space, dcpl=creation))

    with overlay.open(path, "w") as master:
        copy_tree(model, master, [*relayed, *joined], make, folder)
        for name in joined:
            if finish:
                finish(master[name])
        marker.store(master)
    return overlay.image()


def _creation(model: h5py.Dataset) -> h5p.PropDCID:
    creation = h5p.create(h5p.DATASET_CREATE)
    creation.set_layout(h5d.VIRTUAL)
    creation.set_obj_track_times(False)
    creation.set_attr_creation_order(model.id.get_create_plist().get_attr_creation_order())
    # The fill value is what a missing part reads as.
    if stated_missing(model) is not None and model.dtype.kind in "iufcb":
        creation.set_fill_value(np.array(model.fillvalue, model.dtype))
    elif model.dtype.kind == "f":
        creation.set_fill_value(np.array(np.nan, model.dtype))
    return creation


def _map_rows(
    mappings: Mappings, model: h5py.Dataset, name: str, parts: Parts, interleave: int, may_grow: bool
) -> tuple[h5p.PropDCID, h5s.SpaceID]:
    """A creation list that maps the rows of every part, and the space of them all.

    Parts that `may_grow` can be resumed without this master being written anew.
    """
    dims = model.shape[1:]
    zeros, ones = (0,) * len(dims), (1,) * len(dims)
    creation, done, start = mappings.pop(name) if name in mappings else (_creation(model), 0, 0)
    space = h5s.create_simple((start + sum(rows.get(name, 0) for _, rows in parts[done:]), *dims))
    for turn, (file, rows) in enumerate(parts[done:], done):
        if not (count := rows.get(name, 0)):
            continue
        source = h5s.create_simple((count, *dims))
        # Each piece is its first row in the part and in the master, its number of blocks, and the rows of one.
        pieces = [(0, start, 1, count)]
        if interleave:
            turns, rest = divmod(count, interleave)
            last = (turns * len(parts) + turn) * interleave
            pieces = [(0, turn * interleave, turns, interleave), (count - rest, last, 1, rest)]
        for first, target, number, size in [piece for piece in pieces if piece[2] and piece[3]]:
            space.select_hyperslab((target, *zeros), (number, *ones), (len(parts) * size, *ones), (size, *dims))
            # With all of the source selected, a part of any other length raises. Otherwise a short one is padded.
            if may_grow:
                source.select_hyperslab((first, *zeros), (1, *ones), block=(number * size, *dims))
            _map(creation, space, file, name, source)
        start += count
    space.select_all()
    mappings[name] = creation, len(parts), start
    return creation, space


def _map(creation: h5p.PropDCID, space: h5s.SpaceID, file: str, name: str, source: h5s.SpaceID) -> None:
    creation.set_virtual(
        space, os.fsencode(file).replace(b"%", b"%%"), f"/{name}".encode().replace(b"%", b"%%"), source
    )


def warn_of_many_parts(path: str, count: int) -> None:
    warnings.warn(
        f"{path} has {count} parts. A reader whose limit on open files (ulimit -n) is below the number of "
        "parts silently gets fill values for the rest; make the parts larger",
        RuntimeWarning,
        stacklevel=4,
    )
