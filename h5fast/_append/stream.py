"""Columns that grow in lock step, as a pipeline needs to know them."""

from collections.abc import Sequence
from dataclasses import dataclass

from h5fast._append.options import Options
from h5fast._append.store import Store
from h5fast._core import Buffer, Sink, Turns
from h5fast._values.layout import Layout


@dataclass
class Stream:
    """`names` are those of a table's columns, or None for a lone dataset."""

    names: tuple[str, ...] | None
    layouts: Sequence[Layout]
    strict: Sequence[bool]
    sink: Sink

    def buffer(self, options: Options, turns: Turns, store: Store) -> Buffer:
        return Buffer(self.layouts, self.strict, options.sizes(self.layouts), self.sink, turns, store)
