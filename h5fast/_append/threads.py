"""h5fast's own threads, and the end of a process: nothing is left open, and no thread is frozen inside h5py."""

import _thread
import atexit
import multiprocessing.util
import threading
import time
import warnings
from collections.abc import Callable
from typing import Protocol

from h5fast._append.exiting import begin_exit, others_inside
from h5fast._os.system import system


class Closable(Protocol):
    """Something that holds accepted rows."""

    what: str

    def abandon(self, last_chance: bool = False) -> None:
        """Close for a user who did not, and report what is lost."""

    def disown(self) -> None:
        """In a forked child: become closed, with nothing written and no id touched."""


still_open: dict[Closable, None] = {}  # the exit closes these, in order
last_at_exit: list[Callable[[], None]] = []  # and then calls these
_threads: set[threading.Thread] = set()
_inherited: list[Closable] = []  # never freed, as that would close the parent's ids
_rescues: set[_thread.LockType] = set()  # each is held by a thread that closes something forgotten


def start_thread(target: Callable[[], object]) -> None:
    """Run `target`, which must return once its pipeline is closed. The exit waits for that."""
    _threads.difference_update([thread for thread in _threads.copy() if not thread.is_alive()])
    thread = threading.Thread(target=target, name="h5fast", daemon=True)
    thread.start()
    _threads.add(thread)


def abandon_on_a_thread(forgotten: Closable) -> None:
    """For a finalizer. A `Thread` would wait for its thread to start, which a finalizer must not."""

    def run() -> None:
        try:
            held.pop().abandon()  # `pop` also frees it here: that takes h5py's lock, so the exit must wait
        finally:
            _rescues.discard(running)
            running.release()

    held, running = [forgotten], _thread.allocate_lock()
    running.acquire()
    _rescues.add(running)
    try:
        _thread.start_new_thread(run, ())
    except RuntimeError:  # no thread can be started, so the exit closes it instead
        _rescues.discard(running)


@atexit.register  # registered after h5py's own handler, so it runs before that one
def _close_all() -> None:
    begin_exit()
    forgotten: dict[Closable, None] = {}
    # A daemon thread that is frozen while it holds h5py's lock would hang the exit. Even a thread's last step,
    # freeing its pipeline, takes that lock. A finalizer on any of them may add to these sets.
    while others_inside() or _threads or _rescues or still_open.keys() - forgotten:
        for each in [each for each in list(still_open) if each not in forgotten]:
            forgotten[each] = None
            each.abandon(last_chance=True)
        for thread in _threads.copy():
            thread.join(0.1)
            if not thread.is_alive():
                _threads.discard(thread)
        for running in _rescues.copy():
            running.acquire()
            running.release()
        time.sleep(0.001)
    for step in last_at_exit:
        step()
    for each in forgotten:
        warnings.warn(f"{each.what} was not closed", ResourceWarning, stacklevel=1)


def _end_child() -> None:
    """multiprocessing waits for a child's threads only after its finalizers, and they may still append."""
    threading._shutdown()  # type: ignore[attr-defined]
    _close_all()


def _close_at_child_exit(_: object = None) -> None:
    """A multiprocessing child skips atexit. It runs finalizers instead, the lowest priority last."""
    multiprocessing.util.Finalize(None, _end_child, exitpriority=-1000)


def _disown_all() -> None:
    for each in still_open:
        each.disown()
    _inherited.extend(still_open)
    still_open.clear()
    _threads.clear()
    _rescues.clear()


_close_at_child_exit()
multiprocessing.util.register_after_fork(_close_at_child_exit, _close_at_child_exit)  # which drops finalizers
system.at_fork(after_in_child=_disown_all)
