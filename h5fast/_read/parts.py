"""The parts of a run that rolls over, as they lie on disk."""

import os
from collections import Counter
from dataclasses import dataclass, field

from h5fast._format.marker import Marker, read_marker
from h5fast._os.files import exists, is_present, open_to_read, remove
from h5fast._os.locks import Lock
from h5fast._read.part_names import part_name, parts_in, split_name
from h5fast._read.reading import Reader
from h5fast._repair.plan import damaged
from h5fast._repair.survey import Survey, survey


def part_path(master: str, marker: Marker, index: int) -> str:
    name = part_name(os.path.basename(marker.stem), os.path.basename(marker.suffix), index)
    return os.path.join(os.path.dirname(master), name)


def run_of_part(path: str) -> str | None:
    """The run that the file at `path` is a part of; None for any other file, and for none."""
    if not os.path.isfile(path):
        return None
    with Reader(path) as reader:
        marker = reader.marker_or_none()
    return marker.run if marker and marker.kind == "part" else None


def count_parts(master: str, marker: Marker) -> int:
    """How many parts the run has. A master can lag behind them, so this looks for those after its last."""
    count = marker.begun
    while run_of_part(part_path(master, marker, count)) == marker.run:
        count += 1
    return count


def runs_of_parts(folder: str, stem: str, suffix: str, first: int = 0) -> dict[str, str | None]:
    """For each file named like a part from number `first` on, the run that it is a part of, if any."""
    return {path: run_of_part(path) for index, path in parts_in(folder, stem, suffix).items() if index >= first}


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
            remove(part)


def refuse_foreign_parts(path: str, marker: Marker, first: int) -> None:
    for part, run in runs_of_parts(os.path.dirname(path), marker.stem, marker.suffix, first).items():
        if run != marker.run and run not in marker.replaces:
            raise exists(part, f"the file is named like a part of {os.path.basename(path)}, but is not one")


def stale_parts(path: str, marker: Marker, count: int) -> list[str]:
    """Past the first `count`: parts that were begun and got no row, and those of runs that this one replaced."""
    runs = runs_of_parts(os.path.dirname(path), marker.stem, marker.suffix, count)
    return [part for part, run in runs.items() if run in marker.replaces or (run == marker.run and _is_empty(part))]


def _is_empty(path: str) -> bool:
    with Reader(path) as reader, reader.look() as file:
        marker = read_marker(file)
        return marker is not None and not any(len(file[name]) for name in marker.all_datasets())


@dataclass
class Parts:
    """What the parts of a run hold once they are mended. `broken` are the paths of those that need it."""

    lengths: list[dict[str, int]] = field(default_factory=list)
    broken: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    flaws: list[str] = field(default_factory=list)

    def totals(self, count: int | None = None) -> Counter[str]:
        totals: Counter[str] = Counter()
        for rows in self.lengths[:count]:
            totals.update(rows)
        return totals


def examine_parts(path: str, master: Survey) -> Parts:
    """Changes nothing. Raises OSError for damage, and for parts that do not hold what the master shows."""
    marker, parts = master.marker, Parts()
    assert marker
    for index in range(count_parts(path, marker)):
        found = None
        if is_present(part := part_path(path, marker, index)):
            with open_to_read(part) as file:
                found = survey(file.fileno(), part)
        if found is None or found.marker is None or found.marker.run != marker.run:
            parts.missing.append(part)
        else:
            parts.broken += [part] if found.plan.repairs else []
            parts.flaws += [f"in {os.path.basename(part)}, {flaw}" for flaw in found.flaws]
        parts.lengths.append(found.rows if found else {})
    held = parts.totals(marker.mapped)
    if not parts.missing and any(held[name] != rows for name, rows in master.rows.items()):
        raise damaged(path, f"it shows {master.rows} rows, but its parts hold {dict(held)}")
    return parts
