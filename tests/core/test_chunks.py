"""Chunks that were compressed elsewhere."""

import zlib

import h5py
import numpy as np
import pytest
from support import frames, same
from writers import THREADS

import h5fast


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
