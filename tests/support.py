"""Helpers that several test files share."""

import atexit
import contextlib
import ctypes
import functools
import mmap
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
import systems
import warm
from h5py._objects import phil

ROOT = Path(__file__).parent.parent
FASHION = Path("/usr/share/datasets/fashion-mnist")
ENVIRONMENT = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
PADDED = np.dtype({"names": ["a", "b"], "formats": ["u1", ">f8"], "offsets": [0, 8], "itemsize": 24})
PRELUDE = f"""
import os, signal, sys, threading, time
import h5py, numpy as np
import h5fast
sys.path.append({str(ROOT / "tests")!r})
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
"""


def command(code, *args):
    return [
        sys.executable,
        "-X",
        "faulthandler",
        "-W",
        "always::ResourceWarning",
        "-c",
        PRELUDE + textwrap.dedent(code),
        *map(str, args),
    ]


SERVER = command("import warm; exec(warm.serve(int(sys.argv[1])))")


def python(code, *args, status=0, timeout=None, fresh=False, **options):
    """Run `code` in a process of its own: a fork of a warm interpreter, unless it must be `fresh`."""
    if fresh or sys.platform != "linux" or not warm.can_give(options.get("env", os.environ)):
        done = subprocess.run(command(code, *args), capture_output=True, text=True, timeout=timeout, **options)
    else:
        done = warm.run(SERVER, textwrap.dedent(code), list(map(str, args)), timeout, **options)
    assert done.returncode == status, f"status {done.returncode}\n{done.stderr}"
    return done


def example(name, *args, cwd=None):
    if name.endswith(".sh"):
        systems.require(systems.SHELL)
    command = ["sh" if name.endswith(".sh") else sys.executable, ROOT / "examples" / name, *args]
    done = subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT, cwd=cwd)
    assert done.returncode == 0, done.stderr
    return done.stdout


@contextlib.contextmanager
def background(code, *args):
    """A process that runs `code`, and has printed its first line. It is killed at the end."""
    if sys.platform == "linux":
        child = warm.PipedFork(SERVER, textwrap.dedent(code), list(map(str, args)))
    else:
        child = subprocess.Popen(command(code, *args), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    with child:
        try:
            assert child.stdout.readline()
            yield child
        finally:
            child.kill()


@functools.cache
def _shims():
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp(prefix="h5fast-shims-"))
    return folder


def preloading(source):
    """An environment in which the functions of a C file in tests/ stand before the system's."""
    systems.require(systems.PRELOAD)
    library = Path(_shims(), Path(source).stem + ".so")
    if not library.exists():
        build = ["cc", "-shared", "-fPIC", "-o", library, ROOT / "tests" / source, "-ldl"]
        subprocess.run(build, env=ENVIRONMENT, check=True)
    return {**os.environ, "LD_PRELOAD": f"{os.environ.get('LD_PRELOAD', '')} {library}"}


def read(path, name="x"):
    with h5py.File(path) as file:
        return file[name][()]


def same(actual, expected):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    np.testing.assert_array_equal(actual, expected)


def need(condition, what):
    """Skip where a Debian package is absent, except in CI on Linux, which installs them."""
    if not condition:
        (pytest.fail if os.environ.get("CI") and sys.platform == "linux" else pytest.skip)(f"needs {what}")


def h5dump(*args):
    need(shutil.which("h5dump"), "h5dump (Debian's hdf5-tools)")
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    return subprocess.run(["h5dump", *map(str, args)], capture_output=True, check=True, env=environment).stdout


def dumped(path, name, dtype):
    """A dataset as h5dump reads it, flat."""
    out = Path(path).parent / "dumped.bin"
    h5dump("-d", name, "-b", "LE", "-o", out, path)
    values = np.fromfile(out, dtype)
    out.unlink()
    return values


def snapshot(folder):
    return {each.name: each.read_bytes() for each in Path(folder).iterdir()}


def calls_made(work):
    """How many functions `work()` calls: a measure of its cost that no other load can disturb."""
    events = []
    sys.setprofile(lambda frame, event, _: events.append(event))
    try:
        work()
    finally:
        sys.setprofile(None)
    return events.count("call") + events.count("c_call")


def cached_bytes(path):
    """How much of a file is in Linux's page cache."""
    mapped = np.memmap(path, "u1", "r")
    pages = np.zeros(-(-len(mapped) // mmap.PAGESIZE), "u1")
    assert not ctypes.CDLL(None).mincore(
        mapped.ctypes.data_as(ctypes.c_void_p), ctypes.c_size_t(len(mapped)), pages.ctypes
    )
    return np.count_nonzero(pages & 1) * mmap.PAGESIZE


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@contextlib.contextmanager
def stalled():
    """Another thread holds h5py's lock, as a long read would, so nothing can be written."""
    held, done = threading.Event(), threading.Event()

    def hold():
        with phil:
            held.set()
            done.wait()

    thread = threading.Thread(target=hold)
    thread.start()
    held.wait()
    try:
        yield
    finally:
        done.set()
        thread.join()


@contextlib.contextmanager
def small_disk(folder, megabytes):
    """A real file system of that size."""
    if sys.platform != "linux":
        with _share_of_small_disk(megabytes) as disk:
            yield disk
        return
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "none", folder]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("this user may not mount a file system")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextlib.contextmanager
def _share_of_small_disk(megabytes):
    """Where a test cannot mount one, H5FAST_SMALL_DISKS names a folder with a small file system for each worker."""
    if "H5FAST_SMALL_DISKS" not in os.environ:
        pytest.skip("this user may not mount a file system")
    disk = Path(os.environ["H5FAST_SMALL_DISKS"]) / os.environ.get("PYTEST_XDIST_WORKER", "gw0")
    (disk / "test").mkdir()
    try:
        (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - megabytes * 2**20))
        yield disk / "test"
    finally:
        (disk / "filler").unlink()
        shutil.rmtree(disk / "test")


def frames(count, shape=(64, 48), dtype="u2", seed=0):
    return np.random.default_rng(seed).poisson(20, (count, *shape)).astype(dtype)
