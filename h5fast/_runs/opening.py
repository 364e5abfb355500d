"""Starts, replaces or resumes a Recorder's run."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from h5fast._append.columns import create
from h5fast._append.store import Store
from h5fast._core import Sink
from h5fast._format.marker import Marker
from h5fast._format.overlay import Overlay
from h5fast._os.drafts import put_file, remove_draft
from h5fast._os.durability import Durability
from h5fast._os.locks import Lock, claim
from h5fast._repair.survey import Survey, survey
from h5fast._runs.parts import Run, refuse_foreign_parts, remove_parts, replaced_runs
from h5fast._runs.reading import Reader
from h5fast._runs.resuming import add_streams, check_resumable
from h5fast._runs.rolling import RollingRun
from h5fast._runs.series import Series, split_name
from h5fast._runs.single_file import SingleFileRun
from h5fast._runs.streams import Hook, Streams
from h5fast._runs.tree import copy_tree
from h5fast._runs.virtual import master_image


@dataclass
class Opening:
    """Gets from whatever is at `path` to an open store. `undo` lets go of it all if that fails."""

    path: str
    streams: Streams
    setup: Hook | None
    finish: Hook | None
    fsync: bool
    limits: tuple[int | None, int | None]
    undo: ExitStack

    def open(self, mode: str) -> tuple[Store, Sequence[Sink]]:
        old = claim(self.path, mode)
        if old is None:
            return self._create(None)
        self.undo.callback(old.release)
        if mode == "a" and os.fstat(old.fd).st_size:
            return self._resume(old, survey(old.fd, self.path))
        with old:
            return self._create(old)

    def _create(self, old: Lock | None) -> tuple[Store, Sequence[Sink]]:
        if any(self.limits):
            return self._rolled(*_start_run(self.path, old, self.streams, self.setup, self.fsync))
        image = self.streams.image(self.path, Marker("run", self.streams.names, ragged=self.streams.ragged), self.setup)
        replaced = replaced_runs(old)
        lock = put_file(self.path, image, Durability(None, self.fsync), replace=old is not None)
        self.undo.callback(lock.release)
        remove_parts(self.path, replaced)
        return self._single(lock)

    def _resume(self, lock: Lock, found: Survey) -> tuple[Store, Sequence[Sink]]:
        kind = found.marker.kind if found.marker else "run"
        if kind in ("part", "stitched"):
            raise ValueError(f"{self.path} is {'one part of a run' if kind == 'part' else 'stitched'}, not a run")
        if (kind == "master") != any(self.limits):
            need = "with" if kind == "master" else "without"
            raise ValueError(f"{self.path} was begun {need} rows_per_file or bytes_per_file, and must go on so")
        if found.marker and kind == "master":
            run = Run(lock, found.marker, fsync=self.fsync)
            self.undo.callback(lambda: run.lock.release())
            return self._rolled(run, _resume_run(run, found, self.streams))
        missing = check_resumable(found, self.path, self.streams)
        found.plan.apply()
        remove_draft(self.path)
        add_streams(lock, found.marker, self.streams, missing, self.fsync)
        return self._single(lock)

    def _single(self, lock: Lock) -> tuple[Store, Sequence[Sink]]:
        sinks = [Sink() for _ in self.streams.paths]
        return SingleFileRun(lock, self.streams, sinks, self.finish, self.fsync), sinks

    def _rolled(self, run: Run, template: bytes) -> tuple[Store, Sequence[Sink]]:
        self.undo.callback(lambda: run.lock.release())
        shelf = RollingRun(run, self.streams, template, self.finish, self.fsync)
        part = shelf.reopen()
        earlier = run.totals()
        # The last dataset of a stream has an entry for each row: it is an index, if there is one.
        lengths = [[earlier[path] for path in paths] for paths in self.streams.paths]
        sinks = [Sink(each[-1], earlier_lengths=each) for each in lengths]
        return Series(shelf, sinks, *self.limits, part), sinks


def _start_run(path: str, old: Lock | None, streams: Streams, setup: Hook | None, fsync: bool) -> tuple[Run, bytes]:
    """Put an empty master at `path`, in place of the run under `old`. Returns it and the parts' template."""
    stem, suffix = split_name(path)
    marker = Marker("master", streams.names, stem=stem, suffix=suffix, open=True, replaces=replaced_runs(old))
    marker.ragged = streams.ragged
    refuse_foreign_parts(path, marker, 0)
    template = streams.image(path, replace(marker, kind="part"), setup)
    overlay = Overlay()
    overlay.put(0, template)
    with overlay.open(path, "r") as model:
        image = master_image(model, path, marker, [])
    run = Run(put_file(path, image, Durability(None, fsync), replace=old is not None), marker, fsync=fsync)
    try:
        remove_parts(path, marker.replaces)
    except BaseException:
        run.lock.release()
        raise
    return run, template


def _resume_run(run: Run, found: Survey, streams: Streams) -> bytes:
    """Check the run, then mend it and give its master any new streams. Returns the parts' template."""
    if absent := run.marker.streams.keys() - streams.names.keys():
        raise ValueError(f"{run.path}: every part has all the streams, so {sorted(absent)} cannot be left out")
    with found.plan.overlay.open(run.path, "r") as master:
        new = streams.check(master, run.marker)
    broken, missing = run.examine(found.rows)
    last = run.part_path(len(run.lengths) - 1)
    if run.lengths and last not in missing:
        with open(last, "rb") as file:
            check_resumable(survey(file.fileno(), last), last, streams)
    refuse_foreign_parts(run.path, run.marker, len(run.lengths))
    found.plan.apply()
    run.mend(broken, missing)
    run.marker = replace(run.marker, streams={**run.marker.streams, **streams.names})
    run.marker.ragged = {**run.marker.ragged, **streams.ragged}
    run.publish(begun=len(run.lengths), is_open=True, change=lambda master: streams.create(master, new))
    return _template(run.part_path(len(run.lengths) - 1) if run.lengths else run.path, run.marker, streams)


def _template(model_path: str, marker: Marker, streams: Streams) -> bytes:
    overlay = Overlay()
    with Reader(model_path) as reader, reader.look() as model, overlay.open(model_path, "w") as file:
        present = [name for name in streams.columns if name in model]
        copy_tree(model, file, present, lambda name: create(file, None, streams.columns[name]))
        streams.create(file, [name for name in streams.columns if name not in present])
        replace(marker, kind="part").store(file)
    return overlay.image()
