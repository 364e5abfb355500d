"""Readies one existing file, a run or a part, for more rows."""

from collections.abc import Mapping, Sequence

from h5fast._format.access import may_align
from h5fast._format.marker import FORMAT, Marker
from h5fast._os.durability import Durability
from h5fast._os.locks import Lock
from h5fast._repair.survey import Survey, address_of
from h5fast._run.live_file import LiveFile
from h5fast._run.open_stream import OpenStream
from h5fast._run.streams import Streams


def check_resumable(found: Survey, path: str, streams: Streams) -> list[str]:
    """Refuse a file that cannot take these streams safely. Returns the datasets that it lacks."""
    advice = "append to it with h5fast.Appender, or start a new file"
    if not found.superblock.is_modern:
        raise ValueError(f"{path} is in a format from before SWMR, which a Recorder needs; {advice}")
    with found.plan.overlay.open(path, "r") as file:
        missing = streams.check(file, found.marker)
        for name in streams.columns.keys() - missing:
            if address_of(file, name) not in found.growing:
                raise ValueError(f"{path}: dataset {name!r} is not stored in a way that SWMR can grow; {advice}")
    return missing


def resume_file(
    lock: Lock,
    marker: Marker,
    streams: Streams,
    missing: list[str],
    opened: Sequence[OpenStream],
    durability: Durability,
    earlier: Mapping[str, int] | None = None,
) -> LiveFile:
    """Create the `missing` datasets in a closed file, have its `marker` list every stream, and attach them.

    For a part, `earlier` has the length of each dataset in the parts before it.
    """
    file = LiveFile(lock, durability)
    content = file.view()
    is_changed = missing or marker.format != FORMAT or not streams.names.keys() <= marker.streams.keys()
    with content.open(lock.path, "r+" if is_changed else "r") as metadata:
        file.align = may_align(metadata)  # plain h5py may have made it
        if is_changed:
            streams.create(metadata, missing)
            marker.include(streams.marker())
            marker.starts = {path: earlier.get(path, 0) for path in marker.ragged} if earlier else {}
            marker.store(metadata)
            marker.format, marker.supplements = FORMAT, 0
    file.reopen(content, opened)
    return file
