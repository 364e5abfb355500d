"""Writes what was put off before the process forks or ends."""

import atexit

from h5fast._core import reset_encoders, stop_putting_off
from h5fast._h5py import phil
from h5fast._os.system import system


def _catch_up() -> None:
    phil.__enter__()  # and keeps the lock, so that no thread puts off more before the fork


def _in_child() -> None:
    phil.release()
    reset_encoders(system.cores())


reset_encoders(system.cores())
atexit.register(stop_putting_off)
system.at_fork(before=_catch_up, after_in_parent=phil.release, after_in_child=_in_child)
