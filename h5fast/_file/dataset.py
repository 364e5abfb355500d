"""`Dataset`: an h5py dataset whose assignments, resizes and appends take the C path."""

import math
from collections.abc import Iterator
from typing import Any, Protocol

import h5py
from h5py import h5i

from h5fast._append.handles import space_of
from h5fast._append.pytables import mark_indexes_dirty
from h5fast._core import HyperslabWriter, RowWriter, Slab, flush_checked, shape_of
from h5fast._description import Description, check_open, checked_axis, describe, filters_of
from h5fast._h5py import phil
from h5fast._values.chunk import Chunk


class Origin(Protocol):
    """What a dataset knows of the `File` that handed it out."""

    def adopt(self, found: Any) -> Any:
        """`found`, an object that h5py has just made, as that `File` would hand it out."""

    def note_write(self, dataset: "Dataset") -> None:
        """`dataset` is about to be written for the first time."""


class Dataset(h5py.Dataset):
    """Wraps any h5py dataset, and holds nothing back: after each call, h5py sees the rows.

    `append` and `extend` grow it along `axis`. `strict` makes them refuse values that would change.
    """

    # `File` makes its datasets without `__init__`, so these are the defaults.
    _strict, _axis = True, 0
    _writer: HyperslabWriter | None = None  # made by the first write, so that reading costs nothing more
    _origin: Origin | None = None
    _flusher: object = None  # see `FlushOnRelease`
    _lookup: tuple[int, str | bytes] | None = None  # the group and the name by which `File` found it

    def __init__(self, dataset: h5py.Dataset, *, strict: bool = True, axis: int = 0) -> None:
        with phil:
            check_open(dataset)
            super().__init__(dataset.id, readonly=dataset._readonly)
            self._strict, self._origin = bool(strict), getattr(dataset, "_origin", None)
            if type(axis) is not int or axis:
                self._axis = checked_axis(axis, dataset)

    def _bind(self) -> HyperslabWriter:
        with phil:
            if self._readonly or not self._id.valid:
                return HyperslabWriter()  # which leaves the errors to h5py
            try:
                dtype = self._id.dtype
            except (TypeError, ValueError):  # numpy has no such type, but the dataset can still be resized
                dtype = None
            if dtype is not None and dtype.names:
                mark_indexes_dirty(self)
            if self.shape is None:
                dtype = None
            if h5py.get_config().mpi and self.file.driver == "mpio":  # h5py may have been told to write collectively
                dtype = None
            is_handed_on = dtype is not None and dtype.hasobject and self._lookup is None  # so it needs no more
            chunks = None if is_handed_on else self.chunks
            lossless = not chunks or all(each.lossless for each in filters_of(self))
            writer = self._writer = HyperslabWriter(dtype, math.prod(chunks) if chunks else 0, lossless)
            if self._origin is not None:
                self._origin.note_write(self)
        return writer

    def __setitem__(self, index: Any, value: Any) -> None:
        if not (self._writer or self._bind()).assign(self._id, index, value):
            super().__setitem__(index, value)

    def resize(self, size: Any, axis: int | None = None) -> None:
        """Resize the dataset, or one axis, as h5py does."""
        if not (self._writer or self._bind()).resize(self._id, size, axis):
            super().resize(size, axis)

    @property
    def shape(self) -> Any:
        """Numpy-style shape tuple giving dataset dimensions"""
        if "shape" in self._cache_props:  # where h5py keeps it for a read-only file
            return self._cache_props["shape"]
        return (not self._readonly and shape_of(self._id)) or super().shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        self.resize(shape)

    def __len__(self) -> int:
        shape = self.shape if self._readonly else shape_of(self._id)
        return shape[0] if shape else super().__len__()

    def append(self, row: Any) -> None:
        """Grow by one row and write it. An error leaves the dataset as it was."""
        self._add(row, False)

    def extend(self, rows: Any) -> None:
        """Add an array or sequence of rows, all or none. An iterator is a loop of `append`."""
        if isinstance(rows, Iterator):
            for row in rows:
                self._add(row, False)
        else:
            self._add(rows, True)

    def _add(self, value: Any, many: bool) -> None:
        if isinstance(value, Chunk):
            raise TypeError(f"dataset {self.name!r}: a Chunk needs an Appender")
        writer = self._writer or self._bind()
        rows = writer.rows
        try:
            while rows is None or not rows.add(value, many):
                with phil:
                    layout, file = describe(self, self._axis), h5i.get_file_id(self._id)
                    rows = writer.rows = RowWriter(Slab(layout, self._id, file, space_of(file)), self._strict)
        except ValueError as error:
            full = rows is not None and self._id.valid and self.shape[self._axis] == self.maxshape[self._axis]
            if full and (hint := Description.of(self).hint_other_axis(self._axis)):
                error.args = (f"{error}{hint}",)
            raise

    def flush(self) -> None:
        """Flush the dataset, as h5py does. After a write to it has failed, rows may be gone, so this raises."""
        flush_checked(self._id, super().flush)

    @property
    def file(self) -> h5py.File:
        """Return a File instance associated with this object"""
        return super().file if self._origin is None else self._origin.adopt(super().file)

    @property
    def dims(self) -> Any:
        """Access dimension scales attached to this dataset."""
        return super().dims if self._origin is None else self._origin.adopt(super().dims)
