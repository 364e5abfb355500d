"""The attributes of the CF conventions that say how a dataset stores gaps and times."""

import re
from dataclasses import replace
from typing import Any

import h5py
import numpy as np
from h5py import h5a
from numpy.typing import NDArray

from h5fast._values.cast import cast
from h5fast._values.rules import Clock, Rule, with_missing
from h5fast._values.times import NAT, cast_times

FILL_VALUE = "_FillValue"
# CF's attributes alone do not tell a column of times from one of numbers to which its user gave a unit.
TIME_TYPE = "h5fast_dtype"
# xarray cannot open a file with a `_FillValue` that is a record, complex or opaque, so those have this in its place.
OTHER_FILL_VALUE = "h5fast_missing"

TIME_UNITS = {
    "D": "days",
    "h": "hours",
    "m": "minutes",
    "s": "seconds",
    "ms": "milliseconds",
    "us": "microseconds",
    "ns": "nanoseconds",
    "ps": "picoseconds",
    "fs": "femtoseconds",
    "as": "attoseconds",
}
_FINER_THAN_CF = ("ps", "fs", "as")
_UNIT_CODES = {name: code for code, name in TIME_UNITS.items()}
_UNITS = re.compile(r"(\w+)(?: since (\d{4}-\d\d-\d\d(?:[ T][\d:.]+)?) ?(?:Z|UTC|\+00:00)?)?")
_GREGORIAN_REFORM = np.datetime64("1582-10-15")


def time_attributes(dtype: "np.dtype[Any]") -> dict[str, str]:
    """The attributes of a dataset that stores times of `dtype` as 64-bit counts."""
    code = np.datetime_data(dtype)[0]
    if code in _FINER_THAN_CF:  # xarray cannot open a file that calls these times, so they are only counts to it
        return {"units": TIME_UNITS[code], TIME_TYPE: dtype.name}
    if dtype.kind == "M":
        epoch = f"{TIME_UNITS[code]} since 1970-01-01"
        return {"units": epoch, "calendar": "proleptic_gregorian", TIME_TYPE: dtype.name}
    # xarray decodes durations only where `dtype` names one of its own resolutions.
    resolution = "s" if code in ("D", "h", "m") else code
    return {"units": TIME_UNITS[code], "dtype": f"timedelta64[{resolution}]", TIME_TYPE: dtype.name}


def fill_attribute(dtype: "np.dtype[Any]") -> str:
    """The attribute that holds `missing` in a new dataset of `dtype`."""
    return OTHER_FILL_VALUE if dtype.kind in "Vc" else FILL_VALUE


def stated_missing(dataset: h5py.Dataset) -> Any:
    """The value that the attributes of `dataset` give for a gap, or None."""
    fill = _attribute(dataset, FILL_VALUE)
    return _attribute(dataset, OTHER_FILL_VALUE) if fill is None else fill


def has_text(dtype: "np.dtype[Any]") -> bool:
    """netCDF crashes on a fill value for fixed text, so `missing` is then kept only in the attribute."""
    return dtype.base.kind == "S"


def time_dtype(dataset: h5py.Dataset) -> "np.dtype[Any] | None":
    """The datetime64 or timedelta64 type of a dataset that was made as a column of times; else None."""
    clock = _clock(dataset) if TIME_TYPE in dataset.attrs else None
    return clock.dtype if clock and not clock.takes_counts else None


def as_times(stored: NDArray[Any], dtype: "np.dtype[Any] | None") -> NDArray[Any]:
    """What was read from a dataset whose `time_dtype` is `dtype`, as it was given."""
    return stored if dtype is None else stored.astype("i8", copy=False).view(dtype)


def with_conventions(rule: Rule, dataset: h5py.Dataset) -> Rule:
    """`rule`, for one element of `dataset`, with the gaps and times that its attributes describe."""
    if not h5a.get_num_attrs(dataset.id):
        return rule
    if not rule.dtype.hasobject and not rule.shape and (fill := stated_missing(dataset)) is not None:
        try:
            missing = cast(fill, rule, (), True, FILL_VALUE)
        except (TypeError, ValueError):  # another program's attribute, which these values cannot hold
            pass
        else:
            declared = not np.ndim(fill) and repr(missing[()]) == repr(np.asarray(dataset.fillvalue, rule.dtype)[()])
            if declared or TIME_TYPE not in dataset.attrs or missing[()] != NAT:  # every column of times has that one
                rule = with_missing(rule, missing.tobytes(), declared or has_text(rule.dtype))
    return replace(rule, clock=_clock(dataset)) if rule.kind == "int" else rule


def _attribute(dataset: h5py.Dataset, name: str) -> Any:
    try:
        return dataset.attrs.get(name)
    except (OSError, TypeError):  # of a type that h5py cannot read
        return None


def _text(dataset: h5py.Dataset, name: str) -> str:
    value = _attribute(dataset, name)
    return value.decode(errors="replace") if isinstance(value, bytes) else value if isinstance(value, str) else ""


def _clock(dataset: h5py.Dataset) -> Clock | None:
    """How the dataset counts time. None if it does not, or with a scale, calendar or epoch that numpy lacks."""
    units = _UNITS.fullmatch(_text(dataset, "units").strip())
    if not units or units[1] not in _UNIT_CODES or "scale_factor" in dataset.attrs or "add_offset" in dataset.attrs:
        return None
    code = _UNIT_CODES[units[1]]
    is_date = units[2] or (code in _FINER_THAN_CF and _text(dataset, TIME_TYPE).startswith("datetime64"))
    dtype = np.dtype(f"{'M' if is_date else 'm'}8[{code}]")
    clock = Clock(dtype, takes_counts=_text(dataset, TIME_TYPE) != dtype.name or dataset.dtype != "i8")
    if not units[2]:
        return clock
    try:
        start = np.datetime64(units[2])
        epoch = int(cast_times(start, dtype, (), True, "units").view("i8")) if start.astype("i8") else 0
    except ValueError:
        return None
    calendar = _text(dataset, "calendar").lower()
    if calendar in ("", "standard", "gregorian") and start >= _GREGORIAN_REFORM:
        clock = replace(clock, earliest=_GREGORIAN_REFORM, takes_counts=True)
    elif calendar != "proleptic_gregorian":
        return None
    return replace(clock, epoch=epoch, takes_counts=True) if epoch else clock
