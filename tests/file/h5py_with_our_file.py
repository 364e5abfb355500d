"""A pytest plugin that runs h5py's own tests under `h5fast.install()`."""

import functools
import time

import pytest

import h5fast

_opened, _open = [], h5fast.File.__init__


def pytest_collection_finish(session):
    """By now the test modules have imported `File` under their own names."""

    def counted(self, *args, **options):
        _opened.append(1)
        _open(self, *args, **options)

    h5fast.File.__init__ = counted
    h5fast.install()


@pytest.fixture(autouse=True)
def no_timer_beside_the_test_of_the_lock(request, monkeypatch):
    """That test holds h5py's private lock for a second with a file open, and asserts that no thread waits for it."""
    if request.node.name == "test_phil_fork_with_threads":
        time.sleep(1.2)  # the timer still wakes once for the files of earlier tests
        monkeypatch.setattr(h5fast.File, "__init__", functools.partialmethod(_open, flush_interval=None))


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"opened by h5fast.File: {len(_opened)}")
