"""The columns of Arrow and polars as numpy arrays, masked where they are null. It imports neither library."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray


def is_arrow(value: Any) -> bool:
    return type(value).__module__.startswith("pyarrow")


def is_polars(value: Any) -> bool:
    return type(value).__module__.startswith("polars")


def is_frame(value: Any) -> bool:
    """Whether `value` is an Arrow table or record batch, or a polars frame."""
    return (is_arrow(value) and hasattr(value, "columns")) or (is_polars(value) and hasattr(value, "get_columns"))


def joined_batches(values: Any) -> Any:
    """A sequence of Arrow record batches as one table. Any other sequence as it is."""
    if len(values) and is_arrow(values[0]) and is_frame(values[0]) and not hasattr(values[0], "to_batches"):
        return sys.modules["pyarrow"].Table.from_batches(values)
    return values


def frame_columns(value: Any) -> dict[str, Any] | None:
    """The values of each column of a table, a record batch or a polars frame; None for anything else."""
    if not is_frame(value):
        return None
    if is_polars(value):
        return {series.name: _from_polars(series) for series in value.get_columns()}
    names = value.schema.names
    if len(set(names)) < len(names):
        raise ValueError(f"expected a table with a name of its own for each column, got {names}")
    return {name: _from_arrow(column) for name, column in zip(names, value.columns, strict=True)}


def column_values(column: Any) -> Any:
    """An array, a list of rows with None for a null, or for a struct a dict of either."""
    return _from_arrow(column) if is_arrow(column) else _from_polars(column)


def _from_arrow(column: Any) -> Any:
    types = sys.modules["pyarrow"].types  # loaded already, as `column` is one of its objects
    column = column.combine_chunks() if hasattr(column, "chunks") else column
    kind = column.type
    if types.is_dictionary(kind):
        return _from_arrow(column.dictionary_decode())
    if hasattr(column, "to_numpy_ndarray") and not column.null_count:  # a tensor in each row
        return column.to_numpy_ndarray()
    if types.is_struct(kind):
        return {field.name: _from_arrow(part) for field, part in zip(kind, column.flatten(), strict=True)}
    if types.is_temporal(kind):
        return _masked(column.to_numpy(zero_copy_only=False), np.asarray(column.is_null()))
    if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        return _scattered(column.drop_null().to_numpy(zero_copy_only=False), np.asarray(column.is_null()))
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        values = _from_arrow(column.flatten())
        if types.is_fixed_size_list(kind) and isinstance(values, np.ndarray) and not column.null_count:
            return values.reshape(len(column), kind.list_size, *values.shape[1:])
        return _split(values, column.value_lengths().to_pylist())
    return column.to_pylist()


def _from_polars(series: Any) -> Any:
    kind = series.dtype
    if hasattr(kind, "fields"):
        return {field.name: _from_polars(series.struct.field(field.name)) for field in kind.fields}
    if kind.is_nested():
        lists = series.arr.to_list() if hasattr(kind, "size") else series
        lengths = lists.list.len()
        return _split(_from_polars(lists.filter(lengths > 0).explode()), lengths.to_list())
    if kind.is_temporal():
        return _masked(series.to_numpy(), series.is_null().to_numpy())
    if (kind.is_integer() or kind.is_float() or str(kind) == "Boolean") and "128" not in str(kind):
        return _scattered(series.drop_nulls().to_numpy(), series.is_null().to_numpy())
    return series.to_list()


def _masked(values: NDArray[Any], nulls: NDArray[Any]) -> NDArray[Any]:
    return np.ma.MaskedArray(values, nulls) if nulls.any() else values


def _scattered(present: NDArray[Any], nulls: NDArray[Any]) -> NDArray[Any]:
    """Both libraries would turn integers into floats, to make room for NaN."""
    if len(present) == len(nulls):
        return present
    values = np.zeros(len(nulls), present.dtype)
    values[~nulls] = present
    return _masked(values, nulls)


def _split(values: Any, lengths: list[int | None]) -> list[Any]:
    """Values that lie end to end, as rows of these lengths."""
    rows, start = [], 0
    for length in lengths:
        rows.append(None if length is None else _part(values, slice(start, start + length)))
        start += length or 0
    return rows


def _part(values: Any, rows: slice) -> Any:
    return {name: _part(each, rows) for name, each in values.items()} if isinstance(values, dict) else values[rows]
