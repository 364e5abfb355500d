"""The attributes that say what stored numbers mean, and whether two sets of them agree.

A dataset has one set of attributes for all its rows, so rows of another meaning must not join it.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import h5py
import numpy as np

from h5fast._values.conventions import FILL_VALUE, OTHER_FILL_VALUE, TIME_TYPE

# Those of CF, NeXus and NWB. Each has what its absence means, or None where that is not known.
_MEANINGS = {
    "units": None,
    "unit": None,
    "calendar": None,
    TIME_TYPE: None,
    FILL_VALUE: None,
    OTHER_FILL_VALUE: None,
    "missing_value": None,
    "flag_values": None,
    "flag_masks": None,
    "flag_meanings": None,
    "scale_factor": 1,
    "add_offset": 0,
    "scaling_factor": 1,
    "conversion": 1,
    "_Unsigned": "false",
}
# NeXus and NWB count from these, but the same names are in use for much else.
_PERHAPS_MEANINGS = ("start", "offset")


class Conflict(NamedTuple):
    """An attribute that differs, with both values as text. Unless `is_certain`, they may yet mean the same."""

    key: str
    first: str
    second: str
    is_certain: bool


def conflicts(first: Mapping[str, Any], second: Mapping[str, Any]) -> Iterator[Conflict]:
    """Where two sets of attributes give the same numbers different meanings."""
    present = {*first, *second}
    for key in [key for key in (*_MEANINGS, *_PERHAPS_MEANINGS) if key in present]:
        one, other = (_attribute(each, key, _MEANINGS.get(key)) for each in (first, second))
        if not _agree(one, other):
            is_certain = key in _MEANINGS and one is not None and other is not None
            yield Conflict(key, _shown(one), _shown(other), is_certain)


def _shown(value: Any) -> str:
    return "none" if value is None else repr(value.squeeze().tolist())


def _attribute(attributes: Mapping[str, Any], key: str, default: object) -> Any:
    """The attribute as a flat array, with text as `str`. None if it is absent, or of a type that numpy lacks."""
    try:
        value = attributes.get(key, default)
    except (OSError, TypeError):
        return None
    if value is None or isinstance(value, h5py.Empty):
        return None
    values = np.ravel(value)
    if values.dtype.kind not in "SUO":
        return values
    return np.array(
        [(each.decode(errors="replace") if isinstance(each, bytes) else str(each)).strip() for each in values]
    )


def _agree(first: Any, second: Any) -> bool:
    if first is None or second is None:
        return first is second
    kinds = {first.dtype.kind, second.dtype.kind}
    if kinds == {"f"}:  # 0.1 is the same factor in single precision as in double
        narrow = min(first.dtype, second.dtype, key=lambda dtype: dtype.itemsize)
        with np.errstate(over="ignore"):
            return np.array_equal(first.astype(narrow), second.astype(narrow), equal_nan=True)
    return first.tobytes() == second.tobytes() if kinds == {"V"} else first.tolist() == second.tolist()
