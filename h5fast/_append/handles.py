"""An appender's own hold on datasets in files that the user opened."""

import contextlib
import os
import weakref
from collections.abc import Sequence
from typing import Any

import h5py
from h5py import h5f, h5fd, h5i, h5r

from h5fast._append.store import Store
from h5fast._append.visits import after_the_visit, may_be_visited
from h5fast._core import Slab, Space, closing_regardless, file_object, flush_file, refuse_after_failure
from h5fast._h5py import phil
from h5fast._os.forks import Guard
from h5fast._values.layout import Layout

_spaces: "weakref.WeakValueDictionary[Any, Space]" = weakref.WeakValueDictionary()


def is_plain(file: h5f.FileID) -> bool:
    return file.get_access_plist().get_driver() == h5fd.SEC2


def space_of(file: h5f.FileID) -> Space | None:
    """The disk space of `file`, shared by all that write to it; None unless it is one plain file."""
    if not is_plain(file):
        return None
    space = _spaces.get(file.fileno)
    if space is None:
        space = _spaces[file.fileno] = Space(file.get_vfd_handle(), os.fsdecode(file.name))
    return space


class Handles(Store):
    """Ids that survive the user's `File.close()`, and keep the file open until they close too."""

    def __init__(self, datasets: Sequence[h5py.Dataset], layouts: Sequence[Layout]) -> None:
        self.slabs: list[Slab] = []
        self._files: dict[Any, h5f.FileID] = {}
        self._ids: list[Any] = []
        self._guards: list[Guard] = []
        for dataset, layout in zip(datasets, layouts, strict=True):
            file, own = h5i.get_file_id(dataset.id), dataset.id
            file = self._files.get(file.fileno) or self._hold(file)
            # HDF5 1.10 cannot reopen an anonymous dataset, which goes with the user's file anyway.
            if dataset.name and any(file is each for each in self._ids):
                own = h5r.dereference(dataset.ref, file)  # its name may lead elsewhere by now
                self._ids.append(own)
            self.slabs.append(Slab(layout, own, file, space_of(file)))

    def _hold(self, file: h5f.FileID) -> h5f.FileID:
        python_file = file_object(file)
        if python_file is None:  # an id of our own could outlive such an object, and crash HDF5
            file = file.reopen()
            self._ids.insert(0, file)
        with contextlib.suppress(OSError, AttributeError):  # a file in memory has nothing to guard
            if python_file is not None:
                status = os.fstat(python_file.fileno())
            else:
                status = os.stat(file.get_vfd_handle() if is_plain(file) else file.name)
            self._guards.append(Guard(status))
        self._files[file.fileno] = file
        return file

    def _is_visited(self) -> bool:
        return any(file.valid and may_be_visited(file) for file in self._files.values())

    def postpone_flush(self) -> bool:
        if is_visited := self._is_visited():
            after_the_visit(self.flush)
        return is_visited

    def flush(self) -> None:
        for slab in self.slabs:
            refuse_after_failure(slab.dataset)
        # In the default format, H5Dflush alone leaves a file that no one else can read.
        for file in self._files.values():
            if file.valid:
                flush_file(file, f"flushing {os.fsdecode(file.name)!r}")
        for slab in self.slabs:
            slab.flushed()

    def prepare_close(self) -> None:
        self.turns.run(lambda: [slab.release_space() for slab in self.slabs])

    def release(self) -> None:
        if self._is_visited():
            after_the_visit(self._release)
        else:
            self._release()

    def _release(self) -> None:
        with phil:
            for slab in self.slabs:
                with contextlib.suppress(OSError, ValueError):  # the first failure has been reported
                    slab.drop_doubtful_rows()
        self.slabs, self._files = [], {}
        with closing_regardless():
            while self._ids:
                self._ids.pop().close()
        for guard in self._guards:
            guard.end()
