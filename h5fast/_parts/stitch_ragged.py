"""The datasets of ragged columns that a stitched master must store itself.

Each part's index counts from its own first value, so the master needs new entries. With interleaved
parts it needs the values too, as a virtual dataset would take one mapping for each row.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5p, h5s
from numpy.typing import NDArray

from h5fast._format.catalogue import Catalogue, read_catalogue
from h5fast._format.overlay import Overlay
from h5fast._os.drafts import Draft
from h5fast._os.files import truncate, write_at
from h5fast._read.blocks import BLOCK_BYTES, read_rows

CHUNK_BYTES = 2**18
STEP_ROWS = 2**18

Step = dict[str, NDArray[Any]]  # the next rows of some of the master's datasets


def _values_by_index(catalogue: Catalogue) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for name, (index, _) in catalogue.ragged.items():
        values.setdefault(index, []).append(name)
    return values


def makers_of_stored(
    catalogue: Catalogue, model: dict[str, h5py.Dataset], lengths: list[dict[str, int]], interleave: bool
) -> dict[str, Callable[[h5py.File], h5py.Dataset]]:
    """For each dataset that `store_ragged` will fill, a function that makes it in the master, with no name."""
    names = [*_values_by_index(catalogue), *(catalogue.ragged if interleave else ())]
    return {name: functools.partial(_make, model[name], sum(part[name] for part in lengths)) for name in names}


def _make(model: h5py.Dataset, rows: int, master: h5py.File) -> h5py.Dataset:
    dims, file_type = model.shape[1:], model.id.get_type().copy()
    creation = h5p.create(h5p.DATASET_CREATE)
    creation.set_obj_track_times(False)
    if rows:
        creation.set_chunk((max(1, min(rows, CHUNK_BYTES // (math.prod(dims) * file_type.get_size()))), *dims))
        creation.set_shuffle()
        creation.set_deflate(1)
    return h5py.Dataset(h5d.create(master.id, None, file_type, h5s.create_simple((rows, *dims)), dcpl=creation))


def store_ragged(draft: Draft, catalogue: Catalogue, files: list[str], interleave: int) -> None:
    """Fill in the master, a few steps at a time, so that memory stays bounded."""
    if not (columns := _values_by_index(catalogue)):
        return
    filled: dict[str, int] = {}
    for steps in _gathered(_in_turn(files, columns, interleave) if interleave else _end_to_end(files, columns)):
        overlay = Overlay(draft.fd)  # HDF5 itself never meets a full disk
        with overlay.open(draft.target, "r+") as master:
            for name, pieces in steps.items():
                rows, start = np.concatenate(pieces), filled.get(name, 0)
                filled[name] = start + len(rows)
                master[name][start : filled[name]] = rows
        for at, size in overlay.written_ranges():
            write_at(draft.fd, at, overlay.get(at, size))
        truncate(draft.fd, overlay.size)


def _gathered(steps: Iterator[Step]) -> Iterator[dict[str, list[NDArray[Any]]]]:
    """`steps`, about a block's worth at a time. Opening the master for each would cost more than writing it."""
    gathered: dict[str, list[NDArray[Any]]] = {}
    size = 0
    for step in steps:
        for name, rows in step.items():
            gathered.setdefault(name, []).append(rows)
            size += rows.nbytes
        if size >= BLOCK_BYTES:
            yield gathered
            gathered, size = {}, 0
    yield gathered


@dataclass
class _Part:
    """An index in one part, with the columns that share it. `start` is what it counts from."""

    index: h5py.Dataset
    values: dict[str, h5py.Dataset]
    start: int

    def bounds(self, start: int, stop: int) -> NDArray[np.int64]:
        """Where row `start` begins among the part's values, then where each row ends, up to `stop` or the last."""
        stop = min(stop, len(self.index))
        start = min(start, stop)
        ends = read_rows(self.index, max(0, start - 1), stop).astype("i8") - self.start
        bounds = ends if start else np.concatenate([[0], ends])
        for name, values in self.values.items():
            is_wrong = bounds[-1] != len(values) if stop == len(self.index) else bounds[-1] > len(values)
            if is_wrong or (bounds[1:] < bounds[:-1]).any():
                raise ValueError(
                    f"{self.index.file.filename}: expected {self.index.name!r} to rise to the {len(values)} values "
                    f"of {name!r}, but it does not"
                )
        return bounds


@contextlib.contextmanager
def _open(path: str) -> Iterator[Callable[[str, list[str]], _Part]]:
    """A function that finds an index, and the values that share it, in the part at `path`."""
    with h5py.File(path, "r") as file:  # not through an overlay, as the part may be a master itself
        starts = {name: run.start(name) for name in run.ragged} if (run := read_catalogue(file)) else {}
        yield lambda index, values: _Part(file[index], {name: file[name] for name in values}, starts.get(values[0], 0))


def _end_to_end(files: list[str], columns: dict[str, list[str]]) -> Iterator[Step]:
    earlier = dict.fromkeys(columns, 0)
    for path in files:
        with _open(path) as find:
            for index, values in columns.items():
                part = find(index, values)
                for start in range(0, len(part.index) or 1, STEP_ROWS):
                    yield {index: part.bounds(start, start + STEP_ROWS)[1:] + earlier[index]}
                earlier[index] += len(part.values[values[0]])


def _in_turn(files: list[str], columns: dict[str, list[str]], block: int) -> Iterator[Step]:
    with contextlib.ExitStack() as stack:
        finders = [stack.enter_context(_open(path)) for path in files]
        for index, values in columns.items():
            parts = [find(index, values) for find in finders]
            total = sum(len(part.index) for part in parts)
            row, earlier, reach = 0, 0, STEP_ROWS
            while row < total:
                step = _next_rows(parts, np.arange(row, min(total, row + reach)), block, index, earlier)
                yield step
                row, earlier = row + len(step[index]), int(step[index][-1])
                reach = min(STEP_ROWS, 2 * len(step[index]))  # large rows make short steps


def _next_rows(parts: list[_Part], rows: NDArray[Any], block: int, index: str, earlier: int) -> Step:
    """As many of the master's `rows` as make a block of values. `earlier` is the number of values before them."""
    turns, within = np.divmod(rows, block)
    rounds, owners = np.divmod(turns, len(parts))
    own_rows = rounds * block + within  # the rows of one part among these follow one another in it
    lows, highs = np.empty((2, len(rows)), "i8")
    for number in np.unique(owners):
        places = np.flatnonzero(owners == number)
        bounds = parts[number].bounds(int(own_rows[places[0]]), int(own_rows[places[-1]]) + 1)
        lows[places], highs[places] = bounds[:-1], bounds[1:]
    ends = np.cumsum(highs - lows)
    value_bytes = sum(math.prod(each.shape[1:]) * each.dtype.itemsize for each in parts[0].values.values())
    count = max(1, int(np.searchsorted(ends, BLOCK_BYTES // value_bytes, "right")))
    step = {index: earlier + ends[:count]}
    for name in parts[0].values:
        read, firsts = {}, {}
        for number in np.unique(owners[:count]).tolist():
            places = np.flatnonzero(owners[:count] == number)
            firsts[number] = int(lows[places[0]])
            read[number] = read_rows(parts[number].values[name], firsts[number], int(highs[places[-1]]))
        spans = zip(owners[:count].tolist(), lows.tolist(), highs.tolist(), strict=False)
        step[name] = np.concatenate([read[n][low - firsts[n] : high - firsts[n]] for n, low, high in spans])
    return step
