"""The errors that every cast raises alike: a wrong kind of value, and a wrong shape."""

import datetime
import reprlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

Shape = tuple[int, ...]

TIME_TYPES = (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64)
SHORT = reprlib.Repr()
SHORT.maxother = SHORT.maxstring = 60


def wrong_kind(where: str, expected: str, value: Any, *, holds_times: bool = False) -> TypeError:
    hint = ""
    if isinstance(value, TIME_TYPES) and not holds_times:
        hint = "; convert it, or make the column with a type such as 'M8[ns]', or with h5py.opaque_dtype"
    elif value is None:
        hint = "; a column with missing= takes it"
    return TypeError(f"{where}: expected {expected}, got {type(value).__name__} {SHORT.repr(value)}{hint}")


def no_place_for_gaps(where: str) -> ValueError:
    return ValueError(
        f"{where}: expected plain values, got masked or null ones; "
        "fill them, as with .filled(), or make the column with missing="
    )


def squeezed(shape: Shape) -> Shape:
    """`shape` without its axes of length 1."""
    return tuple(n for n in shape if n != 1)


def shaped(array: NDArray[Any], shape: Shape, where: str) -> NDArray[Any]:
    """`array` in `shape`, from which it may differ only by axes of length 1."""
    if array.shape != shape and squeezed(array.shape) != squeezed(shape):
        raise ValueError(f"{where}: expected shape {shape}, got shape {array.shape}")
    return array.reshape(shape)
