"""Refuses an edit that has changed a stream which is still taking rows, or what the run keeps for itself."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence

import h5py
import numpy as np

from h5fast._format.catalogue import (
    ATTRIBUTE,
    LOG,
    OWN_GROUP,
    PARTS,
    has_log,
    is_own,
    own_attributes,
    restore_attributes,
)
from h5fast._format.header import Growing, as_growing, read_growing, read_header
from h5fast._format.index import HEAD_SIZE, Index
from h5fast._format.metadata import UNDEFINED, Blocks
from h5fast._format.overlay import Overlay
from h5fast._format.superblock import find_superblock
from h5fast._repair.survey import address_of
from h5fast._run.open_stream import OpenStream, Span
from h5fast._run.streams import Hook

_TYPE, _FILL, _FILTERS = 0x03, 0x05, 0x0B  # messages of a header


@contextlib.contextmanager
def guarded(
    view: Callable[[], Overlay], content: Overlay, path: str, streams: Sequence[OpenStream], then: Hook | None = None
) -> Iterator[h5py.File]:
    """Give `content` to the user's code, and `then` to ours. `view` gives the file as it was.

    The open `streams` must stay as they are. The catalogue's attributes are put back if they were
    overwritten, as they are by copying all of another run's.
    """

    spans = {name: each for stream in streams for name, each in stream.spans.items()}

    def check(file: h5py.File) -> None:
        if not (now := own_attributes(file, 2)) or _links(file) != links:
            raise changed(OWN_GROUP if now else ATTRIBUTE, "content")
        if now != attributes:
            with view().open(path, "r") as old:
                restore_attributes(file, own_attributes(old))
        for name, address in places.items():
            if address_of(file, name) != address:
                raise changed(name, "place")
        if then:
            then(file)

    with content.editing(path) as file:
        attributes, links = own_attributes(file, 2), _links(file)
        places = {name: address_of(file, name) for name in (*spans, *(() if links is None else (PARTS, LOG)))}
        yield file
        if is_checked := bool(file):
            check(file)
    if not is_checked:  # the block has closed it
        with content.open(path, "r+") as file:
            check(file)
    if growing := list(spans) if links is None else [LOG]:
        _refuse_writes(view(), content, {name: places[name] for name in growing}, spans)


def _links(file: h5py.File) -> int | None:
    """How many parts a master has links to; None for another file."""
    return len(file.get(PARTS, ())) if has_log(file) else None


def changed(path: str, what: str) -> ValueError:
    why = "which the run needs" if is_own(path) or path == ATTRIBUTE else "whose stream is open"
    return ValueError(f"the edit has changed the {what} of {path!r}, {why}; nothing was applied")


def _refuse_writes(
    old: Overlay, new: Overlay, addresses: dict[str, int | None], spans: Mapping[str, list[Span]]
) -> None:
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
        for starts, sizes in _extents(before, was, path, writes, spans.get(path, [])) if writes else ():
            for at, size in writes:
                for hit in np.flatnonzero((starts < at + size) & (starts + sizes > at)):
                    place = base + int(starts[hit]), int(sizes[hit])
                    if old.get(*place) != new.get(*place):
                        raise changed(path, "rows")


def _storage(dataset: Growing) -> object:
    messages = dataset.header.messages
    return dataset.chunk, dataset.limits, [messages[kind].data for kind in (_TYPE, _FILL, _FILTERS) if kind in messages]


def _extents(
    blocks: Blocks, dataset: Growing, path: str, writes: list[tuple[int, int]], spans: list[Span]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Where those chunks and blocks of the index lie that `writes` may have hit, as starts and sizes.

    To walk the whole index would cost ever more in a long run. So each full block is added to `spans`.
    """
    if dataset.index == UNDEFINED:
        return
    index, count = Index(blocks, dataset, path), dataset.chunks_for(dataset.length)
    yield np.array([index.address]), np.array([HEAD_SIZE])
    known = spans[-1][1] if spans else 0
    near = [span[:2] for at, size in writes for span in spans if span[2] < at + size and at < span[3]]
    for first, stop in dict.fromkeys([*near, (known, count)]):
        for node in index.nodes(first, stop):
            starts, sizes = index.places(node, count) if node.entries else np.empty((2, 0), "u8")
            starts, sizes = np.append(starts, np.uint64(node.address)), np.append(sizes, np.uint64(len(node.data)))
            yield starts, sizes
            if node.entries and node.entries.first == known and (end := known + node.entries.count) < count:
                spans.append((known, end, int(starts.min()), int((starts + sizes).max())))
                known = end
