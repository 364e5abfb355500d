"""`recover`: makes a dead writer's files open normally."""

import errno
import os
import warnings
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from h5fast._append.exiting import finished_before_exit
from h5fast._os.drafts import remove_draft
from h5fast._os.durability import Durability
from h5fast._os.files import StrPath, is_present, open_to_read, resolve
from h5fast._os.locks import Lock
from h5fast._parts.inventory import Inventory, examine_parts, refuse_copy
from h5fast._parts.master import Master
from h5fast._read.identity import has_identity
from h5fast._read.reader import Reader
from h5fast._read.state import refuse_live, take_over
from h5fast._read.virtual_sources import mapped_rows, missing_parts, source_dataset, source_files, sources_of
from h5fast._repair.plan import damaged
from h5fast._repair.survey import Survey, survey


@dataclass(frozen=True)
class Recovery:
    """What `recover` returns. `rows` has the length of each dataset, and `repairs` a sentence for each thing mended."""

    rows: dict[str, int]
    repairs: list[str]


@finished_before_exit()
def recover(path: StrPath) -> Recovery:
    """Mend what a kill or a power cut left of a Recorder's run, or a killed h5py writer in SWMR mode, at `path`.

    Sound files are not touched. Raises FileBusyError for a live writer's, OSError for damage that
    no crash explains, and FileNotFoundError for a missing part, once the others are mended. Of a run that
    rolls over it needs only the last part, and warns of any other that is missing.
    """
    path = resolve(path)
    if not is_present(path):
        remove_draft(path)
    take_over(path)
    try:
        lock = Lock(path, writer=False)
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS) and not (sound := examine(path)).repairs:
            return sound
        raise
    with lock:
        recovery = _mend(lock, found := _find(lock.fd, path), Durability())
    if found.parts.absent:
        warnings.warn(missing_parts(path, found.parts.absent).strerror or "", RuntimeWarning, stacklevel=3)
    return recovery


def examine(path: str) -> Recovery:
    """What `recover` would find or raise, with nothing changed. Its `repairs` may be only a summary."""
    with open_to_read(path) as file:
        found = _find(file.fileno(), path)
    if found.parts.missing:
        raise missing_parts(path, found.parts.missing)
    repairs = found.file.plan.repairs + [f"{os.path.basename(part)} needs repair." for part in found.parts.broken]
    if (master := found.parts.catalogue) and (
        master.open or master.mapped < found.parts.count or found.parts.is_renamed
    ):
        repairs.append("The master was not closed.")
    return Recovery(found.rows, repairs)


@dataclass
class _Findings:
    file: Survey
    parts: Inventory = field(default_factory=Inventory)

    @property
    def kind(self) -> str | None:
        return self.file.catalogue.kind if self.file.catalogue else None

    @property
    def rows(self) -> dict[str, int]:
        return self.parts.rows(self.file)


def _find(fd: int, path: str) -> _Findings:
    found = _Findings(survey(fd, path))
    if found.kind == "master":
        found.parts = examine_parts(path, found.file)
    else:
        with found.file.plan.overlay.open(path, "r") as file:
            found.parts.missing = [source for source in sources_of(file, path) if not is_present(source)]
        if found.kind == "stitched":
            found.parts.broken = _examine_stitched(path, found.file)
    if flaws := found.file.flaws + found.parts.flaws:
        raise damaged(path, flaws[0])
    return found


def _examine_stitched(path: str, master: Survey) -> list[str]:
    """Check that each part that is there is the one that the master shows. Returns those that need repair."""
    shown: dict[str, Counter[str]] = defaultdict(Counter)  # the rows of each dataset, by part
    with master.plan.overlay.open(path, "r") as file:
        for dataset in (file[name] for name in master.rows if file[name].is_virtual):
            for source, taken in mapped_rows(dataset):
                shown[source][source_dataset(dataset.id.get_create_plist(), 0)] += taken()
    parts: dict[str, Recovery] = {}
    for source, rows in shown.items():
        part = os.path.normpath(os.path.join(os.path.dirname(path), source))
        if part == path or not all(map(is_present, [part, *source_files(part)])):
            continue
        refuse_live(part)
        parts[part] = examine(part)
        # A master with no identities is from format 2 or earlier, and cannot read a part that has grown.
        identity = master.catalogue.parts.get(source) if master.catalogue else None
        for name, count in rows.items():
            if (held := parts[part].rows.get(name, 0)) < count or (held > count and not identity):
                raise damaged(path, f"it shows {count} rows of {name!r} in {source}, which holds {held}")
        with Reader(part) as reader, reader.view() as file:
            if identity and not has_identity(file, rows, identity):
                raise damaged(path, f"{source} was replaced or rewritten after it was stitched; stitch the parts again")
    return [part for part, found in parts.items() if found.repairs]


def _mend(lock: Lock, found: _Findings, durability: Durability) -> Recovery:
    path, repairs = lock.path, found.file.plan.repairs
    if (catalogue := found.parts.catalogue) and (catalogue.open or found.parts.broken or found.parts.unlisted):
        refuse_copy(path, catalogue)
    found.file.plan.apply(lock, durability)
    if remove_draft(path):
        repairs.append("Removed an unfinished new version of the file.")
    if catalogue:
        master = Master(lock, catalogue, durability, writer=False)
        try:
            repairs += master.mend(found.parts)
        finally:
            master.lock.release()
    else:
        for part in found.parts.broken:
            repairs += [f"{os.path.basename(part)}: {repair}" for repair in recover(part).repairs]
        if found.parts.missing:
            raise missing_parts(path, found.parts.missing)
    if repairs:
        durability.sync_name(path)
    return Recovery(found.rows, repairs)
