"""Where the rows of a run that rolls over are.

The master's catalogue lists the closed parts with their rows: see `Entry.bounds`. Later parts follow those by
number, and only they themselves know their rows.
"""

import contextlib
import errno
import os

import h5py

from h5fast._format.catalogue import Catalogue, load_catalogue
from h5fast._format.entry import Entry
from h5fast._read.part_names import part_name
from h5fast._read.reader import Reader
from h5fast._read.virtual_sources import mapped_rows, missing_parts


def part_path(master: str, catalogue: Catalogue, number: int) -> str:
    name = part_name(os.path.basename(catalogue.stem), os.path.basename(catalogue.suffix), number)
    return os.path.join(os.path.dirname(master), name)


def run_of_part(path: str) -> str | None:
    """The run that the file at `path` is a part of; None for any other file, and for none."""
    if not os.path.isfile(path):
        return None
    with contextlib.suppress(FileNotFoundError), Reader(path) as reader:
        catalogue = reader.catalogue_or_none()
        return catalogue.run if catalogue and catalogue.kind == "part" else None
    return None


def part_numbers(master: str, catalogue: Catalogue, known: int = 0) -> range:
    """Those of all the parts that the run keeps. A master can lag, so this looks for more after `known` parts."""
    count = max(catalogue.begun, known)
    while run_of_part(part_path(master, catalogue, count)) == catalogue.run:
        count += 1
    return range(catalogue.first, count)


def stream_in_part(part: h5py.File, number: int, master: str, catalogue: Catalogue, stream_id: str) -> Entry | None:
    """A stream of the master's `catalogue` as one of its parts has it, if it does. `Entry.path_of` has its datasets."""
    own = load_catalogue(part)
    if own is None or own.run != catalogue.run:
        raise missing_parts(master, [part.filename])
    refuse_misplaced(part.filename, own, number)
    return own.entries.get(stream_id)


def refuse_misplaced(path: str, part: Catalogue, number: int) -> None:
    if part.number not in (None, number):
        message = f"this is part {part.number} of its run, under the name of part {number}; give it its own name again"
        raise OSError(errno.EBADMSG, message, path)


def load_run(file: h5py.File) -> Catalogue | None:
    """`load_catalogue`, with the parts of each stream listed for a master of any format."""
    catalogue = load_catalogue(file)
    if catalogue and catalogue.kind == "master" and catalogue.format < 3:
        catalogue.reconcile(file)
        for entry in catalogue.entries.values():
            _list_mapped_parts(file, catalogue, entry)
    return catalogue


def _list_mapped_parts(file: h5py.File, catalogue: Catalogue, entry: Entry) -> None:
    """Fill in `entry.parts` from the mappings: before format 3, only those knew the rows of each part."""
    numbers = {os.path.basename(part_path("", catalogue, number)): number for number in range(catalogue.mapped)}
    lengths: dict[int, dict[str, int]] = {}
    for path in entry.paths:
        sources = mapped_rows(file[path]) if file[path].is_virtual else None
        if sources is None or any(name not in numbers for name, _ in sources):
            entry.replaced.append(path)
            continue
        for name, rows in sources:
            lengths.setdefault(numbers[name], {})[path] = rows()
    for number, rows_there in sorted(lengths.items()):
        most = max((count for path, count in rows_there.items() if path not in entry.ragged), default=0)
        entry.add_part(number, entry, {path: most for path in entry.paths if path not in entry.ragged} | rows_there)
