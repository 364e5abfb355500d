"""A write that fails loses no row, and leaves a whole file."""

import errno

import h5py
import numpy as np
import pytest
from support import frames, read, same, small_disk
from systems import allocated
from writers import THREADS, fill_until_refused

import h5fast


@THREADS
@pytest.mark.parametrize("options", [{}, {"compression": "gzip"}, {"compression": "lzf"}, {"chunk_rows": 1}])
@pytest.mark.parametrize("shape", [(50,), (256, 256)])
def test_a_size_limit_is_an_error_and_not_the_end(path, size_limit, threads, options, shape):
    rows = np.random.default_rng(0).integers(0, 2**31, (6_000_000 // (4 * np.prod(shape)), *shape), "i4")
    with h5py.File(path, "w") as file:
        appender = h5fast.Appender(h5fast.create_dataset(file, "x", shape, "i4", **options), threads=threads)
        size_limit(2_000_000)
        assert fill_until_refused(appender, rows) == errno.EFBIG
        stats = appender.stats
        with pytest.raises(OSError, match=f"{stats.accepted - stats.flushed} rows remain") as caught:
            appender.close()
        assert caught.value.errno == errno.EFBIG and not appender.closed
        size_limit(None)
        appender.flush()
        appender.extend(rows[stats.accepted :])
        appender.close()
    same(read(path), rows)


@pytest.mark.parametrize("kind", ["Appender", "Dataset"])
@pytest.mark.parametrize("options", [{}, {"compression": "lzf"}])
def test_a_full_disk_leaves_a_whole_file(tmp_path, kind, options):
    rows = np.random.default_rng(0).random((20_000, 50))
    with small_disk(tmp_path / "disk", 4) as disk:
        with h5py.File(disk / "x.h5", "w") as file:
            writer = getattr(h5fast, kind)(h5fast.create_dataset(file, "x", 50, **options))
            assert fill_until_refused(writer, rows) == errno.ENOSPC
            if kind == "Appender":
                writer.close(discard=True)
        stored = read(disk / "x.h5")
    assert len(stored) > 7000
    same(stored, rows[: len(stored)])


@pytest.mark.parametrize("kind", ["Appender", "Dataset"])
@pytest.mark.parametrize("compression", [None, "lzf"])
@pytest.mark.parametrize("userblock", [None, 2**20])
def test_reserved_space_is_given_back_and_no_more(path, kind, compression, userblock):
    rows = np.arange(4_000_000.0) // 1000
    with h5py.File(path, "w", userblock_size=userblock) as file:
        writer = getattr(h5fast, kind)(h5fast.create_dataset(file, "x", compression=compression))
        for i, batch in enumerate(rows.reshape(4, -1)):
            writer.extend(batch)
            file[f"note {i}"] = np.ones(1000)
        if kind == "Appender":
            writer.close()
        end = file.id.get_filesize()
    assert path.stat().st_size <= end and allocated(path) < end + 2**20
    same(read(path), rows)
    same([read(path, f"note {i}") for i in range(4)], np.ones((4, 1000)))


@THREADS
def test_a_failed_write_from_the_callers_memory_keeps_a_copy(path, size_limit, threads):
    rows = frames(2000)
    with h5py.File(path, "w") as file:
        dataset = h5fast.create_dataset(file, "x", (64, 48), "u2", compression="gzip")
        with h5fast.Appender(dataset, threads=threads, buffer_bytes=2**20) as appender:
            size_limit(1_000_000)
            given = rows.copy()
            appender.extend(given)
            given[...] = 0
            with pytest.raises(OSError, match="too large"):
                appender.append(rows[0])
            size_limit(None)
    same(read(path), rows)
