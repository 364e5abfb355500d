"""Text and blobs into the values of a ragged column."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from h5fast._values.cast import cast
from h5fast._values.frames import is_arrow_scalar, is_null, is_pandas_gap
from h5fast._values.refusals import SHORT, wrong_kind
from h5fast._values.rules import Rule
from h5fast._values.wrappers import byte_view, is_array_like, is_masked_scalar, unwrap


def is_missing_row(row: Any, form: str) -> bool:
    """Whether `value` stands for a missing row. A lone NaN does so only in a column of text or blobs."""
    return is_null(row) or is_masked_scalar(row) or (form != "array" and is_pandas_gap(row))


def text_values(row: Any, where: str) -> NDArray[Any]:
    """The UTF-8 of a `str`, or bytes that are UTF-8 already."""
    row = _scalar(row)
    if not isinstance(row, str | bytes | bytearray):
        raise wrong_kind(where, "a str", row)
    try:
        return np.frombuffer(str.encode(row if isinstance(row, str) else row.decode()), "u1")
    except UnicodeError as error:
        raise ValueError(f"{where}: expected text that UTF-8 can encode, got {SHORT.repr(row)}: {error}") from None


def blob_values(row: Any, rule: Rule, where: str) -> NDArray[Any]:
    """The bytes of a buffer, or of a sequence of numbers from 0 to 255."""
    row = _scalar(row)
    if isinstance(row, bytes):
        return np.frombuffer(row, "u1")
    if (view := byte_view(row)) is not None:
        return np.frombuffer(view if view.c_contiguous else view.tobytes(), "u1")
    row = unwrap(row, rule, True, where)
    if isinstance(row, list | tuple | range):
        return cast(row, rule, (len(row),), True, where)
    array = np.asanyarray(row)
    if array.itemsize != 1 or not array.ndim:
        raise wrong_kind(where, "bytes" + " (as from .tobytes())" * is_array_like(row), row)
    return cast(array.view("u1"), rule, (array.size,), True, where)


def _scalar(row: Any) -> Any:
    if is_arrow_scalar(row):
        return row.as_py()
    return row.item() if type(row) is np.ndarray and row.size == 1 and row.dtype.kind in "SUTO" else row
