"""The rows of a whole experiment: ragged ones, lines of text, dicts and small packets."""

from collections.abc import Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import h5py
import numpy as np

import h5fast
from benchmarks import ours
from benchmarks.harness import Contender, Race, Setting, Work, read_hdf5
from benchmarks.peers import BATCH_BYTES, create, open_file, put
from benchmarks.races import BATCHED, RECORDER, against, both

BATCH_ROWS = 8192
PACKET = 16


def recorder(path: Path, work: Work, rows: list[Any], column: h5fast.Column) -> None:
    with h5fast.Recorder(path, {"x": column}, sync_interval=None) as run:
        stream = run["x"]
        for row in rows:
            stream.append(row)


def values_and_index(file: h5py.File, work: Work, tuned: bool) -> tuple[h5py.Dataset, h5py.Dataset]:
    fill = {"fill_time": "never"} if tuned else {}
    index = file.create_dataset("x_index", (0,), "u8", maxshape=(None,), chunks=(BATCH_ROWS,), **fill)
    return create(file, work, tuned), index


def ragged_by_slices(path: Path, work: Work, rows: list[Any], tuned: bool) -> None:
    """Copies each row into a batch, so that the caller may reuse its memory, as with h5fast."""
    with open_file(path, tuned) as file:
        values, index = values_and_index(file, work, tuned)
        batch, ends, held = np.empty(BATCH_BYTES, work.pool.dtype), [], 0
        for row in rows:
            end = held + len(row)
            batch[held:end] = row
            ends.append(end)
            held = end
            if len(ends) == BATCH_ROWS:
                put(index, np.array(ends, "u8") + len(values))
                put(values, batch[:held])
                ends, held = [], 0
        put(index, np.array(ends, "u8") + len(values))
        put(values, batch[:held])


def ragged_by_joining(path: Path, work: Work, rows: list[Any], tuned: bool) -> None:
    """Keeps each row in a list and joins them later, which is right only if the caller reuses none."""

    def write(batch: list[Any]) -> None:
        put(index, np.fromiter(map(len, batch), "u8", len(batch)).cumsum() + len(values))
        put(values, np.concatenate(batch))

    with open_file(path, tuned) as file:
        values, index = values_and_index(file, work, tuned)
        batch = []
        for row in rows:
            batch.append(row)
            if len(batch) == BATCH_ROWS:
                write(batch)
                batch = []
        if batch:
            write(batch)


def strings(path: Path, work: Work, rows: list[Any]) -> None:
    with open_file(path) as file:
        dataset = file.create_dataset("x", (0,), h5py.string_dtype(), maxshape=(None,), chunks=(BATCH_ROWS // 2,))
        batch = []
        for row in rows:
            batch.append(row)
            if len(batch) == BATCH_ROWS:
                put(dataset, np.array(batch, object))
                batch = []
        put(dataset, np.array(batch, object))


def read_ragged(path: Path, work: Work, count: int) -> None:
    """`work.pool` is the values of `work.values`, end to end; any text is ASCII."""
    ends = np.resize([len(row) for row in work.values], count).cumsum()
    with h5py.File(path) as file:
        if not np.array_equal(file["x_index"], ends):
            raise AssertionError("the index read back changed")
        work.verify(file["x"], ends[-1])


def read_strings(path: Path, work: Work, count: int) -> None:
    with h5py.File(path) as file:
        if file["x"].asstr()[()].tolist() != work.rows(count):
            raise AssertionError("the lines read back changed")


def table_of_dicts(path: Path, work: Work, rows: list[Any], dicts: list[Any]) -> None:
    """The caller holds `dicts` in place of the tuples in `rows`."""
    with open_file(path) as file, h5fast.TableAppender({n: create(file, work, field=n) for n in "tvn"}) as table:
        for row in islice(cycle(dicts), len(rows)):
            table.append(row)


def table_of_packets(path: Path, work: Work, rows: list[Any], packets: list[Any]) -> None:
    """Makes as many calls as there are `rows`, each with one of `packets`."""
    with open_file(path) as file, h5fast.TableAppender({n: create(file, work, field=n) for n in "tvn"}) as table:
        for t, v, n in islice(cycle(packets), len(rows)):
            table.extend(t=t, v=v, n=n)


def races(setting: Setting) -> Iterator[Race]:
    dice, million = np.random.default_rng(0), 10**6
    events = [dice.random(length, "f4") for length in dice.integers(0, 20, 1000)]
    yield Race(
        "ragged rows of 0 to 19 f4",
        Work(np.concatenate(events), events, 16384),
        [
            Contender(RECORDER, partial(recorder, column=h5fast.Column((None,), "f4")), 2 * million, read_ragged),
            *both(BATCHED, ragged_by_slices, million // 4, read=read_ragged),
            *both(BATCHED, ragged_by_joining, million // 2, read=read_ragged),
        ],
        against(RECORDER, BATCHED),
    )
    lines = [f"valve {i % 7} opened at {i / 8} kPa" for i in range(1000)]
    yield Race(
        "short lines of text",
        Work(np.frombuffer("".join(lines).encode(), "u1"), lines, 65536),
        [
            Contender(RECORDER, partial(recorder, column=h5fast.Column((), str)), 2 * million, read_ragged),
            Contender(BATCHED, strings, million // 5, read_strings),
        ],
        against(RECORDER, BATCHED),
    )
    records = np.array([(i / 7, i / 4, i) for i in range(100 * PACKET)], [("t", "f8"), ("v", "f4"), ("n", "i4")])
    tuples = records.tolist()
    dicts = [dict(zip("tvn", row, strict=True)) for row in tuples]
    packets = [tuple(packet[name].copy() for name in "tvn") for packet in records.reshape(-1, PACKET)]

    def read_packets(path: Path, work: Work, count: int) -> None:
        read_hdf5(path, work, PACKET * count)

    keywords, as_dict, packet = "a row by keywords", "a row as a dict", f"extend with {PACKET} rows"
    yield Race(
        "three columns (per call)",
        Work(records, tuples, 8192),
        [
            Contender(keywords, ours.table, 2 * million),
            Contender(as_dict, partial(table_of_dicts, dicts=dicts), 2 * million),
            Contender(packet, partial(table_of_packets, packets=packets), million // 4, read_packets),
        ],
        [*against(as_dict, keywords), *against(packet, keywords)],
    )
