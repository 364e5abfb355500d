"""A file that h5fast owns, open for rows."""

import errno
import os

from h5py import h5d, h5f

from h5fast._core import Slab, Space, TailSlab
from h5fast._format.access import access_list
from h5fast._os.locks import Lock
from h5fast._runs.streams import Streams


class OpenFile:
    """Takes over `lock`. With `swmr`, the file is whole at every instant, and readers can follow it."""

    def __init__(
        self, lock: Lock, streams: Streams, *, swmr: bool = True, fsync: bool = False, align: bool = True
    ) -> None:
        self.lock, self._swmr, self._fsync = lock, swmr, fsync
        self._failed_sync = 0  # its errno
        self.rows: dict[str, int] = {}  # set by `finalize`
        self.slabs: list[list[Slab]] = []
        self._datasets: dict[str, h5d.DatasetID] = {}
        self._space = Space(lock.fd, lock.path)
        access = access_list(h5f.LIBVER_V110 if swmr else h5f.LIBVER_EARLIEST)
        if not align:
            access.set_alignment(1, 1)
        self._file = h5f.open(os.fsencode(lock.path), h5f.ACC_RDWR | (h5f.ACC_SWMR_WRITE if swmr else 0), access)
        try:
            self._datasets = {path: h5d.open(self._file, path.encode()) for path in streams.columns}
            self.slabs = [[self._slab(streams, path) for path in paths] for paths in streams.paths]
        except BaseException:
            self.close()
            raise

    def _slab(self, streams: Streams, path: str) -> Slab:
        layout, dataset = streams.layouts[path], self._datasets[path]
        if self._swmr and layout.filters:
            return TailSlab(layout, dataset, self._file, self._space, streams.filter_pipelines[path])
        return Slab(layout, dataset, self._file, self._space, live=self._swmr)

    def size(self) -> int:
        return self._file.get_filesize()

    def sync(self) -> None:
        if not self._swmr:  # in SWMR mode each write has flushed its datasets
            h5f.flush(self._file)
            for slabs in self.slabs:
                for slab in slabs:
                    slab.flushed()
        if self._fsync:
            self._reach_device()

    def _reach_device(self) -> None:
        """Linux reports a failed write-back once and drops the pages, so a second try would succeed falsely."""
        try:
            os.fdatasync(self.lock.fd)
        except OSError as error:
            self._failed_sync = error.errno or errno.EIO
        if number := self._failed_sync:
            message = f"{os.strerror(number)}: rows since the last completed flush may not be on the device"
            raise OSError(number, message, self.lock.path)

    def finalize(self) -> None:
        if not self.slabs:
            return
        for slabs in self.slabs:
            for slab in slabs:
                if isinstance(slab, TailSlab):
                    slab.seal()
        self.sync()
        self.rows = {path: dataset.shape[0] for path, dataset in self._datasets.items()}

    def close(self) -> None:
        """Close the file, and keep the lock. May be called again."""
        self.slabs = []
        while self._datasets:
            self._datasets.popitem()[1].close()
        if self._file.valid:
            h5f.flush(self._file)  # settles where the file ends
            self._space.release(self.size())
            self._file.close()
            if self._fsync:
                os.fsync(self.lock.fd)
