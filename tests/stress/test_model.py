"""Random tables through random lives, against arrays of the rows that they accepted."""

import contextlib
import copy
import errno
import os
import random
import shutil

import h5py
import numpy as np
import pytest
from h5py import h5d, h5p, h5s
from h5py._objects import phil
from support import PADDED, same

import h5fast

SEEDS = range(int(os.environ.get("H5FAST_FUZZ_ROUNDS", 140)) // 10)
TYPES = [
    *map(np.dtype, ["u1", ">i2", "f8", ">f2", ">c8", "?", "S3", (">i4", 2), [("n", ">u2", 2), ("s", "S3")]]),
    PADDED,
    h5py.enum_dtype({"off": 0, "on": 1}, ">i2"),
    h5py.opaque_dtype(np.dtype("M8[ms]")),
]
MISSING = 77
EARLY = h5p.create(h5p.DATASET_CREATE)
EARLY.set_alloc_time(h5d.ALLOC_TIME_EARLY)
FILTERS = [
    {},
    {"compression": "gzip"},
    {"compression": "gzip", "shuffle": True},
    {"compression": "lzf"},
    {"shuffle": True},
    {"fletcher32": True},
    {"compression": "gzip", "dcpl": h5p.create(h5p.DATASET_CREATE)},
    {"shuffle": True, "dcpl": EARLY},
    {"dcpl": EARLY},
]


def as_stored(column, rows):
    """What the dataset of a column holds, and for a ragged one its index."""
    ends = None
    if column.ragged:
        if column.ragged == "array":
            parts, empty = list(rows), np.zeros((0, *column.row_shape[1:]), column.dtype)
        else:
            parts = [np.frombuffer(row.encode() if column.ragged == "text" else row, "u1") for row in rows]
            empty = np.zeros(0, "u1")
        rows, ends = np.concatenate([empty, *parts]), np.cumsum([len(part) for part in parts])
    is_counted = rows.dtype.kind in "mM" and not h5py.check_opaque_dtype(column.dtype)
    return rows.view("i8") if is_counted else rows, ends


class Model:
    """`rows` holds what each column of each of the `streams` must contain, and `tables` their appenders."""

    def __init__(self, seed, path, size_limit):
        self.path, self.size_limit = path, size_limit
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.pick = self.random.choice
        self.streams, self.rows, self.tables = {}, {}, {}
        self.add_stream()

    def add_stream(self):
        stream = f"s{len(self.streams)}"
        columns = self.streams[stream] = {name: self.some_column() for name in "abc"[: self.pick([1, 2, 3])]}
        self.rows[stream] = self.some_batch(columns, 0)
        return stream

    def some_column(self, shapes=((), (3,), (5, 14)), **options):
        dtype = self.pick([*TYPES, "M8[ms]", "m8[s]"])
        if np.dtype(dtype).kind in "iuf" and self.pick([0, 1]):
            options["missing"] = MISSING
        return h5fast.Column(self.pick(shapes), dtype, **self.some_storage(), **options)

    def some_storage(self):
        return {"chunk_rows": self.pick([1, 3, 16, 100, None]), **self.pick(FILTERS)}

    def some_batch(self, columns, count):
        """For each column an array of rows: of objects, if it is ragged."""
        batch, lengths = {}, {}
        for name, column in columns.items():
            if not column.ragged:
                batch[name] = self.some_values((count, *column.row_shape), column.dtype)
                continue
            most = self.pick([1, 4, 4, 300 // max(count, 1) + 1])
            batch[name] = np.empty(count, object)
            for i, length in enumerate(lengths.setdefault(column.index or name, self.numbers.integers(0, most, count))):
                batch[name][i] = self.some_ragged_row(column, length)
        return batch

    def some_ragged_row(self, column, length):
        if column.ragged == "array":
            return self.some_values((length, *column.row_shape[1:]), column.dtype)
        if column.ragged == "text":
            return "".join(self.random.choices("a \0é€😀", k=length))
        return self.random.randbytes(length)

    def some_values(self, shape, dtype):
        rows = np.zeros(shape, dtype)
        for values in [rows[name] for name in rows.dtype.names or ()] or [rows]:
            values[...] = self.numbers.integers(1, self.pick([2, 256]), values.shape)
        return rows

    def gaps(self, column, count):
        if not column.ragged:
            return np.full((count, *column.row_shape), MISSING, column.dtype)
        rows = np.empty(count, object)
        rows.fill(self.some_ragged_row(column, 0))
        return rows

    def as_chunks(self, column, rows):
        """As HDF5 itself would store them, or with every filter skipped."""
        step, chunks = column.chunk_rows, []
        # Older h5py's `read_direct_chunk` does not take the lock.
        with phil, h5py.File("memory", "w", driver="core", backing_store=False) as file:
            dataset = h5fast.create_dataset(file, "x", **self.description(column))
            dataset.resize(len(rows), axis=0)
            dataset.id.write(h5s.ALL, h5s.ALL, rows.reshape(-1).view("u1"), dataset.id.get_type())
            file.flush()
            for start in range(0, len(rows), step):
                stored = dataset.id.read_direct_chunk((start, *[0] * len(column.row_shape)))
                mask, data = self.pick([stored, stored, (3, rows[start : start + step].tobytes())])
                chunks.append(h5fast.Chunk(data, rows=step, filter_mask=mask))
        return chunks

    def description(self, column):
        shape = {"row_shape": column.row_shape, "dtype": column.dtype, "chunk_rows": column.chunk_rows}
        return {**shape, "missing": column.missing, **column.h5py_options}

    def options(self):
        return {
            "threads": self.pick([0, 2]),
            "buffer_bytes": self.pick([None, 0, 50_000]),
            "flush_interval": self.pick([None, 0.002]),
        }

    def add(self):
        stream = self.pick(list(self.streams))
        columns, table, length = self.streams[stream], self.tables[stream], len(self.rows[stream]["a"])
        assert len(table) == length
        step = self.pick(list(columns.values())).chunk_rows or 1
        count = self.pick([1, 1, 2, 150, step, 2 * step, -length % step, -length % step])
        batch = self.some_batch(columns, count)
        copies = copy.deepcopy(batch)
        given = dict(copies)
        for name, column in columns.items():
            whole_chunks = column.chunk_rows == step and count and count % step == length % step == 0
            if whole_chunks and not column.ragged and self.pick([0, 1]):
                given[name] = self.as_chunks(column, batch[name])
            elif column.missing is not None and not column.index and len(given) > 1 and self.pick([0, 0, 1]):
                del given[name]
                batch[name] = self.gaps(column, count)
        if count == 1:
            table.append(**{name: rows[0] for name, rows in given.items()})
        else:
            table.extend(**given)
        for name, rows in copies.items():
            for array in rows if columns[name].ragged == "array" else [rows]:
                array[...] = 0
        self.accepted(stream, batch)

    def skip(self):
        stream, count = self.pick(list(self.tables)), self.pick([1, 40])
        columns = self.streams[stream]
        if all(column.missing is not None for column in columns.values()):
            self.tables[stream].skip(count)
            self.accepted(stream, {name: self.gaps(column, count) for name, column in columns.items()})

    def accepted(self, stream, batch):
        for name, rows in batch.items():
            self.rows[stream][name] = np.concatenate([self.rows[stream][name], rows])

    def flush(self):
        for table in self.tables.values():
            table.flush()

    def fill_the_disk(self):
        self.flush()  # a disk that fills up cannot take back the space that is held for cached chunks
        with phil:
            largest = max(each.stat().st_size for each in self.path.parent.iterdir())
            self.size_limit(largest + self.pick([70_000, 200_000]))

    def clear_the_disk(self):
        self.size_limit(None)

    def resume(self):
        self.finish()
        if self.random.random() < 0.4:
            self.add_stream()
        self.open()

    def finish(self):
        discard = self.random.random() < 0.3
        self.close(discard)
        for stream, columns in self.rows.items():
            stats = self.tables[stream].stats
            assert discard or stats.accepted == stats.flushed
            for name, rows in columns.items():
                columns[name] = rows[: len(rows) - stats.accepted + stats.flushed]
        self.check(self.path)

    def check(self, path):
        with h5py.File(path) as file:
            self.check_file(file)

    def check_file(self, file):
        for stream, columns in self.rows.items():
            for name, rows in columns.items():
                column = self.streams[stream][name]
                values, ends = as_stored(column, rows)
                same(file[stream][name][()], values)
                if column.ragged:
                    same(file[stream][column.index or f"{name}_index"][()], ends)

    def live(self, *own_steps):
        self.open()
        steps = {
            self.add: 30,
            self.flush: 5,
            self.skip: 3,
            self.resume: 2,
            self.fill_the_disk: 1,
            self.clear_the_disk: 1,
        }
        steps |= dict.fromkeys(own_steps, 2)
        try:
            for step in self.random.choices(list(steps), list(steps.values()), k=80):
                try:
                    step()
                except OSError as error:
                    assert error.errno == errno.EFBIG
        except BaseException:
            self.close(discard=True)  # or its threads would fail every later test
            raise
        self.clear_the_disk()
        self.finish()


class RecorderModel(Model):
    def __init__(self, *args):
        super().__init__(*args)
        self.rolling = self.pick([{}, {"rows_per_file": self.pick([50, 64, 333])}, {"bytes_per_file": 400_000}])
        self.note = 0  # the attribute that the last edit set

    def some_column(self):
        kind = self.pick(["fixed", "fixed", "array", "shared", "text", "bytes"])
        if kind in ("text", "bytes"):
            dtype = str if kind == "text" else bytes
            return h5fast.Column((), dtype, missing=self.pick([None, dtype()]), **self.some_storage())
        if kind == "fixed":
            return super().some_column()
        return super().some_column([(None,), (None, 3)], index="ends" if kind == "shared" else None)

    def open(self):
        options = {**self.options(), **self.rolling, "sync_interval": self.pick([None, None, None, 0.01])}
        self.tables = h5fast.Recorder(self.path, self.streams, "a", **options)

    def add_while_open(self):
        """A new stream, or else one that is closed and goes on. If a full disk refuses that, a second try must work."""
        if len(self.streams) < 4 and self.pick([0, 1]):
            stream = self.add_stream()
        else:
            stream = self.pick(list(self.streams))
            self.tables[stream].close()
        try:
            self.tables.add(stream, self.streams[stream])
        except OSError as error:
            assert error.errno == errno.EFBIG
            self.clear_the_disk()
            self.tables.add(stream, self.streams[stream])

    def edit(self):
        """One that raises, or that changes an open stream, leaves no trace."""
        fault = self.pick([None, None, "raises", "deletes"])
        with pytest.raises(ValueError) if fault else contextlib.nullcontext(), self.tables.edit() as file:
            assert file.attrs.get("note", 0) == self.note
            file.attrs["note"] = self.note + 1
            if fault == "raises":
                raise ValueError
            if fault == "deletes":
                del file[self.pick(list(self.streams))]["a"]
        self.note += not fault

    def check_file(self, file):
        super().check_file(file)
        assert file.attrs.get("note", 0) == self.note

    def close(self, discard):
        self.tables.close(discard)
        self.clear_the_disk()
        assert not h5fast.recover(self.path).repairs or discard

    def crash_a_copy(self):
        """The files, copied between two writes, are what a kill would leave."""
        self.flush()
        self.clear_the_disk()
        with phil:
            folder = shutil.copytree(self.path.parent, self.path.parent.with_name("copy"))
        h5fast.recover(folder / self.path.name)
        self.check(folder / self.path.name)
        shutil.rmtree(folder)

    def follow(self):
        self.flush()
        stream = self.pick(list(self.streams))
        column, expected = self.streams[stream]["a"], self.rows[stream]["a"]
        start = self.random.randint(0, len(expected))
        batches = h5fast.follow(self.path, stream, start=start, timeout=10)
        while start < len(expected):
            rows = next(batches)["a"]
            for ours, theirs in zip(
                as_stored(column, rows), as_stored(column, expected[start:][: len(rows)]), strict=True
            ):
                same(ours, theirs)
            start += len(rows)
        chosen = [self.random.randrange(len(expected)) for _ in range(min(len(expected), 30))]
        with h5fast.read(self.path, stream) as snapshot:
            assert len(snapshot) == len(expected)
            found = snapshot[chosen]["a"]
        wanted = expected[chosen] if isinstance(expected, np.ndarray) else [expected[row] for row in chosen]
        for ours, theirs in zip(as_stored(column, found), as_stored(column, wanted), strict=True):
            same(ours, theirs)


class AppenderModel(Model):
    def open(self):
        self.file = h5py.File(
            self.path, "a", libver=self.pick(["earliest", "latest"]), rdcc_nbytes=self.pick([0, 2**20])
        )
        for stream, columns in self.streams.items():
            group = self.file.require_group(stream)
            for name, column in columns.items():
                h5fast.create_dataset(group, name, exist_ok=True, **self.description(column))
            self.tables[stream] = h5fast.TableAppender(dict(group), **self.options())

    def close(self, discard):
        if not discard:
            self.flush()
        for table in self.tables.values():
            table.close(discard)
        self.file.close()
        self.clear_the_disk()

    def read_back(self):
        self.flush()
        self.check_file(self.file)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "run").mkdir()
    yield tmp_path / "run" / "run.h5"
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.sliced(5)
def test_a_recorder_keeps_what_it_accepted(path, size_limit, seed):
    model = RecorderModel(seed, path, size_limit)
    model.live(model.crash_a_copy, model.follow, model.add_while_open, model.edit)


@pytest.mark.parametrize("seed", SEEDS)
def test_appenders_keep_what_they_accepted(path, size_limit, seed):
    model = AppenderModel(seed, path, size_limit)
    model.live(model.read_back)
