"""`File`: an h5py file that hands out h5fast's groups and datasets."""

import h5py

from h5fast._file.commits import CommittingFile
from h5fast._file.group import EXTENDED, Group


class File(Group, CommittingFile):
    """An `h5py.File`, with the same arguments. Every dataset that it or its groups hand out is an `h5fast.Dataset`."""

    def close(self, discard: bool = False) -> None:
        """Commit and close. If the changes cannot be written, raise and stay open; `discard` gives them up."""
        self._origin.release()
        super().close(discard)

    @property
    def swmr_mode(self) -> bool:
        """Controls single-writer multiple-reader mode"""
        return super().swmr_mode

    @swmr_mode.setter
    def swmr_mode(self, value: bool) -> None:
        # HDF5 reopens every open dataset here, and older releases fail on one that is open twice.
        self._origin.release()
        CommittingFile.swmr_mode.fset(self, value)  # type: ignore[attr-defined]


EXTENDED[h5py.File] = File
