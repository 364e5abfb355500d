"""The checked cast: any Python value into an array that follows a rule, or an error that says why not.

`where` names the dataset, and the field, in messages. With ``strict=False`` values are converted
as h5py would convert them; shapes are checked either way.
"""

import ctypes
import datetime
import math
import numbers
import reprlib
import sys
from collections import deque
from collections.abc import Sequence
from typing import Any

import h5py
import numpy as np
from h5py import h5t
from numpy.typing import NDArray

from h5fast._values.rules import Rule

Shape = tuple[int, ...]

_TIMES: dict[str, tuple[type, ...]] = {
    "M": (np.datetime64, datetime.date, str, bytes, type(None)),
    "m": (np.timedelta64, datetime.timedelta, int, type(None)),
}
_MOST_AXES = 64  # numpy's
_SHORT = reprlib.Repr()
_SHORT.maxother = _SHORT.maxstring = 60


def cast(value: Any, rule: Rule, shape: Shape, strict: bool, where: str) -> NDArray[Any]:
    """`value` as a C-contiguous array of `shape` and of the rule's dtype. It may share memory."""
    if "numpy.ma" in sys.modules:  # it is slow to import, and without it nothing is masked
        if strict and _has_masked(value):
            raise ValueError(f"{where}: expected plain values, got masked ones; fill them with .filled()")
        value = value.data if isinstance(value, np.ma.MaskedArray) else value
    return np.ascontiguousarray(_CASTS[rule.kind](value, rule, shape, strict, where)).reshape(shape)


def _has_masked(value: Any) -> bool:
    if isinstance(value, np.ma.MaskedArray):
        return bool(np.ascontiguousarray(np.ma.getmask(value)).view(bool).any())
    if not isinstance(value, list | tuple | deque):
        value = np.asarray(value).flat if getattr(getattr(value, "dtype", None), "char", "") == "O" else ()
    return any(_has_masked(item) for item in value if type(item) not in (int, float, str, bytes))


def is_array_like(value: Any) -> bool:
    """Whether numpy takes `value` whole, with a type and a shape of its own."""
    return hasattr(value, "__array__") or isinstance(value, memoryview | ctypes.Array | ctypes.Structure)


def exact_array(value: Any, rule: Rule) -> NDArray[Any]:
    """`value` as an array. numpy's and pandas's guess at a type would round a large integer beside a float."""
    array = np.asanyarray(value)
    if array.dtype.kind in "fc" and rule.kind == "int" and array is not value and (np.abs(array) >= 2**53).any():
        return _as_objects(value)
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


def squeezed(shape: Shape) -> Shape:
    """`shape` without its axes of length 1."""
    return tuple(n for n in shape if n != 1)


def _wrong_kind(where: str, expected: str, value: Any, *, holds_times: bool = False) -> TypeError:
    is_time = isinstance(value, datetime.date | datetime.timedelta | np.datetime64 | np.timedelta64)
    hint = "; convert it, or make the column with h5py.opaque_dtype" if is_time and not holds_times else ""
    return TypeError(f"{where}: expected {expected}, got {type(value).__name__} {_SHORT.repr(value)}{hint}")


def _shaped(array: NDArray[Any], shape: Shape, where: str) -> NDArray[Any]:
    if array.shape != shape and squeezed(array.shape) != squeezed(shape):
        raise ValueError(f"{where}: expected shape {shape}, got shape {array.shape}")
    return array.reshape(shape)


def _is_sequence(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return isinstance(value, Sequence) and not isinstance(value, str | bytes | bytearray)


def _unwrapped(value: Any) -> Any:
    """A sequence, out of any sequences of length 1 around it."""
    for _ in range(_MOST_AXES):  # a sequence may hold itself
        if isinstance(value, np.matrix):  # whose rows are matrices again
            value = value.A
        if not (_is_sequence(value) and len(value) == 1 and _is_sequence(value[0])):
            break
        value = value[0]
    return value


def _elements(value: Any, shape: Shape, where: str) -> list[Any]:
    """The elements of nested sequences, in C order, where an element may itself be a sequence."""
    if not (axes := squeezed(shape)):
        return [value]
    value = _unwrapped(value)
    items = list(value) if _is_sequence(value) else [value]
    if len(items) != axes[0]:
        raise ValueError(f"{where}: expected shape {shape}, got a sequence of length {len(items)}")
    return [element for item in items for element in _elements(item, axes[1:], where)]


def _boxed(elements: list[Any], rule: Rule) -> NDArray[Any]:
    array = np.empty(len(elements), rule.dtype)
    for i, element in enumerate(elements):
        array[i] = element
    return array


def _convert_as_h5py(array: NDArray[Any], dtype: "np.dtype[Any]") -> NDArray[Any]:
    """HDF5's own conversion, which clamps where numpy's wraps."""
    space = np.zeros(array.size * max(array.itemsize, dtype.itemsize), "u1")
    space[: array.nbytes] = np.ascontiguousarray(array).reshape(-1).view("u1")
    h5t.convert(h5t.py_create(array.dtype), h5t.py_create(dtype), array.size, space, np.zeros_like(space))
    return space[: array.size * dtype.itemsize].view(dtype)


def _number(value: Any, rule: Rule, where: str) -> Any:
    """One element of an object array as a Python number, exactly so if the column holds integers."""
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        if value.dtype.kind in "mM":  # `item` would give a count of nanoseconds
            raise _wrong_kind(where, "a number", value)
        value = value.item()
    if hasattr(value, "__index__"):
        return value.__index__()
    if isinstance(value, complex) and (rule.kind == "complex" or value.imag == 0):
        return value if rule.kind == "complex" else value.real
    if _is_sequence(value):
        raise ValueError(f"{where}: expected a regular array, got sequences of different lengths")
    if isinstance(value, complex | str | bytes) or not hasattr(value, "__float__"):
        raise _wrong_kind(where, "a number", value)
    return value if isinstance(value, numbers.Number) else float(value)


def _from_objects(array: NDArray[Any], rule: Rule, where: str) -> NDArray[Any]:
    values = [_number(value, rule, where) for value in array.flat]
    whole = rule.kind in ("int", "bool")
    low, high = (rule.low, rule.high) if whole else (-(top := min(float(rule.high), sys.float_info.max)), top)
    for value in values:
        if isinstance(value, complex) or (not whole and (value != value or abs(value) == math.inf)):
            continue
        if value != value or not low <= value <= high or (whole and value != int(value)):
            raise _out_of_range(rule, value, where)
    wide = rule.dtype if whole else np.promote_types(rule.dtype, "f8")
    return np.array([int(value) for value in values] if whole else values, wide)


def _out_of_range(rule: Rule, value: Any, where: str) -> ValueError:
    what = "whole numbers" if rule.kind in ("int", "bool") else "finite numbers" if rule.finite else "numbers"
    got = f"an integer of {value.bit_length()} bits" if isinstance(value, int) and abs(value) > 10**40 else value
    return ValueError(f"{where}: expected {what} from {rule.low} to {rule.high} ({rule.dtype.name}), got {got}")


def _check_whole(array: NDArray[Any], rule: Rule, where: str) -> None:
    if array.dtype.kind == "f":
        broken = ~np.isfinite(array) | (array != np.trunc(array))
        if broken.any():
            raise _out_of_range(rule, array[broken][0], where)
    for extreme in (array.min(), array.max()):
        if not rule.low <= int(extreme) <= rule.high:
            raise _out_of_range(rule, extreme, where)


def _check_rounded(array: NDArray[Any], result: NDArray[Any], rule: Rule, where: str) -> None:
    if array.dtype.kind == "c":  # one part may overflow beside a NaN in the other
        _check_rounded(array.real, result.real, rule, where)
        return _check_rounded(array.imag, result.imag, rule, where)
    fits = (np.abs(result) <= rule.high) if rule.narrowed else np.isfinite(result)
    if not fits.all():
        broken = ~fits if rule.finite else ~fits & np.isfinite(array)
        if broken.any():
            raise _out_of_range(rule, array[broken][0], where)


def _numbers(value: Any, rule: Rule, shape: Shape, strict: bool, where: str) -> NDArray[Any]:
    try:
        array = np.asarray(exact_array(value, rule))
    except ValueError as error:
        if not _is_sequence(value):
            raise
        raise ValueError(f"{where}: expected shape {shape}, got an irregular sequence") from error
    array = _shaped(array, shape, where).reshape(-1)
    if not array.size or (np.can_cast(array.dtype, rule.dtype) and not rule.narrowed):
        return array.astype(rule.dtype, copy=False)
    if not strict:
        if isinstance(value, np.ndarray) and array.dtype.kind in "iuf" and rule.kind in ("int", "float"):
            return _convert_as_h5py(array, rule.dtype)
        return np.asarray(value, rule.dtype)
    if array.dtype.kind == "O":
        array = _from_objects(array, rule, where)
    if array.dtype.kind not in "biufc":
        raise _wrong_kind(where, "numbers", value)
    if array.dtype.kind == "c" and rule.kind != "complex":
        if array.imag.any():
            raise ValueError(f"{where}: expected real numbers, got {array[array.imag != 0][0]}")
        array = array.real
    if rule.kind in ("int", "bool"):
        _check_whole(array, rule, where)
        return array.astype(rule.dtype, copy=False)
    with np.errstate(over="ignore", invalid="ignore"):
        result = array.astype(rule.dtype, copy=False)
        _check_rounded(array, result, rule, where)
    return result


def _encoded(value: Any, rule: Rule, where: str) -> bytes:
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    if not isinstance(value, str):
        raise _wrong_kind(where, "a string", value)
    try:
        return value.encode(rule.encoding)
    except UnicodeEncodeError:
        hint = "; h5py.string_dtype('utf-8', ...) holds any text" if rule.encoding == "ascii" else ""
        raise ValueError(f"{where}: expected {rule.encoding} text, got {_SHORT.repr(value)}{hint}") from None


def _strings(value: Any, rule: Rule, shape: Shape, where: str) -> list[bytes]:
    if isinstance(value, bytearray | memoryview):
        value = bytes(value)
    return [_encoded(item, rule, where) for item in _shaped(np.asarray(value, object), shape, where).flat]


def _refuse_null(string: bytes, where: str) -> None:
    if b"\0" in string:
        raise ValueError(f"{where}: expected no null byte in a terminated string, got {_SHORT.repr(string)}")


def _text(value: Any, rule: Rule, shape: Shape, strict: bool, where: str) -> NDArray[Any]:
    size = rule.dtype.itemsize
    ready = isinstance(value, np.ndarray) and value.dtype.kind == "S" and value.itemsize <= size
    if ready and not rule.narrowed:
        return _shaped(value, shape, where).astype(rule.dtype, copy=False)
    strings = [string.rstrip(b"\0") for string in _strings(value, rule, shape, where)]
    for string in strings if strict else ():
        if len(string) > size:
            raise ValueError(f"{where}: expected at most {size} bytes, got {len(string)}: {_SHORT.repr(string)}")
        if rule.narrowed:
            _refuse_null(string, where)
        if rule.pad == h5t.STR_SPACEPAD and string.endswith(b" "):
            raise ValueError(f"{where}: expected no trailing space in a space-padded string, got {string!r}")
    return np.array(strings, rule.dtype)


def _vtext(value: Any, rule: Rule, shape: Shape, strict: bool, where: str) -> NDArray[Any]:
    strings = _strings(value, rule, shape, where)
    for string in strings:
        _refuse_null(string, where)
    return _boxed(strings, rule)


def _ragged(value: Any, rule: Rule, shape: Shape, strict: bool, where: str) -> NDArray[Any]:
    assert rule.item is not None
    arrays = []
    for element in _elements(value, shape, where):
        if isinstance(element, np.ndarray) and element.dtype.kind == "O" and element.size == 1:
            element = element.item()
        if isinstance(element, bytes | bytearray) and rule.item.dtype == "u1":
            element = np.frombuffer(element, "u1")
        if rule.item.kind == "record" and hasattr(element, "keys") and (names := field_names(element)):
            count = np.size(element[names[0]]) // math.prod(rule.item.fields.get(names[0], rule.item).shape)
        else:
            if not _is_sequence(element):
                element = np.atleast_1d(exact_array(element, rule.item))
            count = len(element if rule.item.kind == "record" else _unwrapped(element))
        # A copy, as the buffer holds these by reference and the caller may reuse its own.
        arrays.append(cast(element, rule.item, (count, *rule.item.shape), strict, where).copy())
    return _boxed(arrays, rule)


def _record(value: Any, rule: Rule, shape: Shape, strict: bool, where: str) -> NDArray[Any]:
    if is_array_like(value) and not hasattr(value, "keys") and not isinstance(value, np.generic):
        value = np.asarray(value)
    if isinstance(value, np.ndarray | np.void) and value.dtype.names:
        value = _shaped(np.asarray(value), shape, where)
        if value.dtype == rule.dtype and not rule.narrowed and not rule.dtype.hasobject:
            return value
    names = field_names(value)
    if names is None and squeezed(shape):
        return np.array([cast(item, rule, (), strict, where) for item in _elements(value, shape, where)], rule.dtype)
    if names is None:
        return _record(_by_name(value, rule, where), rule, shape, strict, where)
    if strict and (len(names) != len(rule.fields) or set(names) != set(rule.fields)):
        raise ValueError(f"{where}: expected the fields {list(rule.fields)}, got {names}")
    records = np.zeros(shape, rule.dtype)
    for name, member in rule.fields.items():
        if name in names:
            records[name] = cast(value[name], member, shape + member.shape, strict, f"{where}, field {name!r}")
    return records


def _by_name(value: Any, rule: Rule, where: str) -> Any:
    """One record, given by position, in a form that has names."""
    places = zip(getattr(value, "_fields", ()), rule.fields, strict=False)
    if any(name != field and name in rule.fields for name, field in places):  # a named tuple in another order
        return value._asdict()
    if not _is_sequence(value):
        raise _wrong_kind(where, f"a record of {list(rule.fields)}", value)
    if len(value) == 1 and (len(rule.fields) > 1 or isinstance(value, list)):
        if field_names(value[0]) is not None:
            return value[0]
        if isinstance(value[0], tuple) or (len(rule.fields) > 1 and _is_sequence(value[0])):
            return _by_name(value[0], rule, where)
    items = list(value)
    if len(items) != len(rule.fields):
        raise ValueError(
            f"{where}: expected the {len(rule.fields)} fields {list(rule.fields)}, got {len(items)} values"
        )
    return dict(zip(rule.fields, items, strict=True))


def _time(value: Any, rule: Rule, where: str) -> Any:
    """One element of an object array as a numpy time, in its own unit."""
    value = getattr(value, "asm8", value)  # numpy would take pandas's times for Python's, and drop the nanoseconds
    if not isinstance(value, _TIMES[rule.dtype.kind]):
        if isinstance(value, np.datetime64) and np.isnat(value):  # pandas has one NaT for both kinds
            return rule.dtype.type("NaT", np.datetime_data(rule.dtype))
        raise _wrong_kind(where, str(rule.dtype), value, holds_times=True)
    time = rule.dtype.type(value)
    if isinstance(value, str | bytes):
        wrapped = np.datetime_as_string(time, "D") != np.datetime_as_string(np.datetime64(value, "D"))
    else:
        wrapped = isinstance(value, datetime.timedelta) and time.item() != value
    if wrapped:
        raise _inexact(rule, value, where)
    return time


def _inexact(rule: Rule, value: Any, where: str) -> ValueError:
    return ValueError(f"{where}: expected values that {rule.dtype} holds exactly, got {_SHORT.repr(value)}")


def _one_by_one(items: Any, rule: Rule, strict: bool, where: str) -> NDArray[Any]:
    """numpy would first bring the items to one unit or length, and could change them in that."""
    arrays = [cast(item, rule, np.shape(item), strict, where).reshape(-1) for item in items]
    return np.concatenate(arrays).astype(rule.dtype) if arrays else np.empty(0, rule.dtype)


def _times(value: Any, rule: Rule, shape: Shape, strict: bool, where: str) -> NDArray[Any]:
    array = _shaped(np.asarray(value), shape, where)
    if isinstance(value, list | tuple):
        return _one_by_one(value, rule, strict, where)
    if array.dtype.kind == "O":
        return _one_by_one([_time(each, rule, where) for each in array.flat], rule, strict, where)
    if array.dtype.kind != rule.dtype.kind:
        raise _wrong_kind(where, str(rule.dtype), value, holds_times=True)
    result = array.astype(rule.dtype)
    if strict and result.astype(array.dtype).tobytes() != array.tobytes():
        raise _inexact(rule, value, where)
    return result


def _opaque(value: Any, rule: Rule, shape: Shape, strict: bool, where: str) -> NDArray[Any]:
    array = _shaped(np.asarray(value), shape, where)
    if isinstance(value, list | tuple):
        return _one_by_one(value, rule, strict, where)
    if array.dtype.kind not in "SV" or array.itemsize != rule.dtype.itemsize:
        raise _wrong_kind(where, str(rule.dtype), value)
    return np.ascontiguousarray(array).view(rule.dtype)


def _references(value: Any, rule: Rule, shape: Shape, strict: bool, where: str) -> NDArray[Any]:
    kind = h5py.check_ref_dtype(rule.dtype)
    references = list(_shaped(np.asarray(value, object), shape, where).flat)
    for reference in references:
        if type(reference) is not kind:
            raise _wrong_kind(where, f"an h5py.{kind.__name__}", reference)
    return _boxed(references, rule)


_CASTS = {
    "int": _numbers,
    "bool": _numbers,
    "float": _numbers,
    "complex": _numbers,
    "text": _text,
    "vtext": _vtext,
    "ragged": _ragged,
    "record": _record,
    "time": _times,
    "opaque": _opaque,
    "ref": _references,
}
