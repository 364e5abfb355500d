"""A pytest plugin that runs h5py's own tests under `h5fast.install()`."""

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


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"opened by h5fast.File: {len(_opened)}")
