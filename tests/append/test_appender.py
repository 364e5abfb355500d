"""The life of an Appender: what it takes, when it writes, and how it ends."""

import io
import pickle

import h5py
import numpy as np
import pytest
from support import eventually, frames, read, same, stalled
from writers import THREADS, feed

import h5fast


@pytest.mark.parametrize("where", ["core", "object", "swmr", "swmr later", "family", "anonymous"])
def test_other_kinds_of_file(tmp_path, where):
    name, options = {
        "core": ("memory", {"driver": "core", "backing_store": False}),
        "object": (io.BytesIO(), {}),
        "family": (tmp_path / "part%d.h5", {"driver": "family", "memb_size": 2**16}),
    }.get(where, (tmp_path / "x.h5", {"libver": "latest"}))
    rows = frames(100)
    with h5py.File(name, "w", **options) as file:
        dataset = h5fast.create_dataset(file, None if where == "anonymous" else "x", (64, 48), "u2", compression="gzip")
        if where == "swmr":
            file.swmr_mode = True
        with h5fast.Appender(dataset, threads=1) as appender:
            if where == "swmr later":
                file.swmr_mode = True
            feed(appender, rows)
        same(dataset[()], rows)


def test_datasets_that_are_refused(file, path):
    layout = h5py.VirtualLayout((1,), "f8", maxshape=(None,))
    layout[:] = h5py.VirtualSource(".", "chunked", (1,))
    for dataset, message in [
        (file.create_dataset("fixed", (3, 2), "f8"), r"'/fixed'.*maxshape=\(None, 2\)"),
        (file.create_dataset("chunked", (3,), "f8", chunks=(1,)), r"'/chunked'.*maxshape=\(None,\)"),
        (file.create_dataset("sideways", (3, 2), "f8", maxshape=(3, None)), "'/sideways'.*maxshape"),
        (file.create_dataset("scalar", data=1), "'/scalar' is scalar"),
        (file.create_dataset("null", dtype="f8"), "'/null' is scalar or empty"),
        (file.create_dataset("hollow", (0, 0), "f8", maxshape=(None, None)), "'/hollow'.*hold nothing"),
        (file.create_virtual_dataset("virtual", layout), "'/virtual' is virtual"),
        (
            file.create_dataset("odd", (0,), "f8", maxshape=(None,), compression=400, allow_unknown_filter=True),
            "400",
        ),
        (file, "expected an h5py.Dataset, got File"),
    ]:
        with pytest.raises(TypeError, match=message):
            h5fast.Appender(dataset)
    dataset = h5fast.create_dataset(file, "x")
    file.close()
    with pytest.raises(ValueError, match="closed"):
        h5fast.Appender(dataset)
    with h5py.File(path) as file, pytest.raises(ValueError, match=r"'/x'.*read-only"):
        h5fast.Appender(file["x"])


@pytest.mark.parametrize(
    ("option", "error"),
    [
        ({"threads": -1}, ValueError),
        ({"threads": 10**6}, ValueError),
        ({"threads": "2"}, TypeError),
        ({"buffer_bytes": 2**70}, ValueError),
        ({"buffer_bytes": 0.5}, TypeError),
        ({"timeout": -1}, ValueError),
        ({"timeout": float("nan")}, ValueError),
        ({"flush_interval": 0}, ValueError),
    ],
    ids=str,
)
def test_options_out_of_bounds(file, option, error):
    with pytest.raises(error, match=next(iter(option))):
        h5fast.Appender(h5fast.create_dataset(file, "x"), **option)


@THREADS
def test_full_at_the_call_that_would_overfill(file, threads):
    dataset = h5fast.create_dataset(file, "x", max_rows=10)
    with h5fast.Appender(dataset, threads=threads) as appender:
        appender.extend(range(8))
        with pytest.raises(h5fast.DatasetFullError, match=r"'/x'.*10 rows"):
            appender.extend([1, 2, 3])
        appender.append(8)
        appender.append(9)
        with pytest.raises(h5fast.DatasetFullError):
            appender.append(10)
        appender.flush()
        dataset.resize((9,))
        appender.append(-9)
    assert dataset[()].tolist() == [*range(9), -9]


def test_lifecycle_and_stats(file):
    dataset = h5fast.create_dataset(file, "x")
    dataset.append(0)
    appender = h5fast.Appender(dataset)
    assert appender and not appender.closed
    appender.append(row=1.0)
    appender.extend([2, 3])
    appender.extend([])
    assert (len(appender), len(dataset), appender.stats) == (4, 1, (3, 0, 0, 24, 24))
    appender.flush()
    assert (len(dataset), appender.stats.flushed, appender.stats.buffered_bytes) == (4, 3, 0)
    with pytest.raises(TypeError, match="pickled"):
        pickle.dumps(appender)
    appender.append(4)
    appender.close(discard=True)
    appender.close()
    assert (appender.closed, len(appender), len(dataset)) == (True, 4, 4)
    for call in (lambda: appender.append(1.0), lambda: appender.extend([]), appender.flush):
        with pytest.raises(ValueError, match="closed"):
            call()


def test_extend_takes_an_iterator_row_by_row_and_a_sequence_whole(file):
    dataset = h5fast.create_dataset(file, "x", (), "u1")
    with h5fast.Appender(dataset) as appender:
        for rows in ([1, 2, 300], iter([3, 4, 300, 5])):
            with pytest.raises(ValueError, match="300"):
                appender.extend(rows)
        for rows in (5, np.float64(5), np.array(5), "ab", {1: 2}):
            with pytest.raises(TypeError, match="sequence of rows"):
                appender.extend(rows)
        appender.extend(b"\x06\x07")
    assert dataset[()].tolist() == [3, 4, 6, 7]


def test_rows_go_after_what_others_wrote(file):
    dataset = h5fast.create_dataset(file, "x", (), "i4", chunk_rows=4, compression="gzip")
    with h5fast.Appender(dataset) as first, h5fast.Appender(dataset) as second:
        first.extend(range(10, 20))
        second.extend(range(1, 6))
        dataset.append(0)
        second.flush()
        dataset[5] = -5
        assert len(first) == 16
    assert dataset[()].tolist() == [0, 1, 2, 3, 4, -5, *range(10, 20)]


def test_rows_are_kept_while_another_axis_is_resized(file):
    dataset = file.create_dataset("x", (0, 2), "i4", maxshape=(None, None))
    with h5fast.Appender(dataset) as appender:
        appender.append([1, 2])
        dataset.resize(3, axis=1)
        with pytest.raises(ValueError, match=r"1 rows remain.*resized"):
            appender.close()
        dataset.resize(2, axis=1)
    assert dataset[()].tolist() == [[1, 2]]


@THREADS
@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_the_file_may_be_closed_first(path, threads, libver):
    with h5py.File(path, "w", libver=libver) as file:
        appender = h5fast.Appender(h5fast.create_dataset(file, "x", compression="gzip"), threads=threads)
        appender.extend(np.arange(20_000))
        appender.flush()
    appender.extend(np.arange(20_000, 90_000))
    appender.close()
    same(read(path), np.arange(90_000))


def test_loss_to_a_file_on_a_python_object_is_reported():
    with h5py.File(io.BytesIO(), "w") as file:
        appender = h5fast.Appender(h5fast.create_dataset(file, "x"))
        appender.extend([1, 2, 3])
    with pytest.raises(ValueError, match=r"3 rows remain.*its file is closed"):
        appender.close()
    appender.close(discard=True)


def test_forgetting_to_close_warns_and_loses_nothing(file):
    dataset = h5fast.create_dataset(file, "x")
    appender = h5fast.Appender(dataset, threads=2, flush_interval=60)
    appender.append(1)
    with pytest.warns(ResourceWarning, match="'/x' was not closed"):
        del appender
    assert dataset[()].tolist() == [1]


@pytest.mark.parametrize("timeout", [0, 0.05])
def test_no_room_within_the_timeout(file, timeout):
    rows = frames(500)
    dataset = h5fast.create_dataset(file, "x", (64, 48), "u2", chunk_rows=2)
    with h5fast.Appender(dataset, threads=1, buffer_bytes=100_000, timeout=timeout) as appender:
        with stalled():
            with pytest.raises(h5fast.BufferFullError, match="100000 bytes"):
                for row in rows:
                    appender.append(row)
            with pytest.raises(h5fast.BufferFullError):
                appender.extend(rows)
            stats = appender.stats
        assert (stats.accepted, stats.flushed, stats.refused) == (16, 0, 501)
        appender.flush()
        appender.extend(rows[16:])  # larger than the buffer
        assert appender.stats.peak_buffered_bytes <= 100_000
    same(dataset[()], rows)


@THREADS
def test_variable_length_rows_count_against_the_buffer(file, threads):
    dataset = h5fast.create_dataset(file, "x", (), str, chunk_rows=16)
    rows = [str(i) * 10_000 for i in range(300)]
    with h5fast.Appender(dataset, threads=threads, buffer_bytes=500_000) as appender:
        appender.extend(iter(rows))
        appender.extend(rows)
        assert 0 < appender.stats.peak_buffered_bytes <= 500_000
    assert dataset.asstr()[()].tolist() == rows * 2


@THREADS
def test_flush_interval_writes_for_an_idle_caller(file, path, threads):
    with h5fast.Appender(h5fast.create_dataset(file, "x"), threads=threads, flush_interval=0.05) as appender:
        appender.append(1.5)
        eventually(lambda: appender.stats.flushed)

        def on_disk():
            with h5py.File(io.BytesIO(path.read_bytes())) as copy:
                return copy["x"][()].tolist() == [1.5]

        eventually(lambda: appender._lease.pipeline._flushed and on_disk())
