"""Speed to the device itself: long runs, timed through their last sync, and the page cache that they take."""

import ctypes
import itertools
import os
import statistics
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

import h5fast
from benchmarks import report
from benchmarks.harness import Setting, Work, emptied, read_hdf5, read_raw
from benchmarks.steadiness import paced

TOTAL_BYTES = 6 * 2**30
PART_BYTES = 2**30
SMALL_ROW_SECONDS = 10
MOST_ROUNDS = 3
RAW = "a raw file, with write-behind between frames", "a raw file, with write-behind on a thread"

Writer = Callable[[Path, Work, Iterable[Any]], object]


class _WriteBehind:
    """The same system calls as h5fast makes, with the same window."""

    def __init__(self, fd: int) -> None:
        self._fd, self._started, self._dropped = fd, 0, 0
        self._range = ctypes.CDLL(None).sync_file_range
        self._range.argtypes = (ctypes.c_int, ctypes.c_int64, ctypes.c_int64, ctypes.c_uint)

    def reach(self, end: int) -> None:
        if end - self._started >= 2**23:
            self._range(self._fd, self._started, end - self._started, 2)
            self._started = end
            if (size := end - 2**27 - self._dropped) > 0:
                self._range(self._fd, self._dropped, size, 7)
                os.posix_fadvise(self._fd, self._dropped, size, os.POSIX_FADV_DONTNEED)
                self._dropped += size


def raw_file(path: Path, work: Work, frames: Iterable[Any]) -> None:
    with open(path, "xb", buffering=0) as file:
        os.posix_fallocate(file.fileno(), 0, TOTAL_BYTES)
        behind, end = _WriteBehind(file.fileno()), 0
        for frame in frames:
            behind.reach(end := end + file.write(frame))
        os.fdatasync(file.fileno())


def raw_file_with_thread(path: Path, work: Work, frames: Iterable[Any]) -> None:
    """The thread may fall as far behind as h5fast's."""
    with open(path, "xb", buffering=0) as file, ThreadPoolExecutor(1) as thread:
        os.posix_fallocate(file.fileno(), 0, TOTAL_BYTES)
        behind, end, steps = _WriteBehind(file.fileno()), 0, deque()
        for frame in frames:
            if (end := end + file.write(frame)) % 2**23 == 0:
                steps.append(thread.submit(behind.reach, end))
                if len(steps) > 24:
                    steps.popleft().result()
        thread.shutdown()
        os.fdatasync(file.fileno())


def direct_chunks(path: Path, work: Work, frames: Iterable[Any]) -> None:
    """With all that helps it: its length known, its space allocated, aligned chunks, and write-behind."""
    count = TOTAL_BYTES // work.bytes_per_value
    with h5py.File(path, "x", libver="latest", alignment_threshold=2**20, alignment_interval=2**21) as file:
        dataset = file.create_dataset("x", (count, *work.shape), work.pool.dtype, chunks=work.chunks).id
        os.posix_fallocate(fd := os.dup(file.id.get_vfd_handle()), 0, TOTAL_BYTES)
        behind = _WriteBehind(fd)
        for n, frame in enumerate(frames):
            dataset.write_direct_chunk((n, 0, 0), frame)
            behind.reach((n + 1) * frame.nbytes)
    os.fdatasync(fd)
    os.close(fd)


def acquire_zarr(path: Path, work: Work, frames: Iterable[Any]) -> None:
    """In shards of a part's size. It does not sync, so that is done for it."""
    import acquire_zarr as zarr

    axes = [("t", zarr.DimensionType.TIME, 0, 1, PART_BYTES // work.bytes_per_value)]
    axes += [(name, zarr.DimensionType.SPACE, size, size, 1) for name, size in zip("yx", work.shape, strict=True)]
    keys = ("name", "kind", "array_size_px", "chunk_size_px", "shard_size_chunks")
    dimensions = [zarr.Dimension(**dict(zip(keys, axis, strict=True))) for axis in axes]
    array = zarr.ArraySettings(dimensions=dimensions, data_type=work.pool.dtype)
    stream = zarr.ZarrStream(zarr.StreamSettings(store_path=str(path), arrays=[array]))
    for frame in frames:
        stream.append(frame)
    stream.close()
    for each in filter(Path.is_file, path.rglob("*")):
        with open(each, "rb") as file:
            os.fdatasync(file.fileno())


def read_zarr(path: Path, work: Work, count: int) -> None:
    """A shard ends with the offset and the size of each of its chunks, and a checksum."""
    per_shard = PART_BYTES // work.bytes_per_value
    for first in range(0, count, per_shard):
        shard = np.memmap(path / "c" / str(first // per_shard) / "0" / "0", "u1", "r")
        for n, (offset, size) in enumerate(shard[-4 - 16 * per_shard : -4].view("<u8").reshape(-1, 2).tolist(), first):
            if not np.array_equal(shard[offset : offset + size].view(work.pool.dtype), work.values[n % 8].ravel()):
                raise AssertionError(f"frame {n} read back changed")


def open_recorder(path: Path, work: Work, **options: Any) -> h5fast.Recorder:
    return h5fast.Recorder(path, {"x": h5fast.Column(work.shape, work.pool.dtype)}, **options)


def recorder(path: Path, work: Work, rows: Iterable[Any], **options: Any) -> None:
    with open_recorder(path, work, **options) as run:
        append = run["x"].append
        for row in rows:
            append(row)


CONTENDERS: dict[str, tuple[Writer, Callable[[Path, Work, int], None]]] = {
    RAW[0]: (raw_file, read_raw),
    RAW[1]: (raw_file_with_thread, read_raw),
    "Recorder, `threads=0`": (partial(recorder, threads=0), read_hdf5),
    "Recorder, default workers": (recorder, read_hdf5),
    "Recorder, default workers, parts of 1 GiB": (partial(recorder, bytes_per_file=PART_BYTES), read_hdf5),
    "Recorder, `threads=0`, parts of 1 GiB": (partial(recorder, threads=0, bytes_per_file=PART_BYTES), read_hdf5),
    "`write_direct_chunk`, with write-behind": (direct_chunks, read_hdf5),
    "acquire-zarr": (acquire_zarr, read_zarr),
}


def _cached_bytes() -> int:
    with open("/proc/meminfo") as file:
        return next(int(line.split()[1]) * 1024 for line in file if line.startswith("Cached:"))


def _watched(frames: list[Any], cached: list[int]) -> Iterator[Any]:
    """`frames`, with a look at the page cache now and then."""
    for n, frame in enumerate(frames):
        if n % 32 == 0:
            cached.append(_cached_bytes())
        yield frame


def _frames_work(setting: Setting) -> tuple[Work, int]:
    work = Work(setting.frames, list(setting.frames), 1)
    return work, TOTAL_BYTES // work.bytes_per_value


def _fresh(folder: Path) -> Path:
    path = emptied(folder)
    os.sync()  # or the next contender would pay for freeing the last one's blocks
    return path


def frames(setting: Setting) -> str:
    work, count = _frames_work(setting)
    names = [name for name in CONTENDERS if setting.only in name or name in RAW]
    speeds: dict[str, list[float]] = {name: [] for name in names}
    caches = dict.fromkeys(names, 0)
    for turn in range(min(setting.rounds, MOST_ROUNDS)):
        first = 2 * turn % len(names)
        for name in names[first:] + names[:first]:
            (write, read), path, cached = CONTENDERS[name], _fresh(setting.folder), []
            start = time.perf_counter()
            write(path, work, _watched(work.rows(count), cached))
            speeds[name].append(TOTAL_BYTES / (time.perf_counter() - start))
            caches[name] = max(caches[name], max(cached) - cached[0])
            read(path, work, count)
    median = {name: statistics.median(each) for name, each in speeds.items()}
    rows = [
        [
            name,
            f"{median[name] / 1e9:.2f}",
            f"{min(speeds[name]) / 1e9:.2f} to {max(speeds[name]) / 1e9:.2f}",
            f"{median[name] / max(map(median.get, RAW)):.2f}",
            f"{caches[name] / 2**20:,.0f} MiB",
        ]
        for name in names
    ]
    head = ["6 GiB of 2 MiB frames", "GB/s", "range", "of the faster raw file", "most in the page cache"]
    return report.table(head, rows)


def latency(setting: Setting) -> str:
    """The time of each `append` at half of the writer's own top rate, while it syncs and rolls over."""
    (work, count), rows = _frames_work(setting), []
    for name, options in [
        ("default workers", {}),
        ("`threads=0`", {"threads": 0}),
        ("default workers, parts of 1 GiB", {"bytes_per_file": PART_BYTES}),
        ("`threads=0`, parts of 1 GiB", {"threads": 0, "bytes_per_file": PART_BYTES}),
    ]:
        path, start = _fresh(setting.folder), time.perf_counter()
        recorder(path, work, work.rows(count // 2), **options)
        period = 2 * (time.perf_counter() - start) / (count // 2)
        with open_recorder(path := _fresh(setting.folder), work, **options) as run:
            seconds = paced(run["x"].append, work.rows(count), period)
        read_hdf5(path, work, count)
        figures = [np.median(seconds), np.quantile(seconds, 0.999), seconds.max()]
        rows.append([name, f"{1 / period:,.0f}", *map(report.duration, figures)])
    return report.table(["Recorder", "frames a second", "median `append`", "99.9th percentile", "worst"], rows)


def small_rows(setting: Setting) -> str:
    pool = np.random.default_rng(0).integers(0, 2**31, (4096, 5), "i4")
    work = Work(pool, list(pool), 0)
    speeds: dict[float | None, list[float]] = {1.0: [], None: []}
    for turn in range(min(setting.rounds, MOST_ROUNDS)):
        for interval in list(speeds)[:: -1 if turn % 2 else 1]:
            path, start, count = _fresh(setting.folder), time.perf_counter(), 0
            with open_recorder(path, work, sync_interval=interval) as run:
                append = run["x"].append
                while time.perf_counter() - start < SMALL_ROW_SECONDS:
                    for row in itertools.chain(*[work.values] * 16):
                        append(row)
                    count += 16 * len(pool)
            speeds[interval].append(count / (time.perf_counter() - start))
            read_hdf5(path, work, count)
    synced, unsynced = (statistics.median(each) for each in speeds.values())
    row = ["rows of 5 x i4", report.duration(1 / synced), report.duration(1 / unsynced), f"{synced / unsynced:.2f}"]
    return report.table(
        [f"a run of {SMALL_ROW_SECONDS} s", "default", "`sync_interval=None`", "ratio of speeds"], [row]
    )
