"""Describes and creates growable datasets: `Column` and `create_dataset`."""

import copy
import math
import os
from collections.abc import Iterable, Mapping
from typing import Any

import h5py
import numpy as np

from h5fast._append.dataset import Dataset
from h5fast._arguments import optional_count, whole_number
from h5fast._description import check_match, filters_of

CHUNK_BYTES = 2**16
MOST_CHUNK_BYTES = 2**32 - 1
MOST_AXES = 32
_AXIS = "each axis of row_shape (the shape of one row, without the axis that grows)"


class Column:
    """A dataset to be made: the shape and type of its rows, its attributes, and h5py's options."""

    def __init__(
        self,
        row_shape: int | Iterable[int] = (),
        dtype: Any = "f8",
        *,
        attrs: Mapping[str, Any] | None = None,
        chunk_rows: int | None = None,
        strict: bool = True,
        **h5py_options: Any,
    ) -> None:
        axes = row_shape if isinstance(row_shape, Iterable) else (row_shape,)
        self.row_shape = tuple(whole_number(_AXIS, n, 1) for n in axes)
        if len(self.row_shape) >= MOST_AXES:
            raise ValueError(f"expected at most {MOST_AXES - 1} axes in row_shape, got {len(self.row_shape)}")
        self.dtype = _storable(dtype)
        self.attrs = dict(attrs or {})
        self.chunk_rows = optional_count("chunk_rows", chunk_rows)
        self.strict = bool(strict)
        self.h5py_options = h5py_options
        if taken := {"shape", "maxshape", "chunks", "data"} & set(h5py_options):
            raise TypeError(f"{min(taken)} is not an option here: row_shape and chunk_rows set the shapes")
        chunk_bytes = (self.chunk_rows or 1) * bytes_of_row(self)
        if chunk_bytes > MOST_CHUNK_BYTES:
            raise ValueError(f"expected a chunk of at most {MOST_CHUNK_BYTES} bytes, got one of {chunk_bytes}")

    def __repr__(self) -> str:
        return f"h5fast.Column({self.row_shape}, {self.dtype!r})"


def _storable(dtype: Any) -> "np.dtype[Any]":
    if dtype is str or dtype is bytes:
        return h5py.string_dtype("utf-8" if dtype is str else "ascii")
    dtype = np.dtype(dtype)
    if dtype.kind == "U" or not dtype.itemsize:
        raise TypeError(f"HDF5 has no type for {dtype!r}; for text, use h5py.string_dtype('utf-8', length)")
    if dtype.kind in "mM" and not h5py.check_opaque_dtype(dtype):
        raise TypeError(f"HDF5 has no type for {dtype!r}; store numbers, or use h5py.opaque_dtype(np.{dtype!r})")
    for name in dtype.names or ():
        _storable(dtype[name].base)
    return dtype


def bytes_of_row(column: Column) -> int:
    return math.prod(column.row_shape) * column.dtype.itemsize


def memory_file() -> h5py.File:
    """A new file that exists only in memory."""
    return h5py.File(f"h5fast-{os.urandom(16).hex()}", "w", driver="core", backing_store=False, rdcc_nbytes=0)


def create(
    group: h5py.Group, name: Any, column: Column, max_rows: int | None = None, chunks: Any = None
) -> h5py.Dataset:
    """Make `column` in `group`, empty."""
    if chunks is None:
        # Powers of two, so that the columns of a table share chunk boundaries.
        rows = column.chunk_rows or 2 ** max(0, round(math.log2(CHUNK_BYTES / bytes_of_row(column))))
        chunks = (min(rows, max_rows or rows), *column.row_shape)
    options = dict(column.h5py_options)
    if options.get("dcpl"):  # h5py adds the filters to the very list that it is given
        options["dcpl"] = options["dcpl"].copy()
    dataset = group.create_dataset(
        name,
        (0, *column.row_shape),
        column.dtype,
        maxshape=(max_rows, *column.row_shape),
        chunks=chunks,
        **options,
    )
    dataset.attrs.update(column.attrs)
    return dataset


def with_chunks_of(dataset: Any, column: Column) -> Column:
    """`column`, with the chunk length of the existing `dataset` if it leaves that open."""
    if column.chunk_rows or not getattr(dataset, "chunks", None):
        return column
    column = copy.copy(column)
    column.chunk_rows = dataset.chunks[0]
    return column


def create_dataset(
    group: h5py.Group,
    name: str,
    row_shape: int | Iterable[int] = (),
    dtype: Any = "f8",
    *,
    max_rows: int | None = None,
    chunk_rows: int | None = None,
    exist_ok: bool = False,
    **h5py_options: Any,
) -> Dataset:
    """Make an empty dataset that can grow to `max_rows`, or without limit.

    Its chunks hold `chunk_rows` whole rows: by default about 64 KiB, or one row. With `exist_ok`, a
    dataset that is already there is returned, if it matches all that was asked for.
    """
    if not isinstance(group, h5py.Group):
        raise TypeError(f"expected an h5py.File or h5py.Group, got {type(group).__name__}")
    chunks = h5py_options.pop("chunks", None)
    if chunks is not None and chunk_rows is not None:
        raise TypeError("expected chunks or chunk_rows, not both")
    max_rows = optional_count("max_rows", max_rows)
    column = Column(row_shape, dtype, chunk_rows=chunk_rows, **h5py_options)
    if not (exist_ok and name is not None and name in group):
        return Dataset(create(group, name, column, max_rows, chunks), strict=column.strict)
    existing = group[name]
    with memory_file() as scratch:
        model = create(scratch, "model", with_chunks_of(existing, column), max_rows, chunks)
        unasked = ["chunks"] * (not chunks and not chunk_rows) + ["filters"] * (not filters_of(model))
        check_match(existing, model, ignore=unasked)
    return Dataset(existing, strict=column.strict)
