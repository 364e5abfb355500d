"""The options of a pipeline, and the sizes of a buffer that follow from them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from h5fast._arguments import seconds, whole_number
from h5fast._os.system import system
from h5fast._values.layout import Layout

MOST_THREADS = 1024
MOST_BUFFER_BYTES = 2**40

BLOCK_BYTES = 2**18  # small enough to stay in the processor's cache until it is written
LARGE_ROW_BYTES = 2**17  # from here on, a write for each row costs less than a copy
LARGEST_BAND_BYTES = 2**30
DEFAULT_BLOCKS = 32
DEFAULT_BUFFER_BYTES = 2**28


class Sizes(NamedTuple):
    """The shape of a buffer."""

    unit: int  # blocks end on multiples of this many rows
    block_rows: int
    block_charge: int  # the memory of one block, its encoded form included
    budget: int


@dataclass
class Options:
    """How a pipeline buffers and when it writes."""

    buffer_bytes: int | None = None
    threads: int = 0
    timeout: float | None = None
    flush_interval: float | None = None

    @classmethod
    def checked(cls, buffer_bytes: Any, threads: Any, timeout: Any, flush_interval: Any) -> "Options":
        if threads is None:
            threads = min(system.cores(), MOST_THREADS)
        return cls(
            None if buffer_bytes is None else whole_number("buffer_bytes", buffer_bytes, 0, MOST_BUFFER_BYTES),
            whole_number("threads", threads, 0, MOST_THREADS),
            seconds("timeout", timeout, zero=True),
            seconds("flush_interval", flush_interval, zero=False),
        )

    def sizes(self, layouts: Sequence[Layout]) -> Sizes:
        """Blocks of whole chunks for the widest column, and for the others where that costs little."""
        row_bytes = sum(layout.row_bytes for layout in layouts)
        row_charge = sum(layout.row_bytes * (2 if layout.filters else 1) for layout in layouts)
        target = BLOCK_BYTES * (2 if self.threads else 1)
        most = 4 * target
        if self.buffer_bytes is not None:
            most = min(most, self.buffer_bytes // max(4, self.threads + 2) * row_bytes // row_charge)
            target = min(target, most)
        widest, *others = sorted(layouts, key=lambda layout: -layout.row_bytes)
        unit = widest.chunks[0] if widest.chunks[0] * row_bytes <= LARGEST_BAND_BYTES else 1
        for layout in others:
            if math.lcm(unit, layout.chunks[0]) * row_bytes <= most:
                unit = math.lcm(unit, layout.chunks[0])
        block_rows = unit if row_bytes >= LARGE_ROW_BYTES else unit * max(1, target // (unit * row_bytes))
        charge = block_rows * row_charge
        budget = self.buffer_bytes
        if budget is None:
            budget = max(min(DEFAULT_BLOCKS * charge, DEFAULT_BUFFER_BYTES), (self.threads + 2) * charge)
        return Sizes(unit, block_rows, charge, max(budget, 2 * charge))
