"""Describes and creates growable datasets: `Column`."""

import copy
import datetime
import difflib
import inspect
import math
import os
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import h5py
import numpy as np
from h5py import h5t
from numpy.typing import NDArray

from h5fast._arguments import optional_count, whole_number
from h5fast._h5py import make_new_dset
from h5fast._values.cast import cast
from h5fast._values.conventions import (
    FILL_VALUE,
    OTHER_FILL_VALUE,
    TIME_UNITS,
    fill_attribute,
    has_text,
    stated_missing,
    time_attributes,
    time_dtype,
    with_conventions,
)
from h5fast._values.meanings import conflicts
from h5fast._values.naming import flattened, is_nested
from h5fast._values.refusals import SHORT, TIME_TYPES
from h5fast._values.rules import Clock, Ragged, RaggedForm, Rule, rule_of, under_scaleoffset
from h5fast._values.times import NAT
from h5fast._values.wrappers import byte_view, unwrap_all

CHUNK_BYTES = 2**16
MOST_CHUNK_BYTES = 2**32 - 1
MOST_AXES = 32
# An attribute must fit 64 KiB with its name and type, unless its dataset has the object header of HDF5 1.8.
LARGE_ATTRIBUTE_BYTES = 2**15
_H5PY_OPTIONS = frozenset(inspect.signature(make_new_dset).parameters) - {"parent", "name"}
_AXIS = "each axis of row_shape (the shape of one row, without the axis that grows)"


class Column:
    """A dataset to be made. Each row has the shape `row_shape` and the type `dtype`.

    A `row_shape` that starts with None makes it ragged, and so do the types `str` and `bytes`; `index`
    then names the dataset that says where each row ends. A datetime64 or timedelta64 type makes it a column of times.
    `attrs` are its attributes. A chunk holds `chunk_rows` rows: by default about 64 KiB, or one row. `strict` refuses
    values that would change. `missing` is stored for a gap. `h5py_options`, such as `compression`, are those of
    h5py's `create_dataset`.
    """

    def __init__(
        self,
        row_shape: int | Iterable[int | None] = (),
        dtype: Any = "f8",
        *,
        attrs: Mapping[str, Any] | None = None,
        chunk_rows: int | None = None,
        strict: bool = True,
        missing: Any = None,
        index: str | None = None,
        **h5py_options: Any,
    ) -> None:
        self.row_shape = _checked_shape(row_shape)
        self.dtype = _storable(dtype)
        self.ragged: RaggedForm | None = None
        self._values_of: Ragged | None = None  # set in the Column for the values of a ragged one
        self._chunk_bytes = CHUNK_BYTES  # the aim, where `chunk_rows` is left open
        if self.row_shape[:1] == (None,):
            self.ragged = "array"
        elif not self.row_shape and (dtype is str or dtype is bytes):
            self.ragged = "text" if dtype is str else "bytes"
        self.attrs = dict(attrs or {})
        self.chunk_rows = optional_count("chunk_rows", chunk_rows)
        self.strict = bool(strict)
        self.h5py_options = h5py_options
        if taken := {"shape", "maxshape", "chunks", "data"} & set(h5py_options):
            raise TypeError(f"{min(taken)} is not an option here: row_shape and chunk_rows set the shapes")
        for name in h5py_options.keys() - _H5PY_OPTIONS:
            near = difflib.get_close_matches(name, [*_H5PY_OPTIONS, *inspect.signature(Column).parameters], 1)
            raise TypeError(f"Column has no option {name!r}" + "".join(f"; did you mean {each!r}?" for each in near))
        if index is not None and not (self.ragged and isinstance(index, str)):
            raise TypeError(f"expected index to be a name, and only for a ragged column, got {index!r} for {self}")
        self.index, self.missing = index, missing
        self._fill = None if missing is None else _checked_missing(self)  # as it is stored
        for name, own in _own_attributes(self).items():
            if name in self.attrs and not _same(self.attrs[name], own):
                raise ValueError(f"{self} sets the attribute {name!r} to {own!r} itself, got {self.attrs[name]!r}")
        chunk_bytes = (self.chunk_rows or 1) * (1 if self.ragged in ("text", "bytes") else bytes_of_row(self))
        if chunk_bytes > MOST_CHUNK_BYTES:
            raise ValueError(f"expected a chunk of at most {MOST_CHUNK_BYTES} bytes, got one of {chunk_bytes}")

    @classmethod
    def like(cls, example: Any, **options: Any) -> Any:
        """The Column for rows like `example`; for a mapping or a dataclass, a dict of them by name.

        Nested ones give names such as "obs/image". `options` go to every Column.
        """
        if is_nested(example):
            leaves = flattened(example).items()
            return {name: cls(*_shape_and_type(leaf, f"the example's {name!r}"), **options) for name, leaf in leaves}
        return cls(*_shape_and_type(example, "the example"), **options)

    def __repr__(self) -> str:
        dtype = {"text": "str", "bytes": "bytes"}.get(self.ragged or "", repr(self.dtype))
        return f"h5fast.Column({self.row_shape}, {dtype})"


def _checked_shape(row_shape: Any) -> tuple[Any, ...]:
    axes = tuple(row_shape) if isinstance(row_shape, Iterable) else (whole_number(_AXIS, row_shape, 1),)
    if any(n is None for n in axes[1:]):
        raise TypeError(f"expected None only as the first axis of row_shape, which alone may vary, got {axes}")
    if len(axes) >= MOST_AXES:
        raise ValueError(f"expected at most {MOST_AXES - 1} axes in row_shape, got {len(axes)}")
    return tuple(n if n is None else whole_number(_AXIS, n, 1) for n in axes)


def _storable(dtype: Any, in_record: bool = False) -> "np.dtype[Any]":
    if dtype is str or dtype is bytes:
        return h5py.string_dtype("utf-8" if dtype is str else "ascii")
    dtype = np.dtype(dtype)
    if dtype.kind == "U" or not dtype.itemsize:
        raise TypeError(f"HDF5 has no type for {dtype!r}; for text, use str, or h5py.string_dtype('utf-8', length)")
    if _is_time(dtype.base):
        unit, multiple = np.datetime_data(dtype.base)
        if in_record or dtype.shape or unit not in TIME_UNITS or multiple != 1:
            raise TypeError(
                f"HDF5 has no type for {dtype!r}; give times a column of their own, in a unit from days down, "
                f"such as '{dtype.base.char}8[ns]', or use h5py.opaque_dtype(np.{dtype.base!r})"
            )
        return dtype.newbyteorder("=")
    for name in dtype.names or ():
        _storable(dtype[name].base, in_record=True)
    return dtype


def _is_time(dtype: "np.dtype[Any]") -> bool:
    return dtype.kind in "mM" and not h5py.check_opaque_dtype(dtype)


def _stored_dtype(column: Column) -> "np.dtype[Any]":
    return np.dtype("i8") if _is_time(column.dtype) else column.dtype


def _checked_missing(column: Column) -> NDArray[Any] | None:
    """`missing` as one stored element. None for a ragged column that says only that a row may be missing."""
    missing, dtype, where = column.missing, _stored_dtype(column), f"missing= of {column}"
    if "fillvalue" in column.h5py_options:
        raise TypeError("expected missing or fillvalue, not both: missing becomes the fill value")
    is_sequence = isinstance(missing, str | bytes | list | tuple) or np.ndim(missing) > 0
    if column.ragged and is_sequence and not len(missing):
        return None
    if column.ragged in ("text", "bytes"):
        empty = "" if column.ragged == "text" else b""
        raise ValueError(f"{where}: expected {empty!r}, as a missing row is stored empty, got {SHORT.repr(missing)}")
    if dtype.hasobject or dtype.shape:
        raise TypeError(f"{where}: expected a type that can have a fill value, not an array or a variable length")
    rule = rule_of(h5t.py_create(dtype, logical=True), dtype)
    if _is_time(column.dtype):
        rule = Rule("int", dtype, low=rule.low, high=rule.high, clock=Clock(column.dtype))
    if (factor := column.h5py_options.get("scaleoffset")) is not None and not isinstance(factor, bool):
        rule = under_scaleoffset(rule, factor, missing)
    return cast(missing, rule, (), True, where).copy()


def _own_attributes(column: Column) -> dict[str, Any]:
    attributes: dict[str, Any] = {**time_attributes(column.dtype)} if _is_time(column.dtype) else {}
    return attributes if column._fill is None else {**attributes, fill_attribute(column.dtype): column._fill}


def _same(first: Any, second: Any) -> bool:
    return bool(np.all(first == second) or (np.all(first != first) and np.all(second != second)))


def _shape_and_type(example: Any, where: str) -> tuple[tuple[int, ...], Any]:
    if isinstance(example, str):
        return (), str
    if byte_view(example) is not None:
        return (), bytes
    values, _ = unwrap_all(example, Rule("opaque", np.dtype("O")), True, where)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{where}: expected a regular array; describe a ragged one as Column((None,), ...)") from error
    if not array.size:
        raise ValueError(f"{where}: expected values, got shape {array.shape}; a ragged column is Column((None,), ...)")
    dtype, first = array.dtype, array.flat[0]
    if dtype.kind == "U":
        return array.shape, h5py.string_dtype("utf-8", dtype.itemsize) if array.ndim else str
    if dtype.kind == "O" and isinstance(first, TIME_TYPES):
        kind = "m" if isinstance(first, datetime.timedelta | np.timedelta64) else "M"
        # pandas picks a unit for each time, so the next one may be finer than this.
        unit = "ns" if hasattr(first, "asm8") else "D" if type(first) is datetime.date else "us"
        return array.shape, f"{kind}8[{unit}]"
    if dtype.kind == "O":
        raise TypeError(f"{where}: expected an array, a number, text or a time, got {SHORT.repr(example)}")
    if _is_time(dtype) and not dtype.shape:
        unit = np.datetime_data(dtype)[0]
        return array.shape, f"{dtype.char}8[{unit if unit in TIME_UNITS else 'ns' if unit == 'generic' else 'D'}]"
    return array.shape, dtype


def bytes_of_row(column: Column) -> int:
    """The size of a row; for a ragged array, of each step along its first axis."""
    return math.prod(n for n in column.row_shape if n is not None) * column.dtype.itemsize


def memory_file() -> h5py.File:
    """A new file that exists only in memory."""
    return h5py.File(f"h5fast-{os.urandom(16).hex()}", "w", driver="core", backing_store=False, rdcc_nbytes=0)


def create(
    group: h5py.Group, name: Any, column: Column, max_rows: int | None = None, chunks: Any = None
) -> h5py.Dataset:
    """Make `column` in `group`, empty."""
    if column.ragged == "array" or column.index is not None or (column.ragged and column.missing is not None):
        raise TypeError(
            f"dataset {name!r}: {column} is stored as values and an index, which only a Recorder writes; in a file "
            "of your own, give a row_shape of numbers, and for varying lengths h5py.vlen_dtype or h5py.string_dtype"
        )
    if chunks is None:
        # Powers of two, so that the columns of a table share chunk boundaries.
        rows = column.chunk_rows or 2 ** max(0, round(math.log2(column._chunk_bytes / bytes_of_row(column))))
        chunks = (min(rows, max_rows or rows), *column.row_shape)
    options = dict(column.h5py_options)
    if options.get("dcpl"):  # h5py adds the filters to the very list that it is given
        options["dcpl"] = options["dcpl"].copy()
    if column._fill is not None and not has_text(column.dtype):
        options["fillvalue"] = column._fill
    if any(_is_large(value) for value in column.attrs.values()):
        options["track_order"] = True  # which brings that header
    dataset = group.create_dataset(
        name,
        (0, *column.row_shape),
        _stored_dtype(column),
        maxshape=(max_rows, *column.row_shape),
        chunks=chunks,
        **options,
    )
    # Other readers know NaT for a gap only by this attribute. With no fill value beside it, it is not a `missing`.
    not_a_time = {FILL_VALUE: np.int64(NAT)} if _is_time(column.dtype) and "fillvalue" not in options else {}
    if attributes := {**not_a_time, **column.attrs, **_own_attributes(column)}:
        dataset.attrs.update(attributes)
    return dataset


def _is_large(attribute: Any) -> bool:
    """Each string or array of variable length takes 16 bytes, whatever it holds."""
    array = np.asarray(attribute) if isinstance(attribute, list | tuple | range) else attribute
    return max(getattr(array, "nbytes", 0), 16 * (getattr(array, "size", 0) or 0)) > LARGE_ATTRIBUTE_BYTES


def check_meaning(dataset: h5py.Dataset, column: Column) -> None:
    """Refuse an existing `dataset`, of the right type, whose numbers mean something else than those of `column`."""
    _check_times_and_gaps(dataset, column)
    _check_attributes(dataset, column)


def _check_attributes(dataset: h5py.Dataset, column: Column) -> None:
    """As in `stitch`, except that an attribute which `column` does not state may have been written by `setup`."""
    own = {FILL_VALUE, OTHER_FILL_VALUE, "start", "offset", *_own_attributes(column)}
    for key, found, stated, is_certain in conflicts(dataset.attrs, column.attrs):
        if key in own and (key not in column.attrs or key in _own_attributes(column)):
            continue
        text = f"dataset {dataset.name!r}: expected {key} {stated}, found {found}; it has one {key} for all its rows"
        if is_certain and key in column.attrs:
            raise ValueError(f"{text}, so convert the new ones, or start another stream")
        warnings.warn(f"{text}, so state that in the Column's attrs", RuntimeWarning, stacklevel=2)


def _check_times_and_gaps(dataset: h5py.Dataset, column: Column) -> None:
    where, times = f"dataset {dataset.name!r}", column.dtype if _is_time(column.dtype) else None
    if times is None and (found := time_dtype(dataset)) is not None:
        raise ValueError(f"{where}: expected type {column.dtype}, found times of {found}")
    if times is None and column._fill is None:
        return
    rule = with_conventions(rule_of(dataset.id.get_type(), dataset.dtype), dataset)
    if times is not None and not (rule.clock and rule.clock.dtype == times and not rule.clock.epoch):
        raise ValueError(f"{where}: expected times of {times}, found the units {dataset.attrs.get('units')!r}")
    if column._fill is not None and (
        rule.missing is None or repr(np.frombuffer(rule.missing, rule.dtype)[0]) != repr(column._fill[()])
    ):
        found = stated_missing(dataset)
        raise ValueError(f"{where}: expected the missing value {column.missing!r}, found {found!r}")


def with_chunks_of(dataset: Any, column: Column) -> Column:
    """`column`, with the chunk length of the existing `dataset` if it leaves that open."""
    if column.chunk_rows or not getattr(dataset, "chunks", None):
        return column
    column = copy.copy(column)
    column.chunk_rows = dataset.chunks[0]
    return column
