"""`File`: an h5py file that hands out h5fast's groups and datasets."""

from typing import Any

import h5py

from h5fast._core import Origin
from h5fast._file import dimensions, process  # noqa: F401 (they register themselves)
from h5fast._file.classes import ADOPTERS, StandIn
from h5fast._file.commits import CommittingFile
from h5fast._file.group import Members


class File(Members, CommittingFile, metaclass=StandIn):
    """An `h5py.File` that is fast in loops, and survives a kill or a full disk.

    `name`, `mode`, `driver` and the other `args` and `options` are h5py's. Changes reach the file in commits: at each
    flush and close, and every `flush_interval` seconds unless that is None. With `fsync`, a commit also survives a
    power cut. Every dataset that the file or its groups hand out is an `h5fast.Dataset`.
    """

    _stands_for = h5py.File

    def close(self, discard: bool = False) -> None:
        """Commit and close. If the changes cannot be written, raise and stay open; `discard` gives them up."""
        self._release_held()
        super().close(discard)

    @property
    def swmr_mode(self) -> bool:
        """Controls single-writer multiple-reader mode"""
        return super().swmr_mode

    @swmr_mode.setter
    def swmr_mode(self, value: bool) -> None:
        # HDF5 reopens every open dataset here, and older releases fail on one that is open twice.
        self._release_held()
        CommittingFile.swmr_mode.fset(self, value)  # type: ignore[attr-defined]


def _adopt_file(origin: Origin, found: Any) -> File:
    file = File(found.id)
    file._origin = origin
    return file


ADOPTERS[id(h5py.File)] = _adopt_file
