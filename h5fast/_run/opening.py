"""Starts, replaces or resumes a Recorder's run."""

import os
from contextlib import ExitStack
from dataclasses import dataclass, replace

import h5py

from h5fast._append.columns import create
from h5fast._format.marker import Marker
from h5fast._format.overlay import Overlay
from h5fast._os.drafts import put_file, remove_draft
from h5fast._os.durability import Durability
from h5fast._os.files import open_to_read
from h5fast._os.locks import Lock, claim
from h5fast._parts.master import Master
from h5fast._parts.tree import copy_tree
from h5fast._parts.virtual import master_image
from h5fast._read.part_names import refuse_long_name, split_name
from h5fast._read.parts import examine_parts, refuse_foreign_parts, remove_parts, replaced_runs
from h5fast._read.reading import Reader
from h5fast._read.state import lock_unless_live, refuse_live
from h5fast._repair.survey import Survey, survey
from h5fast._run.live_file import LiveFile
from h5fast._run.resuming import check_resumable, resume_file
from h5fast._run.rolling import RollingRun
from h5fast._run.single_file import SingleFileRun
from h5fast._run.streams import Hook, Streams

Run = SingleFileRun | RollingRun


@dataclass(frozen=True)
class Request:
    """What a Recorder was asked for. `limits` are `rows_per_file` and `bytes_per_file`."""

    path: str
    streams: Streams
    setup: Hook | None
    finish: Hook | None
    durability: Durability
    limits: tuple[int | None, int | None]


def open_run(request: Request, mode: str) -> Run:
    """Get from whatever is at the path to a store that takes rows. If that fails, every lock is let go."""
    refuse_live(request.path)
    with ExitStack() as undo, ExitStack() as replaced:
        old = claim(request.path, mode)
        if old and mode == "a" and os.fstat(undo.enter_context(old).fd).st_size:
            run = _resume(request, old, undo)
        else:
            if old:
                replaced.enter_context(old)
            run = (_create_rolling if any(request.limits) else _create_single)(request, old, undo)
        undo.pop_all()
    return run


def _create_single(request: Request, old: Lock | None, undo: ExitStack) -> Run:
    path, marker, streams = request.path, request.streams.marker(), request.streams.opened()
    content, replaced = request.streams.new_file(path, marker, request.setup), replaced_runs(old)
    file = LiveFile.create(path, content, streams, request.durability, replace=old is not None)
    undo.enter_context(file.lock)
    file.attach(streams)
    undo.callback(file.close)
    _remove_parts(request, replaced)
    return SingleFileRun(file, marker, streams, request.finish)


def _create_rolling(request: Request, old: Lock | None, undo: ExitStack) -> Run:
    """Put an empty master at the path."""
    path, (stem, suffix) = request.path, split_name(request.path)
    refuse_long_name(os.path.dirname(path), stem, suffix)
    model = request.streams.marker("part")
    marker = replace(model, kind="master", stem=stem, suffix=suffix, open=True, replaces=replaced_runs(old))
    refuse_foreign_parts(path, marker, 0)
    template = request.streams.new_file(path, model, request.setup)
    with template.open(path, "r") as file:
        image = master_image(file, path, marker, [])
    lock = undo.enter_context(put_file(path, image, request.durability, replace=old is not None, master=True))
    _remove_parts(request, marker.replaces)
    master = Master(lock, marker, request.durability)
    return RollingRun(master, template.image(), model, request.streams.opened(), request.limits, request.finish)


def _remove_parts(request: Request, runs: list[str]) -> None:
    if runs:
        remove_parts(request.path, runs)
        request.durability.sync_name(request.path)


def _resume(request: Request, lock: Lock, undo: ExitStack) -> Run:
    path = request.path
    found = survey(lock.fd, path)
    marker = found.marker or Marker("run", {}, format=0)
    if marker.kind in ("part", "stitched"):
        raise ValueError(f"{path} is {'one part of a run' if marker.kind == 'part' else 'stitched'}, not a run")
    if (marker.kind == "master") != any(request.limits):
        need = "with" if marker.kind == "master" else "without"
        raise ValueError(f"{path} was begun {need} rows_per_file or bytes_per_file, and must go on so")
    if marker.kind == "master":
        master = Master(lock, marker, request.durability)
        undo.callback(lambda: master.lock.release())
        return _resume_rolling(request, master, found, undo)
    missing = check_resumable(found, path, request.streams)
    found.plan.apply(lock, request.durability)
    remove_draft(path)
    request.durability.sync_name(path)  # its last writer may never have got to that
    streams = request.streams.opened()
    file = resume_file(lock, marker, request.streams, missing, streams, request.durability)
    undo.callback(file.close)
    return SingleFileRun(file, marker, streams, request.finish)


def _resume_rolling(request: Request, master: Master, found: Survey, undo: ExitStack) -> Run:
    """Check the run, mend it, and go on in its last part. Until that is open, the master shows every row."""
    streams, durability = request.streams, request.durability
    with found.plan.overlay.open(master.path, "r") as file:
        new = streams.check(file, master.marker)
    parts = examine_parts(master.path, found)
    if parts.lengths and (last := master.part_path(len(parts.lengths) - 1)) not in parts.missing:
        with open_to_read(last) as file:
            check_resumable(survey(file.fileno(), last), last, streams)
    refuse_foreign_parts(master.path, master.marker, len(parts.lengths))
    found.plan.apply(master.lock, durability)
    master.mend(parts)
    master.sync_parts()
    last = master.part_path(len(master.parts) - 1) if master.parts else master.path
    model = replace(streams.marker("part"), run=master.marker.run)
    template = _template(last, model, streams)
    if master.parts:
        lock = undo.enter_context(lock_unless_live(last, writer=True))
        in_part = survey(lock.fd, last)
        missing = check_resumable(in_part, last, streams)
        master.drop_last_part()
    opened = streams.opened()
    for stream in opened:
        stream.follow_on(master.totals)
    run = RollingRun(master, template, model, opened, request.limits, request.finish)
    undo.callback(run.release)
    if last != master.path:
        assert in_part.marker
        part = resume_file(lock, in_part.marker, streams, missing, opened, durability, master.totals)
        undo.callback(part.close)
        run.go_on_in(part, in_part.marker, in_part.rows)
    begun = len(master.parts) + (last != master.path)
    master.publish(begun, True, streams.marker(), lambda file: streams.create(file, new))
    return run


def _template(path: str, marker: Marker, streams: Streams) -> bytes:
    """A part with no rows, with the metadata of the file at `path`, and with `streams` and no others."""
    overlay = Overlay()
    with Reader(path) as reader, reader.look() as model, overlay.open(path, "w") as file:
        old = reader.marker()
        present = [name for name in {*(old.all_datasets() if old else ()), *streams.columns} if name in model]

        def make(name: str) -> h5py.Dataset:
            return (
                create(file, None, streams.columns[name])
                if name in streams.columns
                else file.create_dataset(None, 0, "u1")
            )

        copy_tree(model, file, present, make)
        for name in set(present) - streams.columns.keys():
            _remove_with_bare_groups(file, name)
        streams.create(file, [name for name in streams.columns if name not in model])
        marker.store(file)
    return overlay.image()


def _remove_with_bare_groups(file: h5py.File, name: str) -> None:
    """Or the groups of closed streams would pile up in every later part."""
    del file[name]
    while (name := name.rpartition("/")[0]) and not len(file[name]) and not file[name].attrs:
        del file[name]
