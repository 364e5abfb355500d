"""`create_dataset`: a `Dataset` that is made for appending."""

from collections.abc import Iterable
from typing import Any

import h5py

from h5fast._append.columns import Column, check_meaning, create, memory_file, with_chunks_of
from h5fast._arguments import optional_count
from h5fast._description import Description, check_match, filters_of
from h5fast._file.dataset import Dataset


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
    """Make the empty dataset `name` in `group`, which can grow to `max_rows`, or without limit.

    Each row has the shape `row_shape` and the type `dtype`. A chunk holds `chunk_rows` whole rows: by default about
    64 KiB, or one row. `h5py_options` are those of h5py's `create_dataset`. With `exist_ok`, a dataset that is already
    there is returned, if it matches all that was asked for.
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
        check_match(existing, Description.of(model), ignore=unasked)
    check_meaning(existing, column)
    return Dataset(existing, strict=column.strict)
