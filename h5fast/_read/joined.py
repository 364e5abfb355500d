"""Reads a virtual dataset of a master from its parts.

HDF5 would keep every part open that it has read, and before 2.0 gives fill values for one that it cannot open.
"""

import math
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from h5py import h5s
from numpy.typing import NDArray

from h5fast._format.catalogue import load_catalogue, read_catalogue
from h5fast._os.files import is_present
from h5fast._read.arrays import Array, GeneralArray, Numbers
from h5fast._read.identity import SAMPLED, is_same_dataset, not_the_part
from h5fast._read.views import FileView, OpenParts
from h5fast._read.virtual_sources import mappings_of, missing_parts, source_dataset


class Piece(NamedTuple):
    """`rows` rows of a part from `first` on. The master shows a `block` of them every `stride` from `start`."""

    file: str
    path: str
    first: int
    rows: int
    start: int
    stride: int
    block: int

    def before(self, row: int) -> int:
        """How many of its rows the master shows before `row`."""
        turns, rest = divmod(max(0, row - self.start), self.stride)
        return min(self.rows, turns * self.block + min(rest, self.block))

    def place(self, row: Any) -> Any:
        """Where the master shows a row of the piece, or each of an array of them."""
        return self.start + row // self.block * self.stride + row % self.block


def array_in(opened: FileView, path: str, parts: OpenParts) -> Array:
    """The dataset at `path`, which may be a virtual one over whole rows of other files."""
    array = opened.array(path)
    if type(array) is GeneralArray and array.dataset.is_virtual and (pieces := _pieces(array)):
        array = opened.derived[path] = JoinedArray(array, opened, pieces, parts)
    return array


class JoinedArray(Array):
    """It reads nothing more from its master, which `parts` may close meanwhile if that is a part itself."""

    def __init__(self, virtual: Array, master: FileView, pieces: list[Piece], parts: OpenParts) -> None:
        super().__init__(virtual.dataset)
        self._master, self._pieces, self._parts = master.reader.path, pieces, parts
        self._identities = getattr(load_catalogue(master.file), "parts", {})
        self._lows, self._highs = np.array([(each.start, each.place(each.rows - 1)) for each in pieces]).T

    def read(self, start: int, stop: int) -> NDArray[Any]:
        out = self.blank(stop - start)
        for piece in self._touching(start, stop - 1):
            low, high = piece.before(start), piece.before(stop)
            if low < high:
                opened, source = self._open(piece)
                at = piece.place(low) - start
                is_whole = piece.stride == piece.block
                places = slice(at, at + high - low) if is_whole else piece.place(np.arange(low, high)) - start
                out[places] = source.read(piece.first + low, piece.first + high)
                self._check(opened, source)
        return out

    def take(self, rows: Numbers) -> NDArray[Any]:
        out, order = self.blank(len(rows)), np.argsort(rows)
        rising = rows[order]
        for piece in self._touching(rising[0], rising[-1]) if len(rows) else ():
            low, high = np.searchsorted(rising, [piece.start, piece.place(piece.rows - 1) + 1])
            turns, rest = np.divmod(rising[low:high] - piece.start, piece.stride)
            if (is_here := rest < piece.block).any():
                opened, source = self._open(piece)
                out[order[low:high][is_here]] = source.take(piece.first + (turns * piece.block + rest)[is_here])
                self._check(opened, source)
        return out

    def _touching(self, low: int, high: int) -> Iterator[Piece]:
        return (self._pieces[i] for i in np.flatnonzero((self._lows <= high) & (self._highs >= low)))

    def _open(self, piece: Piece) -> tuple[FileView, Array]:
        path = os.path.join(os.path.dirname(self._master), piece.file)
        if not is_present(path):
            raise missing_parts(self._master, [path])
        opened = self._parts.get(path)
        if JoinedArray not in opened.derived:
            opened.derived[JoinedArray] = read_catalogue(opened.file)
        if not is_same_dataset(opened.derived[JoinedArray], piece.path, self._identities.get(piece.file, SAMPLED)):
            raise not_the_part(self._master, path)
        source = array_in(opened, piece.path, self._parts)
        if source.length < piece.first + piece.rows or source.row_shape != self.row_shape:
            raise not_the_part(self._master, path)
        return opened, source

    @staticmethod
    def _check(opened: FileView, source: Array) -> None:
        if not isinstance(source, JoinedArray):  # which has checked its own parts
            opened.check()


def _pieces(virtual: Array) -> list[Piece] | None:
    """None unless each row of `virtual` is a row of another file, as in the masters that h5fast makes."""
    creation, mappings = virtual.dataset.id.get_create_plist(), mappings_of(virtual.dataset)
    row_size, pieces = math.prod(virtual.row_shape), []
    if len(mappings) != creation.get_virtual_count() or not row_size:
        return None
    for number, (file, selection) in enumerate(mappings):
        path = source_dataset(creation, number)
        target = _blocks_of(selection(), virtual.row_shape)
        source = creation.get_virtual_srcspace(number)
        origin = (0, 1, 1, 0) if source.get_select_type() == h5s.SEL_ALL else _blocks_of(source, virtual.row_shape)
        if not (target and origin) or origin[1] != origin[2]:
            return None
        pieces.append(Piece(file, path, origin[0], target[3], *target[:3]))
    return pieces if sum(piece.rows for piece in pieces) == virtual.length else None


def _blocks_of(space: h5s.SpaceID, row_shape: list[int]) -> tuple[int, int, int, int] | None:
    """The start, stride and block of a selection of whole rows, and how many it has."""
    if space.get_select_type() == h5s.SEL_ALL:
        return (0, 1, 1, space.shape[0]) if space.shape[0] else None
    if space.get_select_type() != h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        return None
    start, stride, count, block = space.get_regular_hyperslab()
    sizes = [number * size for number, size in zip(count, block, strict=True)]
    if h5s.UNLIMITED in (*count, *block) or sizes[1:] != row_shape or not sizes[0]:
        return None
    return (start[0], *((1, 1) if count[0] == 1 else (stride[0], block[0])), sizes[0])
