"""The shelf of a Recorder that rolls over: new parts from a template, and the master over them."""

import os
from dataclasses import replace

import h5py

from h5fast._columns import create
from h5fast._disk import Space
from h5fast._locks import Draft, Lock, exists, put_file
from h5fast._marker import Marker
from h5fast._overlay import Overlay, access_list
from h5fast._parts import Run, runs_of_parts
from h5fast._reading import Reader
from h5fast._recovery.survey import Survey, survey
from h5fast._single import add_streams, check_resumable
from h5fast._streams import Hook, Streams
from h5fast._swmr import OwnFile
from h5fast._tree import copy_tree
from h5fast._virtual import MANY_PARTS, master_image, warn_of_many_parts


class Rolled:
    """`template` is the content of a part with no rows."""

    def __init__(self, run: Run, streams: Streams, template: bytes, finish: Hook | None, fsync: bool) -> None:
        self.run = run
        self._streams, self._template, self._finish, self._fsync = streams, template, finish, fsync
        self._begun = len(run.lengths)
        self._warned = False

    def reopen(self) -> OwnFile | None:
        """Go on in the last part. The master stops showing it first, as it cannot read an open one."""
        if not self.run.lengths:
            return None
        self.run.lengths.pop()
        self.show(closing=False)
        lock = Lock(self.run.part_path(len(self.run.lengths)))
        try:
            found = survey(lock.fd, lock.path)
            add_streams(
                lock,
                found.marker,
                self._streams,
                check_resumable(found, lock.path, self._streams),
                self._fsync,
            )
            return OwnFile(lock, self._streams, fsync=self._fsync)
        except BaseException:
            lock.release()
            raise

    def begin(self) -> OwnFile:
        index = len(self.run.lengths)
        if index + 1 >= MANY_PARTS and not self._warned:
            self._warned = True
            warn_of_many_parts(self.run.path, index + 1)
        path = self.run.part_path(index)
        lock = put_file(path, self._template, replace=index < self._begun, fsync=self._fsync)
        self._begun = index + 1
        try:
            return OwnFile(lock, self._streams, fsync=self._fsync)
        except BaseException:
            lock.release()
            raise

    def end(self, part: OwnFile) -> None:
        if any(part.rows.values()):
            self.run.lengths.append(part.rows)
        part.lock.release()

    def show(self, closing: bool) -> None:
        mapped, marker = len(self.run.lengths), self.run.marker
        begun = mapped if closing else self._begun
        if (marker.mapped, marker.begun, marker.open) != (mapped, begun, not closing):
            self.run.publish(begun=begun, is_open=not closing)
        if begun < self._begun:  # the last part got no row
            self.run.sweep()

    def release(self) -> None:
        try:
            self._streams.close()
            if self._finish:
                self._finish_master(self._finish)
        finally:
            self.run.lock.release()

    def _finish_master(self, finish: Hook) -> None:
        """Edit a copy on disk, beside the parts, so that `finish` can read the whole run through it."""
        draft = Draft(self.run.path, Overlay(self.run.lock.fd).image())
        with draft.or_drop():
            space = Space(draft.fd, self.run.path)
            space.reserve(os.fstat(draft.fd).st_size, 0)
            with _Master(h5py.h5f.open(os.fsencode(draft.path), h5py.h5f.ACC_RDWR, access_list())) as file:
                file.path = self.run.path
                finish(file)
            space.release(os.fstat(draft.fd).st_size)
            self.run.adopt(draft.publish(replace=True, fsync=self._fsync))


class _Master(h5py.File):
    """A draft that goes by the name that it is about to have."""

    path = ""

    @property
    def filename(self) -> str:
        return self.path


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


def split_name(path: str) -> tuple[str, str]:
    return os.path.splitext(os.path.basename(path))


def _refuse_strangers(path: str, marker: Marker, first: int) -> None:
    for part, run in runs_of_parts(os.path.dirname(path), marker.stem, marker.suffix, first).items():
        if run != marker.run and run not in marker.replaces:
            raise exists(part, f"the file is named like a part of {os.path.basename(path)}, but is not one")


def start_run(path: str, old: Lock | None, streams: Streams, setup: Hook | None, fsync: bool) -> tuple[Run, bytes]:
    """Put an empty master at `path`, in place of the run under `old`. Returns it and the parts' template."""
    stem, suffix = split_name(path)
    marker = Marker("master", streams.names, stem=stem, suffix=suffix, open=True, replaces=replaced_runs(old))
    _refuse_strangers(path, marker, 0)
    template = streams.image(path, replace(marker, kind="part"), setup)
    overlay = Overlay()
    overlay.put(0, template)
    with overlay.open(path, "r") as model:
        image = master_image(model, path, marker, [])
    run = Run(put_file(path, image, replace=old is not None, fsync=fsync), marker, fsync=fsync)
    try:
        remove_parts(path, marker.replaces)
    except BaseException:
        run.lock.release()
        raise
    return run, template


def resume_run(run: Run, found: Survey, streams: Streams) -> bytes:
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
    _refuse_strangers(run.path, run.marker, len(run.lengths))
    found.plan.apply()
    run.mend(broken, missing)
    run.marker = replace(run.marker, streams={**run.marker.streams, **streams.names})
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
