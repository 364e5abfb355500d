"""What a test may need of the operating system. A test is skipped only where the system lacks the thing itself."""

import os
import sys

import pytest

from h5fast._os.system import system

# The code that h5fast uses, which under `make macos` is not that of the machine.
WINDOWS, MACOS, LINUX = (type(system).__name__ == name for name in ("Windows", "MacOS", "Linux"))


def _needs(present, reason):
    return pytest.mark.skipif(not present, reason=reason)


FORK = _needs(hasattr(os, "fork"), "this system has no fork")
LIMITS = _needs(not WINDOWS, "Windows has no resource limits for a process")
PRELOAD = _needs(sys.platform == "linux", "this system has no LD_PRELOAD")
PROC = _needs(sys.platform == "linux", "this system has no /proc")
POSIX_SIGNALS = _needs(not WINDOWS, "Windows cannot send this signal to a process")
PERMISSIONS = _needs(not WINDOWS, "Windows has no mode bits")
SHELL = _needs(not WINDOWS, "Windows has no POSIX shell")
SPECIAL_FILES = _needs(not WINDOWS, "Windows has no FIFOs or devices in its folders")


def require(mark):
    """Skip from inside a test or a fixture, as the mark would."""
    if mark.args[0]:
        pytest.skip(mark.kwargs["reason"])
