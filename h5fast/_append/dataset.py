"""`Dataset`: an h5py dataset whose growth and whole-row writes take the C path."""

from collections.abc import Iterator
from typing import Any

import h5py
from h5py import h5i
from h5py._objects import phil

from h5fast._append.handles import space_of
from h5fast._core import DatasetMethods, Slab
from h5fast._description import check_open, describe
from h5fast._values.chunk import Chunk


class Dataset(h5py.Dataset):
    """Wraps any h5py dataset, and holds nothing back: after each call, h5py sees the rows.

    `strict` makes `append` and `extend` refuse values that would change.
    """

    def __init__(self, dataset: h5py.Dataset, *, strict: bool = True) -> None:
        with phil:
            check_open(dataset)
            super().__init__(dataset.id, readonly=dataset._readonly)
            self._strict = bool(strict)
            self._direct: DatasetMethods | None = None
            try:
                self._bind()
            except (TypeError, ValueError):  # it cannot grow, which only `append` and `extend` mind
                self._direct = None

    def _bind(self) -> DatasetMethods:
        self._direct = None
        with phil:
            layout, file = describe(self), h5i.get_file_id(self.id)
            direct = self._direct = DatasetMethods(Slab(layout, self.id, file, space_of(file)), self._strict)
        return direct

    def _add(self, value: Any, many: bool) -> None:
        if isinstance(value, Chunk):
            raise TypeError(f"dataset {self.name!r}: a Chunk needs an Appender")
        direct = self._direct
        while direct is None or not direct.add(value, many):
            direct = self._bind()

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

    @property
    def shape(self) -> Any:
        """Numpy-style shape tuple giving dataset dimensions"""
        direct = self._direct
        if direct is None or (length := direct.length()) < 0:
            return super().shape
        return (length, *direct.dims)

    @shape.setter
    def shape(self, shape: Any) -> None:
        self.resize(shape)

    def __len__(self) -> int:
        direct = self._direct
        if direct is None or (length := direct.length()) < 0:
            return super().__len__()
        return length

    def resize(self, size: Any, axis: int | None = None) -> None:
        """Resize the dataset, or one axis, as h5py does."""
        direct = self._direct
        if direct is None or not direct.grow(size, axis):
            super().resize(size, axis)

    def __setitem__(self, index: Any, value: Any) -> None:
        direct = self._direct
        if direct is None or not direct.assign(index, value):
            super().__setitem__(index, value)
