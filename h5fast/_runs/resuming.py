"""Readies one existing file, a run or a part, for more rows."""

from dataclasses import replace

import h5py

from h5fast._format.journal import edit
from h5fast._format.marker import Marker
from h5fast._os.locks import Lock
from h5fast._repair.survey import Survey
from h5fast._runs.streams import Streams


def check_resumable(found: Survey, path: str, streams: Streams) -> list[str]:
    """Refuse a file that cannot take these streams safely. Returns the datasets that it lacks."""
    advice = "append to it with h5fast.Appender, or start a new file"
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
        old = marker or Marker("run", {})
        replace(old, streams={**known, **streams.names}, ragged={**old.ragged, **streams.ragged}).store(file)

    if missing or not streams.names.keys() <= known.keys():
        edit(lock, change, fsync)
