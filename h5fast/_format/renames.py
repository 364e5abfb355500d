"""Finds what has become of a catalogue's streams, whose datasets an edit or another program may have moved."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import h5py
from h5py import h5l

from h5fast._format.entry import Entry, join

_ERRORS = (KeyError, OSError, RuntimeError, ValueError)


def is_in_place(file: h5py.File, entry: Entry) -> bool:
    """Whether each dataset of `entry` is where it says. This opens none of them."""
    return not entry.replaced and all(_has_stamp(file, entry, path) for path in entry.paths)


def _has_stamp(file: h5py.File, entry: Entry, path: str) -> bool:
    try:
        return file.id.get_comment(path.encode()) == entry.stamp(path)
    except _ERRORS:  # a damaged header is for whoever reads it to report
        return isinstance(file.get(path, getlink=True), h5py.HardLink)


def located(file: h5py.File, entries: Iterable[Entry], is_stamped: bool) -> list[Entry]:
    """The `entries` as they are in `file`, less those of which nothing is left.

    A dataset is where its stamp is. Failing that, whatever dataset has its name takes its place.
    """
    in_place = {entry: is_stamped and is_in_place(file, entry) for entry in entries}
    stamps = _stamps(file) if is_stamped and not all(in_place.values()) else {}
    found = {entry: _by_stamp(entry, stamps) for entry, is_there in in_place.items() if not is_there}
    taken = {path for entry in in_place for path in (found[entry][1].values() if entry in found else entry.paths)}
    result: dict[Entry, Entry | None] = {entry: entry for entry in in_place}
    names = {entry.name for entry in in_place if entry not in found} | {name for name, paths in found.values() if paths}
    # A name goes to a stream with some of its own datasets before one with none, and else to the newer.
    newest_first = reversed(found.items())
    for entry, (name, paths) in sorted(newest_first, key=lambda item: not item[1][1]):
        others = {}
        for path in entry.paths if paths or name not in names else ():
            place = join(name, path[len(entry.name) :]) if _is_within(path, entry.name) else path
            if path not in paths and place not in taken and _has_rows(file, place):
                others[path] = place
                taken.add(place)
        if others:
            names.add(name)
        result[entry] = _rebuilt(
            file, entry, name, paths | others, list(others.values()) if is_stamped else entry.replaced
        )
    return [entry for entry in result.values() if entry]


def _stamps(file: h5py.File) -> dict[bytes, list[str]]:
    names: list[bytes] = []
    file.id.links.visit(lambda name, link: names.append(name) if link.type == h5l.TYPE_HARD else None, info=True)
    found: dict[bytes, list[str]] = {}
    for name in names:
        if name.decode(errors="ignore").encode() == name:
            found.setdefault(file.id.get_comment(name), []).append(name.decode())
    return found


def _by_stamp(entry: Entry, stamps: Mapping[bytes, list[str]]) -> tuple[str, dict[str, str]]:
    """The stream's name now, and the places of its datasets. A copy has the stamp too, so the recorded place wins."""
    places = {path: stamps.get(entry.stamp(path), []) for path in entry.paths}
    names = [
        place if key is None else place[: len(place) - len(join(key))].rstrip("/")
        for key, path in entry.column_paths.items()
        for place in places[path]
        if key is None or f"/{place}".endswith(f"/{join(key)}")
    ]
    name = entry.name if entry.name in names or not names else names[0]
    paths, columns = {}, set(entry.column_paths.values())
    for path, each in places.items():
        if near := [place for place in each if _is_within(place, name)] or ([] if path in columns else each):
            paths[path] = path if path in near else near[0]
    return name, paths


def _is_within(path: str, name: str) -> bool:
    return not name or f"{path}/".startswith(f"{name}/")


def _has_rows(file: h5py.File, path: str) -> bool:
    try:
        dataset = None if isinstance(file.get(path, getlink=True), h5py.ExternalLink) else file.get(path)
        return isinstance(dataset, h5py.Dataset) and dataset.ndim > 0
    except _ERRORS:
        return True


def _rebuilt(file: h5py.File, old: Entry, name: str, paths: dict[str, str], replaced: list[str]) -> Entry | None:
    """Values that have lost their index, or no longer fit it, are no ragged column."""
    paths = {path: place for path, place in paths.items() if path not in old.ragged or old.ragged[path][0] in paths}
    entry = old.moved(name, paths) if paths.keys() & old.column_paths.values() else None
    if entry is None:
        return None
    ragged = {
        path: [index, form]
        for path, (index, form) in entry.ragged.items()
        if not {path, index} & set(replaced) or _fits(file[path], file[index], entry.bounds_of(path)[0])
    }
    replaced = replaced + [path for path in entry.ragged if path not in ragged and path not in replaced]
    entry = replace(entry, ragged=ragged)
    entry.replaced = [path for path in entry.paths if path in replaced]
    is_same = (entry.paths, entry.ragged, entry.replaced, entry.origins) == (
        old.paths,
        old.ragged,
        old.replaced,
        old.origins,
    )
    return old if is_same and name == old.name else entry


def _fits(values: h5py.Dataset, index: h5py.Dataset, start: int) -> bool:
    try:
        return not values.dtype.hasobject and len(values) == (int(index[-1]) - start if len(index) else 0)
    except (*_ERRORS, TypeError):
        return False
