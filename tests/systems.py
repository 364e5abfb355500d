"""What a test may need of the operating system. A test is skipped only where the system lacks the thing itself."""

import contextlib
import ctypes
import os
import sys
import time

import pytest

from h5fast._os.system import system

# The code that h5fast uses, which under `make macos` is not that of the machine.
WINDOWS, MACOS, LINUX = (type(system).__name__ == name for name in ("Windows", "MacOS", "Linux"))

SANITIZED = "asan" in os.environ.get("LD_PRELOAD", "")  # AddressSanitizer has a malloc that holds freed memory back


def _needs(present, reason):
    return pytest.mark.skipif(not present, reason=reason)


FORK = _needs(hasattr(os, "fork"), "this system has no fork")
LIMITS = _needs(not WINDOWS, "Windows has no resource limits for a process")
# qemu-user keeps such a limit from its guest, and macOS does not enforce one.
MEMORY_LIMITS = _needs(sys.platform == "linux" and "QEMU_LD_PREFIX" not in os.environ, "no limit on memory holds here")
PRELOAD = _needs(sys.platform == "linux", "this system has no LD_PRELOAD")
PROC = _needs(sys.platform == "linux", "this system has no /proc")
POSIX_SIGNALS = _needs(not WINDOWS, "Windows cannot send this signal to a process")
PERMISSIONS = _needs(not WINDOWS, "Windows has no mode bits")
SHELL = _needs(not WINDOWS, "Windows has no POSIX shell")
SPECIAL_FILES = _needs(not WINDOWS, "Windows has no FIFOs or devices in its folders")
SEES_WRITERS = _needs(not MACOS, "macOS cannot tell whether another process has a file open to write")
SPARSE_ALLOCATION = _needs(not MACOS, "macOS cannot allocate ahead in a file with holes")
CLUSTER = _needs("WINELOADER" not in os.environ, "distributed never ends the calibration of its clock under Wine")
BLOSC_LIBRARY = _needs(not WINDOWS, "hdf5plugin's build for Windows does not export Blosc's compressor")

# `os.kill(os.getpid(), 9)` is SIGKILL, or on Windows TerminateProcess. This is the status that it leaves.
KILLED = 9 if WINDOWS else -9


def require(mark, whole_module=False):
    """Skip from inside a test or a fixture, as the mark would."""
    if mark.args[0]:
        pytest.skip(mark.kwargs["reason"], allow_module_level=whole_module)


def resident():
    """The bytes of memory that this process holds."""
    if sys.platform != "linux":
        return pytest.importorskip("psutil").Process().memory_info().rss
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def descriptors():
    """How many this process has open."""
    if not WINDOWS:
        return len(os.listdir("/dev/fd"))
    count = 0
    for fd in range(512):
        with contextlib.suppress(OSError):
            os.get_inheritable(fd)
            count += 1
    return count


def thread_seconds(thread):
    """The processor time that another thread has used."""
    if hasattr(time, "pthread_getcpuclockid"):
        return time.clock_gettime(time.pthread_getcpuclockid(thread.ident))
    if not WINDOWS:
        pytest.skip("Python has no clock for another thread here")
    kernel, times = ctypes.WinDLL("kernel32"), [ctypes.c_int64() for _ in range(4)]
    handle = kernel.OpenThread(0x40, False, thread.native_id)  # to query it
    assert kernel.GetThreadTimes(handle, *map(ctypes.byref, times)) and kernel.CloseHandle(handle)
    return (times[2].value + times[3].value) / 1e7


def allocated(path):
    """The disk space that a closed file takes. Windows gives back what lies past the end at the last close."""
    return os.stat(path).st_size if WINDOWS else os.stat(path).st_blocks * 512
