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

from h5fast._values.frames import (
    column_values,
    is_arrow_scalar,
    is_columnar,
    is_null,
    is_pandas_gap,
    named_parts,
    refuse_described_index,
    scalar_value,
)
from h5fast._values.nulls import has_nulls, with_nulls_for
from h5fast._values.refusals import SHORT, wrong_kind
from h5fast._values.rules import Rule

MOST_AXES = 64  # numpy's

_SCALARS = frozenset({bool, int, float, complex, str, bytes, *np.sctypeDict.values()})
_TEXTS = frozenset({str, bytes, np.str_, np.bytes_})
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
    """Whether `value` is one masked element or, where `rule` has a place for gaps, a null."""
    if is_masked_scalar(value):
        return True
    return rule.missing is not None and (is_null(value) or (rule.kind == "text" and is_pandas_gap(value)))


def is_masked_scalar(value: Any) -> bool:
    return is_masked_array(value) and not value.ndim and value.mask.dtype == bool and bool(value.mask)


def byte_view(value: Any) -> memoryview | None:
    """The memory of an object that is plain bytes, such as an mmap, and not an array of small numbers."""
    if is_array_like(value) or isinstance(value, stdlib_array.array) or is_arrow_scalar(value):
        return value if isinstance(value, memoryview) and value.format in ("B", "c") else None
    view = _buffer(value)
    return view if view is not None and view.format in ("B", "b", "c") else None


def _buffer(value: Any) -> memoryview | None:
    try:
        return memoryview(value)
    except TypeError:
        return None


def exact_array(value: Any, rule: Rule) -> NDArray[Any]:
    """`value` as an array. numpy's guess at a type would round a large integer beside a float."""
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
    return np.asarray(value, object)


def field_names(value: Any) -> list[Any] | None:
    """The names in a mapping, a DataFrame or a structured array; None for anything else."""
    if names := getattr(getattr(value, "dtype", None), "names", None):
        return list(names)
    return list(value.keys()) if hasattr(value, "keys") else None


def as_mapping(value: Any) -> Any:
    """A dataclass, or a frame or struct of Arrow or polars, as a dict of its parts. Anything else as it is."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type) and not is_array_like(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    parts = named_parts(value)
    return value if parts is None else parts


def unwrap(value: Any, rule: Rule, strict: bool, where: str) -> Any:
    """`value` out of its outermost wrapper: an array, masked if need be, where it stands for one."""
    if type(value) in _UNWRAPPED:
        return value
    by_name = (rule.item or rule).kind == "record"
    if is_arrow_scalar(value):
        return with_nulls_for(rule, scalar_value(value), where)
    if is_columnar(value) and not (by_name and hasattr(value, "keys")):
        return _from_columnar(value, rule, strict, where)
    if not is_array_like(value) and not isinstance(value, _FLAT):
        if hasattr(value, "__dlpack__"):
            return _from_dlpack(value, where)
        if (view := _buffer(value)) is not None:
            return view
    if by_name:
        value = as_mapping(value)
    if not strict and rule.missing is None and not isinstance(value, np.ndarray):
        # h5py converts an ndarray in one way, and all else in another. So the wrapper stays, unless it hides a mask.
        inner = _from_array_like(value, rule, strict, where)
        return inner if is_masked_array(inner) else value
    return _from_array_like(value, rule, strict, where)


def _from_array_like(value: Any, rule: Rule, strict: bool, where: str) -> Any:
    by_name = (rule.item or rule).kind == "record"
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
    if not strict and hasattr(type(value), "magnitude"):
        return value
    if isinstance(value, _FLAT) or not hasattr(value, "__array__") or (by_name and hasattr(value, "keys")):
        return value
    if hasattr(value, "__dask_graph__") and value.__dask_graph__() is not None:
        return unwrap(value.compute(), rule, strict, where)
    return unwrap(exact_array(value, rule), rule, strict, where)


def _from_dlpack(value: Any, where: str) -> NDArray[Any]:
    try:
        return np.from_dlpack(value)
    except (BufferError, RuntimeError) as error:
        raise TypeError(
            f"{where}: expected a tensor on the CPU, of a type that numpy has, got a {type(value).__name__}: {error}"
        ) from error


def _from_columnar(value: Any, rule: Rule, strict: bool, where: str) -> Any:
    """A column or a frame of pandas, Arrow or polars. A frame gives records by name, or else rows of values."""
    element = rule.item or rule
    if element.kind == "record" and (parts := named_parts(value)) is not None:
        refuse_described_index(value, element.fields)
        return with_nulls_for(rule, {name: column_values(part, True) for name, part in parts.items()}, where)
    if strict:
        _refuse_quantity(value, where)
    values = column_values(value, nan_is_value=element.kind in ("float", "complex"))
    is_as_h5py = not strict and rule.missing is None and rule.kind in ("int", "float") and not rule.ragged
    if is_as_h5py and type(values) is np.ndarray and values.dtype.kind in "biuf":
        return value  # which h5py has numpy convert, and not HDF5
    return with_nulls_for(rule, values, where) if has_nulls(values) else values


def _refuse_quantity(value: Any, where: str) -> None:
    """Refuse a value with a physical unit. pint and quantities have `magnitude`; astropy and unyt `to_value`."""
    if any(hasattr(type(value), name) for name in ("magnitude", "to_value", "quantity")):
        unit = getattr(value, "units" if hasattr(value, "units") else "unit", None)
    else:
        unit = getattr(getattr(value, "dtype", None), "units", None)  # pint's, in pandas
    if unit is not None and str(unit) not in _NO_UNIT:
        raise TypeError(
            f"{where}: expected plain numbers, got a quantity in {unit}, {SHORT.repr(value)}; "
            "convert it to the column's unit, and give its magnitude"
        )


def _are_present(items: Any, rule: Rule) -> bool:
    """Whether all `items` are scalars of types that cannot stand for a gap."""
    return (_TEXTS if rule.kind == "text" else _SCALARS).issuperset(map(type, items))


def unwrap_all(value: Any, rule: Rule, strict: bool, where: str, depth: int = 0) -> tuple[Any, bool]:
    """`value` as arrays, lists and scalars, and whether it has gaps. Not for records, which may be mappings."""
    value = unwrap(value, rule, strict, where)
    if depth > MOST_AXES:
        raise ValueError(f"{where}: expected the shape of a row, got sequences nested more than {MOST_AXES} deep")
    if isinstance(value, np.ndarray):
        masked = is_masked_array(value) and not value.dtype.names and bool(np.ma.getmask(value).any())
        has_gaps = masked
        if value.dtype.kind != "O" or _are_present(value.flat, rule):
            return value, has_gaps
        data = np.array(value).reshape(-1)
        for i in np.flatnonzero(~np.ma.getmask(value)) if masked else range(data.size):
            data[i], is_missing = unwrap_all(data[i], rule, strict, where, depth + 1)
            has_gaps |= is_missing
        data = data.reshape(value.shape)
        return (np.ma.MaskedArray(data, np.ma.getmask(value)) if masked else data), has_gaps
    if isinstance(value, _FLAT) or is_array_like(value):
        return value, isinstance(value, np.floating) and is_gap(value, rule)
    if isinstance(value, Mapping) or hasattr(value, "keys"):
        raise wrong_kind(where, "values in order", value)
    if not (hasattr(type(value), "__len__") and hasattr(type(value), "__getitem__")):
        return value, is_gap(value, rule)
    items = list(value)
    if _are_present(items, rule):
        return items, False
    parts = [unwrap_all(item, rule, strict, where, depth + 1) for item in items]
    return [item for item, _ in parts], any(has_gaps for _, has_gaps in parts)
