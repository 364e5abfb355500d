"""Rows that arrive already compressed."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from h5fast._values.filter_pipeline import FilterPipeline
from h5fast._values.layout import Layout


class Chunk:
    """One stored chunk of whole rows, as a detector's own compressor made it.

    `data` is any object with the buffer protocol, and is stored unchecked. It holds `rows` rows. Bit *i* of
    `filter_mask` says that the dataset's *i*-th filter was not applied to it.
    """

    __slots__ = ("data", "filter_mask", "rows")

    def __init__(self, data: Any, *, rows: int = 1, filter_mask: int = 0) -> None:
        if not isinstance(data, bytes):
            try:
                memoryview(data).release()
            except TypeError:
                raise TypeError(f"expected bytes or a buffer as a Chunk, got {type(data).__name__}") from None
        self.data = data
        self.rows = operator.index(rows)
        self.filter_mask = operator.index(filter_mask)

    def __repr__(self) -> str:
        size = memoryview(self.data).nbytes
        return f"<h5fast.Chunk: {size} bytes, rows={self.rows}, filter_mask={self.filter_mask}>"


def payloads(chunks: Sequence[Any], layout: Layout) -> list[tuple[Any, int]]:
    """Each chunk's contiguous data and its filter mask, once it is sure to be a chunk of `layout`."""
    where = layout.where
    if not layout.raw:
        raise TypeError(f"{where} cannot take a Chunk: HDF5 must convert the values of its type")
    if layout.chunks[1:] != layout.dims:
        raise ValueError(f"{where} cannot take a Chunk: its chunks {layout.chunks} are not of whole rows")
    raw_size = math.prod(layout.chunks) * layout.item_bytes
    skip_all = 2 ** len(layout.filters) - 1
    # The chunk index stores a size in one byte more than the raw size takes, and in at most four.
    most = min(256 ** ((raw_size.bit_length() + 7) // 8 + 1), 2**32) - 1
    stored = []
    for chunk in chunks:
        if not isinstance(chunk, Chunk):
            raise TypeError(f"{where}: expected all Chunks or none in one call, got {type(chunk).__name__}")
        view, mask = memoryview(chunk.data), chunk.filter_mask
        if chunk.rows != layout.chunks[0]:
            raise ValueError(f"{where}: expected a Chunk of {layout.chunks[0]} rows, got rows={chunk.rows}")
        if not 0 <= mask < 2**32:
            raise ValueError(f"{where}: expected a filter_mask of 32 bits, got {mask}")
        if not 0 < view.nbytes <= most:
            raise ValueError(f"{where}: expected a Chunk of 1 to {most} bytes, got {view.nbytes}")
        if mask & skip_all == skip_all and view.nbytes != raw_size:
            raise ValueError(f"{where}: expected an unfiltered Chunk of {raw_size} bytes, got {view.nbytes}")
        stored.append((chunk.data if view.c_contiguous else view.tobytes(), mask & skip_all))
    return stored


def unfiltered_rows(stored: list[tuple[Any, int]], layout: Layout) -> NDArray[Any]:
    """The rows in chunks that are not stored as they come: there are no filters, or HDF5 takes no single chunk."""
    parts = [FilterPipeline(layout).decode(mask, data).tobytes() if layout.filters else data for data, mask in stored]
    data = parts[0] if len(parts) == 1 else b"".join(parts)
    if layout.axis:  # in a chunk, the axes before the growing one are outermost
        shape = (len(parts), math.prod(layout.dims[: layout.axis]), layout.chunks[0], -1)
        data = np.frombuffer(data, "u1").reshape(shape).swapaxes(1, 2).tobytes()
    return np.frombuffer(data, layout.rule.dtype)
