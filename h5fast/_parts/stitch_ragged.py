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

from h5fast._core import PAGE
from h5fast._format.marker import Marker, read_marker
from h5fast._format.overlay import Overlay
from h5fast._os.drafts import Draft
from h5fast._os.files import truncate, write_at
from h5fast._read.blocks import BLOCK_BYTES, read_rows

CHUNK_BYTES = 2**18
STEP_ROWS = 2**18

Step = dict[str, NDArray[Any]]  # the next rows of some of the master's datasets


def _values_by_index(marker: Marker) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for name, (index, _) in marker.ragged.items():
        values.setdefault(index, []).append(name)
    return values


def makers_of_stored(
    marker: Marker, model: dict[str, h5py.Dataset], lengths: list[dict[str, int]], interleave: bool
) -> dict[str, Callable[[h5py.File], h5py.Dataset]]:
    """For each dataset that `store_ragged` will fill, a function that makes it in the master, with no name."""
    names = [*_values_by_index(marker), *(marker.ragged if interleave else ())]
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


def store_ragged(draft: Draft, marker: Marker, files: list[str], interleave: bool) -> None:
    """Fill in the master, a step at a time, so that memory stays bounded."""
    filled: dict[str, int] = {}
    for index, values in _values_by_index(marker).items():
        for step in (_in_turn if interleave else _end_to_end)(files, index, values):
            overlay = Overlay(draft.fd)  # HDF5 itself never meets a full disk
            with overlay.open(draft.target, "r+") as master:
                for name, rows in step.items():
                    start = filled.get(name, 0)
                    filled[name] = start + len(rows)
                    master[name][start : filled[name]] = rows
            for page, content in overlay.pages.items():
                write_at(draft.fd, page * PAGE, content)
            truncate(draft.fd, overlay.size)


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
def _open(path: str, index: str, values: list[str]) -> Iterator[_Part]:
    with h5py.File(path, "r") as file:  # not through an overlay, as the part may be a master itself
        marker = read_marker(file)
        start = marker.starts.get(values[0], 0) if marker else 0
        yield _Part(file[index], {name: file[name] for name in values}, start)


def _end_to_end(files: list[str], index: str, values: list[str]) -> Iterator[Step]:
    earlier = 0
    for path in files:
        with _open(path, index, values) as part:
            for start in range(0, len(part.index) or 1, STEP_ROWS):
                yield {index: part.bounds(start, start + STEP_ROWS)[1:] + earlier}
            earlier += len(part.values[values[0]])


def _in_turn(files: list[str], index: str, values: list[str]) -> Iterator[Step]:
    with contextlib.ExitStack() as stack:
        parts = [stack.enter_context(_open(path, index, values)) for path in files]
        value_bytes = sum(math.prod(each.shape[1:]) * each.dtype.itemsize for each in parts[0].values.values())
        turn = earlier = 0
        while turn < len(parts[0].index):
            bounds = [part.bounds(turn, turn + max(1, STEP_ROWS // len(parts))) for part in parts]
            weight = sum(np.pad(each - each[0], (0, len(bounds[0]) - len(each)), "edge") for each in bounds)
            turns = max(1, int(np.searchsorted(weight, BLOCK_BYTES // value_bytes, "right")) - 1)
            bounds = [each[: turns + 1] for each in bounds]
            ends = [(each - each[0]).tolist() for each in bounds]
            rows = [(n, own[i], own[i + 1]) for i in range(turns) for n, own in enumerate(ends) if i + 1 < len(own)]
            step = {index: earlier + np.cumsum([high - low for _, low, high in rows])}
            for name in values:
                read = [read_rows(part.values[name], *each[[0, -1]]) for part, each in zip(parts, bounds, strict=True)]
                step[name] = np.concatenate([read[n][low:high] for n, low, high in rows])
            yield step
            turn, earlier = turn + turns, int(step[index][-1])
