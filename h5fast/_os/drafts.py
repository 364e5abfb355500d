"""Files that appear whole or not at all: each is written under a hidden name, locked, and then renamed."""

import contextlib
import hashlib
import os
import time
from collections.abc import Iterator

from h5fast._errors import FileBusyError
from h5fast._os.durability import Durability
from h5fast._os.files import copy_mode, is_at, open_to_read, remove, rename, truncate, write_at
from h5fast._os.locks import Lock, busy, is_live

_LONGEST_NAME = 255


def draft_path(path: str) -> str:
    """Where a new version of `path` is written. The name is fixed, so what a kill leaves is reused."""
    folder, name = os.path.split(path)
    if len(os.fsencode(f".{name}.new")) > _LONGEST_NAME:
        name = hashlib.sha256(os.fsencode(name)).hexdigest()
    return os.path.join(folder, f".{name}.new")


def remove_draft(path: str) -> bool:
    """Remove what a killed writer left of a new `path`, if anything."""
    try:
        with Lock(draft_path(path), writer=False) as lock:
            remove(lock.path)
    except (FileNotFoundError, FileBusyError):
        return False
    return True


class Draft(Lock):
    """A locked file with the content `image`, which `publish` moves to `target`, lock and all."""

    def __init__(self, target: str, image: bytes, *, writer: bool = True) -> None:
        self.target = target
        deadline = time.monotonic() + 2  # a rival holds a draft only until it sees that it has lost
        while True:
            try:
                super().__init__(draft_path(target), writer=writer, create=True)
                break
            except FileBusyError:
                if time.monotonic() > deadline:
                    raise busy(target) from None
                time.sleep(0.005)
        with self.or_drop():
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

    def publish(self, durability: Durability, *, replace: bool) -> "Draft":
        """The content reaches the device before the name does, so a power cut leaves the old file or the new."""
        if replace:
            copy_mode(self.target, self.fd)
        durability.sync(self.fd, self.target)
        try:
            rename(self.path, self.target, replace=replace)
        except FileExistsError:
            with contextlib.suppress(FileNotFoundError), open_to_read(self.target) as file:
                if is_live(file.fileno()):
                    raise busy(self.target) from None
            raise
        self.path = self.target
        durability.sync_name(self.target)
        return self


def put_file(path: str, image: bytes, durability: Durability, *, replace: bool, writer: bool = True) -> Lock:
    """Make `image` the file at `path`, in one step and already locked."""
    draft = Draft(path, image, writer=writer)
    with draft.or_drop():
        return draft.publish(durability, replace=replace)
