"""Describes a dataset and its filters, and tells how two datasets differ. Imports `_core` and `_values`."""

import math
import sys
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import h5py
import numpy as np
from h5py import h5d, h5f, h5i, h5t, h5z

from h5fast._arguments import whole_number
from h5fast._core import fill_bytes, filters_edge_chunks, read_filters
from h5fast._values.conventions import with_conventions
from h5fast._values.layout import MOST_AXES, Layout
from h5fast._values.rules import Rule, holds, memory_type, rule_of, under_scaleoffset

# Ids from The HDF Group's register of filters.
BZIP2, LZF, BLOSC, LZ4, BITSHUFFLE = 307, 32000, 32001, 32004, 32008
ZFP, ZSTD, BLOSC2, SPERR = 32013, 32015, 32026, 32028
_BUILT_IN_LOSSLESS = {h5z.FILTER_DEFLATE, h5z.FILTER_SHUFFLE, h5z.FILTER_FLETCHER32, h5z.FILTER_SZIP}
_LOSSLESS = {*_BUILT_IN_LOSSLESS, BZIP2, LZF, BLOSC, LZ4, BITSHUFFLE, ZSTD}

# Where a plugin's settings start among its parameters, and the default of each, which stands in where
# an older version stored fewer. The other parameters are version numbers, or repeat the type and the chunks.
_SETTINGS = {
    BZIP2: (0, (9,)),
    LZF: (0, ()),
    BLOSC: (4, (5, 1, 0)),
    LZ4: (0, (0,)),
    BITSHUFFLE: (2, (0, 0, 0, 3)),
    ZSTD: (0, (3,)),
    BLOSC2: (4, (5, 1, 0)),
}


class StoredFilter(NamedTuple):
    """One filter, as a file records it."""

    number: int
    parameters: tuple[int, ...]
    name: str

    @property
    def settings(self) -> tuple[int, ...]:
        """What the user chose, whichever version of the filter wrote it down."""
        if self.number == ZFP:
            return self.parameters[1:]  # the first holds its versions
        if self.number == SPERR and self.parameters:
            return (self.parameters[0] % 2**10, *self.parameters[1:])  # the higher bits hold its version
        if self.number not in _SETTINGS:
            return self.parameters
        first, defaults = _SETTINGS[self.number]
        given = self.parameters[first : first + len(defaults)]
        return given + defaults[len(given) :]

    @property
    def label(self) -> str:
        """A short name."""
        return self.name.split(";")[0] or str(self.number)

    @property
    def lossless(self) -> bool:
        """Whether it is known to give back every byte."""
        return self.number in _LOSSLESS


def filters_of(dataset: h5py.Dataset) -> list[StoredFilter]:
    """The filters of `dataset`, in order."""
    return [StoredFilter(*found[:3]) for found in read_filters(dataset._dcpl)]


@dataclass(frozen=True)
class Description:
    """What any dataset is like, apart from its values and attributes. It holds nothing that keeps the file open."""

    name: str | None
    shape: tuple[int, ...] | None
    maxshape: tuple[int | None, ...] | None
    chunks: tuple[int, ...] | None
    dtype: "np.dtype[Any]"
    file_type: h5t.TypeID
    filters: list[StoredFilter]
    virtual: bool

    @classmethod
    def of(cls, dataset: h5py.Dataset) -> "Description":
        creation = dataset.id.get_create_plist()
        return cls(
            name=dataset.name,
            shape=dataset.shape,
            maxshape=dataset.maxshape,
            chunks=creation.get_chunk() if creation.get_layout() == h5d.CHUNKED else None,
            dtype=dataset.dtype,
            file_type=dataset.id.get_type().copy(),  # a named type would keep the file open
            filters=filters_of(dataset),
            virtual=creation.get_layout() == h5d.VIRTUAL,
        )

    @property
    def row_shape(self) -> tuple[int, ...] | None:
        return self.shape[1:] if self.shape else None

    @property
    def rule(self) -> Rule:
        """The values that one element can hold."""
        return rule_of(self.file_type, self.dtype)

    def facts(self) -> dict[str, Any]:
        """What must be equal in two datasets that store rows alike, under the names that messages use."""
        dtype = self.dtype
        return {
            "row shape": self.row_shape,
            "type": (dtype, dtype.metadata) if dtype.metadata and dtype.kind != "S" else dtype,
            "maxshape": self.maxshape,
            "chunks": self.chunks,
            "filters": [(each.number, each.settings) for each in self.filters],
        }

    def summary(self) -> dict[str, Any]:
        """What `h5fast info` shows of it, in types that JSON has."""
        return {
            "rows": self.shape[0] if self.shape else None,
            "row_shape": list(self.row_shape or ()),
            "dtype": str(self.dtype),
            "bytes": 0 if self.shape is None else math.prod(self.shape) * self.dtype.itemsize,
            "filters": [each.label for each in self.filters],
            "virtual": self.virtual,
        }

    def hint_other_axis(self, axis: int) -> str:
        """The end of a message that names an axis which has room to grow, other than `axis`; or nothing."""
        for other, (size, limit) in enumerate(zip(self.shape or (), self.maxshape or (), strict=True)):
            if other != axis and (limit is None or size < limit):
                return f"; its maxshape {self.maxshape} has room along axis {other}, so pass axis={other}"
        return ""


def check_match(dataset: Any, model: Description, ignore: Collection[str] = ()) -> None:
    """Refuse a `dataset` that differs from `model` in any fact but those to `ignore`."""
    if not isinstance(dataset, h5py.Dataset):
        raise TypeError(f"expected a dataset at {dataset.name!r}, found a {type(dataset).__name__}")
    found = Description.of(dataset).facts()
    for what, expected in model.facts().items():
        if what not in ignore and (type(found[what]) is not type(expected) or found[what] != expected):
            raise ValueError(f"dataset {dataset.name!r}: expected {what} {expected}, found {found[what]}")


def misfit(model: h5py.Dataset, dataset: h5py.Dataset) -> tuple[str, Any] | None:
    """What was expected and what was found, if a master like `model` would not show `dataset` as it is."""
    ours, theirs = Description.of(model), Description.of(dataset)
    if ours.row_shape != theirs.row_shape:
        return f"row shape {ours.row_shape}", theirs.row_shape
    if ours.dtype.newbyteorder("=") != theirs.dtype.newbyteorder("="):
        return f"type {ours.dtype}", theirs.dtype
    if ours.dtype.metadata != theirs.dtype.metadata or not holds(ours.rule, theirs.rule):
        return f"type {ours.dtype}", f"{theirs.dtype} with another precision, padding, encoding or members"
    return None


def check_open(dataset: Any) -> None:
    """Refuse anything but a dataset of an open file."""
    if not isinstance(dataset, h5py.Dataset):
        raise TypeError(f"expected an h5py.Dataset, got {type(dataset).__name__}")
    if not dataset.id.valid:
        raise ValueError("the dataset's file is closed")


def checked_axis(axis: Any, dataset: h5py.Dataset) -> int:
    """`axis` as one of the dataset's, counted from the first. A scalar passes with 0."""
    rank = max(dataset.id.rank, 1)
    return whole_number(f"the axis of {_where(dataset)}", axis, -rank, rank - 1) % rank


def _where(dataset: h5py.Dataset) -> str:
    return f"dataset {dataset.name!r}" if dataset.name else "an anonymous dataset"


def cannot_grow(dataset: h5py.Dataset, axis: int) -> TypeError:
    """The error for a dataset whose `maxshape` leaves it no room along `axis`."""
    shape = dataset.shape
    advice = Description.of(dataset).hint_other_axis(axis)
    advice = advice or f"; create it with maxshape={(*shape[:axis], None, *shape[axis + 1 :])}"
    return TypeError(f"{_where(dataset)} cannot grow past its {shape[axis]} rows along axis {axis}{advice}")


def _has_unwritable_items(rule: Rule) -> bool:
    """As in a VLArray of PyTables whose atom has a shape."""
    if rule.item:
        return bool(rule.item.shape) or _has_unwritable_items(rule.item)
    return any(map(_has_unwritable_items, rule.fields.values()))


def describe(dataset: h5py.Dataset, axis: int = 0, grows: bool = True) -> Layout:
    """The layout of `dataset` for rows along `axis`, or the reason why none can be appended.

    Unless it `grows`, it need not be chunked. Each row then counts as a chunk that only HDF5 can write.
    """
    check_open(dataset)
    where, axis = _where(dataset), checked_axis(axis, dataset)
    if not h5i.get_file_id(dataset.id).get_intent() & h5f.ACC_RDWR:
        raise ValueError(f"{where} is in a read-only file; open it with mode 'a' or 'r+'")
    try:
        found = Description.of(dataset)
        rule, in_memory = found.rule, memory_type(found.file_type, found.dtype)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{where} has a type that numpy cannot hold: {error}") from error
    if found.virtual:
        raise TypeError(f"{where} is virtual, so it cannot grow; append to its sources")
    if not found.shape or not found.maxshape:
        raise TypeError(f"{where} is scalar or empty, so it has no first axis to grow along")
    if found.chunks is None and grows:
        raise cannot_grow(dataset, axis)
    in_file = found.chunks or (*found.shape[:axis], 1, *found.shape[axis + 1 :])
    order = [axis, *range(axis), *range(axis + 1, len(found.shape))]
    dims, chunks = tuple(found.shape[i] for i in order[1:]), tuple(in_file[i] for i in order)
    max_rows, *limits = (min(sys.maxsize, sys.maxsize if n is None else n) for n in (found.maxshape[i] for i in order))
    if 0 in dims:
        raise TypeError(f"{where} has shape {found.shape}, so its rows hold nothing{found.hint_other_axis(axis)}")
    for number, parameters, name in found.filters:
        if not (h5z.filter_avail(number) and h5z.get_filter_info(number) & h5z.FILTER_CONFIG_ENCODE_ENABLED):
            raise TypeError(
                f"{where} needs filter {number} {name!r}, which is not available; "
                "`import hdf5plugin` provides the common ones"
            )
        if number == h5z.FILTER_SCALEOFFSET:
            rule = under_scaleoffset(rule, parameters[1], dataset.fillvalue)
    creation, has_objects = dataset.id.get_create_plist(), found.dtype.hasobject
    if _has_unwritable_items(rule):
        raise TypeError(
            f"{where} holds variable-length arrays whose items are arrays, which h5py cannot write; "
            "append to it with the program that made it"
        )
    raw = not has_objects and in_memory.equal(found.file_type)
    # Where a row may widen later, the padding of an edge chunk would show in place of the fill value.
    padding_shows = any(dim % chunk and limit > dim for dim, chunk, limit in zip(dims, chunks[1:], limits, strict=True))
    filters_all_chunks = not found.filters or filters_edge_chunks(creation.id)
    by_chunk = found.chunks is not None and len(chunks) < MOST_AXES  # see `Layout.by_chunk`
    return Layout(
        where=where,
        axis=axis,
        dims=dims,
        chunks=chunks,
        max_rows=max_rows,
        filters=tuple((each.number, each.parameters) for each in found.filters),
        optional_filters=tuple(optional for *_, optional in read_filters(creation)),
        rule=replace(with_conventions(rule, dataset), shape=dims + rule.shape),
        file_type=found.file_type,
        memory_type=in_memory,
        item_bytes=max(found.file_type.get_size(), 16 if has_objects else 1),
        fill=b"" if has_objects else fill_bytes(creation, in_memory),
        raw=raw,
        direct=raw and by_chunk and filters_all_chunks and not padding_shows,
        early=creation.get_alloc_time() != h5d.ALLOC_TIME_INCR,
    )
