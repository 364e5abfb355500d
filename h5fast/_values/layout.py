"""All that the compiled code must know of a dataset."""

import math
from dataclasses import dataclass

from h5py import h5t

from h5fast._values.rules import Rule

Filter = tuple[int, tuple[int, ...]]  # HDF5's id for it, and its parameters


@dataclass(frozen=True)
class Layout:
    """How one dataset stores its rows. It holds nothing that keeps the file open."""

    where: str  # the dataset, as messages name it
    dims: tuple[int, ...]  # the dataspace's axes after the first
    chunks: tuple[int, ...]
    max_rows: int
    filters: tuple[Filter, ...]
    rule: Rule  # for a whole row
    memory_type: h5t.TypeID
    item_bytes: int  # of one element in the file
    raw: bool  # memory and file agree byte for byte
    direct: bool  # chunks may be built outside HDF5
    early: bool  # HDF5 may store chunks of the fill value before rows are written to them

    @property
    def row_bytes(self) -> int:
        """The size of a row in memory."""
        return math.prod(self.rule.shape) * self.rule.dtype.itemsize
