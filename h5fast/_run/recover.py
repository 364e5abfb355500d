"""`recover`: makes a dead writer's files open normally."""

import errno
import os
from dataclasses import dataclass, field

from h5fast._append.exiting import finished_before_exit
from h5fast._os.drafts import remove_draft
from h5fast._os.durability import Durability
from h5fast._os.files import StrPath, is_present, open_to_read, resolve
from h5fast._os.locks import Lock
from h5fast._parts.master import Master
from h5fast._read.parts import Parts, examine_parts
from h5fast._read.sources import mapped_rows, missing_parts, source_files, sources_of
from h5fast._read.state import refuse_live
from h5fast._repair.plan import damaged
from h5fast._repair.survey import Survey, survey


@dataclass(frozen=True)
class Recovery:
    """The length of each dataset, and a sentence for each thing that was mended."""

    rows: dict[str, int]
    repairs: list[str]


@finished_before_exit()
def recover(path: StrPath) -> Recovery:
    """Mend what a kill or a power cut left of a Recorder's run, or a killed h5py writer in SWMR mode, at `path`.

    Sound files are not touched. Raises FileBusyError for a live writer's, OSError for damage that
    no crash explains, and FileNotFoundError for a missing part, once the others are mended.
    """
    path = resolve(path)
    if not is_present(path):
        remove_draft(path)
    refuse_live(path)
    try:
        lock = Lock(path, writer=False)
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS) and not (found := examine(path)).repairs:
            return found
        raise
    with lock:
        return _mend(lock, _find(lock.fd, path), Durability())


def examine(path: str) -> Recovery:
    """What `recover` would find or raise, with nothing changed. Its `repairs` may be only a summary."""
    with open_to_read(path) as file:
        found = _find(file.fileno(), path)
    if found.parts.missing:
        raise missing_parts(path, found.parts.missing)
    repairs = found.file.plan.repairs + [f"{os.path.basename(part)} needs repair." for part in found.parts.broken]
    if (marker := found.file.marker) and (marker.open or marker.mapped < len(found.parts.lengths)):
        repairs.append("The master was not closed.")
    return Recovery(found.rows, repairs)


@dataclass
class _Findings:
    file: Survey
    parts: Parts = field(default_factory=Parts)

    @property
    def kind(self) -> str | None:
        return self.file.marker.kind if self.file.marker else None

    @property
    def rows(self) -> dict[str, int]:
        totals = self.parts.totals()
        return {name: totals[name] for name in self.file.rows} if self.kind == "master" else self.file.rows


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
    """Check that each part that is there holds the rows which the master takes. Returns those that need repair."""
    parts: dict[str, Recovery] = {}
    with master.plan.overlay.open(path, "r") as file:
        for name in (name for name in master.rows if file[name].is_virtual):
            for source, taken in mapped_rows(file[name]):
                part = os.path.normpath(os.path.join(os.path.dirname(path), source))
                if part not in parts and part != path and all(map(is_present, [part, *source_files(part)])):
                    refuse_live(part)
                    parts[part] = examine(part)
                if part in parts and (held := parts[part].rows.get(name, 0)) != taken():
                    raise damaged(path, f"it shows {taken()} rows of {name!r} in {source}, which holds {held}")
    return [part for part, found in parts.items() if found.repairs]


def _mend(lock: Lock, found: _Findings, durability: Durability) -> Recovery:
    path, repairs = lock.path, found.file.plan.repairs
    found.file.plan.apply(lock, durability)
    if remove_draft(path):
        repairs.append("Removed an unfinished new version of the file.")
    if found.file.marker and found.kind == "master":
        master = Master(lock, found.file.marker, durability, writer=False)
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
