"""Files that appear whole or not at all: each is written under a hidden name, locked, and then renamed."""

import contextlib
import os
import time
from collections.abc import Iterator

from h5fast._errors import FileBusyError
from h5fast._os.durability import Durability
from h5fast._os.files import copy_mode, exists_error, is_at, open_to_read, remove, rename, truncate, write_at
from h5fast._os.locks import Lock, busy, give_write_back, is_live
from h5fast._os.parking import beside, fingerprint, is_abandoned, move_over, newest, places, unpark
from h5fast._os.system import system
from h5fast._os.system.interface import in_use


def draft_path(path: str) -> str:
    """Where a new version of `path` is written. The name is fixed, so what a kill leaves is reused."""
    return beside(path, ".", ".new")


def remove_draft(path: str) -> bool:
    """Remove what a killed writer left of a new `path`, if anything."""
    removed = False
    for name in (draft_path(path), *(place for place in places(path) if is_abandoned(path, place))):
        give_write_back(name)
        with contextlib.suppress(FileNotFoundError, FileBusyError), Lock(name, writer=False):
            remove(name)
            removed = True
    return removed


class Draft(Lock):
    """A locked file with the content `image`, which `publish` moves to `target`, lock and all.

    With None, it keeps what an earlier writer has left in it.
    """

    def __init__(self, target: str, image: bytes | None, *, writer: bool = True) -> None:
        self.target = target
        give_write_back(draft_path(target))
        deadline = time.monotonic() + 2  # another writer holds a draft only until it finds the file taken
        while True:
            try:
                super().__init__(draft_path(target), writer=writer, create=True)
                break
            except FileBusyError:
                if time.monotonic() > deadline:
                    raise busy(target) from None
                time.sleep(0.005)
        with self.or_drop():
            if image is not None:
                write_at(self.fd, 0, image)
                truncate(self.fd, len(image))

    @contextlib.contextmanager
    def or_drop(self) -> Iterator[None]:
        """Remove the draft if the body fails."""
        try:
            yield
        except BaseException:
            self.drop()
            raise

    def drop(self) -> None:
        if not self.released and is_at(self.fd, draft_path(self.target)):
            remove(draft_path(self.target))
        self.release()

    def publish(
        self, durability: Durability, *, replace: bool, master: bool = False, may_park: bool = False
    ) -> "Draft":
        """The content reaches the device before the name does, so a power cut leaves the old file or the new.

        A `master` is never changed in place, so other programs may open it. If one of them keeps the old version from
        being replaced, this raises FileBusyError, unless the new one is a master that `may_park`.
        """
        if replace:
            copy_mode(self.target, self.fd)
        durability.sync(self.fd, self.target)
        if master:
            system.admit_readers(self.fd)
        if replace:
            self._replace(durability, may_park)
        else:
            self._create()
        self.path = self.target
        durability.sync_name(self.target)
        return self

    def _create(self) -> None:
        try:
            if (name := newest(self.target)) != self.target:
                raise exists_error(name, "a version of the file exists")
            rename(self.path, self.target, replace=False)
        except FileExistsError:
            with contextlib.suppress(FileNotFoundError), open_to_read(self.target) as file:
                if is_live(file.fileno()):
                    raise busy(self.target) from None
            raise

    def _replace(self, durability: Durability, may_park: bool) -> None:
        first, second = places(self.target)
        unpark(self.target)
        old = newest(self.target)
        if old == self.target:
            with contextlib.suppress(FileBusyError):
                return rename(self.path, self.target, replace=True)
        elif old == second or not may_park:
            raise in_use(self.target if old == first else first)
        place = first if old == self.target else second
        if may_park:
            write_at(self.fd, os.fstat(self.fd).st_size, fingerprint(self.target))
            system.admit_readers(self.fd)
            durability.sync(self.fd, self.target)
        # The version before may have left `place` just now. If a power cut undid only that, this would overwrite it.
        durability.sync_name(place)
        move_over(self.path, place)
        if may_park:  # from here on, the parked version counts as the file
            self.path, self.parked = self.target, True
            durability.sync_name(place)
            return self.unpark()
        try:
            durability.sync_name(place)
            remove(self.target)
        except BaseException:
            if newest(self.target) != place:
                remove(place)
            raise
        rename(place, self.target, replace=False)


def put_file(
    path: str,
    image: bytes,
    durability: Durability,
    *,
    replace: bool,
    writer: bool = True,
    master: bool = False,
    may_park: bool = False,
) -> Lock:
    """Make `image` the file at `path`, in one step and already locked."""
    draft = Draft(path, image, writer=writer)
    with draft.or_drop():
        return draft.publish(durability, replace=replace, master=master, may_park=may_park)
