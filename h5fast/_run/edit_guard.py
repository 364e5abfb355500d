"""Refuses an edit that has changed a stream which is still taking rows."""

from collections.abc import Iterable, Iterator

import h5py
import numpy as np

from h5fast._format.blocks import UNDEFINED, Blocks
from h5fast._format.header import Growing, as_growing, read_growing, read_header
from h5fast._format.index import HEAD_SIZE, Index
from h5fast._format.marker import ATTRIBUTE
from h5fast._format.overlay import Overlay
from h5fast._format.superblock import find_superblock
from h5fast._repair.survey import address_of

_TYPE, _FILL, _FILTERS = 0x03, 0x05, 0x0B  # messages of a header


def places(file: h5py.File, paths: Iterable[str]) -> dict[str, int | None]:
    return {path: address_of(file, path) for path in paths}


def refuse_moves(file: h5py.File, before: dict[str, int | None]) -> None:
    """`before` has the `places` of the open datasets, from before the edit of `file`."""
    if ATTRIBUTE not in file.attrs:
        raise ValueError(f"the edit has removed the attribute {ATTRIBUTE!r}, which the run needs; nothing was applied")
    for path, address in places(file, before).items():
        if address != before[path]:
            raise changed(path, "place")


def changed(path: str, what: str) -> ValueError:
    return ValueError(f"the edit has changed the {what} of {path!r}, whose stream is open; nothing was applied")


def refuse_writes(old: Overlay, new: Overlay, addresses: dict[str, int | None]) -> None:
    """`new` is the edited file, and `old` the same before the edit."""
    base = find_superblock(old).offset
    before, after = Blocks(old, base), Blocks(new, base)
    writes = [(at - base, size) for at, size in new.written_ranges() if at < old.size]
    for path, address in addresses.items():
        assert address is not None
        was, now = read_growing(before, address, path), as_growing(read_header(after, address, path), path)
        if now is None or _storage(now) != _storage(was):
            raise changed(path, "place")
        if now.length != was.length:
            raise changed(path, "length")
        if now.index != was.index:
            raise changed(path, "rows")
        for starts, sizes in _extents(before, was, path) if writes else ():
            for at, size in writes:
                for hit in np.flatnonzero((starts < at + size) & (starts + sizes > at)):
                    place = base + int(starts[hit]), int(sizes[hit])
                    if old.get(*place) != new.get(*place):
                        raise changed(path, "rows")


def _storage(dataset: Growing) -> object:
    messages = dataset.header.messages
    return dataset.chunk, dataset.limits, [messages[kind].data for kind in (_TYPE, _FILL, _FILTERS) if kind in messages]


def _extents(blocks: Blocks, dataset: Growing, path: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Where the chunks and the index of `dataset` lie, as starts and sizes."""
    if dataset.index == UNDEFINED:
        return
    index, count = Index(blocks, dataset, path), dataset.chunks_for(dataset.length)
    yield np.array([index.address]), np.array([HEAD_SIZE])
    for node in index.nodes(0, count):
        yield np.array([node.address]), np.array([len(node.data)])
        if node.entries:
            yield index.places(node, count)
