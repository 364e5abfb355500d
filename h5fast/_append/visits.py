"""Puts off the flush of a file until a `visit` of it has returned.

While HDF5 calls back from a walk of a group, it cannot flush that file, and one attempt leaves it unable to
close the file. Closing one of several ids of a file flushes it too. Rows can be written meanwhile.
"""

import inspect
import logging
import os
from collections.abc import Callable

import h5py
from h5py import h5f, h5i

from h5fast._append.threads import abandon_on_a_thread
from h5fast._h5py import phil

_steps: dict[int, dict[Callable[[], None], None]] = {}  # by process id: the calls that wait for a visit to end


def may_be_visited(file: h5f.FileID) -> bool:
    """Whether this thread may be inside a callback from a walk of `file`.

    h5py holds its lock throughout any walk. Only the high-level ones have a frame that tells which file is walked.
    """
    if not phil._is_owned():
        return False
    walked, frame = [], inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name.startswith("visit") and isinstance(group := frame.f_locals.get("self"), h5py.Group):
            walked.append(h5i.get_file_id(group.id).fileno if group else None)
    return not walked or file.fileno in walked


class _Postponed:
    """Runs the steps, on a thread which gets h5py's lock when the walk has ended."""

    what = "a file that was being visited"

    def abandon(self, last_chance: bool = False) -> None:
        with phil:
            for step in _steps.pop(os.getpid()):
                try:
                    step()
                except Exception as error:
                    logging.getLogger("h5fast").error("%s could not be flushed: %s", self.what, error)

    def disown(self) -> None:
        """A forked child runs none of its parent's steps, and keeps them, as to free them would close their ids."""


def after_the_visit(step: Callable[[], None]) -> None:
    """Have `step` run once, soon after this thread lets go of h5py's lock. The exit waits for it."""
    if os.getpid() not in _steps:
        _steps[os.getpid()] = {}
        abandon_on_a_thread(_Postponed())
    _steps[os.getpid()][step] = None
