"""Random lives of a run, in which streams are deleted, renamed and replaced, against lists of the rows that remain."""

import argparse
import errno
import json
import os
import random
import shutil
import warnings
from dataclasses import dataclass, field

import h5py
import numpy as np
import pytest
from h5py._objects import phil

import h5fast
from h5fast import Column
from h5fast._cli.info import info

SEEDS = range(int(os.environ.get("H5FAST_FUZZ_ROUNDS", 140)) // 14)
NAMES = ["a", "b", "c", "g/d", "g/é"]
KINDS = {"n": Column((), "i8", chunk_rows=8), "z": Column((), "i8", compression="gzip"), "t": Column((), str)}


@dataclass(eq=False)
class Stream:
    """The key of a lone dataset is None. `corrected` are the columns that an edit has replaced."""

    rows: dict
    corrected: set = field(default_factory=set)
    renamed: bool = False  # then nothing but its own datasets says that it is a stream
    followers: list = field(default_factory=list)

    def columns(self):
        return KINDS["n"] if None in self.rows else {key: KINDS[key] for key in self.rows}

    def __len__(self):
        return len(next(iter(self.rows.values())))


def column_in(file, path, key):
    if key != "t":
        return file[path][()].tolist()
    values, ends = file[path][()].tobytes(), file[f"{path}_index"][()].tolist()
    return [values[start:stop].decode() for start, stop in zip([0, *ends], ends, strict=False)]


def drained(follower, keys, count):
    rows = {key: [] for key in keys}
    while len(next(iter(rows.values()))) < count:
        batch = next(follower)
        for key in keys:
            rows[key] += (batch if key is None else batch[key]).tolist()
    return rows


class Life:
    def __init__(self, seed, folder, size_limit, capsys):
        self.dice, self.folder, self.size_limit, self.capsys = random.Random(seed), folder, size_limit, capsys
        self.rolling = {"rows_per_file": self.dice.choice([5, 40, 10**6])} if seed % 3 else {}
        self.path, self.streams, self.open, self.counter = self.fresh_folder() / "run.h5", {}, {}, 0
        self.ended = []  # followers whose streams were deleted
        self.resume()

    def fresh_folder(self):
        (folder := self.folder / str(len(os.listdir(self.folder)))).mkdir()
        return folder

    def resume(self):
        names = [name for name, each in self.streams.items() if not each.corrected and self.dice.random() < 0.3]
        given = {name: self.streams[name].columns() for name in names}
        options = {"sync_interval": self.dice.choice([None, None, None, 3600]), "flush_interval": None, "threads": 0}
        self.run = h5fast.Recorder(self.path, given or None, "a", **options, **self.rolling)
        self.open = {name: self.run[name] for name in names}

    def pick(self, names):
        return self.dice.choice(sorted(names)) if names else None

    # Steps

    def add(self):
        if (name := self.pick(set(NAMES) - self.open.keys())) is None:
            return
        if name not in self.streams:
            self.streams[name] = Stream({key: [] for key in self.dice.choice([[None], "n", "nz", "ntz"])})
            self.open[name] = self.run.add(name, self.streams[name].columns())
        elif self.streams[name].corrected:
            with pytest.raises((ValueError, TypeError)):  # the new dataset cannot grow
                self.run.add(name, self.streams[name].columns())
        else:
            is_known = len(self.streams[name]) and self.dice.random() < 0.5
            self.open[name] = self.run.add(name, None if is_known else self.streams[name].columns())

    def extend(self):
        if name := self.pick(self.open):
            stream, appender = self.streams[name], self.open[name]
            assert len(appender) == len(stream)
            numbers = list(range(self.counter + 1, self.counter + 1 + self.dice.choice([1, 3, 12])))
            self.counter += len(numbers)
            batch = {key: [f"é{n}" * (n % 3) for n in numbers] if key == "t" else numbers for key in stream.rows}
            appender.extend(batch.get(None, batch))
            for key, rows in batch.items():
                stream.rows[key] += rows

    def close_stream(self):
        if name := self.pick(self.open):
            self.open.pop(name).close()

    def fail_a_write(self):
        self.extend()
        with self.run._store.exclusively():
            self.size_limit(1000)
        try:
            self.run.flush()
        except OSError as error:
            assert error.errno == errno.EFBIG
        self.size_limit(None)

    def change(self, file):
        """Delete, rename, correct or copy something closed, in `file` and in the model."""
        if (name := self.pick(self.streams.keys() - self.open.keys())) is None:
            return
        stream, free = self.streams[name], self.pick(set(NAMES) - self.streams.keys())
        key = self.dice.choice(list(stream.rows))
        path, action = (
            name if key is None else f"{name}/{key}",
            self.dice.choice(["delete", "rename", "rename", "correct", "drop"]),
        )
        if action == "delete":
            del file[name], self.streams[name]
        elif action == "rename" and free and stream.rows.keys() - stream.corrected:  # or it is the user's own by now
            file.require_group("g")
            file.move(name, free)
            self.streams[free], stream.renamed = self.streams.pop(name), True
        elif (
            action == "correct" and key != "t" and (stream.rows.keys() - {key, *stream.corrected} or not stream.renamed)
        ):
            del file[path]
            stream.rows[key] = [-n for n in stream.rows[key]]
            stream.corrected.add(key)
            file[path] = np.array(stream.rows[key], "i8")
        elif action == "drop" and key == "z" and not stream.corrected >= {"n"}:
            del file[path], stream.rows[key]
            stream.corrected.discard(key)
        if action != "rename":
            self.end_followers(stream, action == "delete")

    def end_followers(self, stream, is_deleted):
        self.ended += [follower for follower in stream.followers if is_deleted]
        for follower in () if is_deleted else stream.followers:
            follower.close()
        stream.followers = []

    def edit(self):
        with self.run.edit() as file:
            self.check_file(file)
            self.change(file)

    def drop_an_edit(self):
        with pytest.raises(ZeroDivisionError), self.run.edit() as file:
            for name in self.streams:
                del file[name]
            file.attrs["note"] = 1 / 0

    def follow(self):
        """Followers that go on through renames, and never into another stream."""
        self.run.flush()
        self.check_info(self.path, verify=False)
        for follower in self.ended:
            with pytest.raises(h5fast.WriterLostError, match="deleted or replaced"):
                follower.poll()
        self.ended.clear()
        if (name := self.pick(self.streams)) and not (self.rolling and self.streams[name].corrected):
            self.streams[name].followers.append(follower := h5fast.follow(self.path, name, timeout=10))
            assert follower.position == 0 and not follower.done
        for stream in self.streams.values():
            for follower in stream.followers:
                start = follower.position
                assert drained(follower, stream.rows, len(stream) - start) == {
                    k: r[start:] for k, r in stream.rows.items()
                }
                assert follower.poll() is None

    def reopen(self):
        """Close or kill the run, do something to its files, and go on."""
        self.ended.clear()
        for stream in self.streams.values():
            self.end_followers(stream, False)
        event = self.dice.choice(["nothing", "kill", "kill", "plain h5py", "rename", "copy", "stitch"])
        if event == "kill":  # the files, copied between two writes, are what a kill would leave
            self.run.flush()
            with self.run._store.exclusively(), phil:
                folder = shutil.copytree(self.path.parent, self.fresh_folder(), dirs_exist_ok=True)
            self.path = folder / self.path.name
        self.run.close()
        self.open = {}
        if event == "plain h5py":
            with h5py.File(self.path, "r+") as file:
                self.change(file)
        elif event == "rename":
            self.path = self.path.rename(self.path.with_name(f"renamed {self.counter}.h5"))
        elif event == "copy":
            self.resume_a_copy()
        elif event == "stitch" and self.streams:
            h5fast.stitch(joined := self.folder / "all.h5", [self.path])
            with h5py.File(joined) as file:
                self.check_file(file)
        if event != "kill" or self.dice.random() < 0.5:
            self.check(self.path)
        self.resume()

    def resume_a_copy(self):
        copy = shutil.copy(self.path, self.path.with_name("copy.h5"))
        if self.rolling:
            with pytest.raises(FileExistsError, match="copy"):
                h5fast.Recorder(copy, mode="a", **self.rolling)
        self.check(copy)
        copy.unlink()

    # Checks

    def check_file(self, file):
        assert {name for name in NAMES if name in file} == self.streams.keys()
        for name, stream in self.streams.items():
            assert {key: column_in(file, f"{name}/{key or ''}".rstrip("/"), key) for key in stream.rows} == stream.rows

    def lengths(self):
        return {
            f"{name}/{key or ''}".rstrip("/") + "_index" * (key == "t"): len(stream)
            for name, stream in self.streams.items()
            for key in stream.rows
        }

    def check(self, path):
        recovered = h5fast.recover(path).rows
        assert {name: rows for name, rows in recovered.items() if not name.endswith("/t")} == self.lengths()
        for opener in (h5py.File, h5fast.File):
            with opener(path) as file:
                self.check_file(file)
        for name, stream in self.streams.items():
            with h5fast.follow(path, name, timeout=10) as follower:
                assert drained(follower, stream.rows, len(stream)) == stream.rows and not list(follower)
        self.check_info(path, verify=True)

    def check_info(self, path, verify):
        assert info(argparse.Namespace(path=str(path), json=True, verify=verify)) == 0
        shown = json.loads(self.capsys.readouterr().out)["datasets"]
        assert {name: facts["rows"] for name, facts in shown.items() if not name.endswith("/t")} == self.lengths()

    def live(self):
        steps = {self.add: 6, self.extend: 10, self.close_stream: 5, self.edit: 6, self.follow: 3, self.reopen: 2}
        steps |= {self.drop_an_edit: 1, self.fail_a_write: 1}
        try:
            for step in self.dice.choices(list(steps), list(steps.values()), k=60):
                step()
        finally:
            self.size_limit(None)
            self.run.close()
        self.check(self.path)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.sliced(3)
def test_every_reader_agrees_with_what_was_done_to_a_run(tmp_path, size_limit, capsys, seed):
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        Life(seed, tmp_path, size_limit, capsys).live()
