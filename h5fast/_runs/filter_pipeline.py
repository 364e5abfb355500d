"""Runs any of HDF5's filter pipelines on one chunk, by way of a dataset in memory."""

from typing import Any

import h5py
import numpy as np
from h5py import h5s
from numpy.typing import NDArray

from h5fast._values.layout import Layout


class FilterPipeline:
    """For one column. `dataset` is an empty one like it, in a file with no chunk cache."""

    def __init__(self, dataset: h5py.Dataset, layout: Layout) -> None:
        self._dataset, self._layout = dataset, layout
        self._rows = layout.chunks[0]
        self._shape = (self._rows, *layout.rule.shape)
        self._origin = (0,) * len(layout.chunks)

    @property
    def blank_chunk(self) -> NDArray[Any]:
        """A chunk of the fill value."""
        self._reset(self._rows)
        return self._read()

    def _reset(self, rows: int) -> None:
        for length in (0, rows):
            self._dataset.id.set_extent((length, *self._layout.dims))

    def _read(self) -> NDArray[Any]:
        rows = np.zeros(self._shape, self._layout.rule.dtype)
        self._dataset.id.read(h5s.ALL, h5s.ALL, rows, self._layout.memory_type)
        return rows

    def encode(self, raw: bytes) -> tuple[int, bytes]:
        """The filter mask and the stored form of one chunk."""
        self._reset(self._rows)
        self._dataset.id.write(h5s.ALL, h5s.ALL, np.frombuffer(raw, "u1"), self._layout.memory_type)
        return self._dataset.id.read_direct_chunk(self._origin)

    def decode(self, mask: int, stored: Any) -> NDArray[Any]:
        """The rows in a stored chunk."""
        self._reset(2 * self._rows)
        # HDF5 records a mask only if the size changes, and early allocation may have put a chunk here.
        for data in (bytes(len(stored) % 2 + 1), bytes(stored)):
            self._dataset.id.write_direct_chunk(self._origin, data, mask)
        self._dataset[self._rows]  # HDF5 remembers the last chunk that it touched without its mask
        self._dataset.id.set_extent((self._rows, *self._layout.dims))
        return self._read()
