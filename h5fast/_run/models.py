"""Finds out how a Column will be stored, by making a dataset of it in memory."""

import contextlib
import pickle
from dataclasses import replace
from typing import NamedTuple

from h5fast._append.columns import Column, create, memory_file
from h5fast._append.stored import layout_of
from h5fast._description import Description
from h5fast._values.layout import Layout

MOST_REMEMBERED = 256


class Model(NamedTuple):
    description: Description
    layout: Layout


class Models:
    """Remembers its answers, because a run's episodes, and a wide table's columns, are mostly alike."""

    def __init__(self) -> None:
        self._known: dict[bytes, Model] = {}

    def of(self, path: str, column: Column) -> Model:
        """Raises whatever h5py has against the column's options."""
        key = b""
        with contextlib.suppress(Exception):  # an option may be one of h5py's objects, which have no pickle
            key = pickle.dumps(column)
        if not key or not (model := self._known.get(key)):
            with memory_file() as scratch:
                dataset = create(scratch, path, column)
                model = Model(Description.of(dataset), layout_of(dataset, column))
            if len(self._known) >= MOST_REMEMBERED:
                self._known.clear()
            self._known[key] = model
        return model._replace(layout=replace(model.layout, where=f"dataset {'/' + path!r}"))
