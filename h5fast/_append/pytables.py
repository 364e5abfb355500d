"""Keeps the indexes of PyTables, and so of pandas, from hiding rows that h5fast writes to a table."""

import posixpath
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5o, h5s, h5t


def mark_indexes_dirty(dataset: h5py.Dataset) -> None:
    """If `dataset` is an indexed table, have queries scan it until someone calls `reindex_dirty`."""
    if dataset.id.get_type().get_class() != h5t.COMPOUND or not has_class(dataset, "TABLE"):
        return
    if dataset.name is None or dataset.file.mode == "r":
        return

    def mark(_: str, member: Any) -> None:
        if isinstance(member, h5py.Group) and has_class(member, "INDEX"):
            if "DIRTY" not in member.attrs:
                h5a.create(member.id, b"DIRTY", h5t.STD_B8LE, h5s.create(h5s.SCALAR))  # PyTables' bool
            member.attrs.modify("DIRTY", np.uint8(1))

    file = dataset.file
    for path in _paths_of(dataset):
        folder, name = posixpath.split(path)
        if isinstance(indexes := file.get(posixpath.join(folder, b"_i_" + name)), h5py.Group):
            indexes.visititems(mark)


def has_class(member: Any, name: str) -> bool:
    found = member.attrs.get("CLASS")
    return isinstance(found, str | bytes) and found in (name, name.encode())


def _paths_of(dataset: h5py.Dataset) -> list[bytes]:
    """Every hard link to `dataset`. PyTables keeps the indexes beside one of them, and we cannot tell which."""
    file, name = dataset.file, h5py.h5i.get_name(dataset.id)
    if h5o.get_info(dataset.id).rc == 1 and isinstance(file.get(name, getlink=True), h5py.HardLink):
        return [name]
    links: list[bytes] = []
    file.id.links.visit(links.append)
    return [link for link in links if isinstance(file.get(link, getlink=True), h5py.HardLink) and file[link] == dataset]
