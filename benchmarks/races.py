"""Who races whom on what, and the ratios to reach."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import numpy as np

from benchmarks import ours, peers
from benchmarks.harness import Contender, Race, Target, Work, read_hdf5, read_raw

IDIOM, BATCHED, DIRECT, TABLES, WRITE = ("h5py idiom", "h5py batched", "write_direct_chunk", "PyTables", "write()")
APPENDER, WORKERS, RECORDER = "Appender", "Appender, threads=2", "Recorder"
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


def beats(ours: str, **ratios: float) -> list[Target]:
    names = {"idiom": IDIOM, "batched": BATCHED, "direct": DIRECT, "tables": TABLES, "write": WRITE}
    return [Target(ours, names[peer], ratio) for peer, ratio in ratios.items()]


def small_rows(images: np.ndarray) -> Iterator[Race]:
    dice, million = np.random.default_rng(0), 10**6
    floats, fives = dice.random(1000), dice.integers(0, 2**31, (1000, 5), "i4")
    workers = Contender(WORKERS, partial(ours.appender, threads=2), 10 * million)
    floor = Contender("a call that does nothing", peers.nothing, 10 * million, read=lambda *_: None)
    near = Target(WORKERS, APPENDER, 1 / 1.15)
    yield Race(
        "Python floats into f8",
        Work(floats, floats.tolist(), 8192),
        [*field(10 * million, 3000, 3 * million), workers, floor],
        [*beats(APPENDER, batched=5, idiom=1500, tables=100), near],
    )
    arrays = Work(fives, list(fives), 4096)
    yield Race(
        "5 x i4 arrays",
        arrays,
        [*field(10 * million, 3000, 2 * million), workers, Contender(RECORDER, ours.recorder, 10 * million)],
        [
            *beats(APPENDER, batched=5, idiom=1500, tables=100),
            near,
            Target(RECORDER, APPENDER, 0.85),
            *beats(RECORDER, write=1),
        ],
    )
    eights = dice.random((1000, 8))
    yield Race(
        "8 x f8 arrays",
        Work(eights, list(eights), 1024),
        [Contender(APPENDER, ours.appender, 3 * million), *both(BATCHED, peers.batched, million)],
        beats(APPENDER, batched=5),
    )
    yield Race(
        "5 x i4 arrays, chunks (1, 5)", replace(arrays, chunk_rows=1), field(100_000, 3000), beats(APPENDER, batched=3)
    )
    yield Race("28 x 28 u1 images", Work(images, list(images), 64), field(500_000, 3000), beats(APPENDER, batched=3))
    vectors = dice.random((1000, 512), "f4")
    yield Race("512 x f4", Work(vectors, list(vectors), 32), field(200_000, 3000), beats(APPENDER, batched=2.5))
    records = np.array([(i / 7, i / 4, i) for i in range(1000)], [("t", "f8"), ("v", "f4"), ("n", "i4")])
    for title, work, write, peer in [
        ("tuples into a compound", Work(records, records.tolist(), 4096), ours.appender, peers.batched),
        ("lists into 5 x i4", replace(arrays, values=fives.tolist()), ours.appender, peers.batched),
        ("three columns by keyword", Work(records, records.tolist(), 8192), ours.table, peers.batched_columns),
    ]:
        name = "TableAppender" if write is ours.table else APPENDER
        yield Race(
            title, work, [Contender(name, write, 5 * million), *both(BATCHED, peer, million)], beats(name, batched=5)
        )
    words = np.array([f"sample {i}".encode() for i in range(1000)], h5py.string_dtype())
    yield Race(
        "variable-length strings",
        Work(words, [word.decode() for word in words], 4096),
        [Contender(APPENDER, ours.appender, 100_000), Contender(BATCHED, peers.batched, 100_000)],
        [],
    )
    yield Race(
        "5 x i4 arrays, unbuffered",
        arrays,
        [
            Contender("the idiom on Dataset", ours.drop_in, 50_000),
            Contender("Dataset.append", ours.dataset_append, 100_000),
            Contender(IDIOM, peers.idiom, 5000),
        ],
        [*beats("the idiom on Dataset", idiom=12), *beats("Dataset.append", idiom=25)],
    )


def frame_rows(frames: np.ndarray) -> Iterator[Race]:
    plain = Work(frames, list(frames), 1)
    alone = partial(ours.recorder, threads=0)
    yield Race(
        "2 MiB frames",
        plain,
        [
            *field(512, 512),
            Contender("h5py idiom, tuned", partial(peers.idiom, tuned=True), 512),
            Contender("write(), preallocated", partial(peers.plain_write, reserve=True), 512, read_raw),
            Contender(WORKERS, partial(ours.appender, threads=2), 512),
            Contender("Recorder, threads=0", alone, 512),
        ],
        [
            *beats(APPENDER, idiom=2, direct=1, write=1),
            Target("Recorder, threads=0", APPENDER, 0.85),
            *beats("Recorder, threads=0", write=1.2),
        ],
    )
    yield Race(
        "2 MiB frames, 256 MiB parts",
        plain,
        [Contender("rolling over", partial(alone, bytes_per_file=2**28), 1024), Contender("one file", alone, 1024)],
        [Target("rolling over", "one file", 1 / 1.1)],
    )
    for title, options, count, slow, two, one, size in [
        ("gzip 4 with shuffle", GZIP, 128, 32, 8, 4, 1.05),
        ("bitshuffle-LZ4", dict(hdf5plugin.Bitshuffle()), 256, 256, 1.5, None, 1.001),
        ("zstd", dict(hdf5plugin.Zstd()), 96, 96, 1.5, None, 1.001),
    ]:
        contenders = [
            Contender(WORKERS, partial(ours.appender, threads=2), count),
            Contender(APPENDER, ours.appender, count),
        ]
        targets = [*beats(WORKERS, idiom=two), *(beats(APPENDER, idiom=one) if one else [])]
        yield Race(
            f"2 MiB frames, {title}",
            replace(plain, options=options),
            [*contenders, *both(IDIOM, peers.idiom, slow)],
            [*targets, Target(WORKERS, IDIOM, size, "size")],
        )
    packed = dict(hdf5plugin.Bitshuffle())
    with h5py.File("memory", "w", driver="core", backing_store=False) as file:
        dataset = file.create_dataset("x", data=frames, chunks=plain.chunks, **packed).id
        payloads = [dataset.read_direct_chunk((i, 0, 0))[1] for i in range(len(frames))]
    yield Race(
        "2 MiB frames, already compressed",
        Work(frames, payloads, 1, packed),
        [Contender("Chunk", ours.chunks, 512), Contender(DIRECT, peers.direct_chunks, 512)],
        beats("Chunk", direct=1),
    )
    yield Race(
        "2 MiB frames, gzip, in processes",
        replace(plain, options=GZIP),
        [
            Contender("two Recorders", partial(ours.processes, count=2), 384),
            Contender("one Recorder", partial(ours.processes, count=1), 384),
            Contender("ISA-L alone, two processes", partial(peers.only_compress, count=2), 256, read=lambda *_: None),
            Contender("ISA-L alone, one process", partial(peers.only_compress, count=1), 256, read=lambda *_: None),
        ],
        [Target("two Recorders", "one Recorder", 1.7)],
    )
    yield Race(
        "2 MiB frames from a pipe",
        plain,
        [
            Contender("h5fast record", partial(ours.piped, ours=True), 2048),
            Contender("cat > file", partial(ours.piped, ours=False), 2048, read_raw),
        ],
        [Target("h5fast record", "cat > file", 0.8)],
    )


def tables(images: np.ndarray) -> Iterator[Race]:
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
            Contender("h5py SWMR", peers.swmr_columns, 200, read_batches),
        ],
        [Target(RECORDER, "h5py SWMR", 10)],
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
            Contender("ShardWriter", partial(ours.shards, per_file=per_file), 4 * per_file, read_shards),
            *both(BATCHED, partial(peers.batched_shards, per_file=per_file), 4 * per_file, read=read_shards),
        ],
        beats("ShardWriter", batched=2),
    )
