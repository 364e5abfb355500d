"""The one object that decides whether a writer syncs, and remembers how its syncs went."""

import errno
import os
from collections.abc import Callable, Mapping
from typing import Any

from h5fast._os import device


class Durability:
    """With an `interval` in seconds, or with `each_flush`, it is `active`: the syncs that it is asked for happen.

    `synced` has, for each stream, the rows that a power cut cannot take.
    """

    def __init__(self, interval: float | None = 1.0, each_flush: bool = False) -> None:
        self.interval, self.each_flush = interval, each_flush
        self.active = interval is not None or each_flush
        self.synced: dict[str, int] = {}
        self._failure: tuple[int, str] | None = None  # an errno, and the file

    def sync(self, fd: int, path: str) -> None:
        self._call(path, device.sync, fd)

    def sync_path(self, path: str) -> None:
        self._call(path, device.sync_path, path)

    def sync_name(self, path: str) -> None:
        """Sync the folder of `path`, so that its creation, rename or removal survives a power cut."""
        self._call(path, device.sync_folder, os.path.dirname(path))

    def _call(self, path: str, function: Callable[[Any], None], argument: object) -> None:
        self.check()
        if not self.active:
            return
        try:
            function(argument)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.EMFILE, errno.ENFILE):  # it did not get as far as the device
                raise
            self.fail(error, path)
        self.check()

    def reached(self, rows: Mapping[str, int]) -> None:
        """A sync has covered this many rows of each of some streams."""
        self.synced.update(rows)

    def fail(self, error: OSError, path: str) -> None:
        """Remember a failed sync for good. Linux reports one once and drops the pages, so a retry would succeed."""
        self._failure = self._failure or (error.errno or errno.EIO, path)

    def for_last_steps(self) -> "Durability":
        """What a run closes with. After a failure only `close(discard=True)` gets that far, and must not raise it."""
        return Durability(None) if self._failure else self

    def check(self) -> None:
        """Raise if a sync has ever failed."""
        if self._failure:
            number, path = self._failure
            counts = [f"{rows} rows of {name!r}" for name, rows in list(self.synced.items())[-8:]]
            known = f"; known to be safe are {', '.join(counts)}" if counts else ""
            more = ", and what `synced` says of the other streams" if len(self.synced) > len(counts) else ""
            message = f"{os.strerror(number)}: a sync failed, so what was written may not be on the device"
            raise OSError(number, message + known + more, path)
