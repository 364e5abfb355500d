"""A run that rolls over, as it lies on disk: its master and its parts."""

import os
from dataclasses import replace

from h5fast._format.marker import Marker, read_marker
from h5fast._format.overlay import Overlay
from h5fast._os.drafts import put_file, remove_draft
from h5fast._os.durability import Durability
from h5fast._os.files import exists
from h5fast._os.locks import Lock
from h5fast._repair.plan import damaged
from h5fast._repair.survey import Survey, survey
from h5fast._runs.reading import Reader
from h5fast._runs.series import part_name, parts_in, split_name
from h5fast._runs.streams import Hook
from h5fast._runs.virtual import master_image, missing_parts


def part_path(master: str, marker: Marker, index: int) -> str:
    name = part_name(os.path.basename(marker.stem), os.path.basename(marker.suffix), index)
    return os.path.join(os.path.dirname(master), name)


def runs_of_parts(folder: str, stem: str, suffix: str, first: int = 0) -> dict[str, str | None]:
    """For each file named like a part from number `first` on, the run that it is a part of, if any."""
    runs = {}
    for index, path in parts_in(folder, stem, suffix).items():
        if index >= first:
            with Reader(path) as reader:
                marker = reader.marker_or_none()
            runs[path] = marker.run if marker and marker.kind == "part" else None
    return runs


def replaced_runs(old: Lock | None) -> list[str]:
    """The runs whose parts go when the file under `old` is replaced."""
    if old is None:
        return []
    with Reader(old.path) as reader:
        marker = reader.marker_or_none()
    if marker is None or marker.kind != "master":
        return []
    own = set(runs_of_parts(os.path.dirname(old.path), *split_name(old.path)).values())
    return [run for run in (marker.run, *marker.replaces) if run in own]


def remove_parts(path: str, runs: list[str]) -> None:
    for part, run in runs_of_parts(os.path.dirname(path), *split_name(path)).items() if runs else ():
        if run in runs:
            os.unlink(part)


def refuse_foreign_parts(path: str, marker: Marker, first: int) -> None:
    for part, run in runs_of_parts(os.path.dirname(path), marker.stem, marker.suffix, first).items():
        if run != marker.run and run not in marker.replaces:
            raise exists(part, f"the file is named like a part of {os.path.basename(path)}, but is not one")


class Run:
    """Holds the master's lock. `lengths` are the rows of the parts that are closed."""

    def __init__(self, lock: Lock, marker: Marker, *, writer: bool = True, fsync: bool = False) -> None:
        self.lock, self.marker, self.path = lock, marker, lock.path
        self.lengths: list[dict[str, int]] = []
        self._writer, self._fsync = writer, fsync

    def part_path(self, index: int) -> str:
        return part_path(self.path, self.marker, index)

    def totals(self, parts: int | None = None) -> dict[str, int]:
        names = self.marker.all_datasets()
        return {name: sum(rows.get(name, 0) for rows in self.lengths[:parts]) for name in names}

    def publish(self, *, begun: int, is_open: bool, change: Hook | None = None) -> None:
        """Replace the master by one over the closed parts, with its present metadata after `change`."""
        marker = replace(self.marker, mapped=len(self.lengths), begun=begun, open=is_open)
        parts = [(os.path.basename(self.part_path(i)), rows) for i, rows in enumerate(self.lengths)]
        with Overlay(self.lock.fd).open(self.path, "r+" if change else "r") as model:
            if change:
                change(model)
            image = master_image(model, self.path, marker, parts)
        self.adopt(put_file(self.path, image, Durability(None, self._fsync), replace=True, writer=self._writer))
        self.marker = marker

    def adopt(self, lock: Lock) -> None:
        """`lock` is on a new master that has just replaced ours."""
        self.lock, old = lock, self.lock
        old.release()

    def examine(self, shown: dict[str, int]) -> tuple[dict[int, Survey], list[str]]:
        """Set `lengths`, changing nothing. Returns the parts that need repair, and those that are missing.

        `shown` is the length of each of the master's datasets.
        """
        broken, missing = {}, []
        for index in range(self.marker.begun):
            found = None
            if os.path.exists(path := self.part_path(index)):
                with open(path, "rb") as file:
                    found = survey(file.fileno(), path)
            if found is None or found.marker is None or found.marker.run != self.marker.run:
                missing.append(path)
            elif found.plan.repairs:
                broken[index] = found
            self.lengths.append(found.rows if found else {})
        held = self.totals(self.marker.mapped)
        if not missing and any(held[name] != rows for name, rows in shown.items()):
            raise damaged(self.path, f"it shows {shown} rows, but its parts hold {held}")
        return broken, missing

    def mend(self, broken: dict[int, Survey], missing: list[str]) -> list[str]:
        """Repair what `examine` found, then the master, and say what was done."""
        repairs = []
        for index in broken:
            with Lock(self.part_path(index), writer=False) as lock:
                plan = survey(lock.fd, lock.path).plan
                plan.apply()
                repairs += [f"{os.path.basename(lock.path)}: {repair}" for repair in plan.repairs]
        if missing:
            raise missing_parts(self.path, missing)
        if self.lengths and not any(self.lengths[-1].values()):
            self.lengths.pop()
        if self.marker.open:
            self.publish(begun=len(self.lengths), is_open=False)
            repairs.append(f"Rewrote the master, which now shows {len(self.lengths)} parts.")
        return repairs + [f"Removed {os.path.basename(path)}, which held no rows of this run." for path in self.sweep()]

    def sweep(self) -> list[str]:
        """Remove parts that were begun and got no row, and those of runs that this one replaced."""
        marker, count = self.marker, len(self.lengths)
        runs = runs_of_parts(os.path.dirname(self.path), marker.stem, marker.suffix, count)
        stale = [
            path for path, run in runs.items() if run in marker.replaces or (run == marker.run and _is_empty(path))
        ]
        for path in stale:
            os.unlink(path)
        remove_draft(self.part_path(count))
        return stale


def _is_empty(path: str) -> bool:
    with Reader(path) as reader, reader.look() as file:
        marker = read_marker(file)
        return marker is not None and not any(len(file[name]) for name in marker.all_datasets())
