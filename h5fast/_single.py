"""The store of a Recorder that keeps to one file."""

from collections.abc import Sequence
from dataclasses import replace

import h5py

from h5fast._locks import Lock
from h5fast._marker import Marker
from h5fast._overlay import Overlay, may_align
from h5fast._recovery.journal import edit
from h5fast._recovery.survey import Survey
from h5fast._sink import Sink
from h5fast._streams import Hook, Streams
from h5fast._swmr import OwnFile


class Single:
    """Takes over `lock`, whose file has every stream."""

    def __init__(self, lock: Lock, streams: Streams, sinks: Sequence[Sink], finish: Hook | None, fsync: bool) -> None:
        self._streams, self._finish, self._fsync = streams, finish, fsync
        with Overlay(lock.fd).open(lock.path, "r") as file:
            align = may_align(file)  # plain h5py may have made it
        self._file = OwnFile(lock, streams, fsync=fsync, align=align)
        for sink, slabs in zip(sinks, self._file.slabs, strict=True):
            sink.bind(slabs)

    def sync(self) -> None:
        self._file.sync()

    def finalize(self) -> None:
        self._file.finalize()

    def release(self) -> None:
        with self._file.lock as lock:
            self._streams.close()
            self._file.close()
            if self._finish:
                edit(lock, self._finish, self._fsync)


def check_resumable(found: Survey, path: str, streams: Streams) -> list[str]:
    """Refuse a file that cannot take these streams safely. Returns the datasets that it lacks."""
    advice = "append to it with h5fast.Appender"
    if not found.superblock.is_modern:
        raise ValueError(f"{path} is in a format from before SWMR, which a Recorder needs; {advice}")
    with found.plan.overlay.open(path, "r") as file:
        missing = streams.check(file, found.marker)
        for name in streams.columns:
            if name not in missing and file[name] not in [file[each] for each in found.growing]:
                raise ValueError(f"{path}: dataset {name!r} is not stored in a way that SWMR can grow; {advice}")
    return missing


def add_streams(lock: Lock, marker: Marker | None, streams: Streams, missing: list[str], fsync: bool) -> None:
    """Create the `missing` datasets, and have the marker list every stream."""
    known = marker.streams if marker else {}

    def change(file: h5py.File) -> None:
        streams.create(file, missing)
        replace(marker or Marker("run", {}), streams={**known, **streams.names}).store(file)

    if missing or not streams.names.keys() <= known.keys():
        edit(lock, change, fsync)
