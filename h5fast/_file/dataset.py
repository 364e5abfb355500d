"""`Dataset`: an h5py dataset whose assignments, resizes and appends take the C path."""

import contextlib
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import h5py
from h5py import h5d, h5i, h5p, h5t

from h5fast._append.handles import is_plain, space_of
from h5fast._append.pytables import mark_indexes_dirty
from h5fast._core import DatasetMethods, Origin, Slab, flush_checked
from h5fast._description import Description, check_open, checked_axis, describe, filters_of
from h5fast._file import masters
from h5fast._file.classes import ADOPTERS, StandIn, adopt
from h5fast._h5py import get_filters, phil
from h5fast._values.layout import Layout
from h5fast._values.rules import rule_of

LARGEST_BAND_BYTES = 2**25  # of rows that wait until their chunks are whole; twice that must fit the bound

_H5PY_DATASET = h5py.Dataset


class _MadeOnUse:
    """`functools.cached_property`, without its lock of before Python 3.12, which could deadlock with h5py's."""

    def __init__(self, make: Callable[[Any], Any]) -> None:
        self._make = make

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else vars(instance).setdefault(self._name, self._make(instance))


class _PerThread(threading.local):
    astype = None


class Dataset(DatasetMethods, h5py.Dataset, metaclass=StandIn):
    """An `h5py.Dataset` that wraps `dataset`, of any h5py file. After each call, h5py sees the rows.

    `append` and `extend` grow it along `axis`. `strict` makes them refuse values that would change.
    """

    _stands_for = h5py.Dataset

    # A lookup makes its dataset without h5py's constructor, which in one release or another sets these.
    _dxpl = _MadeOnUse(lambda self: h5p.create(h5p.DATASET_XFER))
    _dcpl = _MadeOnUse(DatasetMethods._creation_list)
    _filters = _MadeOnUse(lambda self: get_filters(self._dcpl))
    _local = _MadeOnUse(lambda self: _PerThread())

    __getitem__ = DatasetMethods._read  # h5py calls it with a keyword, which a compiled one of that name cannot take

    def __init__(self, dataset: h5py.Dataset, *, strict: bool = True, axis: int = 0) -> None:
        with phil:
            check_open(dataset)
            super().__init__(dataset.id, readonly=dataset._readonly)
            self.__module__ = _H5PY_DATASET.__module__  # as in a dataset from a lookup
            self._lenient, self._origin = not strict, getattr(dataset, "_origin", None)
            if type(axis) is not int or axis:
                self._axis = checked_axis(axis, dataset)

    def _read_through_parts(self, args: Any, new_dtype: Any) -> Any:
        """Of a virtual dataset, once the process has opened a file of h5fast's."""
        with masters.checked(self, args):
            return _H5PY_DATASET.__getitem__(self, args, new_dtype)

    def read_direct(self, dest: Any, source_sel: Any = None, dest_sel: Any = None) -> None:
        """Read into an existing array, as h5py does."""
        with masters.checked(self, source_sel) if masters.in_use else contextlib.nullcontext():
            _H5PY_DATASET.read_direct(self, dest, source_sel, dest_sel)

    def flush(self) -> None:
        """Flush the dataset, as h5py does. After a write to it has failed, rows may be gone, so this raises."""
        flush_checked(self._id, super().flush)

    @property
    def file(self) -> h5py.File:
        """Return a File instance associated with this object"""
        return adopt(self._origin, super().file)

    @property
    def dims(self) -> Any:
        """Access dimension scales attached to this dataset."""
        return adopt(self._origin, super().dims)

    # What the compiled methods ask, each once for a dataset.

    def _prepare_to_write(self) -> Any:
        """Returns the dtype, or None to leave every assignment to h5py."""
        try:
            dtype = self._id.dtype
        except (TypeError, ValueError):  # numpy has no such type, but the dataset can still be resized
            return None
        if dtype.names:
            mark_indexes_dirty(self)
        if h5py.get_config().mpi and self.file.driver == "mpio":  # h5py may have been told to write collectively
            return None
        return None if self._id.shape is None else dtype

    def _is_self_contained(self) -> bool:
        """Whether reading it touches no other file, and runs no Python code."""
        with phil:
            return self._id.valid and not (self.is_virtual or self.external) and is_plain(h5i.get_file_id(self._id))

    def _is_lossless(self) -> bool:
        return all(each.lossless for each in filters_of(self))

    def _slab(self, dataset: h5d.DatasetID) -> Slab:
        """For `append`, through the id `dataset`."""
        layout, file = describe(self, self._axis), h5i.get_file_id(dataset)
        return Slab(layout, dataset, file, space_of(file))

    def _explain(self, error: ValueError) -> None:
        """Add to an error of `append` that another axis has room, if this one is full."""
        full = self._id.valid and not self._readonly and self.shape[self._axis] == self.maxshape[self._axis]
        if full and (hint := Description.of(self).hint_other_axis(self._axis)):
            error.args = (f"{error}{hint}",)

    def _layout_to_put_off(self, axis: int) -> Layout | None:
        """None unless rows that are written later, and together, are sure to be stored as h5py would store them."""
        try:
            layout = describe(self, axis, grows=False)
        except (TypeError, ValueError):
            return None
        rule = replace(rule_of(layout.file_type, self.dtype), shape=layout.dims)  # h5py knows of no gaps or times
        verbatim = layout.raw and h5t.py_create(self.dtype, logical=True).equal(layout.file_type)
        if not (verbatim or rule.kind == "vtext" or (rule.item is not None and self._has_plain_items(layout))):
            return None
        if self.chunks and layout.early:  # growing would write chunks, which a late resize must not
            return None
        if layout.row_bytes * (layout.chunks[0] if layout.filters else 1) > LARGEST_BAND_BYTES:
            return None
        return replace(layout, rule=rule)

    def _has_plain_items(self, layout: Layout) -> bool:
        item = h5t.check_vlen_dtype(self.dtype)
        return item.isnative and item.kind in "iuf" and h5t.py_create(item).equal(layout.file_type.get_super())


ADOPTERS[id(h5py.Dataset)] = Origin.dataset
