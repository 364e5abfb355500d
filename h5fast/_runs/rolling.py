"""The shelf of a Recorder that rolls over: new parts from a template, and the master over them."""

import os

import h5py

from h5fast._core import Space
from h5fast._format.access import access_list
from h5fast._format.overlay import Overlay
from h5fast._os.drafts import Draft, put_file
from h5fast._os.durability import Durability
from h5fast._os.locks import Lock
from h5fast._repair.survey import survey
from h5fast._runs.open_file import OpenFile
from h5fast._runs.parts import Run
from h5fast._runs.resuming import add_streams, check_resumable
from h5fast._runs.streams import Hook, Streams
from h5fast._runs.virtual import MANY_PARTS, warn_of_many_parts


class RollingRun:
    """`template` is the content of a part with no rows."""

    def __init__(self, run: Run, streams: Streams, template: bytes, finish: Hook | None, fsync: bool) -> None:
        self.run = run
        self._streams, self._template, self._finish, self._fsync = streams, template, finish, fsync
        self._begun = len(run.lengths)
        self._warned = False

    def reopen(self) -> OpenFile | None:
        """Go on in the last part. The master stops showing it first, as it cannot read an open one."""
        if not self.run.lengths:
            return None
        self.run.lengths.pop()
        self.show(closing=False)
        lock = Lock(self.run.part_path(len(self.run.lengths)))
        try:
            found = survey(lock.fd, lock.path)
            add_streams(
                lock, found.marker, self._streams, check_resumable(found, lock.path, self._streams), self._fsync
            )
            return OpenFile(lock, self._streams, fsync=self._fsync)
        except BaseException:
            lock.release()
            raise

    def begin(self) -> OpenFile:
        index = len(self.run.lengths)
        if index + 1 >= MANY_PARTS and not self._warned:
            self._warned = True
            warn_of_many_parts(self.run.path, index + 1)
        path = self.run.part_path(index)
        lock = put_file(path, self._template, Durability(None, self._fsync), replace=index < self._begun)
        self._begun = index + 1
        try:
            return OpenFile(lock, self._streams, fsync=self._fsync)
        except BaseException:
            lock.release()
            raise

    def end(self, part: OpenFile) -> None:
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
        with self.run.lock:
            self._streams.close()

    def finish(self) -> None:
        """Edit a copy on disk, beside the parts, so that the hook can read the whole run through it."""
        if not self._finish:
            return
        draft = Draft(self.run.path, Overlay(self.run.lock.fd).image())
        with draft.or_drop():
            space = Space(draft.fd, self.run.path)
            space.reserve(os.fstat(draft.fd).st_size, 0)
            with _Master(h5py.h5f.open(os.fsencode(draft.path), h5py.h5f.ACC_RDWR, access_list())) as file:
                file.path = self.run.path
                self._finish(file)
            space.release(os.fstat(draft.fd).st_size)
            self.run.adopt(draft.publish(Durability(None, self._fsync), replace=True))


class _Master(h5py.File):
    """A draft that goes by the name that it is about to have."""

    path = ""

    @property
    def filename(self) -> str:
        return self.path
