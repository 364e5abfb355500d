"""Edits a master. That is done in a copy on disk, beside the parts, so that the whole run can be read through it."""

import contextlib
import os
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import h5py
from h5py import h5f

from h5fast._core import Space
from h5fast._format.access import access_list
from h5fast._format.overlay import Overlay
from h5fast._os.drafts import Draft
from h5fast._parts.master import Master
from h5fast._run.edit_guard import places, refuse_moves


@contextlib.contextmanager
def editing_master(
    master: Master, open_paths: Iterable[str] | None, applying: Callable[[], contextlib.AbstractContextManager[None]]
) -> Iterator[h5py.File]:
    """The datasets at `open_paths` must stay where they are. The copy replaces the master within `applying`."""
    draft, began = Draft(master.path, Overlay(master.lock.fd).image()), time.time()
    with draft.or_drop():
        space = Space(draft.fd, master.path)
        space.reserve(os.fstat(draft.fd).st_size, 0)
        try:
            with _File.open(draft.path, master.path) as file:
                before = places(file, open_paths or ())
                yield file
            if open_paths is not None:
                with Overlay(draft.fd).open(master.path, "r") as file:
                    refuse_moves(file, before)
        finally:
            _sync_parts_that_were_read(master, began)
        space.release(os.fstat(draft.fd).st_size)
        with applying():
            master.replace(draft, is_edit=True)


def _sync_parts_that_were_read(master: Master, since: float) -> None:
    """HDF5 opens a part as it has opened the master, to write, and so sets and clears a flag in it."""
    for index in range(len(master.parts) if master.durability.active else 0):
        with contextlib.suppress(FileNotFoundError):
            if os.stat(path := master.part_path(index)).st_mtime > since - 2:  # FAT's times are that coarse
                master.durability.sync_path(path)


class _Rows(h5py.Dataset):
    """A virtual dataset. A write would go straight into the parts, and stay there if the edit were dropped."""

    def __setitem__(self, *arguments: Any) -> None:
        raise ValueError(f"an edit cannot change the rows of {self.name!r}, which lie in the parts of the run")

    def write_direct(self, *arguments: Any, **options: Any) -> None:
        self.__setitem__()


class _Group(h5py.Group):
    """Hands out virtual datasets as `_Rows`, and groups that do the same."""

    _root: "_File"

    def _guarded(self, found: Any) -> Any:
        if type(found) is h5py.Group:
            found.__class__, found._root = _Group, self._root
        elif type(found) is h5py.Dataset and found.is_virtual:
            found.__class__ = _Rows
        return found

    def __getitem__(self, name: Any) -> Any:
        return self._guarded(super().__getitem__(name))

    def get(self, *arguments: Any, **options: Any) -> Any:
        return self._guarded(super().get(*arguments, **options))

    def create_group(self, *arguments: Any, **options: Any) -> Any:
        return self._guarded(super().create_group(*arguments, **options))

    def require_dataset(self, *arguments: Any, **options: Any) -> Any:
        return self._guarded(super().require_dataset(*arguments, **options))

    @property
    def file(self) -> "_File":
        return self._root


class _File(_Group, h5py.File):
    """A draft that goes by the name that it is about to have."""

    _name: str

    @classmethod
    def open(cls, path: str, name: str) -> "_File":
        file = cls(h5f.open(os.fsencode(path), h5f.ACC_RDWR, access_list()))
        file._root, file._name = file, name
        return file

    @property
    def filename(self) -> str:
        return self._name
