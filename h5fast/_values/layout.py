"""All that the compiled code must know of a dataset."""

import math
from dataclasses import dataclass

from h5py import h5t

from h5fast._values.rules import Rule

Filter = tuple[int, tuple[int, ...]]  # HDF5's id for it, and its parameters
MOST_AXES = 32


@dataclass(frozen=True)
class Layout:
    """How one dataset stores its rows. It holds nothing that keeps the file open.

    Shapes are in the order of rows in memory: the axis that grows comes first, wherever the file has it.
    """

    where: str  # the dataset, as messages name it
    axis: int  # the place, in the file, of the axis that grows
    dims: tuple[int, ...]  # the other axes
    chunks: tuple[int, ...]
    max_rows: int
    filters: tuple[Filter, ...]
    optional_filters: tuple[bool, ...]  # HDF5 skips such a filter for a chunk on which it fails
    rule: Rule  # for a whole row
    file_type: h5t.TypeID
    memory_type: h5t.TypeID
    item_bytes: int  # of one element in the file
    fill: bytes  # one element of the fill value, in the memory type; empty for variable-length types
    raw: bool  # memory and file agree byte for byte
    direct: bool  # chunks may be built outside HDF5
    early: bool  # HDF5 may store chunks of the fill value before rows are written to them

    @property
    def row_bytes(self) -> int:
        """The size of a row in memory."""
        return math.prod(self.rule.shape) * self.rule.dtype.itemsize

    @property
    def by_chunk(self) -> bool:
        """Whether HDF5 may be asked to write, read or find one chunk of this dataset by its coordinates.

        Each of those calls stores one coordinate more than the rank, in an array of `MOST_AXES` on its stack.
        """
        return len(self.chunks) < MOST_AXES
