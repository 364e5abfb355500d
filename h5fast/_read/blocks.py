"""Reads a dataset in blocks, so that the memory which a read takes is bounded."""

import math
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

BLOCK_BYTES = 2**23
# HDF5 keeps about 6 KB for each chunk that one read touches, however small the chunk.
BLOCK_CHUNKS = 512

Region = tuple[slice, ...]


def blocks(dataset: h5py.Dataset, start: int = 0, stop: int | None = None) -> Iterator[Region]:
    """Blocks that cover the rows from `start` to `stop`. None splits a chunk, as that would be decoded twice."""
    shape = (len(dataset) if stop is None else stop, *dataset.shape[1:])
    chunks = dataset.chunks
    steps = list(chunks or (1,) * len(shape))
    room = BLOCK_BYTES // (math.prod(steps) * dataset.id.get_type().get_size())
    room = min(room, BLOCK_CHUNKS) if chunks else room
    for axis in reversed(range(len(shape))):
        factor = max(1, min(room, -(-shape[axis] // steps[axis])))
        steps[axis], room = steps[axis] * factor, room // factor
    return tiles((slice(start, shape[0]), *(slice(0, size) for size in shape[1:])), steps)


def tiles(block: Region, steps: list[int] | tuple[int, ...]) -> Iterator[Region]:
    """`block`, cut at each multiple of `steps`."""
    if any(side.start >= side.stop for side in block):
        return
    side, step = block[0], steps[0]
    for low in range(side.start - side.start % step, side.stop, step):
        cut = slice(max(low, side.start), min(low + step, side.stop))
        for rest in tiles(block[1:], steps[1:]) if block[1:] else [()]:
            yield (cut, *rest)


def chunks_per_row(dataset: h5py.Dataset) -> float:
    """How many chunks a read touches for each row, on average."""
    if not (chunks := dataset.chunks):
        return 0
    return math.prod(-(-size // step) for size, step in zip(dataset.shape[1:], chunks[1:], strict=True)) / chunks[0]


def read_rows(dataset: h5py.Dataset, start: int, stop: int) -> NDArray[Any]:
    """The same as `dataset[start:stop]`."""
    if (stop - start) * chunks_per_row(dataset) <= BLOCK_CHUNKS:
        return dataset[start:stop]
    rows = np.empty((stop - start, *dataset.shape[1:]), dataset.dtype)
    for first, *others in blocks(dataset, start, stop):
        rows[(slice(first.start - start, first.stop - start), *others)] = dataset[(first, *others)]
    return rows
