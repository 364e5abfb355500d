"""Long loops leak nothing."""

import contextlib
import ctypes
import functools
import gc
import os
import sys

import h5py
import numpy as np
import pytest
import systems
from systems import SANITIZED

import h5fast


class MallocCounts(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = (
        ("before", ctypes.c_size_t * 4),
        ("mapped", ctypes.c_size_t),
        ("between", ctypes.c_size_t * 2),
        ("in_use", ctypes.c_size_t),
        ("after", ctypes.c_size_t * 2),
    )


# Only glibc counts its bytes exactly.
mallinfo = getattr(ctypes.CDLL(None), "mallinfo2", None) if sys.platform == "linux" and not SANITIZED else None


def memory():
    if not mallinfo:
        return 0 if SANITIZED else systems.resident()
    mallinfo.restype = MallocCounts
    counts = mallinfo()
    return counts.mapped + counts.in_use


def usage():
    gc.collect()
    return np.array([memory(), sys.getallocatedblocks(), systems.descriptors(), h5py.h5f.get_obj_count()])


def assert_flat(step, count, watched=()):
    """Nothing grows over `count` steps. A leak of one small allocation a step would show. Returns the steps made."""
    for _ in range(count // 5):
        step()
    steps, most_bytes = count // 5, max(8 * count, 2**14) if mallinfo else 4e6
    for _ in range(5):  # the caches of Python and HDF5 fill at their own pace, but a leak shows in every stretch
        before, references = usage(), [sys.getrefcount(each) for each in watched]
        for _ in range(count):
            step()
        steps += count
        size, blocks, descriptors, ids = usage() - before
        assert (descriptors, ids, [sys.getrefcount(each) for each in watched]) == (0, 0, references)
        if blocks < min(count // 2, 2000) and size < most_bytes:
            return steps
    pytest.fail(f"{size} more bytes and {blocks} more of Python's blocks after {count} steps")


@pytest.mark.skipif(not mallinfo, reason="only glibc counts small leaks outside Python")
@pytest.mark.parametrize(("size", "count"), [(200, 3000), (16, 3000), (500, 80), (40_000, 80)])
def test_a_planted_leak_is_found(size, count):
    with pytest.raises(pytest.fail.Exception, match="more bytes"):
        assert_flat(functools.partial(ctypes.CDLL(None).malloc, size), count)


@pytest.mark.skipif(not sys.getallocatedblocks(), reason="with PYTHONMALLOC=malloc, Python counts no blocks")
def test_a_planted_leak_of_objects_is_found():
    kept = []
    with pytest.raises(pytest.fail.Exception, match="blocks"):
        assert_flat(lambda: kept.append([]), 80)


CALLS = int(os.environ.get("H5FAST_LEAK_CALLS", 30_000))  # `make soak` makes a million


@pytest.mark.parametrize("kind", ["Appender", "TableAppender", "Dataset"])
@pytest.mark.sliced(3)
def test_many_calls_leak_nothing(path, request, kind):
    file = h5py.File(path, "w", rdcc_nbytes=2**15)  # one chunk: while a larger cache fills, it looks like a leak
    request.addfinalizer(file.close)
    dataset = h5fast.create_dataset(file, "x", 2, "i2", compression="gzip")
    writer = {"Appender": h5fast.Appender, "TableAppender": lambda x: h5fast.TableAppender({"x": x})}.get(kind)
    writer = writer(dataset) if writer else dataset
    good = [np.ones(2, "i2"), [1, 2], np.ones(2, ">f8"), bytes(4)]
    bad = [bytes(3), [1, 2, 3], h5fast.Chunk(b"x"), np.array([0.5, 1])]
    many = np.ones((2, 2), "i2")

    def ten_calls():
        for row in good:
            writer.append(row)
        for row in bad:
            with contextlib.suppress(ValueError, TypeError):
                writer.append(row)
        writer.extend(many)
        len(writer)

    steps = assert_flat(ten_calls, CALLS // 10, [*good, *bad, many, writer, dataset])
    if kind != "Dataset":
        writer.close()
    assert len(dataset) == 6 * steps


def test_objects_and_failed_writes_leak_nothing(file, size_limit):
    text = b"some text" * 10
    with h5fast.Appender(h5fast.create_dataset(file, "text", (), bytes), buffer_bytes=50_000) as appender:
        references = sys.getrefcount(text)
        appender.extend(iter([text] * 5000))
        appender.flush()
        assert sys.getrefcount(text) == references
    with h5fast.Appender(h5fast.create_dataset(file, "x", compression="gzip")) as appender:
        appender.extend(np.ones(8192))

        def fail():
            with pytest.raises(OSError, match="too large"):
                appender.flush()

        size_limit(1000)
        assert_flat(fail, CALLS // 50)
        size_limit(None)


@pytest.mark.long
def test_whole_lives_leak_nothing(path):
    def life():
        with h5fast.Recorder(path, {"x": h5fast.Column(compression="lzf")}, "w", rows_per_file=2, threads=0) as run:
            run["x"].extend([1, 2, 3])
            with pytest.raises(h5fast.FileBusyError):
                h5fast.recover(path)
        assert len(list(h5fast.follow(path, "x"))) == 2
        with (
            h5py.File(path.with_name("other.h5"), "w") as file,
            h5fast.Appender(h5fast.create_dataset(file, "x")),
        ):
            h5fast.recover(path)

    assert_flat(life, 80)
