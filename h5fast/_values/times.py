"""The times of numpy, Python and pandas, into one numpy unit or into a dataset's counts, without change."""

import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from h5fast._values.refusals import SHORT, TIME_TYPES, Shape, shaped, wrong_kind
from h5fast._values.rules import Clock

_TAKEN: dict[str, tuple[type, ...]] = {
    "M": (np.datetime64, datetime.date, str, bytes, type(None)),
    "m": (np.timedelta64, datetime.timedelta, int, type(None)),
}
NAT = -(2**63)


def holds_times(value: Any) -> bool:
    """Whether there is a time anywhere in `value`, an array or nested lists."""
    if isinstance(value, np.ndarray):
        return any(map(holds_times, value.flat)) if value.dtype.kind == "O" else value.dtype.kind in "mM"
    return any(map(holds_times, value)) if isinstance(value, list | tuple) else isinstance(value, TIME_TYPES)


def counts_of(value: Any, clock: Clock, shape: Shape, strict: bool, where: str) -> NDArray[Any]:
    """Times as the integers that stand for them. NaT is the lowest, as in numpy and xarray."""
    times = cast_times(value, clock.dtype, shape, strict, where, takes_integers=False).reshape(-1)
    if clock.earliest is not None and (times.astype("M8[D]") < clock.earliest).any():
        raise ValueError(f"{where}: expected times from {clock.earliest} on, where its calendar is Gregorian")
    counts = times.view("i8")
    if not clock.epoch:
        return counts
    return np.array([count if count == NAT else count - clock.epoch for count in counts.tolist()], object)


def cast_times(
    value: Any, dtype: "np.dtype[Any]", shape: Shape, strict: bool, where: str, takes_integers: bool = True
) -> NDArray[Any]:
    """`value` as times of `dtype`. With `takes_integers`, an int is a duration in that unit, as it is to numpy."""
    array = shaped(np.asarray(value, object if isinstance(value, list | tuple) else None), shape, where)
    if isinstance(value, list | tuple):  # numpy would bring the items to one unit first, and could wrap them in that
        items = list(value)
    elif array.dtype.kind == "O":
        items = [_numpy_time(each, dtype, where, takes_integers) for each in array.flat]
    elif array.dtype.kind == dtype.kind:
        return _in_unit(array, dtype, strict, where)
    elif isinstance(value, np.datetime64 | np.timedelta64) and np.isnat(value):
        return np.full(shape, "NaT", dtype)
    else:
        raise wrong_kind(where, str(dtype), value, holds_times=True)
    parts = [cast_times(item, dtype, _shape_of(item), strict, where, takes_integers).reshape(-1) for item in items]
    times = np.concatenate(parts).astype(dtype) if parts else np.empty(0, dtype)
    if times.size != array.size:
        raise ValueError(f"{where}: expected shape {shape}, got an irregular sequence")
    return times


def _shape_of(item: Any) -> Shape:
    return np.asarray(item, object).shape if isinstance(item, list | tuple) else np.shape(item)


def _in_unit(array: NDArray[Any], dtype: "np.dtype[Any]", strict: bool, where: str) -> NDArray[Any]:
    if array.dtype == dtype:
        return array
    try:
        result = array.astype(dtype)
        changed = result.astype(array.dtype).astype("i8") != array.astype("i8")
    except OverflowError:
        raise _inexact(dtype, array, where) from None
    # numpy takes a month or a year for its average length.
    if dtype.kind == "m" and (np.datetime_data(dtype)[0] in "YM") != (np.datetime_data(array.dtype)[0] in "YM"):
        changed = ~np.isnat(array) & (array.astype("i8") != 0)
    if strict and changed.any():
        raise _inexact(dtype, array[changed][0], where)
    return result


def _numpy_time(value: Any, dtype: "np.dtype[Any]", where: str, takes_integers: bool) -> Any:
    """One element of an object array as a numpy time, in its own unit."""
    value = getattr(value, "asm8", value)  # numpy would take pandas's times for Python's, and drop the nanoseconds
    if not isinstance(value, _TAKEN[dtype.kind]) or (isinstance(value, int) and not takes_integers):
        if isinstance(value, np.datetime64) and np.isnat(value):  # pandas has one NaT for both kinds
            return dtype.type("NaT", np.datetime_data(dtype))
        raise wrong_kind(where, str(dtype), value, holds_times=True)
    if isinstance(value, datetime.datetime) and (offset := value.utcoffset()) is not None:
        return np.datetime64(value.replace(tzinfo=None)) - np.timedelta64(offset)
    try:
        time = dtype.type(value)
    except OverflowError:
        raise _inexact(dtype, value, where) from None
    if isinstance(value, str | bytes):
        wrapped = np.datetime_as_string(time, "D") != np.datetime_as_string(np.datetime64(value, "D"))
    else:
        wrapped = isinstance(value, datetime.timedelta) and time.item() != value
    if wrapped:
        raise _inexact(dtype, value, where)
    return time


def _inexact(dtype: "np.dtype[Any]", value: Any, where: str) -> ValueError:
    unit = f"{dtype.char}8[{np.datetime_data(dtype)[0]}]"
    return ValueError(
        f"{where}: expected values that {dtype} holds exactly, got {SHORT.repr(value)}, "
        f"which its unit would round or which is out of its range; round it yourself, as with np.array(value, "
        f"'{unit}'), or give the column a finer unit, such as '{dtype.char}8[us]' for Python's times"
    )
