"""`recover`: makes a dead writer's files open normally."""

import os
from dataclasses import dataclass

from h5fast._os.drafts import remove_draft
from h5fast._os.files import StrPath, resolve
from h5fast._os.locks import Lock
from h5fast._repair.survey import survey
from h5fast._runs.parts import Run
from h5fast._runs.virtual import missing_parts, source_files


@dataclass(frozen=True)
class Recovery:
    """The length of each dataset, and a sentence for each thing that was mended."""

    rows: dict[str, int]
    repairs: list[str]


def recover(path: StrPath) -> Recovery:
    """Mend what a killed Recorder, or a killed h5py writer in SWMR mode, left at `path`.

    Sound files are not touched. Raises FileBusyError for a live Recorder's, OSError for damage that
    no kill explains, and FileNotFoundError for a missing part, once the others are mended.
    """
    path = resolve(path)
    if not os.path.exists(path):
        remove_draft(path)
    with Lock(path, writer=False) as lock:
        found = survey(lock.fd, path)
        rows, repairs = found.rows, found.plan.repairs
        found.plan.apply()
        if remove_draft(path):
            repairs.append("Removed an unfinished new version of the file.")
        if found.marker and found.marker.kind == "master":
            run = Run(lock, found.marker, writer=False, fsync=True)
            try:
                repairs += run.mend(*run.examine(rows))
            finally:
                run.lock.release()
            rows = run.totals()
        elif missing := [source for source in source_files(path) if not os.path.exists(source)]:
            raise missing_parts(path, missing)
    return Recovery(rows, repairs)
