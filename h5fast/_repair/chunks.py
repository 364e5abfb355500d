"""Checks a chunk index, and mends what a kill tore in it, with no help from a checkpoint.

A write puts down chunks, then the index from its leaves up, then the extent. So a torn block has
entries past the extent that its checksum, which comes last, does not yet cover. Blanking them gives
the block as it was, and the checksum proves it.
"""

import itertools
from dataclasses import replace

import numpy as np

from h5fast._core import PAGE
from h5fast._format.header import Growing
from h5fast._format.index import PREFIX, ChunkEntry, Index, Node
from h5fast._format.metadata import UNDEFINED, Damage, number
from h5fast._repair.plan import Plan

MOST_CUTS = 1024
MOST_ADDRESSES = 2**18


class IndexCheck:
    """Walks the index of one dataset. A `whole` dataset must have every chunk within its extent.

    `suspect` lists the chunks that must be read before a mend without proof can be trusted.
    `has_raw_tail` says that the last chunk is part-filled, and has skipped a filter.
    """

    def __init__(self, plan: Plan, dataset: Growing, name: str, whole: bool) -> None:
        self.plan, self.dataset, self.name, self.whole = plan, dataset, name, whole
        self.what = f"the chunk index of {name!r}"
        self.count = dataset.chunks_for(dataset.length)
        self.held = dataset.length % dataset.chunk_rows  # rows in a last, part-filled chunk
        self.suspect = range(0)
        self.has_raw_tail = False
        self._found = 0

    def run(self) -> "IndexCheck":
        if self.dataset.index != UNDEFINED:
            self.index = Index(self.plan, self.dataset, self.name)
            self._check_head()
            seen = set()
            for node in self.index.nodes(0, self.count):
                if node.address in seen:
                    raise self.index.malformed()
                seen.add(node.address)
                self._check_node(node)
        if self.whole and self._found != self.count:
            raise Damage(f"{self.what} lacks {self.count - self._found} of its {self.count} chunks")
        return self

    def _check_head(self) -> None:
        index = self.index
        if self.plan.is_torn(index.address, index.head, self.what):
            # Only counters change here, and the walk checks all that hangs from the root.
            self.plan.rewrite(index.address, index.head_for(max(index.highest, self.count) if self.count else 0))
            self._mended()
            self.index = Index(self.plan, self.dataset, self.name)
        if self.whole and self.index.highest < self.count:
            raise Damage(f"{self.what} ends before the dataset does")

    def _check_node(self, node: Node) -> None:
        """After a kill, this also blanks what is past the extent, which a resumed run reuses."""
        self.plan.end = max(self.plan.end, self.plan.base + node.end)
        torn = self.plan.is_torn(node.address, node.data, self.what)
        if torn:
            node = self._explain(node)
            self._mended()
        if self.plan.may_be_torn and ((body := node.cut(self.count)) != node.data[:-4] or torn):
            self.plan.rewrite(node.address, body)
        if node.entries:
            self._check_entries(node)
            if self.held and 0 < self.count - node.entries.first <= node.entries.count:
                self.has_raw_tail = bool(self.index.entry(node, self.count - 1).mask)

    def _mended(self) -> None:
        self.plan.repairs.append(f"Mended a block of {self.what}, which was torn.")

    def _explain(self, node: Node) -> Node:
        """Mend `node` for every chunk within the extent, if a torn write explains its wrong checksum."""
        later = sorted({s.first + i * s.span for s in node.slots for i in range(s.used(self.count), s.count)})
        for chunks in [self.count, 2**64, *later[:MOST_CUTS]]:
            if self.plan.explains(node.address, node.data, node.cut(chunks)):
                return node
        # Filling a filtered chunk moves it, so that write also changes the last entries in the extent.
        entries, width = node.entries, self.index.width
        if entries and self.index.filtered and self.held and entries.used(self.count):
            moved = range(entries.used(self.count - self.dataset.tiles), entries.used(self.count))
            start, stop = (entries.offset + i * width for i in (moved.start, moved.stop))
            breaks = self.plan.page_breaks(node.address, len(node.data))
            if any(start < at < stop and (at - start) % width for at in breaks):
                return self._restore_entry(node, stop - width)
            if moved and breaks[-1] > start:
                self.suspect = range(entries.first, entries.first + moved.stop)
                return node
        raise Damage(f"{self.what} has a wrong checksum that no tear explains")

    def _restore_entry(self, node: Node, at: int) -> Node:
        """The tear ran through the last entry. It had named an unfiltered chunk: search for that."""
        width, size, body = self.index.width, self.index.chunk_bytes, node.cut(self.count)
        before = min(number(body, at - width), self.plan.overlay.size) if at >= width + PREFIX else 0
        places = range(max(0, before // PAGE - 1) * PAGE, self.plan.overlay.size, PAGE if size >= 200 else 1)
        guesses = itertools.product(places[:MOST_ADDRESSES], (1, 2, 3, 4))
        for place, filters in itertools.islice(guesses, MOST_ADDRESSES):
            entry = self.index.pack(ChunkEntry(place, size, 2**filters - 1))
            if self.plan.explains(node.address, node.data, body[:at] + entry + body[at + width :]):
                return replace(node, data=node.data[:at] + entry + node.data[at + width :])
        raise Damage(f"{self.what} has a wrong checksum that no tear explains")

    def _check_entries(self, node: Node) -> None:
        """Every chunk within the extent must lie within the file."""
        assert node.entries
        dataset, (addresses, sizes) = self.dataset, self.index.places(node, self.count)
        present = addresses != np.uint64(UNDEFINED)
        self._found += int(present.sum())
        if not present.any():
            return
        if self.held and not self.index.filtered:  # HDF5 may have written no more of these than their rows
            rows = self.held if dataset.axis == 0 and dataset.tiles == 1 else 0
            sizes[node.entries.used(self.count - dataset.tiles) :] = dataset.chunk_bytes // dataset.chunk[0] * rows
        room = np.uint64(self.plan.overlay.size - self.plan.base)
        addresses, sizes = addresses[present], sizes[present]
        if (addresses > room).any() or (sizes > room - addresses).any():
            raise Damage(f"the file ends before the rows of {self.name!r} do")
        if not self.index.filtered:
            self.plan.end = max(self.plan.end, self.plan.base + int(addresses.max()) + dataset.chunk_bytes)
        order = np.argsort(addresses)
        if (np.diff(addresses[order]) < sizes[order][:-1]).any():
            raise Damage(f"{self.what} has chunks that overlap")
