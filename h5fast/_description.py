"""Describes a dataset and its filters, and tells how two datasets differ. Imports `_core` and `_values`."""

import sys
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import h5py
from h5py import h5d, h5f, h5s, h5z

from h5fast._core import filters_edge_chunks
from h5fast._values.layout import Filter, Layout
from h5fast._values.rules import holds, memory_type, rule_of, under_scaleoffset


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


def _facts(dataset: h5py.Dataset) -> dict[str, Any]:
    """What can differ between two datasets, in the words of messages."""
    dtype = dataset.dtype
    return {
        "row shape": dataset.shape[1:] if dataset.shape else None,
        "type": (dtype, dtype.metadata) if dtype.metadata and dtype.kind != "S" else dtype,
        "maxshape": dataset.maxshape,
        "chunks": dataset.chunks,
        "filters": _filters(dataset),
    }


def check_match(dataset: Any, model: h5py.Dataset, ignore: Collection[str] = ()) -> None:
    """Refuse a `dataset` that differs from `model` in any fact but those to `ignore`."""
    if not isinstance(dataset, h5py.Dataset):
        raise TypeError(f"expected a dataset at {dataset.name!r}, found a {type(dataset).__name__}")
    found = _facts(dataset)
    for what, expected in _facts(model).items():
        if what not in ignore and (type(found[what]) is not type(expected) or found[what] != expected):
            raise ValueError(f"dataset {dataset.name!r}: expected {what} {expected}, found {found[what]}")


def _filters(dataset: h5py.Dataset) -> list[tuple[int, tuple[int, ...]]]:
    # Some parameters record the version of the filter that made the dataset, not a choice.
    versions = {32008: 2, 32001: 2, 32000: 2}
    return [(number, values[versions.get(number, 0) :]) for number, values, _ in filters_of(dataset)]


def misfit(model: h5py.Dataset, dataset: h5py.Dataset) -> tuple[str, Any] | None:
    """What was expected and what was found, if a master like `model` would not show `dataset` as it is."""
    ours, theirs = model.dtype, dataset.dtype
    if model.shape[1:] != dataset.shape[1:]:
        return f"row shape {model.shape[1:]}", dataset.shape[1:]
    if ours.newbyteorder("=") != theirs.newbyteorder("="):
        return f"type {ours}", theirs
    if ours.metadata != theirs.metadata or not holds(
        rule_of(model.id.get_type(), ours), rule_of(dataset.id.get_type(), theirs)
    ):
        return f"type {ours}", f"{theirs} with another precision, padding, encoding or members"
    return None
