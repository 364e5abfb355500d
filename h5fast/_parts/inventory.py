"""The files in a run's folder: which are its parts, what they hold, and which are not its own."""

import contextlib
import os
from dataclasses import dataclass, field

from h5fast._format.catalogue import Catalogue, FormatError
from h5fast._os.files import exists_error, is_present, open_to_read, remove
from h5fast._read.part_names import parts_in, split_name
from h5fast._read.parts import load_run, part_numbers, part_path, refuse_misplaced, run_of_part
from h5fast._read.reader import Reader
from h5fast._repair.plan import damaged
from h5fast._repair.survey import Survey, survey


def _runs_of_parts(folder: str, stem: str, suffix: str, first: int = 0) -> dict[str, str | None]:
    """For each file named like a part from number `first` on, the run that it is a part of, if any."""
    return {path: run_of_part(path) for number, path in parts_in(folder, stem, suffix).items() if number >= first}


def replaced_runs(path: str) -> list[str]:
    """The runs whose parts go when the file at `path` is replaced."""
    with Reader(path) as reader:
        catalogue = reader.catalogue_or_none()
    if catalogue is None or catalogue.kind != "master":
        return []
    own = set(_runs_of_parts(os.path.dirname(path), *split_name(path)).values())
    return [run for run in (catalogue.run, *catalogue.replaces) if run in own]


def remove_parts(path: str, runs: list[str]) -> None:
    for part, run in _runs_of_parts(os.path.dirname(path), *split_name(path)).items():
        if run in runs:
            remove(part)


def refuse_foreign_parts(path: str, catalogue: Catalogue, first: int) -> None:
    for part, run in _runs_of_parts(os.path.dirname(path), catalogue.stem, catalogue.suffix, first).items():
        if run != catalogue.run and run not in catalogue.replaces:
            why = f"the file is named like a part of {os.path.basename(path)}, but is not one"
            advice = "; if its master was renamed, rename its parts alike and recover it, or use another name"
            raise exists_error(part, why + advice if run else why)


def stale_parts(path: str, catalogue: Catalogue, count: int) -> list[str]:
    """Past the first `count`: a part that was begun and got no row, and those of runs that this one replaced."""
    runs = _runs_of_parts(os.path.dirname(path), catalogue.stem, catalogue.suffix, count)
    return [
        part for part, run in runs.items() if run in catalogue.replaces or (run == catalogue.run and _is_empty(part))
    ]


def _is_empty(path: str) -> bool:
    with open_to_read(path) as file:
        return not any(survey(file.fileno(), path).rows.values())


def refuse_copy(path: str, catalogue: Catalogue) -> None:
    """A master under another name than its parts' may change them only if no other master shows them."""
    if split_name(path) == (catalogue.stem, catalogue.suffix):
        return
    folder, name = os.path.split(path)
    parts = set(parts_in(folder, catalogue.stem, catalogue.suffix).values())
    for other in [os.path.join(folder, each) for each in os.listdir(folder) if not each.startswith(".")]:
        with contextlib.suppress(OSError, FormatError):
            if other in parts or os.path.samefile(other, path):
                continue
            with Reader(other) as reader:
                found = reader.catalogue()
            if found and (found.kind, found.run, found.stem) == ("master", catalogue.run, catalogue.stem):
                break
    else:
        return
    raise exists_error(
        other,
        f"{name} is a copy of this master, and shares its parts. Go on with the original, or remove one of the two, "
        "or copy the master and its parts into another folder",
    )


@dataclass
class Inventory:
    """What the parts of a run hold once they are mended. `broken` are the paths of those that need it."""

    catalogue: Catalogue | None = None  # of a master, with every part listed
    count: int = 0  # the number after that of the last part with rows
    unlisted: set[str] = field(default_factory=set)  # the streams with rows in parts that the master lacks
    is_renamed: bool = False  # whether the parts have been given the master's new name
    broken: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)  # the parts that the run cannot do without
    absent: list[str] = field(default_factory=list)  # older ones, which may have been moved away
    flaws: list[str] = field(default_factory=list)

    def rows(self, master: Survey) -> dict[str, int]:
        """The length of each dataset, once the master shows every part."""
        owners = self.catalogue.owners if self.catalogue else {}
        bounds = {path: entry.bounds_of(path) for path, entry in owners.items() if path not in entry.replaced}
        return master.rows | {path: each[-1] - each[0] for path, each in bounds.items()}


def examine_parts(path: str, master: Survey) -> Inventory:
    """Changes nothing. Raises OSError for damage, and for parts that do not hold what the master shows."""
    with master.plan.overlay.open(path, "r") as file:
        catalogue = load_run(file)
        assert catalogue
        if catalogue.format >= 3:
            catalogue.reconcile(file)
    found = Inventory(catalogue, catalogue.mapped)
    stem, suffix = split_name(path)
    last = max(catalogue.first, catalogue.begun - 1)
    renamed = part_path(path, Catalogue("", stem=stem, suffix=suffix), last)
    if renamed != part_path(path, catalogue, last) and run_of_part(renamed) == catalogue.run:
        catalogue.stem, catalogue.suffix, found.is_renamed = stem, suffix, True
    shown: dict[int, dict[str, int]] = {}
    for entry in catalogue.entries.values():
        bounds = entry.bounds_of()
        for number, start, stop in zip(entry.parts, bounds, bounds[1:], strict=False):
            shown.setdefault(number, {})[entry.id] = stop - start
    numbers = part_numbers(path, catalogue)
    for number in numbers:
        part = None
        if is_present(name := part_path(path, catalogue, number)):
            with open_to_read(name) as opened:
                part = survey(opened.fileno(), name)
        if part is None or part.catalogue is None or part.catalogue.run != catalogue.run:
            is_old = number < min(catalogue.mapped, numbers[-1])
            (found.absent if is_old else found.missing).append(name)
            continue
        refuse_misplaced(name, part.catalogue, number)
        found.broken += [name] if part.plan.repairs else []
        found.flaws += [f"in {os.path.basename(name)}, {flaw}" for flaw in part.flaws]
        if any(part.rows.values()):
            found.count = max(found.count, number + 1)
        for stream_id, rows in shown.get(number, {}).items():
            home = part.catalogue.entries.get(stream_id)
            if (held := part.rows.get(home.paths[-1], 0) if home else 0) != rows:
                what = f"{rows} rows of {catalogue.entries[stream_id].name!r} in {os.path.basename(name)}"
                raise damaged(path, f"it shows {what}, which holds {held}")
        if number >= catalogue.mapped:
            found.unlisted |= catalogue.add_part(number, part.catalogue, part.rows)
    return found
