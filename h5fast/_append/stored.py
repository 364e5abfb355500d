"""The plain datasets in which a Recorder stores the columns of one stream."""

import copy
from collections.abc import Mapping
from dataclasses import replace

import h5py
import numpy as np

from h5fast._append.columns import CHUNK_BYTES, Column
from h5fast._description import describe
from h5fast._values.layout import Layout
from h5fast._values.rules import Ragged

# Each dataset takes a whole chunk for its first row, so those of a wide stream share this much.
_STREAM_CHUNK_BYTES = 2**21
_LEAST_CHUNK_BYTES = 2**12


def stored_columns(columns: Mapping[str, Column], indexes: Mapping[str, str]) -> dict[str, Column]:
    """By path, a Column of fixed size for each of `columns`, then one for each distinct index.

    `indexes` has the path of each ragged column's index.
    """
    places = {path: len(columns) + n for n, path in enumerate(dict.fromkeys(indexes.values()))}
    stored = {}
    for path, column in columns.items():
        stored[path] = _values_of(column, places[indexes[path]]) if column.ragged else copy.copy(column)
        if stored[path].dtype.hasobject:
            raise TypeError(
                f"column {path!r}: HDF5's variable-length values do not survive a crash; use Column((), str), "
                "Column((), bytes), a ragged Column((None,), dtype), a fixed length, "
                "such as h5py.string_dtype('utf-8', 64), or an Appender on a file of your own"
            )
    stored |= {path: Column((), "u8") for path in places}
    for column in stored.values():
        column._chunk_bytes = min(CHUNK_BYTES, max(_LEAST_CHUNK_BYTES, _STREAM_CHUNK_BYTES // len(stored)))
    return stored


def _values_of(column: Column, index: int) -> Column:
    assert column.ragged
    values = copy.copy(column)
    values.row_shape, values.ragged, values.index = column.row_shape[1:], None, None
    values.dtype = column.dtype if column.ragged == "array" else np.dtype("u1")
    values._values_of = Ragged(column.ragged, index, optional=column.missing is not None)
    return values


def layout_of(dataset: h5py.Dataset, column: Column) -> Layout:
    """The layout of a `dataset` that was made from one of the `stored_columns`."""
    layout = describe(dataset)
    return replace(layout, rule=replace(layout.rule, ragged=column._values_of))
