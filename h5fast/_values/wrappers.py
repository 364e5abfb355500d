"""Takes values out of other libraries' wrappers, with no mask or unit lost on the way. It imports none of them.

numpy would do most of this unasked, but it drops masks and units, and reads a mapping as its keys.
"""

import array as stdlib_array
import ctypes
import dataclasses
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from h5fast._values.frames import column_values, frame_columns, is_arrow, is_polars
from h5fast._values.refusals import SHORT, wrong_kind
from h5fast._values.rules import Rule

MOST_AXES = 64  # numpy's

_SCALARS = frozenset({bool, int, float, complex, str, bytes, *np.sctypeDict.values()})
_UNWRAPPED = _SCALARS | {np.ndarray, list, tuple, dict, type(None)}
_FLAT = (str, bytes, bytearray, memoryview, range, stdlib_array.array, ctypes.Array, np.generic)
_NO_UNIT = ("", "dimensionless", "1.0 dimensionless")


def is_array_like(value: Any) -> bool:
    """Whether numpy takes `value` whole, with a type and a shape of its own."""
    return (
        hasattr(value, "__array__")
        or hasattr(value, "__array_interface__")
        or isinstance(value, memoryview | ctypes.Array | ctypes.Structure)
    )


def is_masked_array(value: Any) -> bool:
    """numpy.ma is slow to import, and without it nothing is masked."""
    return "numpy.ma" in sys.modules and isinstance(value, np.ma.MaskedArray)


def is_gap(value: Any, rule: Rule) -> bool:
    """Whether `value` is one masked element or, where `rule` has a place for gaps, None or pandas's NA."""
    return is_masked_scalar(value) or (rule.missing is not None and is_null(value))


def is_masked_scalar(value: Any) -> bool:
    return is_masked_array(value) and not value.ndim and value.mask.dtype == bool and bool(value.mask)


def is_null(value: Any) -> bool:
    return value is None or value is getattr(sys.modules.get("pandas"), "NA", None)


def byte_view(value: Any) -> memoryview | None:
    """The memory of an object that is plain bytes, such as an mmap, and not an array of small numbers."""
    if is_array_like(value) or isinstance(value, stdlib_array.array):
        return value if isinstance(value, memoryview) and value.format in ("B", "c") else None
    view = _buffer(value)
    return view if view is not None and view.format in ("B", "b", "c") else None


def _buffer(value: Any) -> memoryview | None:
    try:
        return memoryview(value)
    except TypeError:
        return None


def exact_array(value: Any, rule: Rule) -> NDArray[Any]:
    """`value` as an array. numpy's and pandas's guess at a type would round a large integer beside a float."""
    array = np.asanyarray(value)
    if (
        array.dtype.kind in "fc"
        and (rule.item or rule).kind == "int"
        and type(array) is np.ndarray
        and array is not value
    ):
        return _as_objects(value) if (np.abs(array) >= 2**53).any() else array
    return array


def _as_objects(value: Any) -> NDArray[Any]:
    if isinstance(value, list | tuple) and np.ndim(value[0]):
        return np.array([_as_objects(item) for item in value], object)
    return value.to_numpy(object) if hasattr(value, "iloc") else np.asarray(value, object)


def field_names(value: Any) -> list[Any] | None:
    """The names in a mapping, a DataFrame or a structured array; None for anything else."""
    if names := getattr(getattr(value, "dtype", None), "names", None):
        return list(names)
    return list(value.keys()) if hasattr(value, "keys") else None


def as_mapping(value: Any) -> Any:
    """A dataclass, an Arrow table or a polars frame as a dict of its parts. Anything else as it is."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type) and not is_array_like(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    columns = frame_columns(value)
    return value if columns is None else columns


def unwrap(value: Any, rule: Rule, strict: bool, where: str) -> Any:
    """`value` out of its outermost wrapper: an array, masked if need be, where it stands for one."""
    if type(value) in _UNWRAPPED:
        return value
    if not is_array_like(value) and not isinstance(value, _FLAT):
        if hasattr(value, "__dlpack__") and not is_arrow(value):
            return _from_dlpack(value, where)
        if (view := _buffer(value)) is not None:
            return view
    by_name = (rule.item or rule).kind == "record"
    if by_name:
        value = as_mapping(value)
    if not strict and rule.missing is None:  # h5py converts an ndarray in one way, and all else in another
        return value
    if is_arrow(value) or is_polars(value):
        return _from_columnar(value, rule)
    if hasattr(type(value), "variable") or hasattr(type(value), "to_index_variable"):  # xarray's arrays
        return unwrap(value.data, rule, strict, where)
    if strict:
        _refuse_quantity(value, where)
        if hasattr(type(value), "magnitude") and hasattr(value, "units"):  # a quantity with no unit
            return unwrap(value.magnitude, rule, strict, where)
    if isinstance(value, np.ndarray):
        if hasattr(value, "unmasked") and hasattr(value, "mask"):  # astropy's
            return np.ma.MaskedArray(value.unmasked, value.mask)
        return value
    if isinstance(value, _FLAT) or not hasattr(value, "__array__") or (by_name and hasattr(value, "keys")):
        return value
    if hasattr(value, "__dask_graph__") and value.__dask_graph__() is not None:
        return unwrap(value.compute(), rule, strict, where)
    if rule.missing is not None and hasattr(value, "isna") and not isinstance(getattr(value, "dtype", 0), np.dtype):
        return _from_nullable(value)
    if getattr(getattr(value, "dtype", None), "tz", None) and (rule.clock or rule.kind == "time"):
        return value.to_numpy(value.dtype.base)  # in UTC, with no Python object for each time
    return unwrap(exact_array(value, rule), rule, strict, where)


def _from_dlpack(value: Any, where: str) -> NDArray[Any]:
    try:
        return np.from_dlpack(value)
    except (BufferError, RuntimeError) as error:
        raise TypeError(
            f"{where}: expected a tensor on the CPU, of a type that numpy has, got a {type(value).__name__}: {error}"
        ) from error


def _from_columnar(value: Any, rule: Rule) -> Any:
    """An array or a scalar of Arrow or polars, or one of their tables as rows of numbers."""
    if hasattr(value, "as_py"):
        return value.as_py()
    if (columns := frame_columns(value)) is not None:
        arrays = [np.ma.asanyarray(column) for column in columns.values()]
        mixed = len({array.dtype for array in arrays}) > 1
        values = np.ma.stack([array.astype(object) if mixed else array for array in arrays], axis=1)
    else:
        values = column_values(value) if hasattr(value, "null_count") else value
    if is_masked_array(values) and rule.missing is None and rule.kind in ("float", "complex"):
        return np.asarray(value)  # these libraries' own choice, as it is pandas's: a null becomes NaN
    return values


def _from_nullable(value: Any) -> NDArray[Any]:
    """A DataFrame, or an array of one of pandas's own types, whose gaps numpy would turn into NaN."""
    if hasattr(value, "columns"):
        columns = [value.iloc[:, i] for i in range(value.shape[1])]
        gaps = np.transpose([each.isna() & (not isinstance(each.dtype, np.dtype)) for each in columns])
        return np.ma.MaskedArray(value.to_numpy(object), gaps)
    dtype = getattr(value.dtype, "numpy_dtype", np.dtype(object))
    data = value.to_numpy(dtype, na_value=dtype.type(0)) if dtype.kind in "biuf" else value.to_numpy(object)
    return np.ma.MaskedArray(data, np.asarray(value.isna()))


def _refuse_quantity(value: Any, where: str) -> None:
    """Know pint's and quantities' by `magnitude`, astropy's and unyt's by `to_value`, and an astropy Column."""
    if any(hasattr(type(value), name) for name in ("magnitude", "to_value", "quantity")):
        unit = getattr(value, "units" if hasattr(value, "units") else "unit", None)
    else:
        unit = getattr(getattr(value, "dtype", None), "units", None)  # pint's, in pandas
    if unit is not None and str(unit) not in _NO_UNIT:
        raise TypeError(
            f"{where}: expected plain numbers, got a quantity in {unit}, {SHORT.repr(value)}; "
            "convert it to the column's unit, and give its magnitude"
        )


def unwrap_all(value: Any, rule: Rule, strict: bool, where: str, depth: int = 0) -> tuple[Any, bool]:
    """`value` as arrays, lists and scalars, and whether it has gaps. Not for records, which may be mappings."""
    value = unwrap(value, rule, strict, where)
    if depth > MOST_AXES:
        raise ValueError(f"{where}: expected the shape of a row, got sequences nested more than {MOST_AXES} deep")
    if isinstance(value, np.ndarray):
        masked = is_masked_array(value) and not value.dtype.names and bool(np.ma.getmask(value).any())
        has_gaps = masked and (strict or rule.missing is not None)
        if value.dtype.kind != "O" or _SCALARS.issuperset(map(type, value.flat)):
            return value, has_gaps
        data = np.array(value).reshape(-1)
        for i in np.flatnonzero(~np.ma.getmask(value)) if masked else range(data.size):
            data[i], is_missing = unwrap_all(data[i], rule, strict, where, depth + 1)
            has_gaps |= is_missing
        data = data.reshape(value.shape)
        return (np.ma.MaskedArray(data, np.ma.getmask(value)) if masked else data), has_gaps
    if isinstance(value, _FLAT) or is_array_like(value):
        return value, False
    if isinstance(value, Mapping) or hasattr(value, "keys"):
        raise wrong_kind(where, "values in order", value)
    if not (hasattr(type(value), "__len__") and hasattr(type(value), "__getitem__")):
        return value, is_gap(value, rule)
    items = list(value)
    if _SCALARS.issuperset(map(type, items)):
        return items, False
    parts = [unwrap_all(item, rule, strict, where, depth + 1) for item in items]
    return [item for item, _ in parts], any(has_gaps for _, has_gaps in parts)
