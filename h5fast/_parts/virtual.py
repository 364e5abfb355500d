"""Masters: files whose virtual datasets show several parts as one."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence

import h5py
import numpy as np
from h5py import h5d, h5p, h5s

from h5fast._format.catalogue import OWN_GROUP, PARTS, Catalogue
from h5fast._format.overlay import Overlay
from h5fast._parts.tree import copy_attributes, copy_tree
from h5fast._read.virtual_sources import virtual_names
from h5fast._values.conventions import stated_missing

# A reader keeps each part open, and past its limit on open files, often 1,024, cannot read the rest.
MANY_PARTS = 500

Parts = Sequence[tuple[str, Mapping[str, int]]]  # each part's path from the master, and its datasets' rows


def master_image(
    model: h5py.File,
    path: str,
    catalogue: Catalogue,
    parts: Parts = (),
    interleave: int = 0,
    own: Mapping[str, Callable[[h5py.File], h5py.Dataset]] | None = None,
    finish: Callable[[h5py.Dataset], None] | None = None,
) -> bytes:
    """A master for `path`, with the metadata of `model` and the catalogue's datasets made virtual.

    `model` is the first part, if there are any. `own` has a function for each dataset that the master stores itself,
    which makes it with no name. `interleave` is the rows that each part gives in its turn, or 0. `finish` is called
    with each joined dataset.
    """
    overlay, folder = Overlay(), os.path.dirname(parts[0][0]) if parts else ""
    joined = {name: None for name, entry in catalogue.owners.items() if name not in entry.replaced}
    # The model's own virtual datasets may name their sources from its folder, or through its links.
    others = (
        [name for name in virtual_names(model) if name not in joined] if parts and (folder or PARTS in model) else []
    )
    relayed = [name for name in others if folder or reads_parts(model[name])]

    def make(name: str) -> h5py.Dataset:
        if own and name in own:
            return own[name](master)
        if name in joined:
            return _joined(master, model[name], name, parts, interleave)
        creation, space = _creation(model[name]), h5s.create_simple(model[name].shape)
        _map(creation, space, 0, name, space)
        return h5py.Dataset(h5d.create(master.id, None, model[name].id.get_type().copy(), space, dcpl=creation))

    with overlay.open(path, "w", any_copy=True) as master:
        copy_tree(model, master, [*relayed, *joined], make, folder)
        # nexusformat fails on the groups within a linked file. It takes this for a link, and so does not look inside.
        master.create_group(PARTS).attrs["target"] = np.bytes_(master.create_group(f"{OWN_GROUP}/empty").name)
        for number, (part, _) in enumerate(parts):
            link_part(master, number, part)
        for name in joined:
            if finish:
                finish(master[name])
        catalogue.stamp(master)
        catalogue.store(master)
    return overlay.image()


def reads_parts(dataset: h5py.Dataset) -> bool:
    creation = dataset.id.get_create_plist()
    return bool(creation.get_virtual_count()) and creation.get_virtual_dsetname(0).startswith(f"/{PARTS}/")


def link_part(master: h5py.File, number: int, name: str) -> None:
    """Virtual datasets read a part through this link, because HDF5 2 then raises if the part cannot be opened."""
    master.id.links.create_external(f"{PARTS}/{number}".encode(), os.fsencode(name), b"/")


def source_path(part: int, path: str) -> str:
    return f"/{PARTS}/{part}/{path}"


def make_virtual(master: h5py.File, path: str, model: h5py.Dataset) -> None:
    """Make a virtual dataset like `model`, with its attributes, that shows no rows yet."""
    master[path] = dataset = _joined(master, model, path, (), 0)
    copy_attributes(model, dataset)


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


def _joined(master: h5py.File, model: h5py.Dataset, name: str, parts: Parts, interleave: int) -> h5py.Dataset:
    """A dataset with no name, which maps the rows of every part."""
    dims, creation, start = model.shape[1:], _creation(model), 0
    zeros, ones = (0,) * len(dims), (1,) * len(dims)
    space = h5s.create_simple((sum(rows[name] for _, rows in parts), *dims))
    for turn, (_, rows) in enumerate(parts):
        source = h5s.create_simple((count := rows[name], *dims))
        # Each piece is its first row in the part and in the master, its number of blocks, and the rows of one.
        pieces = [(0, start, 1, count)]
        if interleave:
            turns, rest = divmod(count, interleave)
            last = (turns * len(parts) + turn) * interleave
            pieces = [(0, turn * interleave, turns, interleave), (count - rest, last, 1, rest)]
        for first, target, number, size in [piece for piece in pieces if piece[2] and piece[3]]:
            space.select_hyperslab((target, *zeros), (number, *ones), (len(parts) * size, *ones), (size, *dims))
            # Not all of the source, or the master would raise once that part was resumed.
            source.select_hyperslab((first, *zeros), (1, *ones), block=(number * size, *dims))
            _map(creation, space, turn, name, source)
        start += count
    space.select_all()
    return h5py.Dataset(h5d.create(master.id, None, model.id.get_type().copy(), space, dcpl=creation))


def _map(creation: h5p.PropDCID, space: h5s.SpaceID, part: int, name: str, source: h5s.SpaceID) -> None:
    creation.set_virtual(space, b".", source_path(part, name).encode().replace(b"%", b"%%"), source)


def warn_of_many_parts(path: str, count: int) -> None:
    warnings.warn(
        f"{path} has {count} parts. A reader whose limit on open files (ulimit -n) is below the number of "
        "parts cannot read them all at once, and before HDF5 2 silently gets fill values; make the parts larger",
        RuntimeWarning,
        stacklevel=4,
    )
