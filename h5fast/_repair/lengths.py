"""Makes the datasets of each stream agree: columns of one length, and no value past the last index."""

import bisect
from collections.abc import Iterator

import h5py

from h5fast._format.catalogue import Catalogue
from h5fast._format.entry import Entry
from h5fast._format.header import Growing
from h5fast._repair.headers import shorten
from h5fast._repair.plan import Plan

_WHY = "the length of its stream"


def _written(catalogue: Catalogue) -> list[Entry]:
    """The streams that took rows last. Any other may have been made uneven by an edit, on purpose."""
    if catalogue.kind == "master":
        return []
    ids = catalogue.entries if catalogue.writing is None else catalogue.writing
    return [entry for each in ids if (entry := catalogue.entries.get(each)) and not entry.replaced]


def level(plan: Plan, catalogue: Catalogue, datasets: dict[str, Growing]) -> None:
    """Cut each stream's columns to the shortest. A crash between the flushes of two columns leaves them uneven."""
    for stream in _written(catalogue):
        names = [name for name in stream.paths if name in datasets and name not in catalogue.ragged]
        length = min((datasets[name].length for name in names), default=0)
        for name in names:
            datasets[name] = shorten(plan, datasets[name], name, length, _WHY)


def ragged_lengths(file: h5py.File, catalogue: Catalogue, datasets: dict[str, Growing]) -> dict[str, int]:
    """For the datasets of streams with ragged columns, the lengths that hold whole rows only."""
    lengths: dict[str, int] = {}
    for stream in _written(catalogue):
        names = stream.paths
        ragged = [name for name in names if name in catalogue.ragged]
        if not ragged or any(name not in datasets for name in names):
            continue
        indexes = {name: file[catalogue.ragged[name][0]] for name in ragged}
        starts = {name: catalogue.start(name) for name in ragged}
        rows = min(bisect.bisect_right(indexes[name], starts[name] + datasets[name].length) for name in ragged)
        lengths |= dict.fromkeys(names, rows)
        lengths |= {name: max(0, int(indexes[name][rows - 1]) - starts[name]) if rows else 0 for name in ragged}
    return lengths


def disagreements(file: h5py.File, catalogue: Catalogue, rows: dict[str, int]) -> Iterator[str]:
    """Describe each stream whose datasets differ in length. No crash causes that; another program has."""
    for stream in _written(catalogue):
        names = [name for name in stream.paths if name in rows]
        lengths = {name: rows[name] for name in names if name not in catalogue.ragged}
        if len(set(lengths.values())) > 1:
            yield f"the columns of {stream.name!r} differ in length: {lengths}"
        for name in names if catalogue.kind != "stitched" else ():
            if name in catalogue.ragged and (index := catalogue.ragged[name][0]) in rows:
                end = int(file[index][-1]) - catalogue.start(name) if rows[index] else 0
                if end != rows[name]:
                    yield f"{name!r} has {rows[name]} values, and {index!r} says {end}"
