"""What becomes of the nulls of pandas, Arrow and polars. It is the same for all three, whatever `strict` says."""

from typing import Any

import numpy as np

from h5fast._values.refusals import no_place_for_gaps
from h5fast._values.rules import Rule


def has_nulls(values: Any) -> bool:
    """Whether there is a gap in `values`, which are as `column_values` gives them."""
    if isinstance(values, dict | list):
        return any(map(has_nulls, values.values() if isinstance(values, dict) else values))
    return values is None or (_is_masked(values) and bool(values.mask.any()))


def _is_masked(values: Any) -> bool:
    return isinstance(values, np.ndarray) and type(values) is not np.ndarray and isinstance(values, np.ma.MaskedArray)


def with_nulls_for(rule: Rule, values: Any, where: str) -> Any:
    """`values` for the cast. A null stays a gap if `rule` has a place for one, else is NaN or NaT, else is refused."""
    element = rule.item or rule
    if isinstance(values, dict):
        known = [name for name in values if name in element.fields]  # the cast deals with the others
        return values | {
            name: with_nulls_for(element.fields[name], values[name], f"{where}, field {name!r}") for name in known
        }
    if isinstance(values, list):
        return [with_nulls_for(rule, row, where) for row in values]
    if not _is_masked(values):
        return values
    if not values.mask.any():
        return values.data
    kind = values.dtype.kind
    is_row_missing = rule.ragged is not None and (rule.ragged.form != "array" or kind == "O")
    if element.missing is not None or is_row_missing:
        return values.tolist() if kind == "O" else values  # None for each gap
    if element.kind in ("float", "complex") and kind in "biufcO":
        return np.where(values.mask, np.nan, values.data)
    if kind in "mM" and (element.kind == "time" or element.clock):
        return np.where(values.mask, np.array("NaT", values.dtype), values.data)
    if element.given_dtype.kind in "mM":
        return values.tolist()
    raise no_place_for_gaps(where)
