"""The store of a Recorder that keeps to one file."""

from collections.abc import Sequence

from h5fast._append.store import Store
from h5fast._core import Sink
from h5fast._format.access import may_align
from h5fast._format.journal import edit
from h5fast._format.overlay import Overlay
from h5fast._os.locks import Lock
from h5fast._runs.open_file import OpenFile
from h5fast._runs.streams import Hook, Streams


class SingleFileRun(Store):
    """Takes over `lock`, whose file has every stream."""

    def __init__(self, lock: Lock, streams: Streams, sinks: Sequence[Sink], finish: Hook | None, fsync: bool) -> None:
        self._streams, self._finish, self._fsync = streams, finish, fsync
        with Overlay(lock.fd).open(lock.path, "r") as file:
            align = may_align(file)  # plain h5py may have made it
        self._file = OpenFile(lock, streams, fsync=fsync, align=align)
        for sink, slabs in zip(sinks, self._file.slabs, strict=True):
            sink.bind(slabs)

    def flush(self) -> None:
        self._file.sync()

    def finalize(self) -> None:
        self.signals.run(self._file.finalize)

    def finish(self) -> None:
        self._file.close()
        if self._finish:
            edit(self._file.lock, self._finish, self._fsync)

    def release(self) -> None:
        with self._file.lock:
            self._streams.close()
            self._file.close()
