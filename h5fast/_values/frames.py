"""The columns and scalars of pandas, Arrow and polars as plain values with their gaps. It imports none of them.

A column becomes a numpy array, masked where it is null. A column of lists becomes a list of such arrays, with None
for a null row, and a column of structs a dict of columns. What is stored for a gap is not decided here.
"""

import sys
from collections.abc import Container
from typing import Any

import numpy as np
from numpy.typing import NDArray


def _library(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def _is_pandas(value: Any, *classes: str) -> bool:
    """Whether `value` is of a class of pandas, or of a subclass, which is common with that library."""
    pandas = sys.modules.get("pandas")
    return any(isinstance(value, getattr(pandas, name, ())) for name in classes)


def is_frame(value: Any) -> bool:
    """Whether `value` is an Arrow table or record batch, or a polars frame."""
    return _library(value) in ("pyarrow", "polars") and hasattr(value, "columns") and hasattr(value, "__len__")


def is_columnar(value: Any) -> bool:
    """Whether `value` is a column or a frame of one of these libraries."""
    if _library(value) in ("pyarrow", "polars"):
        return (hasattr(value, "null_count") and hasattr(value, "__len__")) or is_frame(value)
    return _is_pandas(value, "Series", "Index", "DataFrame") or (hasattr(value, "isna") and hasattr(value, "factorize"))


def is_arrow_scalar(value: Any) -> bool:
    return hasattr(value, "as_py") and _library(value) == "pyarrow"


def is_null(value: Any) -> bool:
    """Whether `value` is None, pandas's NA or a null scalar of Arrow."""
    if value is None or value is getattr(sys.modules.get("pandas"), "NA", None):
        return True
    return is_arrow_scalar(value) and not value.is_valid


def is_pandas_gap(value: Any) -> bool:
    """Whether `value` is NaN or pandas's NaT, which pandas also puts among text and other objects for a gap."""
    if isinstance(value, float | np.floating):
        return bool(value != value)
    return value is getattr(sys.modules.get("pandas"), "NaT", None)


def joined_batches(values: Any) -> Any:
    """A sequence of Arrow record batches as one table. Any other sequence as it is."""
    if (
        len(values)
        and _library(values[0]) == "pyarrow"
        and is_frame(values[0])
        and not hasattr(values[0], "to_batches")
    ):
        return sys.modules["pyarrow"].Table.from_batches(values)
    return values


def named_parts(value: Any) -> dict[str, Any] | None:
    """The columns of a frame or the fields of a struct, of Arrow or polars, unconverted. None for anything else."""
    if (library := _library(value)) == "polars":
        if hasattr(getattr(value, "dtype", None), "fields"):
            value = value.struct.unnest()
        return {series.name: series for series in value.get_columns()} if is_frame(value) else None
    if library != "pyarrow":
        return None
    if is_frame(value):
        names, parts = value.schema.names, value.columns
    elif hasattr(value, "type") and sys.modules["pyarrow"].types.is_struct(value.type):
        names = [field.name for field in value.type]
        if is_arrow_scalar(value):
            parts = [value[name] if value.is_valid else None for name in names]
        else:
            parts = value.flatten()  # which is null wherever the struct is
    else:
        return None
    if len(set(names)) < len(names):
        raise ValueError(f"expected a table with a name of its own for each column, got {names}")
    return dict(zip(names, parts, strict=True))


def refuse_described_index(frame: Any, wanted: Container[str]) -> None:
    """Raise if an Arrow table was made from a DataFrame whose index is `wanted`, but does not hold its values.

    Of a RangeIndex, Arrow keeps only the start, stop and step. They stay as they are when the table is sliced or
    sorted, so the values cannot be worked out from them.
    """
    if _library(frame) != "pyarrow" or not is_frame(frame):
        return
    for index in (frame.schema.pandas_metadata or {}).get("index_columns", ()):
        name = index["name"] if isinstance(index, dict) else None  # an index that is stored has a str here
        if isinstance(name, str) and name in wanted and name not in frame.schema.names:
            raise ValueError(
                f"the Arrow table does not hold the values of its DataFrame's index {name!r}; "
                "make it with from_pandas(frame, preserve_index=True), or pass the DataFrame"
            )


def with_labels(frame: Any, wanted: Container[str]) -> Any:
    """A DataFrame or xarray's Dataset, with those of its index levels or coordinates that are `wanted` as columns."""
    if _is_pandas(frame, "DataFrame"):
        names, get = frame.index.names, frame.index.get_level_values
    elif hasattr(type(frame), "data_vars"):
        names, get = frame.coords, frame.coords.get
    else:
        return frame
    columns = set(frame.keys())
    labels = {name: get(name) for name in names if name in wanted and name not in columns}
    return {**frame, **labels} if labels else frame


def scalar_value(scalar: Any) -> Any:
    """An Arrow scalar as a row of `column_values`; None if it is null."""
    if not scalar.is_valid:
        return None
    if hasattr(scalar.type, "permutation"):
        return _tensors(_from_arrow(scalar.value.values), scalar.type)[0]
    return _from_arrow(scalar.values) if hasattr(scalar, "values") and not hasattr(scalar, "keys") else scalar.as_py()


def column_values(column: Any, nan_is_value: bool) -> Any:
    """The values of whatever `is_columnar`; a frame gives one array of its rows.

    pandas has no null for numpy's floats but NaN, so that is a gap too, unless `nan_is_value`.
    """
    if _is_pandas(column, "DataFrame"):
        if len(kinds := set(column.dtypes)) == 1 and isinstance(kind := kinds.pop(), np.dtype) and kind.kind != "O":
            return _from_numpy(column.to_numpy(), nan_is_value)
        return _side_by_side([_from_pandas(each, nan_is_value) for _, each in column.items()], len(column))
    if is_frame(column):
        parts = named_parts(column) or {}
        return _side_by_side([column_values(each, nan_is_value) for each in parts.values()], len(column))
    if (library := _library(column)) in ("pyarrow", "polars"):
        return _from_arrow(column) if library == "pyarrow" else _from_polars(column)
    return _from_pandas(column, nan_is_value)


def _from_numpy(values: NDArray[Any], nan_is_value: bool) -> NDArray[Any]:
    is_nullable = values.dtype.kind in "mM" or (values.dtype.kind in "fc" and not nan_is_value)
    return _masked(values, values != values) if is_nullable else values


def _from_pandas(column: Any, nan_is_value: bool) -> Any:
    dtype = column.dtype
    if _is_pandas(column, "MultiIndex"):
        return column_values(column.to_frame(), nan_is_value)
    array = column.array if _is_pandas(column, "Series", "Index") else column
    if hasattr(dtype, "pyarrow_dtype"):
        return _from_arrow(array.__arrow_array__())
    if getattr(dtype, "tz", None):  # in UTC, with no Python object for each time
        return _from_numpy(array.to_numpy(dtype.base), nan_is_value)
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return _from_numpy(np.asarray(array), nan_is_value)
    nulls = np.array(array.isna())
    present = np.asarray(array[~nulls] if nulls.any() else array)
    if present.dtype.kind == "O" and len(present) and isinstance(present[0], list | tuple | np.ndarray | dict):
        return [None if is_gap else row for row, is_gap in zip(array, nulls, strict=True)]
    if nan_is_value and isinstance(dtype, np.dtype) and nulls.any():
        values = np.asarray(array)
        nulls[nulls] = [not isinstance(each, float | np.floating) for each in values[nulls]]
        return _masked(values, nulls)
    return _scattered(present, nulls)


def _from_arrow(column: Any) -> Any:
    types, kind = sys.modules["pyarrow"].types, column.type  # loaded already, as `column` is one of its objects
    if hasattr(column, "chunks"):  # each may have a dictionary of its own, so Arrow cannot always join them
        return _end_to_end([_from_arrow(chunk) for chunk in column.chunks or [column.combine_chunks()]])
    if types.is_dictionary(kind):
        return _from_arrow(column.dictionary_decode())
    if types.is_struct(kind):
        return {field.name: _from_arrow(part) for field, part in zip(kind, column.flatten(), strict=True)}
    if hasattr(kind, "permutation"):
        return _with_null_rows(_tensors(_from_arrow(column.storage.flatten()), kind), np.asarray(column.is_null()))
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        values = _from_arrow(column.flatten())
        if types.is_fixed_size_list(kind) and isinstance(values, np.ndarray) and not column.null_count:
            return values.reshape(len(column), kind.list_size, *values.shape[1:])
        return _split(values, column.value_lengths().to_pylist())
    if types.is_temporal(kind) or types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        if not column.null_count:
            return column.to_numpy(zero_copy_only=False)
        return _scattered(column.drop_null().to_numpy(zero_copy_only=False), np.asarray(column.is_null()))
    return _objects(column.to_pylist())


def _tensors(values: NDArray[Any], kind: Any) -> NDArray[Any]:
    """The values of Arrow's tensors of a fixed shape, with their axes in the logical order."""
    order = kind.permutation or range(len(kind.shape))
    return values.reshape(-1, *kind.shape).transpose(0, *(axis + 1 for axis in order))


def _from_polars(series: Any) -> Any:
    kind = series.dtype
    if (fields := named_parts(series)) is not None:
        return {name: _from_polars(field) for name, field in fields.items()}
    if kind.is_nested():
        lists = series.arr.to_list() if hasattr(kind, "size") else series
        lengths = lists.list.len()
        return _split(_from_polars(lists.filter(lengths > 0).explode()), lengths.to_list())
    is_number = (kind.is_integer() or kind.is_float() or str(kind) == "Boolean") and "128" not in str(kind)
    if is_number or kind.is_temporal():
        return _scattered(series.drop_nulls().to_numpy(), series.is_null().to_numpy())
    return _objects(series.to_list())


def _masked(values: NDArray[Any], nulls: NDArray[Any]) -> NDArray[Any]:
    return np.ma.MaskedArray(values, nulls) if nulls.any() else values


def _scattered(present: NDArray[Any], nulls: NDArray[Any]) -> NDArray[Any]:
    """The values that are `present`, among the nulls. The libraries would make room for NaN by rounding integers."""
    if len(present) == len(nulls):
        return present
    values = np.zeros(len(nulls), present.dtype)
    values[~nulls] = present
    return _masked(values, nulls)


def _boxed(items: list[Any]) -> NDArray[Any]:
    values = np.empty(len(items), object)
    for i, item in enumerate(items):
        values[i] = item
    return values


def _objects(items: list[Any]) -> NDArray[Any]:
    return _masked(_boxed(items), np.array([item is None for item in items], bool))


def _with_null_rows(present: NDArray[Any], nulls: NDArray[Any]) -> Any:
    rows = iter(present)
    return [None if is_gap else next(rows) for is_gap in nulls] if nulls.any() else present


def _split(values: Any, lengths: list[int | None]) -> list[Any]:
    """Values that lie end to end, as rows of these lengths."""
    rows, start = [], 0
    for length in lengths:
        rows.append(None if length is None else _part(values, slice(start, start + length)))
        start += length or 0
    return rows


def _part(values: Any, rows: slice) -> Any:
    return {name: _part(each, rows) for name, each in values.items()} if isinstance(values, dict) else values[rows]


def _end_to_end(columns: list[Any]) -> Any:
    if len(columns) == 1:
        return columns[0]
    if isinstance(columns[0], dict):
        return {name: _end_to_end([column[name] for column in columns]) for name in columns[0]}
    if any(isinstance(column, list) for column in columns):
        return [row for column in columns for row in column]
    is_plain = all(type(column) is np.ndarray for column in columns)
    return np.concatenate(columns) if is_plain else np.ma.concatenate(columns)  # type: ignore[no-untyped-call]


def _side_by_side(columns: list[Any], rows: int) -> NDArray[Any]:
    """Columns of different types become objects, as numpy's common type would round large integers."""
    arrays = [_objects(column) if isinstance(column, list) else np.asanyarray(column) for column in columns]
    if not arrays:
        return np.empty((rows, 0))
    values = [np.ma.getdata(array) for array in arrays]
    if len({array.dtype for array in values}) > 1:
        values = [_boxed(list(array)) if array.dtype.kind in "mM" else array.astype(object) for array in values]
    return _masked(np.stack(values, axis=1), np.stack([np.ma.getmaskarray(array) for array in arrays], axis=1))
