"""One stream, as a catalogue records it."""

import bisect
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import h5py

ROWS = ""  # the key in `Entry.bounds` of all datasets that have an element for each row


def join(*names: str) -> str:
    """One path within a file, with no slash at either end."""
    return "/".join(part for name in names for part in name.split("/") if part not in ("", "."))


@dataclass(eq=False)
class Entry:
    """A stream is known by its `id`, and each of its datasets by its *origin*: the path that it was made with.

    Both are *stamped* on the dataset, as the comment in its header. So a name can be checked, and a dataset is found
    again whatever program has renamed it. All other paths here are those in the file that holds the catalogue.
    """

    name: str
    columns: list[str] | None  # None for a lone dataset
    ragged: dict[str, list[str]] = field(default_factory=dict)  # by path: the index, and "array", "text" or "bytes"
    id: str = field(default_factory=lambda: os.urandom(8).hex())
    origins: dict[str, str] = field(default_factory=dict)  # by path, where the two differ
    replaced: list[str] = field(default_factory=list)  # paths at which the user has put another dataset

    # Where the rows are. `bounds` count through the whole run: the rows, and by origin each ragged column's values.
    # Each list has where this file's share starts, and in a master then where each of `parts` ends.
    bounds: dict[str, list[int]] = field(default_factory=dict)
    parts: list[int] = field(default_factory=list)
    homes: dict[str, dict[str, str]] = field(default_factory=dict)  # by part and origin, a path that differs

    @cached_property
    def column_paths(self) -> dict[str | None, str]:
        return {None: self.name} if self.columns is None else {key: join(self.name, key) for key in self.columns}

    @cached_property
    def paths(self) -> list[str]:
        """A dataset for each column, then each distinct index."""
        paths = list(self.column_paths.values())
        return paths + list(dict.fromkeys(self.ragged[path][0] for path in paths if path in self.ragged))

    @cached_property
    def path_of(self) -> dict[str, str]:
        """By origin."""
        return {self.origin(path): path for path in self.paths}

    def is_sound(self) -> bool:
        """Whether its fields agree with each other."""
        counts = [self.parts, *self.bounds.values()]
        return (
            self.columns != []
            and all(len(each) == 2 and each[1] in ("array", "text", "bytes") for each in self.ragged.values())
            and all(len(each) == len(self.parts) + 1 for each in self.bounds.values())
            and (ROWS in self.bounds or not self.parts)
            and all(each == sorted(each) and each[0] >= 0 and each[-1] < 2**63 for each in counts if each)
            and all(map(str.isdecimal, self.homes))
        )

    def origin(self, path: str) -> str:
        return self.origins.get(path, path)

    def stamp(self, path: str) -> bytes:
        return f"h5fast {self.id} {self.origin(path)}".encode(errors="surrogateescape")

    def put_stamps(self, file: h5py.File) -> None:
        for path in self.paths:
            if path not in self.replaced and file.id.get_comment(path.encode()) != self.stamp(path):
                file.id.set_comment(path.encode(), self.stamp(path))

    def moved(self, name: str, paths: Mapping[str, str]) -> "Entry":
        """The stream as `name`, with only the datasets in `paths`, which has their new places."""
        kept = [paths[path] for path in self.column_paths.values() if path in paths]
        return replace(
            self,
            name=name,
            columns=None if self.columns is None else [path[len(name) :].lstrip("/") for path in kept],
            ragged={
                paths[path]: [paths[index], form]
                for path, (index, form) in self.ragged.items()
                if path in paths and index in paths
            },
            origins={new: self.origin(old) for old, new in paths.items() if new != self.origin(old)},
        )

    # Rows

    def bounds_of(self, path: str | None = None) -> list[int]:
        """Those of the dataset at `path`, or of the stream's rows."""
        return self.bounds.get(self.origin(path) if path and path in self.ragged else ROWS, [0])

    def in_part(self, group: str = "") -> "Entry":
        """The stream as it starts in the part after the listed ones, where its paths lie within `group`."""
        entry = self.moved(join(group, self.name), {path: join(group, path) for path in self.paths})
        return replace(entry, bounds={key: each[-1:] for key, each in self.bounds.items()}, parts=[], homes={})

    def add_part(self, part: int, home: "Entry", lengths: Mapping[str, int]) -> bool:
        """List `part`, if it has rows. `home` is the stream there, and `lengths` are by its paths."""
        counts = {home.origin(path) if path in home.ragged else ROWS: lengths.get(path, 0) for path in home.paths}
        if not counts[ROWS]:
            return False
        for key in [*self.bounds, *(key for key in counts if key not in self.bounds)]:
            bounds = self.bounds.setdefault(key, [0] * (len(self.parts) + 1))
            bounds.append(bounds[-1] + counts.get(key, 0))
        self.parts.append(part)
        if home.origins:
            self.homes[str(part)] = {origin: path for path, origin in home.origins.items()}
        return True

    def keep_parts(self, first: int, stop: int) -> None:
        """List only the parts from `first` up to `stop`."""
        low, high = bisect.bisect_left(self.parts, first), bisect.bisect_left(self.parts, stop)
        self.parts, self.bounds = self.parts[low:high], {key: each[low : high + 1] for key, each in self.bounds.items()}
        self.homes = {part: paths for part, paths in self.homes.items() if first <= int(part) < stop}

    def pieces(self, path: str) -> list[tuple[int, str, int]]:
        """For each listed part with any of the dataset at `path`: its number, the path there, and the length."""
        bounds, origin = self.bounds_of(path), self.origin(path)
        return [
            (part, self.homes.get(str(part), {}).get(origin, origin) if self.homes else origin, stop - start)
            for part, start, stop in zip(self.parts, bounds, bounds[1:], strict=False)
            if stop > start
        ]
