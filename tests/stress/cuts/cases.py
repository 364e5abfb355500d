"""Writers to cut the power under, and the checks of what they leave.

A case has several lives, each a process that goes on where the last one ended. A writer calls `promise` with what
h5fast has just told it, and `check` gets the latest value of each such name:

    safe         true once the run exists; false while the writer has asked for no syncs, and nothing is promised
    generation   how many times the run has been replaced
    rows G NAME  in generation G, a stream exists with at least so many rows
    edits        so many edits have returned
    closed       the files that a close or a recovery has left; None once the next life may have begun
"""

import os
import time
import zlib
from dataclasses import dataclass, field
from pathlib import Path

import h5py
import numpy as np
from stress.killing import first_row

import h5fast
from h5fast import Column
from h5fast._os.system import system
from h5fast._os.system.interface import in_use

RESUMED = 1000  # added to the salt of the rows that a check appends
TIMED = {"flush_interval": 0.02, "sync_interval": 0.05}
BY_HAND = {"flush_interval": None, "sync_interval": 3600, "threads": 0}
_unclosed = []  # kept until the process dies, or their finalizers would close them


def rows(name, column, start, stop, salt):
    """The true rows of a column. No byte is zero."""
    keys = np.arange(start, stop, dtype="u4") * np.uint32(2654435761) + np.uint32(zlib.crc32(name.encode(), salt))
    if column.ragged == "text":
        return [f"é{key}" * (key % 4) for key in keys.tolist()]
    if column.ragged:
        return [np.full(key % 61, key | 0x01010101, "u4") for key in keys.tolist()]
    return (keys[:, None] + np.arange(column.row_shape[0], dtype="u4") // 4 * 40503) | 0x01010101


def extend(appender, stream, columns, count, salt):
    start = len(appender)
    appender.extend({name: rows(stream + name, each, start, start + count, salt) for name, each in columns.items()})


def true_length(file, stream, columns, salt, resumed_at=None, first=0):
    """The length of a stream, whose columns must be equally long and hold only true rows from `first` on."""
    group = file[stream]
    (length,) = {len(group[f"{name}_index" if column.ragged else name]) for name, column in columns.items()}
    length += first
    old = length if resumed_at is None else resumed_at
    for name, column in columns.items():
        parts = rows(stream + name, column, 0, old, salt), rows(stream + name, column, old, length, salt + RESUMED)
        if column.ragged:
            each = [np.frombuffer(row.encode(), "u1") if isinstance(row, str) else row for row in parts[0] + parts[1]]
            ends = np.cumsum([len(row) for row in each])[first:]
            assert np.array_equal(group[f"{name}_index"], ends), f"{stream}: index"
        true = np.concatenate([np.zeros(0), *each[first:]]) if column.ragged else np.concatenate(parts)[first:]
        assert np.array_equal(group[name][()], true), f"false rows in {stream}/{name}"
    return length


def note(file):
    """An edit of several objects, which reads the run too."""
    count = file.attrs.get("edits", 0)
    file[f"notes/{count}"] = np.full(1500, count)
    file.attrs["edits"] = count + 1
    if "table" in file:
        file["table/time"][()]


def count_of_notes(file):
    found = {name: set(each[()].tolist()) for name, each in file.get("notes", {}).items()}
    assert found == {str(n): {n} for n in range(file.attrs.get("edits", 0))}, "only a part of an edit is there"
    return len(found)


def table(width, **options):
    return {"table": {"frame": Column(width, "u4", **options), "time": Column(1, "u4")}}


PLAIN, GZIP = table(64), table(64, compression="gzip", chunk_rows=16)
LONE = {"lone": {"x": Column(3, "u4", chunk_rows=100)}}
EVENTS = {"events": {"hits": Column((None,), "u4", compression="gzip", chunk_rows=256), "text": Column((), str)}}
EPISODE = {"state": Column(4, "u4", compression="gzip", chunk_rows=32), "hits": Column((None,), "u4", chunk_rows=512)}
ROLLING = {"rows_per_file": 120}
UNSYNCED = {"sync_interval": None, "fsync": False}


@dataclass
class Life:
    """`end` is "close", "kill", "kill in an edit", "empty part" or, for a life that does nothing else, "recover"."""

    end: str = "close"
    options: dict = field(default_factory=dict)
    replaces: bool = False
    calls_sync: bool = True


def generation_at(lives, number):
    return sum(life.replaces for life in lives[: number + 1])


@dataclass
class Run:
    streams: dict
    lives: list = field(default_factory=lambda: [Life()])
    options: dict = field(default_factory=dict)
    batch: int = 40  # the most rows in one call
    steps: int = 24  # in each life
    episodes: bool = False
    as_on_windows: bool = False
    has_large_master: bool = False  # which is edited in place

    def columns(self, stream):
        return self.streams.get(stream, EPISODE)

    def write(self, folder, number, options, dice, promise):
        path, life = folder / "run.h5", self.lives[number]
        generation = generation_at(self.lives, number)
        options = {"finish": note, **options, **self.options, **life.options}
        is_safe = options["sync_interval"] is not None
        promise({"closed": None} if is_safe else {"closed": None, "safe": False})
        held = set()
        if self.has_large_master:
            h5fast._parts.master.LARGE_BYTES = 0
        if self.as_on_windows:
            refuse_as_windows_does(held)
        if life.end == "recover":
            h5fast.recover(path)
            return promise({"safe": True, "closed": sorted(os.listdir(folder))})

        def setup(file):
            file.attrs["generation"] = generation

        def report(lengths):
            promise({f"rows {generation} {stream}": count for stream, count in lengths.items()})

        run = h5fast.Recorder(path, self.streams or None, "w" if life.replaces else "a", setup=setup, **options)
        if is_safe:
            promise({"safe": True, "generation": generation})
        active = list(self.streams)
        for step in range(self.steps):
            held.add(str(path)) if step < self.steps - 2 else held.clear()
            if self.episodes and step % 6 == 0:
                self._next_episode(run, active, f"episode {number} {step}", report if is_safe else None, promise)
            for stream in active:
                extend(run[stream], stream, self.columns(stream), dice.randint(0, self.batch), generation)
            if life.calls_sync and step % 8 == 5:
                run.sync()
                is_safe = True
                promise({"safe": True})
                report({stream: len(run[stream]) for stream in active})
            elif dice.random() < 0.5:
                run.flush()
                if options.get("fsync"):
                    report({stream: len(run[stream]) for stream in active})
            time.sleep(dice.uniform(0, 0.012) if options["flush_interval"] else 0)
            if is_safe:
                report(dict(run.synced))
        if life.end == "empty part":
            self._begin_empty_part(run, generation)
        if life.end == "kill":
            return _unclosed.append(run)
        run.close()
        if is_safe:
            report({stream: len(run[stream]) for stream in run})
            promise({"closed": sorted(os.listdir(folder))})

    def _next_episode(self, run, active, name, report, promise):
        if active[len(self.streams) :]:
            run[active.pop()].close()
        with run.edit() as file:
            note(file)
            edits = int(file.attrs["edits"])
        if report:
            promise({"edits": edits})
        run.add(name, EPISODE)
        active.append(name)
        if report:
            report({name: 0})

    def _begin_empty_part(self, run, generation):
        """As when the disk has room for a part, but not for its first row. A real limit would hit the log too."""
        extend(run["table"], "table", self.streams["table"], -len(run["table"]) % ROLLING["rows_per_file"], generation)
        run.flush()
        with run._store.exclusively():
            run._store._provide_file()

    def _read(self, path, resumed_at=None):
        with h5py.File(path) as file:
            generation, edits = int(file.attrs["generation"]), count_of_notes(file)
            names = [*self.streams, *(name for name in file if name.startswith("episode"))]
            at = resumed_at or {}
            firsts = {name: first_row(file, name) if "keep_files" in self.options else 0 for name in names}
            lengths = {n: true_length(file, n, self.columns(n), generation, at.get(n), firsts[n]) for n in names}
            return generation, edits, lengths, file["table/time"].is_virtual if "table" in file else None

    def check(self, folder, promised):
        path = folder / "run.h5"
        if promised.get("closed"):
            assert sorted(os.listdir(folder)) == promised["closed"], "a closed run has other files"
            assert not h5fast.recover(path).repairs, "a closed run needs recovery"
        try:
            h5fast.recover(path)
        except FileNotFoundError:
            assert not promised.get("safe") and not path.exists(), "the run or a part of it is gone"
            generation, lengths, is_rolled = 0, dict.fromkeys(self.streams, 0), None
        else:
            generation, edits, lengths, is_rolled = self._read(path)
            assert generation >= promised.get("generation", 0), "the replaced run is back"
            assert edits >= promised.get("edits", 0), "an edit is lost"
        for key, count in promised.items():
            if key.startswith(f"rows {generation} "):
                assert lengths.get(key.split(" ", 2)[2], -1) >= count, f"promised {key}: {count}, found {lengths}"
        streams = {name: self.columns(name) for name in {*self.streams, *list(lengths)[-1:]}}
        options = self.options if is_rolled is None else ROLLING if is_rolled else {}

        def setup(file):
            file.attrs["generation"] = 0

        with h5fast.Recorder(path, streams or None, "a", setup=setup, **{**options, **BY_HAND, **UNSYNCED}) as run:
            for name, columns in streams.items():
                extend(run[name], name, columns, 3, generation + RESUMED)
        assert self._read(path, lengths)[2] == {name: n + 3 * (name in streams) for name, n in lengths.items()}


def refuse_as_windows_does(held):
    """It renames over no open file, and removes none that another program has open: those in `held`."""

    def rename(source, target, *, replace):
        if replace and os.path.exists(target):
            raise in_use(target)
        real_rename(source, target, replace=replace)

    def remove(path):
        if path in held:
            raise in_use(path)
        real_remove(path)

    real_rename, real_remove, system.rename, system.remove = system.rename, system.remove, rename, remove


@dataclass
class Shards:
    lives: list
    columns = PLAIN["table"]

    def _writer(self, mode, **options):
        return h5fast.caffe.ShardWriter("train.txt", self.columns, mode, rows_per_file=30, **options)

    def write(self, folder, number, options, dice, promise):
        generation = generation_at(self.lives, number)
        os.chdir(folder)
        shards = self._writer("w" if self.lives[number].replaces else "a")
        promise({"safe": True, "generation": generation})
        for _ in range(4):
            extend(shards, "/", self.columns, dice.randint(20, 40), generation)
        shards.flush()
        promise({f"rows {generation}": len(shards)})
        _unclosed.append(shards) if self.lives[number].end == "kill" else shards.close()

    def _listed(self):
        """The rows of the listed shards, as one file would have them."""
        found = {name: [np.zeros((0, *column.row_shape), "u4")] for name, column in self.columns.items()}
        for shard in Path("train.txt").read_text().split():
            with h5py.File(shard) as file:
                for name, parts in found.items():
                    parts.append(file[name][()])
        return {"/": {name: np.concatenate(parts) for name, parts in found.items()}}

    def check(self, folder, promised):
        os.chdir(folder)
        assert os.path.exists("train.txt") or not promised.get("safe"), "the list is gone"
        listed = self._listed()["/"]["time"] if os.path.exists("train.txt") else np.zeros((0, 1))
        self._writer("a", sync_interval=None).close()
        times = (found := self._listed())["/"]["time"]
        assert np.array_equal(times[: len(listed)], listed), "a resume has changed the listed rows"
        lives = range(promised.get("generation", 0), generation_at(self.lives, len(self.lives)) + 1)
        generations = [n for n in lives if np.array_equal(times, rows("/time", self.columns["time"], 0, len(times), n))]
        assert generations, "false rows, or those of a list that was replaced"
        assert true_length(found, "/", self.columns, generations[-1]) >= promised.get(f"rows {generations[-1]}", 0)


@dataclass
class Stitched:
    lives = (Life(),)

    def write(self, folder, number, options, dice, promise):
        promise({"safe": True})
        for name in "ab":
            with h5fast.Recorder(folder / f"{name}.h5", LONE, sync_interval=None) as run:
                run["lone"].extend(x=rows("lonex", LONE["lone"]["x"], *((0, 300) if name == "a" else (300, 500)), 0))
        h5fast.stitch(folder / "all.h5", [folder / "a.h5", folder / "b.h5"])
        promise({"closed": True})

    def check(self, folder, promised):
        if promised.get("closed") or (folder / "all.h5").exists():
            with h5py.File(folder / "all.h5") as file:
                assert true_length(file, "lone", LONE["lone"], 0) == 500


KILLED, RECOVERED = Life("kill"), Life("recover")
NEVER_SYNCED = Life(options=UNSYNCED, calls_sync=False)
CASES = {
    "plain": Run(PLAIN),
    "gzip": Run(GZIP | LONE),
    "many chunks": Run(table(4, chunk_rows=1), batch=800),  # from about 8,200 on, a block of the index spans pages
    "ragged": Run(EVENTS | PLAIN, [KILLED, Life()], steps=16),
    "episodes": Run(GZIP, [Life(), KILLED, RECOVERED], episodes=True, steps=13),
    "short episodes alone": Run({}, [KILLED, Life()], episodes=True, batch=4, steps=25),
    "killed in an edit": Run(GZIP, [Life("kill in an edit"), RECOVERED, Life()], steps=8),
    "rollover": Run(PLAIN | EVENTS, [Life(), KILLED, RECOVERED], ROLLING, steps=10),
    "rollover into an empty part": Run(PLAIN, [Life("empty part", {"finish": None})], ROLLING, steps=3),
    "rollover with episodes": Run(GZIP, [KILLED, Life()], ROLLING, episodes=True, steps=13),
    "rollover with a large master": Run(
        PLAIN, [Life("kill in an edit"), Life()], ROLLING, 40, 13, True, has_large_master=True
    ),
    "rollover that removes old parts": Run(PLAIN | EVENTS, [KILLED, Life()], ROLLING | {"keep_files": 2}, 100, 9),
    "a held master on Windows": Run(PLAIN, options=ROLLING, episodes=True, steps=13, as_on_windows=True),
    "replaced on Windows": Run(PLAIN, [Life(), Life(replaces=True)], steps=6, as_on_windows=True),
    "replaced": Run(PLAIN, [Life(options=ROLLING), Life(replaces=True), Life(options=ROLLING, replaces=True)], steps=8),
    "sync by hand": Run(GZIP, [Life(options=UNSYNCED)]),
    "sync by hand, rollover": Run(PLAIN, [Life(options=UNSYNCED)], ROLLING, batch=70, steps=10),
    "never synced, then resumed": Run(GZIP, [NEVER_SYNCED, Life()], steps=8),
    "never synced, then resumed, rollover": Run(PLAIN, [NEVER_SYNCED, Life()], ROLLING, steps=10),
    "never synced, then recovered": Run(GZIP, [Life("kill", UNSYNCED, calls_sync=False), RECOVERED], steps=8),
    "shards": Shards([KILLED, Life(), KILLED, Life(replaces=True), Life()]),
    "stitch": Stitched(),
}
