"""Reads any rows of one dataset, as they are stored."""

import contextlib
import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5o, h5p, h5t
from numpy.typing import NDArray

from h5fast._core import Gatherer
from h5fast._format.header import as_growing, read_header
from h5fast._format.index import Index
from h5fast._format.metadata import UNDEFINED, Blocks, Damage, is_sound
from h5fast._format.overlay import Overlay
from h5fast._read.blocks import read_rows

Numbers = NDArray[np.int64]

MOST_LOCATED_CHUNKS = 2**24
NEAR_BYTES = 1024  # to copy this much costs less than another system call


class Array:
    """Rows by their numbers, which the caller has checked against `length`. A subclass need only `read`."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        self.dataset, self.dtype = dataset, dataset.dtype
        self.length, *self.row_shape = dataset.shape
        self.row_bytes = math.prod(self.row_shape) * self.dtype.itemsize
        self.row: Callable[[int], Any] | None = None  # reads one row, where that is quicker than `read`

    def read(self, start: int, stop: int) -> NDArray[Any]:
        raise NotImplementedError

    def take(self, rows: Numbers) -> NDArray[Any]:
        """The `rows`, in any order and with repeats."""
        return self.gather(rows, rows + 1)

    def gather(self, starts: Numbers, stops: Numbers) -> NDArray[Any]:
        """The rows from each start to its stop, end to end."""
        ends = np.cumsum(stops - starts)
        out = self.blank(int(ends[-1]) if len(ends) else 0)
        for start, stop, end in sorted(zip(starts.tolist(), stops.tolist(), ends.tolist(), strict=True)):
            out[end - (stop - start) : end] = self.read(start, stop)
        return out

    def blank(self, count: int) -> NDArray[Any]:
        return np.zeros((count, *self.row_shape), self.dtype)


class GeneralArray(Array):
    """Any dataset, through h5py."""

    def read(self, start: int, stop: int) -> NDArray[Any]:
        return read_rows(self.dataset, start, stop) if start < stop else self.blank(0)


class PlainArray(Array):
    """A dataset of fixed-size values, whose chunks hold whole rows. Compiled code reads it."""

    def __init__(self, dataset: h5py.Dataset, creation: h5p.PropDCID, overlay: Overlay) -> None:
        super().__init__(dataset)
        memory_type = h5t.py_create(self.dtype)
        chunk_rows = creation.get_chunk()[0] if creation.get_layout() == h5d.CHUNKED else max(1, self.length)
        chunks = -(-self.length // chunk_rows)
        self._is_raw = not creation.get_nfilters() and memory_type == dataset.id.get_type()
        is_located = self._is_raw and chunks <= MOST_LOCATED_CHUNKS
        locator = _Locator(dataset, overlay, chunks if is_located else 0, chunk_rows * self.row_bytes)
        locate = locator.locate if is_located else None
        self._gatherer = Gatherer(dataset.id, memory_type, self.dtype, chunk_rows, overlay, locator.addresses, locate)
        self.row = self._gatherer.row

    def read(self, start: int, stop: int) -> NDArray[Any]:
        return self._gatherer.read(start, stop)

    def take(self, rows: Numbers) -> NDArray[Any]:
        if self._is_raw and len(rows) > 1 and self.row_bytes < NEAR_BYTES // 8:
            low, high = int(rows.min()), int(rows.max()) + 1
            if (high - low) * self.row_bytes <= min(2**26, NEAR_BYTES * len(rows)):
                return self.read(low, high)[rows - low]
        return self.gather(rows, rows + 1)

    def gather(self, starts: Numbers, stops: Numbers) -> NDArray[Any]:
        return self._gatherer.gather(starts, stops)


def open_array(file: h5py.File, path: str, overlay: Overlay, cache_bytes: int) -> Array:
    """The dataset at `path`, in a `file` that is open on `overlay`. Only filtered chunks are worth a cache."""
    dataset = file[path]
    if not (isinstance(dataset, h5py.Dataset) and dataset.shape):
        raise KeyError(f"{file.filename} has no dataset {path!r} with rows")
    creation, dtype, row_shape = dataset.id.get_create_plist(), dataset.dtype, dataset.shape[1:]
    layout = creation.get_layout()
    chunks = creation.get_chunk() if layout == h5d.CHUNKED else (1, *row_shape)
    if creation.get_nfilters():
        access = h5p.create(h5p.DATASET_ACCESS)
        access.set_chunk_cache(1009, max(cache_bytes, math.prod(chunks) * dataset.id.get_type().get_size()), 0)
        dataset.id.close()  # the first handle on a dataset decides its cache
        dataset = h5py.Dataset(h5d.open(file.id, path.encode(), access), readonly=True)
    is_plain = not dtype.hasobject and not dtype.shape and all(row_shape) and chunks[1:] == row_shape
    if is_plain and layout != h5d.VIRTUAL and dataset.id.fileno == file.id.fileno:
        return PlainArray(dataset, creation, overlay)
    return GeneralArray(dataset)


class _Locator:
    """Finds where the chunks of an unfiltered dataset are. HDF5's own call for that walks the whole index each time.

    An entry of `addresses` is 0 until it is looked for, and -1 for a chunk that is left to HDF5. That includes any
    chunk that was never written, or whose block of the index is damaged or halfway through a write.
    """

    def __init__(self, dataset: h5py.Dataset, overlay: Overlay, chunks: int, chunk_bytes: int) -> None:
        self._dataset, self._overlay, self._chunk_bytes = dataset, overlay, chunk_bytes
        self.addresses = np.zeros(chunks, "i8")

    @cached_property
    def _index(self) -> Index | None:
        """None unless the dataset grows along its rows, in the format of HDF5 1.10."""
        creation = h5py.h5i.get_file_id(self._dataset.id).get_create_plist()
        if creation.get_sizes() != (8, 8):
            return None
        blocks = Blocks(self._overlay, creation.get_userblock())
        header = read_header(blocks, h5o.get_info(self._dataset.id).addr, "a header")
        growing = as_growing(header, "a header")
        if not growing or growing.axis or growing.tiles != 1 or growing.index == UNDEFINED:
            return None
        index = Index(blocks, growing, self._dataset.name)
        return index if all(map(is_sound, [index.head, *growing.header.blocks.values()])) else None

    def locate(self, first: int, stop: int) -> None:
        """Enter the chunks from `first` to `stop`, and any others that the same blocks of the index hold."""
        self.addresses[first:stop] = -1
        with contextlib.suppress(Damage):
            if self._dataset.chunks is None:
                if self._dataset.id.get_storage_size() == self._chunk_bytes:
                    self._enter(0, np.array([self._dataset.id.get_offset() or UNDEFINED], "u8"), 0)
            elif not (index := self._index):
                self.addresses[:] = -1
            else:
                for node in index.nodes(first, stop):
                    if not is_sound(node.data):
                        break
                    if node.entries and first < node.entries.first + node.entries.count:
                        self._enter(node.entries.first, index.places(node, len(self.addresses))[0], index.blocks.base)

    def _enter(self, first: int, found: NDArray[np.uint64], base: int) -> None:
        is_in_file = found <= np.uint64(max(0, self._overlay.size - base - self._chunk_bytes))
        self.addresses[first : first + len(found)] = np.where(is_in_file & (found > 0), found.astype("i8") + base, -1)
