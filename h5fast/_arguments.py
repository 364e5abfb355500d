"""Checks of the arguments that several functions share."""

import numbers
import operator
from collections.abc import Sequence
from typing import Any, Literal

ENDLESS_SECONDS = 1e9

Mode = Literal["x", "w", "a"]  # a new run, one that replaces any other, or more rows for one


def whole_number(name: str, value: Any, low: int, high: int = 2**63 - 1) -> int:
    """`value` as an int from `low` to `high`."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"expected a whole number for {name}, got {value!r}")
    if not low <= value <= high:
        raise ValueError(f"expected {name} from {low} to {high}, got {value}")
    return operator.index(value)


def optional_count(name: str, value: Any) -> int | None:
    """`value` as a positive int, or None."""
    return None if value is None else whole_number(name, value, 1)


def seconds(name: str, value: Any, *, zero: bool) -> float | None:
    """`value` as a duration; None for none, or an endless one."""
    if value is not None and (isinstance(value, bool) or not isinstance(value, numbers.Real)):
        raise TypeError(f"expected seconds or None for {name}, got {value!r}")
    if value is None or float(value) > ENDLESS_SECONDS:
        return None
    if not (float(value) > 0 or (zero and value == 0)):
        raise ValueError(
            f"expected {name} to be {'0 or more' if zero else 'more than 0'} seconds, or None, got {value}"
        )
    return float(value)


def sync_seconds(value: Any) -> float | None:
    """`value` as a `sync_interval`. An endless one is not None: a run then still syncs when it closes."""
    return None if value is None else seconds("sync_interval", value, zero=False) or ENDLESS_SECONDS


def one_of(name: str, value: Any, choices: Sequence[str]) -> None:
    """Refuse a `value` that is not among `choices`."""
    if value not in choices:
        raise ValueError(f"expected {name} to be one of {list(choices)}, got {value!r}")
