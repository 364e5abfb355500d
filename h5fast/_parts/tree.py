"""Copies all the metadata of a file, with some datasets made anew.

`Group.copy` would break hard links, references and dimension scales that cross what it copies.
"""

import os
from collections.abc import Callable, Iterable
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5l, h5p, h5r, h5t

from h5fast._format.catalogue import OWN_GROUP


def copy_tree(
    source: h5py.File, target: h5py.File, names: Iterable[str], make: Callable[[str], h5py.Dataset], folder: str = ""
) -> None:
    """Copy `source` into the empty `target`. For each of `names`, `make` gives an anonymous dataset.

    `folder` leads from the target's folder to the source's.
    """
    remade = {source[name]: name for name in names}
    root = source["/"]
    copies, groups = {root: target["/"]}, [root]
    for group in groups:
        parent = copies[group]
        for name in group:
            if group is root and name == OWN_GROUP:
                continue
            raw = name.encode() if isinstance(name, str) else name  # h5py leaves bytes what is not UTF-8
            if group.id.links.get_info(raw).type != h5l.TYPE_HARD:
                _copy_link(group.id.links, parent.id.links, raw, folder)
                continue
            member = group[name]
            if member in copies:
                parent[name] = copies[member]
                continue
            if member in remade:
                parent[name] = make(remade[member])
            elif isinstance(member, h5py.Group):
                order = member.id.get_create_plist().get_link_creation_order()
                parent.create_group(name, track_order=bool(order & h5p.CRT_ORDER_TRACKED))
                groups.append(member)
            elif isinstance(member, h5py.Datatype):  # copying one as an object crashes HDF5 1.12
                member.id.copy().commit(parent.id, raw)
            else:
                group.copy(member, parent, name, without_attrs=True)
            copies[member] = parent[name]

    def moved(value: Any) -> Any:
        """`value`, with each reference in it led to the copy."""
        if isinstance(value, h5py.Reference):
            return _moved_reference(value, source, copies)
        if isinstance(value, np.ndarray) and value.dtype.hasobject:
            for field in value.dtype.names or ():
                moved(value[field])
            for index in () if value.dtype.names else np.ndindex(value.shape):
                value[index] = moved(value[index])
        return value

    for member, copy in copies.items():
        copy_attributes(member, copy, moved)
        copied = isinstance(member, h5py.Dataset) and member not in remade
        if copied and member.id.get_type().detect_class(h5t.REFERENCE) and member.size:
            copy[...] = moved(member[...])


def copy_attributes(source: Any, target: Any, moved: Callable[[Any], Any] = lambda value: value) -> None:
    """Copy all attributes, with their exact types. `moved` leads the references in a value into the target's file."""
    for name in source.attrs:
        _copy_attribute(source.attrs.get_id(name), target, moved)


def _copy_link(source: h5l.LinkProxy, target: h5l.LinkProxy, name: bytes, folder: str) -> None:
    link, value, creation = source.get_info(name), source.get_val(name), h5p.create(h5p.LINK_CREATE)
    creation.set_char_encoding(link.cset)
    if link.type == h5l.TYPE_SOFT:
        target.create_soft(name, value, lcpl=creation)
    else:
        target.create_external(name, os.path.join(os.fsencode(folder), value[0]), value[1], lcpl=creation)


def _moved_reference(reference: h5py.Reference, source: h5py.File, copies: dict[Any, Any]) -> h5py.Reference:
    try:
        copy = copies[source[reference]]
    except (KeyError, ValueError):  # null, or to something deleted
        return type(reference)()
    if isinstance(reference, h5py.RegionReference):
        return h5r.create(copy.id, b".", h5r.DATASET_REGION, h5r.get_region(reference, source.id))
    return copy.ref


def _copy_attribute(attribute: h5a.AttrID, owner: Any, moved: Callable[[Any], Any]) -> None:
    file_type = attribute.get_type().copy()
    if h5a.exists(owner.id, attribute.name):
        h5a.delete(owner.id, attribute.name)
    copy = h5a.create(owner.id, attribute.name, file_type, attribute.get_space())
    if attribute.shape is None:
        return
    if attribute.dtype.hasobject:
        values, in_memory = np.zeros(attribute.shape, attribute.dtype), h5t.py_create(attribute.dtype)
    else:
        values, in_memory = np.zeros(attribute.shape, f"V{file_type.get_size()}"), file_type
    attribute.read(values, mtype=in_memory)
    copy.write(moved(values), mtype=in_memory)
