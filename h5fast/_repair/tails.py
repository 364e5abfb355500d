"""Filters the last chunk of a column, which a writer that died had stored unfiltered.

HDF5 records that a chunk is now filtered only if its size changes. So a program that appended to such a
chunk, under a filter that keeps the size, would turn its rows into noise.
"""

import contextlib
import importlib

import h5py
from h5py import h5z

from h5fast._core import TailSlab
from h5fast._description import describe, filters_of
from h5fast._h5py import phil
from h5fast._repair.plan import Plan
from h5fast._values.filter_pipeline import FilterPipeline


def seal_tails(plan: Plan, path: str, names: list[str], was_closed: bool) -> None:
    """A file that `was_closed` counts as sound, unless it has a chunk that is really at that risk."""
    if not names:
        return
    with phil, plan.overlay.open(path, "r+") as file:  # slabs and older h5py's `read_direct_chunk` rely on the lock
        for name in names:
            dataset = file[name]
            if not _has_filters(dataset):
                if not was_closed:
                    plan.repairs.append(f"Left the last chunk of {name!r} unfiltered, as its filter is not installed.")
                continue
            layout = describe(dataset)
            if not layout.by_chunk or layout.chunks[1:] != layout.dims:
                continue
            filters = FilterPipeline(layout)
            if was_closed:
                origin = (len(dataset) // layout.chunks[0] * layout.chunks[0], *[0] * len(layout.dims))
                mask, stored = dataset.id.read_direct_chunk(origin)
                new_mask, encoded = filters.encode(filters.decode(mask, stored).tobytes())
                if new_mask == mask or len(encoded) != len(stored):
                    continue
                plan.repairs.append(f"Filtered the last chunk of {name!r}, so that any program can append to it.")
            TailSlab(layout, dataset.id, file.id, None, filters).seal()


def _has_filters(dataset: h5py.Dataset) -> bool:
    numbers = [each.number for each in filters_of(dataset)]
    if not all(map(h5z.filter_avail, numbers)):
        with contextlib.suppress(ImportError):
            importlib.import_module("hdf5plugin")
    return all(map(h5z.filter_avail, numbers))
