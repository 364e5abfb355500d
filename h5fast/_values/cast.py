"""The checked cast: any Python value into an array that follows a rule, or an error that says why not.

`where` names the dataset, and the field, in messages. With ``strict=False`` values are converted
as h5py would convert them; shapes are checked, and gaps are kept or refused, either way.
"""

import math
import numbers
import sys
from collections.abc import Callable, Sequence
from typing import Any

import h5py
import numpy as np
from h5py import h5t
from numpy.typing import NDArray

from h5fast._values.frames import with_labels
from h5fast._values.refusals import SHORT, Shape, no_place_for_gaps, shaped, squeezed, wrong_kind
from h5fast._values.rules import Rule
from h5fast._values.times import cast_times, counts_of, holds_times
from h5fast._values.wrappers import (
    MOST_AXES,
    exact_array,
    field_names,
    is_array_like,
    is_gap,
    is_masked_array,
    unwrap,
    unwrap_all,
)


def cast(value: Any, rule: Rule, shape: Shape, strict: bool, where: str) -> NDArray[Any]:
    """`value` as a C-contiguous array of `shape` and of the rule's dtype. It may share memory."""
    if rule.kind in ("record", "vlen"):  # their parts come here again
        value = unwrap(value, rule, strict, where)
        has_gaps = is_gap(value, rule)
    else:
        value, has_gaps = unwrap_all(value, rule, strict, where)
    convert = _with_gaps if has_gaps else _CASTS[rule.kind]
    return np.ascontiguousarray(convert(value, rule, shape, strict, where)).reshape(shape)


def missing_values(rule: Rule, shape: Shape, where: str) -> NDArray[Any]:
    """An array of `shape` that is all gaps."""
    if rule.missing is None:
        raise no_place_for_gaps(where)
    return np.frombuffer(bytearray(rule.missing) * math.prod(shape), rule.dtype).reshape(shape)


def _with_gaps(value: Any, rule: Rule, shape: Shape, strict: bool, where: str) -> NDArray[Any]:
    if is_gap(value, rule):
        return missing_values(rule, shape, where)
    if not isinstance(value, np.ndarray):
        axes = shape if len(value) == 1 else squeezed(shape)[1:]
        if len(value) != 1 and squeezed(shape)[:1] != (len(value),):
            raise ValueError(f"{where}: expected shape {shape}, got a sequence of length {len(value)}")
        parts = [cast(item, rule, axes, strict, where).tobytes() for item in value] if rule.missing else []
        return np.frombuffer(b"".join(parts), rule.dtype) if parts else missing_values(rule, shape, where)
    data = shaped(np.asarray(np.ma.getdata(value)), shape, where).reshape(-1)
    gaps = np.ma.getmaskarray(value).reshape(-1)
    if data.dtype.kind == "O":
        gaps = gaps | [is_gap(item, rule) for item in data]
    result, given = missing_values(rule, data.shape, where), data[~gaps]
    if given.size:
        result[~gaps] = _CASTS[rule.kind](given, rule, given.shape, strict, where).reshape(-1)
    return result


def _is_sequence(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return isinstance(value, Sequence) and not isinstance(value, str | bytes | bytearray)


def _innermost(value: Any) -> Any:
    """A sequence, out of any sequences of length 1 around it."""
    for _ in range(MOST_AXES):  # a sequence may hold itself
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
    value = _innermost(value)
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
            raise wrong_kind(where, "a number", value)
        value = value.item()
    if hasattr(value, "__index__"):
        return value.__index__()
    if isinstance(value, complex) and (rule.kind == "complex" or value.imag == 0):
        return value if rule.kind == "complex" else value.real
    if _is_sequence(value):
        raise ValueError(f"{where}: expected a regular array, got sequences of different lengths")
    if isinstance(value, complex | str | bytes) or not hasattr(value, "__float__"):
        raise wrong_kind(where, "a number", value)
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
    if rule.clock and (not rule.clock.takes_counts or holds_times(value)):
        value, strict = counts_of(value, rule.clock, shape, strict, where), True
    try:
        array = np.asarray(exact_array(value, rule))
    except ValueError as error:
        if not _is_sequence(value):
            raise
        raise ValueError(f"{where}: expected shape {shape}, got an irregular sequence") from error
    array = shaped(array, shape, where).reshape(-1)
    if not array.size or (np.can_cast(array.dtype, rule.dtype) and not rule.narrowed):
        return array.astype(rule.dtype, copy=False)
    if not strict:
        if isinstance(value, np.ndarray) and array.dtype.kind in "iuf" and rule.kind in ("int", "float"):
            return _convert_as_h5py(array, rule.dtype)
        if array.dtype.kind == "O" and rule.kind == "bool" and any(each is None for each in array):
            raise no_place_for_gaps(where)  # numpy would take it for False
        return np.asarray(value, rule.dtype)
    if array.dtype.kind == "O":
        array = _from_objects(array, rule, where)
    if array.dtype.kind not in "biufc":
        raise wrong_kind(where, "numbers", value)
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
        raise wrong_kind(where, "a string", value)
    try:
        return value.encode(rule.encoding)
    except UnicodeEncodeError:
        hint = "; h5py.string_dtype('utf-8', ...) holds any text" if rule.encoding == "ascii" else ""
        raise ValueError(f"{where}: expected {rule.encoding} text, got {SHORT.repr(value)}{hint}") from None


def _strings(value: Any, rule: Rule, shape: Shape, where: str) -> list[bytes]:
    if isinstance(value, bytearray | memoryview):
        value = bytes(value)
    return [_encoded(item, rule, where) for item in shaped(np.asarray(value, object), shape, where).flat]


def _refuse_null(string: bytes, where: str) -> None:
    if b"\0" in string:
        raise ValueError(f"{where}: expected no null byte in a terminated string, got {SHORT.repr(string)}")


def _text(value: Any, rule: Rule, shape: Shape, strict: bool, where: str) -> NDArray[Any]:
    size = rule.dtype.itemsize - rule.needs_terminator
    ready = isinstance(value, np.ndarray) and value.dtype.kind == "S" and value.itemsize <= size
    if ready and not rule.narrowed:
        return shaped(value, shape, where).astype(rule.dtype, copy=False)
    strings = [string.rstrip(b"\0") for string in _strings(value, rule, shape, where)]
    for string in strings if strict else ():
        if len(string) > size:
            raise ValueError(f"{where}: expected at most {size} bytes, got {len(string)}: {SHORT.repr(string)}")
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


def _vlen(value: Any, rule: Rule, shape: Shape, strict: bool, where: str) -> NDArray[Any]:
    assert rule.item is not None
    arrays = []
    for element in _elements(value, shape, where):
        if isinstance(element, np.ndarray) and element.dtype.kind == "O" and element.size == 1:
            element = element.item()
        element = unwrap(element, rule.item, strict, where)
        if isinstance(element, bytes | bytearray) and rule.item.dtype == "u1":
            element = np.frombuffer(element, "u1")
        if rule.item.kind == "record" and hasattr(element, "keys") and (names := field_names(element)):
            count = np.size(element[names[0]]) // math.prod(rule.item.fields.get(names[0], rule.item).shape)
        else:
            if not _is_sequence(element):
                element = np.atleast_1d(exact_array(element, rule.item))
            count = len(element if rule.item.kind == "record" else _innermost(element))
        # A copy, as the buffer holds these by reference and the caller may reuse its own.
        arrays.append(cast(element, rule.item, (count, *rule.item.shape), strict, where).copy())
    return _boxed(arrays, rule)


def _record(value: Any, rule: Rule, shape: Shape, strict: bool, where: str) -> NDArray[Any]:
    if is_array_like(value) and not hasattr(value, "keys") and not isinstance(value, np.generic):
        value = np.asanyarray(value)
    if isinstance(value, np.ndarray | np.void) and value.dtype.names:
        mask = np.ma.getmaskarray(value).reshape(-1) if is_masked_array(value) else None
        value = shaped(np.asarray(value), shape, where)
        if mask is not None:  # each field has its own
            value = np.ma.MaskedArray(value, mask.reshape(shape))
        elif value.dtype == rule.dtype and not rule.narrowed and not rule.dtype.hasobject:
            return value
    value = with_labels(value, rule.fields)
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
        elif member.missing is not None:
            records[name] = missing_values(member, shape + member.shape, where)
    return records


def _by_name(value: Any, rule: Rule, where: str) -> Any:
    """One record, given by position, in a form that has names."""
    places = zip(getattr(value, "_fields", ()), rule.fields, strict=False)
    if any(name != field and name in rule.fields for name, field in places):  # a named tuple in another order
        return value._asdict()
    if not _is_sequence(value):
        raise wrong_kind(where, f"a record of {list(rule.fields)}", value)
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


def _opaque(value: Any, rule: Rule, shape: Shape, strict: bool, where: str) -> NDArray[Any]:
    array = shaped(np.asarray(value), shape, where)
    if isinstance(value, list | tuple) and value:  # numpy has padded its items to one length
        return np.concatenate([_opaque(item, rule, np.shape(item), strict, where).reshape(-1) for item in value])
    if array.dtype.kind not in "SV" or array.itemsize != rule.dtype.itemsize:
        raise wrong_kind(where, str(rule.dtype), value)
    return np.ascontiguousarray(array).view(rule.dtype)


def _references(value: Any, rule: Rule, shape: Shape, strict: bool, where: str) -> NDArray[Any]:
    kind = h5py.check_ref_dtype(rule.dtype)
    references = list(shaped(np.asarray(value, object), shape, where).flat)
    for reference in references:
        if type(reference) is not kind:
            raise wrong_kind(where, f"an h5py.{kind.__name__}", reference)
    return _boxed(references, rule)


_CASTS: dict[str, Callable[[Any, Rule, Shape, bool, str], NDArray[Any]]] = {
    "int": _numbers,
    "bool": _numbers,
    "float": _numbers,
    "complex": _numbers,
    "text": _text,
    "vtext": _vtext,
    "vlen": _vlen,
    "record": _record,
    "time": lambda value, rule, *rest: cast_times(value, rule.dtype, *rest),
    "opaque": _opaque,
    "ref": _references,
}
