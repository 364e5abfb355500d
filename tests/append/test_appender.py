import collections
import errno
import io
import pickle
import zlib

import h5py
import numpy as np
import pytest
from h5py import h5d, h5p, h5s
from support import dumped, eventually, frames, read, same, small_disk, stalled
from writers import THREADS, feed, fill_until_refused

import h5fast


@THREADS
@pytest.mark.parametrize(
    "chunks", [(1, 6, 10), (16, 6, 10), (5, 4, 3), (64, 1, 1), (3, 6, 5), (7, 2, 10), (900, 6, 10)]
)
@pytest.mark.parametrize("options", [{}, {"compression": "gzip", "shuffle": True}, {"compression": "lzf"}])
def test_any_chunk_shape_after_existing_rows(path, threads, chunks, options):
    rows = frames(1500, (6, 10), "i4")
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("x", data=rows[:11], maxshape=(None, 6, 10), chunks=chunks, **options)
        with h5fast.Appender(dataset, threads=threads, buffer_bytes=60_000) as appender:
            feed(appender, rows[11:])
            assert len(appender) == 1500
    same(read(path), rows)


@THREADS
@pytest.mark.parametrize(
    "options",
    [
        *({"compression": "gzip", "compression_opts": level} for level in (0, 1, 4, 9)),
        {"shuffle": True},
        {"fletcher32": True},
        {"compression": "gzip", "shuffle": True, "fletcher32": True},
        {"scaleoffset": 0},
        "Bitshuffle",
        "LZ4",
        "Zstd",
        "Blosc",
        "BZip2",
    ],
    ids=str,
)
def test_every_filter(path, threads, options):
    if isinstance(options, str):
        options = getattr(pytest.importorskip("hdf5plugin"), options)()
    rows = frames(300)
    rows[100:140] = np.random.default_rng(1).integers(0, 2**16, (40, 64, 48))  # these will not compress
    with h5py.File(path, "w") as file:
        dataset = h5fast.create_dataset(file, "x", (64, 48), "u2", chunk_rows=4, **options)
        with h5fast.Appender(dataset, threads=threads) as appender:
            feed(appender, rows)
    same(read(path), rows)


@pytest.mark.parametrize("name", ["Bitshuffle", "LZ4", "Zstd"])
def test_plugin_chunks_equal_those_of_hdf5_and_need_no_lock(file, name):
    options = getattr(pytest.importorskip("hdf5plugin"), name)()
    rows = frames(3)
    plain = file.create_dataset("plain", data=rows, chunks=(1, 64, 48), **options)
    dataset = h5fast.create_dataset(file, "x", (64, 48), "u2", chunk_rows=1, **options)
    assert h5fast._core.find_encoder(h5fast._description.describe(dataset)) is not None
    with h5fast.Appender(dataset, threads=2) as appender:
        appender.extend(rows)
    file.flush()
    assert dataset.id.read_direct_chunk((2, 0, 0)) == plain.id.read_direct_chunk((2, 0, 0))


@pytest.mark.parametrize("dtype", ["u1", "u2", "i4", "f8", "c16", "S3"])
@pytest.mark.parametrize("level", [2, 4, 6])
def test_other_readers_undo_our_gzip(path, dtype, level):
    rows = frames(50, (33,), "u1").astype(dtype)
    with h5py.File(path, "w") as file:
        dataset = h5fast.create_dataset(file, "x", 33, dtype, chunk_rows=8, shuffle=True, compression=level)
        assert h5fast._core.find_encoder(h5fast._description.describe(dataset)) is not None
        with h5fast.Appender(dataset, threads=2) as appender:
            appender.extend(rows)
    same(read(path), rows)
    if dtype not in ("c16", "S3"):
        same(dumped(path, "x", dtype), rows.ravel())
        with pytest.importorskip("pyfive").File(str(path)) as file:
            same(file["x"][:], rows)


def test_a_widened_row_shows_the_fill_value(file):
    dataset = file.create_dataset("x", (0, 5), "i4", maxshape=(None, None), chunks=(2, 4), fillvalue=-1)
    with h5fast.Appender(dataset) as appender:
        appender.extend(np.ones((5, 5), "i4"))
    dataset.resize((6, 8))
    assert (dataset[:, 5:] == -1).all() and (dataset[5] == -1).all()


def test_early_allocation(file):
    creation = h5p.create(h5p.DATASET_CREATE)
    creation.set_chunk((1, 8))
    creation.set_shuffle()
    creation.set_alloc_time(h5d.ALLOC_TIME_EARLY)
    space = h5s.create_simple((0, 8), (h5s.UNLIMITED, 8))
    dataset = h5py.Dataset(h5d.create(file.id, b"x", h5py.h5t.STD_I32LE, space, dcpl=creation))
    row = np.arange(8, dtype="i4")
    with h5fast.Appender(dataset) as appender:
        appender.append(row)
        appender.append(h5fast.Chunk(row, filter_mask=1))
    same(dataset[()], [row, row])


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
    assert path.stat().st_size <= end and path.stat().st_blocks * 512 < end + 2**20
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

        eventually(lambda: appender._lease.pipeline._synced and on_disk())


class TestTable:
    @pytest.fixture
    def columns(self, file):
        return {
            "data": h5fast.create_dataset(file, "data", 2, "f4"),
            "self": h5fast.create_dataset(file, "label", (), "u1", max_rows=50, compression="gzip"),
        }

    def test_every_way_to_name_columns(self, columns):
        pandas = pytest.importorskip("pandas")
        record = np.array([(1, [2, 3])], [("self", "i8"), ("data", "f8", 2)])
        with h5fast.TableAppender(columns) as table:
            for _ in range(2):
                table.append([2, 3], 1)
                table.append([2, 3], self=1)
                table.append(self=1, data=[2, 3])
                table.append(data=[2, 3], self=1)
                table.append({"self": 1, "data": [2, 3]})
                table.append(record[0])
                table.extend(record)
                table.extend([[2, 3]], self=[1])
                table.extend(pandas.DataFrame({"self": [1], "data": [[2, 3]]}))
                table.extend(iter([[2, 3]]), [1])
                table.extend(iter(record))
        assert columns["data"][()].tolist() == [[2, 3]] * 22
        assert columns["self"][()].tolist() == [1] * 22

    def test_rows_that_name_their_columns(self, columns):
        Row = collections.namedtuple("Row", "self data")
        with h5fast.TableAppender(columns) as table:
            table.append(Row(0, [0, 0]))
            table.extend([{"data": [1, 1], "self": 1}, Row(2, [2, 2])])
            table.extend(Row([3], [[3, 3]]))
            table.extend(iter([Row(4, [4, 4])]))
            table.extend([])
            for rows, error, message in [
                ([Row(9, [9, 9]), Row(300, [9, 9])], ValueError, "300"),
                ([Row(9, [9, 9]), {"data": [9, 9]}], ValueError, "expected the columns"),
                ([([9, 9], 9)], TypeError, r"zip\(\*rows"),
            ]:
                with pytest.raises(error, match=message):
                    table.extend(rows)
        same(columns["self"], range(5))
        same(columns["data"], [[i, i] for i in range(5)])

    def test_every_column_takes_the_row_or_none_does(self, columns):
        with h5fast.TableAppender(columns) as table:
            table.append([1, 1], 1)
            for call, error in [
                (lambda: table.append([9, 9], 300), ValueError),
                (lambda: table.append([9, 9]), TypeError),
                (lambda: table.append([9, 9], data=9), TypeError),
                (lambda: table.append(data=[9, 9], label=9), TypeError),
                (lambda: table.append([9, 9], 9, 9), TypeError),
                (lambda: table.append({"data": [9, 9]}), ValueError),
                (lambda: table.extend([[9, 9]], [9, 9]), ValueError),
                (lambda: table.extend([[9, 9]] * 50, [9] * 50), h5fast.DatasetFullError),
            ]:
                with pytest.raises(error, match=r"expected|full"):
                    call()
            table.append([2, 2], 2)
        assert (columns["data"][()].tolist(), columns["self"][()].tolist()) == ([[1, 1], [2, 2]], [1, 2])

    def test_columns_that_are_refused(self, columns):
        with pytest.raises(ValueError, match="of its own"):
            h5fast.TableAppender({"a": columns["data"], "b": columns["data"].file["data"]})
        with pytest.raises(ValueError, match="at least one"):
            h5fast.TableAppender({})
        columns["self"].append(1)
        with pytest.raises(ValueError, match="'/data' has 0 rows and dataset '/label' has 1"):
            h5fast.TableAppender(columns)

    def test_columns_in_two_files(self, file, tmp_path):
        with h5py.File(tmp_path / "other.h5", "w") as other:
            table = h5fast.TableAppender(
                {"a": h5fast.create_dataset(file, "x"), "b": h5fast.create_dataset(other, "x")}
            )
        table.extend(range(5), range(5, 10))
        table.close()
        assert (file["x"][()].tolist(), read(tmp_path / "other.h5").tolist()) == (
            [*range(5)],
            [*range(5, 10)],
        )


class TestChunk:
    @THREADS
    @pytest.mark.parametrize("rows", [1, 3])
    @pytest.mark.parametrize("compression", [None, "gzip"])
    def test_in_step_with_other_columns(self, file, threads, rows, compression):
        data = frames(7 * rows)
        pack = zlib.compress if compression else bytes
        payloads = [bytearray(pack(data[i : i + rows].tobytes())) for i in range(0, len(data), rows)]
        chunks = [h5fast.Chunk(payload, rows=rows) for payload in payloads]
        frame = h5fast.create_dataset(file, "frame", (64, 48), "u2", chunk_rows=rows, compression=compression)
        time, times = h5fast.create_dataset(file, "time"), np.arange(7.0 * rows).reshape(7, rows)
        with h5fast.TableAppender({"frame": frame, "time": time}, threads=threads) as table:
            table.append(frame=chunks[0], time=times[0])
            payloads[0][:] = bytes(len(payloads[0]))
            table.extend(data[rows : 2 * rows], times[1])
            table.extend(chunks[2], times[2])
            table.extend(chunks[3:], times[3:].ravel())
            payloads[4][:] = bytes(len(payloads[4]))
        same(frame[()], data)
        same(time[()], times.ravel())

    def test_a_skipped_filter_reads_back_on_the_writers_handle(self, file):
        dataset = h5fast.create_dataset(file, "x", 100, "i4", chunk_rows=1, compression="gzip")
        with h5fast.Appender(dataset) as appender:
            for i in range(3):
                appender.append(h5fast.Chunk(np.full(100, i, "i4"), filter_mask=1))
                same(dataset[i], np.full(100, i))

    def test_chunks_that_are_refused(self, file):
        packed = h5fast.create_dataset(file, "packed", 4, "u1", chunk_rows=2, compression="gzip")
        plain = h5fast.create_dataset(file, "plain", 4, "u1", chunk_rows=2)
        split = h5fast.create_dataset(file, "split", 4, "u1", chunks=(2, 2))
        good = zlib.compress(bytes(8))
        for dataset, before, chunk, message in [
            (packed, 0, h5fast.Chunk(good), "of 2 rows"),
            (packed, 0, h5fast.Chunk(b"", rows=2), "got 0"),
            (packed, 0, h5fast.Chunk(bytes(70_000), rows=2), "65535 bytes"),
            (packed, 0, h5fast.Chunk(good, rows=2, filter_mask=-1), "filter_mask"),
            (packed, 0, h5fast.Chunk(good, rows=2, filter_mask=1), "8 bytes"),
            (packed, 1, h5fast.Chunk(good, rows=2), "boundary"),
            (plain, 0, h5fast.Chunk(bytes(7), rows=2), "8 bytes"),
            (plain, 1, h5fast.Chunk(bytes(8), rows=2), "boundary"),
            (split, 0, h5fast.Chunk(bytes(4), rows=2), "whole rows"),
        ]:
            with h5fast.Appender(dataset) as appender:
                appender.extend(np.zeros((before, 4)))
                with pytest.raises(ValueError, match=message):
                    appender.append(chunk)
            assert len(dataset) == before
        with pytest.raises(TypeError, match="buffer"):
            h5fast.Chunk("text")
        with pytest.raises(TypeError, match="Appender"):
            packed.append(h5fast.Chunk(good, rows=2))

    @THREADS
    def test_a_real_detectors_chunk(self, file, threads, real_frame):
        hdf5plugin = pytest.importorskip("hdf5plugin")
        with h5py.File(real_frame) as source:
            real = source["entry/data/data"]
            image, (mask, payload) = real[0], real.id.read_direct_chunk((0, 0, 0))
        dataset = h5fast.create_dataset(file, "x", image.shape, image.dtype, **hdf5plugin.Bitshuffle())
        with h5fast.Appender(dataset, threads=threads) as appender:
            appender.extend([h5fast.Chunk(payload, filter_mask=mask)] * 2)
        assert dataset.id.read_direct_chunk((1, 0, 0))[1] == payload
        same(dataset[1], image)


@pytest.mark.parametrize("before", [0, 8])
def test_an_unfiltered_chunk_that_fills_a_dataset(file, before):
    dataset = h5fast.create_dataset(file, "x", (), "i4", max_rows=before + 4, chunk_rows=4, shuffle=True)
    rows = np.arange(1, before + 5, dtype="i4")
    with h5fast.Appender(dataset) as appender:
        appender.extend(rows[:before])
        appender.flush()
        same(dataset[:], rows[:before])  # into the chunk cache
        appender.append(h5fast.Chunk(rows[before:].tobytes(), rows=4, filter_mask=1))
    same(dataset[before:], rows[before:])
