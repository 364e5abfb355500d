"""A pytest plugin that puts `h5fast.File` in the place of `h5py.File` for h5py's own tests."""

import sys

import h5py
import pytest

import h5fast

_PLAIN, _opened = h5py.File, []


def pytest_collection_finish(session):
    """By now the test modules have imported `File` under their own names."""
    for name, module in list(sys.modules.items()):
        if (name == "h5py" or name.startswith("h5py.tests")) and vars(module).get("File") is _PLAIN:
            module.File = h5fast.File

    def counted(self, *args, **options):
        _opened.append(1)
        _PLAIN.__init__(self, *args, **options)

    h5fast.File.__init__ = counted


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"opened by h5fast.File: {len(_opened)}")
