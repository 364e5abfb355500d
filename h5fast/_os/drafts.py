"""Files that appear whole or not at all: each is written under a hidden name, locked, and then renamed."""

import contextlib
import os
import time
from collections.abc import Iterator

from h5fast._errors import FileBusyError
from h5fast._os.locks import Lock, busy, exists, is_at, is_live, write_at


def draft_path(path: str) -> str:
    """Where a new version of `path` is written. The name is fixed, so what a kill leaves is reused."""
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name}.new")


def remove_draft(path: str) -> bool:
    """Remove what a killed writer left of a new `path`, if anything."""
    try:
        with Lock(draft_path(path), writer=False) as lock:
            os.unlink(lock.path)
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
            os.ftruncate(self.fd, len(image))

    @contextlib.contextmanager
    def or_drop(self) -> Iterator[None]:
        """Remove the draft if the body fails."""
        try:
            yield
        except BaseException:
            self.drop()
            raise

    def drop(self) -> None:
        if not self._file.closed and is_at(self.fd, draft_path(self.target)):
            os.unlink(draft_path(self.target))
        self.release()

    def publish(self, *, replace: bool, fsync: bool = False) -> "Draft":
        """Rivals for `target` all need this draft's lock, so none can slip in after the check."""
        if not replace and os.path.lexists(self.target):
            with open(self.target, "rb") as file:
                raise busy(self.target) if is_live(file.fileno()) else exists(self.target, "the file exists")
        if replace:
            with contextlib.suppress(FileNotFoundError, PermissionError):
                os.fchmod(self.fd, os.stat(self.target).st_mode & 0o777)
        if fsync:
            os.fsync(self.fd)
        os.replace(self.path, self.target)
        self.path = self.target
        if fsync:
            folder = os.open(os.path.dirname(self.target), os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
        return self


def put_file(path: str, image: bytes, *, replace: bool, fsync: bool = False, writer: bool = True) -> Lock:
    """Make `image` the file at `path`, in one step and already locked."""
    draft = Draft(path, image, writer=writer)
    with draft.or_drop():
        return draft.publish(replace=replace, fsync=fsync)
