"""A batch as a table of pandas or Arrow. Neither is imported until it is asked for."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from h5fast._read.file_rows import ColumnReader, RaggedColumn
from h5fast._values.conventions import stated_missing


@dataclass
class Field:
    """One column of a table. `form` is a ragged column's, and `blank` has the type and shape of its values."""

    name: str
    rows: NDArray[Any]
    missing: Any = None
    form: str | None = None
    blank: Any = None

    def gaps(self, values: NDArray[Any]) -> NDArray[np.bool_] | None:
        """Which of the `values` are gaps; None if the column can have none."""
        if values.dtype.kind in "Mm":
            is_stated = self.missing is not None and np.asarray(self.missing).dtype.kind == "i"
            return np.isnat(values) | (values.view("i8") == self.missing if is_stated else False)
        if self.missing is None or values.dtype.hasobject:
            return None
        try:
            with np.errstate(all="ignore"):
                missing = np.asarray(self.missing).astype(values.dtype).reshape(())
        except (TypeError, ValueError):  # another program's attribute, which these values cannot hold
            return None
        if values.dtype.kind in "iub" and not np.array_equal(missing, np.reshape(self.missing, ())):
            return None
        return _equal(values, missing)


def _equal(values: NDArray[Any], missing: NDArray[Any]) -> Any:
    if values.dtype.names:
        each = [_equal(values[name], missing[name]) for name in values.dtype.names]
        return np.all([field.all(axis=tuple(range(values.ndim, field.ndim))) for field in each], axis=0)
    return (values == missing) | ((values != values) & (missing != missing))


def fields(key: str | None, lone_name: str, rows: NDArray[Any], column: ColumnReader) -> list[Field]:
    """The columns of a table for one of a batch. A lone dataset of records gives one for each of its fields."""
    missing, name = stated_missing(column.values.dataset), lone_name if key is None else key
    if isinstance(column, RaggedColumn):
        return [Field(name, rows, missing, column.form, column.no_values())]
    if key is None and rows.dtype.names:
        is_stated = getattr(getattr(missing, "dtype", None), "names", None) == rows.dtype.names
        return [Field(each, rows[each], missing[each] if is_stated else None) for each in rows.dtype.names]
    return [Field(name, rows, missing)]


def _native(values: NDArray[Any]) -> NDArray[Any]:
    """Neither library takes the other byte order, or times in units above a second."""
    if values.dtype.kind in "Mm" and np.datetime_data(values.dtype)[0] in ("D", "h", "m"):
        return values.astype(f"{values.dtype.kind}8[s]")
    return values if values.dtype.isnative else values.astype(values.dtype.newbyteorder("="))


def to_pandas(table: list[Field]) -> Any:
    import pandas

    return pandas.DataFrame({field.name: _series(pandas, field) for field in table}, copy=False)


def _series(pandas: Any, field: Field) -> Any:
    if field.form in ("text", "bytes"):
        return field.rows
    if field.form or field.rows.ndim > 1 or field.rows.dtype.kind == "V":
        return np.fromiter((_cell(field, row) for row in field.rows), object, len(field.rows))
    gaps, values = field.gaps(field.rows), _native(field.rows)
    if values.dtype.kind == "S":
        values = values.astype(object)
    if gaps is None:
        return values
    if values.dtype.kind in "iub":
        return (pandas.arrays.BooleanArray if values.dtype.kind == "b" else pandas.arrays.IntegerArray)(values, gaps)
    values[gaps] = {"M": "NaT", "m": "NaT", "O": None}.get(values.dtype.kind, np.nan)
    return values


def _cell(field: Field, row: Any) -> Any:
    """A row that is an array or a record. An array with gaps is a masked one."""
    if (gaps := field.gaps(np.asarray(row))) is None or not gaps.any():
        return row
    return np.ma.masked_array(row, gaps) if np.ndim(row) else None


def to_arrow(table: list[Field]) -> Any:
    import pyarrow

    return pyarrow.table({field.name: _arrow_column(pyarrow, field) for field in table})


def _arrow_column(arrow: Any, field: Field) -> Any:
    if field.form in ("text", "bytes"):
        return arrow.array(field.rows, arrow.string() if field.form == "text" else arrow.binary())
    if not field.form:
        return _arrow_array(arrow, field.rows, field.gaps(field.rows))
    values = np.concatenate([field.blank, *field.rows])
    ends = np.cumsum([0, *map(len, field.rows)], dtype="i8")
    return arrow.LargeListArray.from_arrays(ends, _arrow_array(arrow, values, field.gaps(values)))


def _arrow_array(arrow: Any, values: NDArray[Any], gaps: Any) -> Any:
    """Each further axis becomes a list of fixed size, and a record or a complex number a struct."""
    if values.ndim > 1:
        shape = (len(values) * values.shape[1], *values.shape[2:])
        inner = _arrow_array(arrow, values.reshape(shape), None if gaps is None else gaps.reshape(shape))
        return arrow.FixedSizeListArray.from_arrays(inner, values.shape[1])
    if values.dtype.names or values.dtype.kind == "c":
        names = values.dtype.names or ("real", "imag")
        members = [values[name] if values.dtype.names else getattr(values, name) for name in names]
        arrays = [_arrow_array(arrow, member, None) for member in members]
        return arrow.StructArray.from_arrays(arrays, names, mask=None if gaps is None else arrow.array(gaps))
    if values.dtype.kind in "SV":  # Arrow would cut fixed text at its first zero byte
        return arrow.array(values.tolist(), arrow.binary(), mask=gaps)
    return arrow.array(values if values.dtype == "M8[D]" else _native(values), mask=gaps)
