"""Reads, through h5py, all that the compiled code must know of a dataset, and refuses what cannot grow."""

import math
import sys
from dataclasses import dataclass, replace
from typing import Any

import h5py
from h5py import h5d, h5f, h5s, h5t, h5z

from h5fast._hdf5 import filters_edge_chunks
from h5fast._rules import Rule, memory_type, rule_of, under_scaleoffset

Filter = tuple[int, tuple[int, ...]]  # HDF5's id for it, and its parameters


@dataclass(frozen=True)
class Layout:
    """How one dataset stores its rows. It holds nothing that keeps the file open."""

    where: str  # the dataset, as messages name it
    dims: tuple[int, ...]  # the dataspace's axes after the first
    chunks: tuple[int, ...]
    max_rows: int
    filters: tuple[Filter, ...]
    rule: Rule  # for a whole row
    memory_type: h5t.TypeID
    item_bytes: int  # of one element in the file
    raw: bool  # memory and file agree byte for byte
    direct: bool  # chunks may be built outside HDF5
    early: bool  # HDF5 may store chunks of the fill value before rows are written to them

    @property
    def row_bytes(self) -> int:
        """The size of a row in memory."""
        return math.prod(self.rule.shape) * self.rule.dtype.itemsize


def describe(dataset: h5py.Dataset) -> Layout:
    """The layout of `dataset`, or the reason why rows cannot be appended to it."""
    check_open(dataset)
    where = f"dataset {dataset.name!r}" if dataset.name else "an anonymous dataset"
    if not dataset.file.id.get_intent() & h5f.ACC_RDWR:
        raise ValueError(f"{where} is in a read-only file; open it with mode 'a' or 'r+'")
    creation = dataset.id.get_create_plist()
    if creation.get_layout() == h5d.VIRTUAL:
        raise TypeError(f"{where} is virtual, so it cannot grow; append to its sources")
    if not dataset.shape:
        raise TypeError(f"{where} is scalar or empty, so it has no first axis to grow along")
    dims = dataset.shape[1:]
    if dataset.chunks is None:
        raise cannot_grow(where, dims, len(dataset))
    if 0 in dims:
        raise TypeError(f"{where} has shape {dataset.shape}, so its rows hold nothing")
    file_type = dataset.id.get_type()
    try:
        dtype = dataset.dtype
        rule = rule_of(file_type, dtype)
        in_memory = memory_type(file_type, dtype)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{where} has a type that numpy cannot hold: {error}") from error
    filters = _usable_filters(dataset, where)
    for filter_id, parameters in filters:
        if filter_id == h5z.FILTER_SCALEOFFSET:
            rule = under_scaleoffset(rule, parameters[1], dataset.fillvalue)
    raw = not dtype.hasobject and in_memory.equal(file_type)
    limits = dataset.id.get_space().get_simple_extent_dims(maxdims=True)
    # Where a row may widen later, the padding of an edge chunk would show in place of the fill value.
    padding_shows = any(
        dim % chunk and limit > dim for dim, chunk, limit in zip(dims, dataset.chunks[1:], limits[1:], strict=True)
    )
    return Layout(
        where=where,
        dims=dims,
        chunks=dataset.chunks,
        max_rows=sys.maxsize if limits[0] == h5s.UNLIMITED else min(limits[0], sys.maxsize),
        filters=filters,
        rule=replace(rule, shape=dims + rule.shape),
        memory_type=in_memory,
        item_bytes=max(file_type.get_size(), 16 if dtype.hasobject else 1),
        raw=raw,
        direct=raw and not padding_shows and (not filters or filters_edge_chunks(creation.id)),
        early=creation.get_alloc_time() != h5d.ALLOC_TIME_INCR,
    )


def check_open(dataset: Any) -> None:
    """Refuse anything but a dataset of an open file."""
    if not isinstance(dataset, h5py.Dataset):
        raise TypeError(f"expected an h5py.Dataset, got {type(dataset).__name__}")
    if not dataset.id.valid:
        raise ValueError("the dataset's file is closed")


def cannot_grow(where: str, dims: tuple[int, ...], rows: int) -> TypeError:
    """The error for a dataset whose `maxshape` leaves it no room."""
    return TypeError(f"{where} cannot grow past its {rows} rows; create it with maxshape={(None, *dims)}")


def filters_of(dataset: h5py.Dataset) -> list[tuple[int, tuple[int, ...], str]]:
    """The id, parameters and name of each filter, in order."""
    creation = dataset.id.get_create_plist()
    found = map(creation.get_filter, range(creation.get_nfilters()))
    return [(number, tuple(parameters), name.decode(errors="replace")) for number, _, parameters, name in found]


def _usable_filters(dataset: h5py.Dataset, where: str) -> tuple[Filter, ...]:
    filters = []
    for filter_id, parameters, name in filters_of(dataset):
        if not (h5z.filter_avail(filter_id) and h5z.get_filter_info(filter_id) & h5z.FILTER_CONFIG_ENCODE_ENABLED):
            raise TypeError(
                f"{where} needs filter {filter_id} {name!r}, which is not available; "
                "`import hdf5plugin` provides the common ones"
            )
        filters.append((filter_id, parameters))
    return tuple(filters)
