"""`File`: an h5py file that hands out h5fast's groups and datasets."""

import h5py

from h5fast._core import flush_checked
from h5fast._file.group import EXTENDED, Group

_H5PY_FILE = h5py.File  # taken now, as a program may go on to replace it by ours


class File(Group, h5py.File):
    """An `h5py.File`, with the same arguments. Every dataset that it or its groups hand out is an `h5fast.Dataset`."""

    def flush(self) -> None:
        """Flush the file, as h5py does. After a write to it has failed, rows may be gone, so this raises."""
        flush_checked(self._id, super().flush)

    def close(self) -> None:
        """Close the file. All open objects become invalid"""
        self._origin.release()
        super().close()

    @property
    def swmr_mode(self) -> bool:
        """Controls single-writer multiple-reader mode"""
        return super().swmr_mode

    @swmr_mode.setter
    def swmr_mode(self, value: bool) -> None:
        # HDF5 reopens every open dataset here, and older releases fail on one that is open twice.
        self._origin.release()
        _H5PY_FILE.swmr_mode.fset(self, value)


EXTENDED[h5py.File] = File
