"""Commits each crash-safe `File` every `flush_interval` seconds, and once more when the process ends.

One thread serves the whole process. It is started for the first file, and ends once none has been open for a while.
"""

import _thread
import contextlib
import logging
import math
import time
from dataclasses import dataclass
from queue import Empty, SimpleQueue

from h5fast._append.threads import last_at_exit
from h5fast._core import Commits, await_assignment, forget_growth, is_in_a_callback
from h5fast._h5py import phil
from h5fast._os.system import system

IDLE_SECONDS = 10.0  # so a program that opens and closes files in a loop starts no thread for each
RETRY_SECONDS = 0.05

_log = logging.getLogger("h5fast")


@dataclass
class Schedule:
    """When one file is next committed. Both times are infinite if it has no `flush_interval`."""

    commits: Commits
    interval: float
    due: float
    is_waiting: bool = False  # for the assignment that follows a `resize`

    def tick(self) -> None:
        """Commit now. But if a dataset has grown since its last assignment, then after that, or at the next tick."""
        if is_in_a_callback():
            self.due = time.monotonic() + min(self.interval, RETRY_SECONDS)
        elif not self.is_waiting and await_assignment(self.commits, self.commit):
            self.is_waiting, self.due = True, time.monotonic() + self.interval
        else:
            self.commit()

    def commit(self) -> None:
        """A failure stays with the file, whose next flush or write meets it again."""
        began, self.is_waiting = time.monotonic(), False
        forget_growth(self.commits)
        with contextlib.suppress(Exception):
            if not is_in_a_callback():
                self.commits.commit()
        # However slow a commit is, the program gets as much time again before the next.
        self.due = max(began + self.interval, 2 * time.monotonic() - began)


class _Timer:
    """Its members change only under h5py's lock, except where `_run` says why."""

    def __init__(self) -> None:
        self.schedules: dict[int, Schedule] = {}  # by descriptor, so that files which were never closed do not pile up
        self._wake: SimpleQueue[None] = SimpleQueue()
        self._wakes_at = math.inf
        self._running = _thread.allocate_lock()  # held for as long as the thread lives
        self._is_started = self._has_ended = False

    def add(self, commits: Commits, interval: float | None) -> None:
        interval = interval or math.inf
        if commits.fd in self.schedules:
            forget_growth(self.schedules[commits.fd].commits)
        schedule = self.schedules[commits.fd] = Schedule(commits, interval, time.monotonic() + interval)
        if schedule.due >= self._wakes_at or self._has_ended:
            return
        self._wakes_at = schedule.due
        if self._is_started:
            self._wake.put(None)
        else:
            # A `Thread` would wait for its start, and would show among the program's own threads.
            self._running = running = _thread.allocate_lock()
            running.acquire()
            try:
                _thread.start_new_thread(self._run, (running,))
            except BaseException:
                running.release()
                self._wakes_at = math.inf
                raise
            self._is_started = True

    def remove_if_closed(self, commits: Commits) -> None:
        """The thread would find that out too, but only by taking h5py's lock."""
        if not commits.is_open and (schedule := self.schedules.get(commits.fd)) and not schedule.commits.is_open:
            forget_growth(self.schedules.pop(commits.fd).commits)

    def _run(self, running: _thread.LockType) -> None:
        try:
            idle_since = time.monotonic()
            while True:
                with contextlib.suppress(Empty):
                    self._wake.get(timeout=max(0, min(self._wakes_at - time.monotonic(), IDLE_SECONDS)))
                self._wakes_at = math.inf  # first, so that a file which is added from here on wakes the thread again
                if not (self.schedules or self._has_ended or time.monotonic() - idle_since >= IDLE_SECONDS):
                    continue
                with phil:
                    due = math.inf if self._has_ended else self._commit_those_due()
                    idle_since = time.monotonic() if due < math.inf else idle_since
                    self._wakes_at = due
                    if self._has_ended or time.monotonic() - idle_since >= IDLE_SECONDS:
                        self._is_started = False
                        return
        finally:
            running.release()

    def _commit_those_due(self) -> float:
        """Returns when the next one is due."""
        for fd, schedule in list(self.schedules.items()):
            if not schedule.commits.is_open:
                forget_growth(self.schedules.pop(fd).commits)
            elif schedule.due <= time.monotonic():
                schedule.tick()
        return min((schedule.due for schedule in self.schedules.values()), default=math.inf)

    def end(self) -> None:
        """Frozen by the exit while it held h5py's lock, the thread would hang the process."""
        self._has_ended = True
        self._wake.put(None)
        with self._running:
            pass
        for schedule in list(self.schedules.values()):
            try:
                schedule.commits.commit(exact=True)
            except Exception as error:
                _log.error("the changes since the last commit are lost: %s", error)


timer = _Timer()
last_at_exit.append(timer.end)
system.at_fork(after_in_child=timer.__init__)  # type: ignore[misc]
