"""Who races whom on what."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import numpy as np

from benchmarks import ours, peers
from benchmarks.harness import Comparison, Contender, Race, Setting, Work, read_hdf5, read_raw

IDIOM, BATCHED, DIRECT, TABLES, WRITE = ("h5py idiom", "h5py batched", "write_direct_chunk", "PyTables", "write()")
APPENDER, WORKER, WORKERS, RECORDER = "Appender", "Appender, threads=1", "Appender, threads=2", "Recorder"
GZIP = {"compression": "gzip", "compression_opts": 4, "shuffle": True}


def both(name: str, write: Any, count: int, **options: Any) -> list[Contender]:
    """A peer with h5py's default settings, and with tuned ones."""
    return [Contender(name, partial(write, tuned=tuned), count, **options) for tuned in (False, True)]


def field(count: int, slow: int, batched: int | None = None) -> list[Contender]:
    """Appender and all the peers. Those that take microseconds a row write only `slow` rows."""
    return [
        Contender(APPENDER, ours.appender, count),
        Contender(IDIOM, peers.idiom, slow),
        *both(BATCHED, peers.batched, batched or count),
        Contender(DIRECT, peers.direct_chunks, batched or count),
        Contender(TABLES, peers.earray, min(count, 5 * slow)),
        Contender(WRITE, peers.plain_write, count, read_raw),
    ]


def against(ours: str, *others: str) -> list[Comparison]:
    return [Comparison(ours, other) for other in others]


def small_rows(setting: Setting) -> Iterator[Race]:
    dice, million = np.random.default_rng(0), 10**6
    floats, fives = dice.random(1000), dice.integers(0, 2**31, (1000, 5), "i4")
    workers = Contender(WORKERS, partial(ours.appender, threads=2), 5 * million)
    floor = Contender("a call that does nothing", peers.nothing, 5 * million, read=lambda *_: None)
    usual = [*against(APPENDER, BATCHED, IDIOM, TABLES), *against(WORKERS, APPENDER)]
    yield Race(
        "Python floats into f8",
        Work(floats, floats.tolist(), 8192),
        [*field(5 * million, 1500, 2 * million), workers, floor],
        usual,
    )
    arrays = Work(fives, list(fives), 4096)
    yield Race(
        "5 x i4 arrays",
        arrays,
        [*field(5 * million, 1500, million), workers, Contender(RECORDER, ours.recorder, 5 * million)],
        [*usual, *against(RECORDER, APPENDER, WRITE)],
    )
    eights = dice.random((1000, 8))
    yield Race(
        "8 x f8 arrays",
        Work(eights, list(eights), 1024),
        [Contender(APPENDER, ours.appender, 2 * million), *both(BATCHED, peers.batched, million // 2)],
        against(APPENDER, BATCHED),
    )
    yield Race(
        "5 x i4 arrays, chunks (1, 5)", replace(arrays, chunk_rows=1), field(30_000, 1500), against(APPENDER, BATCHED)
    )
    records = np.array([(i / 7, i / 4, i) for i in range(1000)], [("t", "f8"), ("v", "f4"), ("n", "i4")])
    for title, work, write, peer in [
        ("tuples into a compound", Work(records, records.tolist(), 4096), ours.appender, peers.batched),
        ("lists into 5 x i4", replace(arrays, values=fives.tolist()), ours.appender, peers.batched),
        ("three columns by keyword", Work(records, records.tolist(), 8192), ours.table, peers.batched_columns),
    ]:
        name = "TableAppender" if write is ours.table else APPENDER
        contenders = [Contender(name, write, 3 * million), *both(BATCHED, peer, million // 2)]
        yield Race(title, work, contenders, against(name, BATCHED))
    words = np.array([f"sample {i}".encode() for i in range(1000)], h5py.string_dtype())
    yield Race(
        "variable-length strings",
        Work(words, [word.decode() for word in words], 4096),
        [Contender(APPENDER, ours.appender, 100_000), Contender(BATCHED, peers.batched, 100_000)],
        against(APPENDER, BATCHED),
    )


def medium_rows(setting: Setting) -> Iterator[Race]:
    """The kernel's copy takes most of the time here, and one worker overlaps it with the caller."""
    vectors = np.random.default_rng(0).random((1000, 512), "f4")
    for title, work, count in [
        ("28 x 28 u1 images", Work(setting.images, list(setting.images), 64), 300_000),
        ("512 x f4", Work(vectors, list(vectors), 32), 120_000),
    ]:
        workers = [
            Contender(WORKER, partial(ours.appender, threads=1), count),
            Contender(f"{WORKER}, 2 MiB buffer", partial(ours.appender, threads=1, buffer_bytes=2**21), count),
        ]
        ratios = [Comparison(name, BATCHED) for name in (APPENDER, *(each.name for each in workers))]
        yield Race(title, work, [*field(count, 1500), *workers], ratios)


def frame_rows(setting: Setting) -> Iterator[Race]:
    plain = Work(setting.frames, list(setting.frames), 1)
    alone, count = partial(ours.recorder, threads=0), 192
    yield Race(
        "2 MiB frames",
        plain,
        [
            *field(count, count),
            Contender("h5py idiom, tuned", partial(peers.idiom, tuned=True), count),
            Contender("write(), preallocated", partial(peers.plain_write, reserve=True), count, read_raw),
            Contender(WORKERS, partial(ours.appender, threads=2), count),
            Contender("Recorder, threads=0", alone, count),
        ],
        [*against(APPENDER, IDIOM, DIRECT, WRITE), *against("Recorder, threads=0", APPENDER, WRITE)],
    )
    yield Race(
        "2 MiB frames, 256 MiB parts",
        plain,
        [Contender("rolling over", partial(alone, bytes_per_file=2**28), 512), Contender("one file", alone, 512)],
        against("rolling over", "one file"),
    )
    yield Race(
        "2 MiB frames from a pipe",
        plain,
        [
            Contender("h5fast record", partial(ours.piped, ours=True), 1024),
            Contender("cat > file", partial(ours.piped, ours=False), 1024, read_raw),
        ],
        against("h5fast record", "cat > file"),
    )


def filtered_frames(setting: Setting) -> Iterator[Race]:
    """Workers get more frames, as their start includes the first touch of a whole buffer."""
    frames = setting.frames
    plain = Work(frames, list(frames), 1)
    for title, options, count, slow in [
        ("gzip 4 with shuffle", GZIP, 80, 8),
        ("gzip 4 with shuffle and fletcher32", {**GZIP, "fletcher32": True}, 96, 8),
        ("lzf", {"compression": "lzf"}, 64, 8),
        ("Blosc-LZ4", dict(hdf5plugin.Blosc()), 320, 48),
        ("bitshuffle-LZ4", dict(hdf5plugin.Bitshuffle()), 256, 48),
        ("zstd", dict(hdf5plugin.Zstd()), 48, 8),
    ]:
        yield Race(
            f"2 MiB frames, {title}",
            replace(plain, options=options),
            [
                Contender(WORKERS, partial(ours.appender, threads=2), count),
                Contender(APPENDER, ours.appender, count // 4),
                *both(IDIOM, peers.idiom, slow),
            ],
            [*against(WORKERS, IDIOM), *against(APPENDER, IDIOM), Comparison(WORKERS, IDIOM, "size")],
        )
    packed = dict(hdf5plugin.Bitshuffle())
    with h5py.File("memory", "w", driver="core", backing_store=False) as file:
        dataset = file.create_dataset("x", data=frames, chunks=plain.chunks, **packed).id
        payloads = [dataset.read_direct_chunk((i, 0, 0))[1] for i in range(len(frames))]
    yield Race(
        "2 MiB frames, already compressed",
        Work(frames, payloads, 1, packed),
        [Contender("Chunk", ours.chunks, 192), Contender(DIRECT, peers.direct_chunks, 192)],
        against("Chunk", DIRECT),
    )
    yield Race(
        "2 MiB frames, gzip, in processes",
        replace(plain, options=GZIP),
        [
            Contender("two Recorders", partial(ours.processes, count=2), 96),
            Contender("one Recorder", partial(ours.processes, count=1), 96),
            Contender("ISA-L alone, two processes", partial(peers.only_compress, count=2), 48, read=lambda *_: None),
            Contender("ISA-L alone, one process", partial(peers.only_compress, count=1), 48, read=lambda *_: None),
        ],
        against("two Recorders", "one Recorder"),
    )


def tables(setting: Setting) -> Iterator[Race]:
    images = setting.images
    names = [f"c{i}" for i in range(20)]
    pool = np.random.default_rng(0).random(20 * 1000).view([(name, "f8") for name in names])
    batches = [{name: batch[name].copy() for name in names} for batch in pool.reshape(10, 100)]

    def read_batches(path: Path, work: Work, count: int) -> None:
        read_hdf5(path, work, 100 * count)

    yield Race(
        "20 columns, flushed every 100 rows (per flush)",
        Work(pool, batches, 8192),
        [
            Contender(RECORDER, ours.flushed_columns, 1000, read_batches),
            Contender("h5py SWMR", peers.swmr_columns, 100, read_batches),
        ],
        against(RECORDER, "h5py SWMR"),
    )

    pool = np.empty(len(images), [("data", "f4", (1, 28, 28)), ("label", "f4")])
    pool["data"], pool["label"] = images[:, None], np.arange(len(images)) % 10
    pairs = [(image.copy(), int(label)) for image, label in pool]

    def read_shards(path: Path, work: Work, count: int) -> None:
        shards = path.read_text().split()
        for shard in shards:
            read_hdf5(Path(shard), work, count // len(shards))

    per_file = 5 * len(images)
    yield Race(
        "1 x 28 x 28 f4 images with labels, in shards",
        Work(pool, pairs, 128),
        [
            Contender("ShardWriter", partial(ours.shards, per_file=per_file), 2 * per_file, read_shards),
            *both(BATCHED, partial(peers.batched_shards, per_file=per_file), 2 * per_file, read=read_shards),
        ],
        against("ShardWriter", BATCHED),
    )
