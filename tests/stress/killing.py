"""Writers to kill, and the check of what they leave. Run as a script, this is the soak test.

Row i of every column is a function of i alone, so any row can be checked. A writer reports, through
shared memory, how many rows it has offered and how many a completed flush has covered.
"""

import argparse
import collections
import ctypes
import mmap
import os
import random
import shutil
import signal
import subprocess
import tempfile
import time
import traceback
import zlib
from dataclasses import dataclass, field
from pathlib import Path

import h5py
import numpy as np

import h5fast
from h5fast._format.catalogue import read_catalogue

IN_FLIGHT = "killed inside a write"
GZIP = {"compression": "gzip", "shuffle": True}


@dataclass
class Case:
    column: dict = field(default_factory=dict)
    recorder: dict = field(default_factory=dict)
    start: int = 0  # rows that are there before the first kill
    batch: int = 300
    precompressed: bool = False
    episodes: bool = False


CASES = {
    "plain": Case({"chunk_rows": 128}),
    "gzip": Case({"chunk_rows": 128, **GZIP}),
    "checksummed": Case({"chunk_rows": 128, "fletcher32": True}),
    "shuffled": Case({"chunk_rows": 128, "shuffle": True}),
    "one-row chunks": Case({"chunk_rows": 1}, batch=40),
    "12,000 chunks": Case({"chunk_rows": 1}, start=12_000, batch=40),
    "12,000 gzip chunks": Case({"chunk_rows": 4, **GZIP}, start=48_001, batch=40),
    "gzip chunks in two index blocks": Case({"chunk_rows": 4, **GZIP}, start=78, batch=40),
    "rollover by rows": Case({"chunk_rows": 128, **GZIP}, {"rows_per_file": 700}),
    "rollover by bytes": Case({"chunk_rows": 128}, {"bytes_per_file": 100_000}),
    "rollover of Chunks": Case({"chunk_rows": 4, "compression": "gzip"}, {"rows_per_file": 102}, 0, 40, True),
    "rollover that removes old parts": Case({"chunk_rows": 128}, {"rows_per_file": 150, "keep_files": 2}),
    "episodes": Case({"chunk_rows": 128, **GZIP}, episodes=True),
    "rollover with episodes": Case({"chunk_rows": 128}, {"rows_per_file": 700}, episodes=True),
}
EPISODE = {"hits": h5fast.Column((None,), "i8", chunk_rows=64, **GZIP), "text": h5fast.Column((), str)}
EPISODE_ROWS = 50


def values(start, stop):
    return ((np.arange(start, stop, dtype="u8")[:, None] * 2654435761 + np.arange(8, dtype="u8")) % 1009 + 1).astype(
        "u4"
    )


def counts(start, stop):
    return np.arange(start, stop, dtype="i8") + 1


def shared_counters():
    """Rows offered to the table and to the lone stream; rows flushed of each; episodes closed, and edited."""
    return np.frombuffer(mmap.mmap(-1, 48), "i8")


def episode_rows(number, start, stop):
    hits = [counts(number, number + row % 11) for row in range(start, stop)]
    return {"hits": hits, "text": [f"é{number}\0" * (row % 3) for row in range(start, stop)]}


def streams(case):
    table = {"values": h5fast.Column(8, "u4", **case.column), "count": h5fast.Column((), "i8", **case.column)}
    return {"entry/table": table, "entry/slow": h5fast.Column((), "i8", **case.column)}


def setup(file):
    file["entry/title"] = "killed"
    file["entry/alias"] = file["entry/table/values"]


def finish(file):
    group = file["entry"].create_group(f"end {len(file['entry'])}")
    group.attrs["padding"] = np.arange(2000)
    file["scratch"] = np.arange(9000)
    del file["scratch"]


def record_episode(run, counters):
    """Goes on in an episode that a kill has left unfinished."""
    number = int(counters[5])
    with run.add(f"episodes/{number}", EPISODE) as episode:
        for stop in (EPISODE_ROWS // 2, EPISODE_ROWS):
            episode.extend(episode_rows(number, len(episode), stop))
            episode.flush()
    counters[4] = number + 1
    with run.edit() as file:
        file[f"episodes/{number}"].attrs["done"] = True
        file.attrs["done"] = number + 1
    counters[5] = number + 1


def check_episodes(path, counters):
    """Values and their index agree, closed episodes are whole, and each edit is all there or all absent."""
    with h5py.File(path) as file:
        episodes, done = file.get("episodes", {}), file.attrs.get("done", 0)
        assert done >= counters[5] and len(episodes) >= counters[4], "an edit or an episode is lost"
        for number in range(len(episodes)):
            group = episodes[str(number)]
            length = len(group["hits_index"])
            assert length == EPISODE_ROWS or number >= counters[4], "flushed rows lost"
            assert ("done" in group.attrs) == (number < done), "a part of an edit"
            for name, rows in episode_rows(number, 0, length).items():
                rows = [np.frombuffer(row.encode(), "u1") if name == "text" else row for row in rows]
                assert np.array_equal(group[f"{name}_index"], np.cumsum([len(row) for row in rows])), "a false index"
                assert np.array_equal(group[name][()], np.concatenate([[], *rows])), "false values"


def record(path, case, threads, counters, sessions, batches, seed, mode="a"):
    """Open, append, flush now and then, and close; `sessions` times over."""
    dice = random.Random(seed)
    for _ in range(sessions):
        options = {"threads": threads, "flush_interval": 0.004 if threads else None, **case.recorder}
        with h5fast.Recorder(path, streams(case), mode, setup=setup, finish=finish, **options) as run:
            table, slow = run["entry/table"], run["entry/slow"]
            for _ in range(batches):
                start = len(table)
                stop = max(start + dice.randint(1, case.batch), case.start)
                if case.precompressed:
                    stop += -stop % 4
                counters[:2] = stop, len(slow) + 1
                rows = values(start, stop)
                if case.precompressed and start % 4 == 0:
                    rows = [h5fast.Chunk(zlib.compress(rows[i : i + 4]), rows=4) for i in range(0, len(rows), 4)]
                table.extend(values=rows, count=counts(start, stop))
                slow.append(len(slow) + 1)
                if case.episodes and dice.random() < 0.4:
                    record_episode(run, counters)
                if dice.random() < 0.6:
                    run.flush()
                    counters[2:4] = counters[:2]
        counters[2:4] = counters[:2]
        mode = "a"


def record_with_h5py(path, case, counters, seed):
    """The usual h5py loop, with a flush of the file where `record` has its own."""
    dice = random.Random(seed)
    options = {name: value for name, value in case.column.items() if name != "chunk_rows"}
    with h5py.File(path, "a") as file:
        for name, shape, dtype in [
            ("table/values", (8,), "u4"),
            ("table/count", (), "i8"),
            ("slow", (), "i8"),
        ]:
            chunks = (case.column["chunk_rows"], *shape)
            file.create_dataset(f"entry/{name}", (0, *shape), dtype, maxshape=(None, *shape), chunks=chunks, **options)
        while True:
            start, slow = counters[:2]
            stop = max(start + dice.randint(1, case.batch), case.start)
            counters[:2] = stop, slow + 1
            new = {
                "table/values": values(start, stop),
                "table/count": counts(start, stop),
                "slow": [slow + 1],
            }
            for name, rows in new.items():
                dataset = file["entry"][name]
                dataset.resize(len(dataset) + len(rows), axis=0)
                dataset[-len(rows) :] = rows
            if dice.random() < 0.6:
                file.flush()
                counters[2:4] = counters[:2]


def check_rows(path, counters):
    """Plain h5py finds every flushed row, no false one, and equally long columns."""
    with h5py.File(path) as file:
        table, count, slow = (file["entry"][name][()] for name in ("table/values", "table/count", "slow"))
        removed = [first_row(file, name) for name in ("entry/table", "entry/slow")]
    ends = removed[0] + len(table), removed[1] + len(slow)
    assert len(table) == len(count), "unequal columns"
    assert ends[0] >= counters[2] and ends[1] >= counters[3], "flushed rows lost"
    assert ends[0] <= counters[0] and ends[1] <= counters[1], "false rows"
    assert (table == values(removed[0], ends[0])).all() and (count == counts(removed[0], ends[0])).all(), "false rows"
    assert (slow == counts(removed[1], ends[1])).all(), "false rows"
    return ends, removed


def first_row(file, stream):
    """How many rows `keep_files` has removed. No part may be left over, and no case keeps fewer than two."""
    if (catalogue := read_catalogue(file)) is None or catalogue.kind != "master":
        return 0
    names = sorted(each.name for each in Path(file.filename).parent.glob("run_*"))
    assert names == [f"run_{n:06d}.h5" for n in range(catalogue.first, catalogue.mapped)], "a part is left over"
    assert names or not catalogue.first, "too many parts were removed"
    return catalogue.streams[stream].bounds_of()[0]


def check(path, counters, dump=False):
    """Recover, and check the result. Returns the repairs."""
    if not path.exists():
        assert not counters[2:].any()
        return []
    recovery = h5fast.recover(path)
    (table, slow), removed = check_rows(path, counters)
    check_episodes(path, counters)
    lengths = {name: rows for name, rows in recovery.rows.items() if name.startswith("entry")}
    shown = table - removed[0]
    assert lengths == {"entry/table/values": shown, "entry/table/count": shown, "entry/slow": slow - removed[1]}
    assert h5fast.recover(path).repairs == []
    assert not [each for each in path.parent.iterdir() if each.name.startswith(".")]
    for each in path.parent.iterdir():
        with h5py.File(each) as file:
            assert file["entry/title"][()] == b"killed" and file["entry/alias"] == file["entry/table/values"]
            assert all(len(group.attrs["padding"]) == 2000 for name, group in file["entry"].items() if "end" in name)
            indexes = [group["hits_index"] for group in file.get("episodes", {}).values()]
            assert each == path or any(map(len, [file["entry/alias"], file["entry/slow"], *indexes])), "an empty part"
    if dump:
        environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
        subprocess.run(["h5dump", "-d", "entry/slow", path], check=True, capture_output=True, env=environment)
    counters[:4] = table, slow, table, slow
    return recovery.repairs


def in_child(function, kill_after=None):
    """Run `function` in a forked child. Returns whether a kill ended it."""
    if not (pid := os.fork()):
        try:
            function()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    if kill_after is not None:
        kill_after()
        os.kill(pid, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert status in (0, -signal.SIGKILL), f"the writer failed with status {status}"
    return status != 0


def emptied(folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    return folder / "run.h5"


def kill_at_random(folder, case, threads, kills, seed, dump=False, aim=False):
    """Kill writers, and recoveries, at random instants; each writer resumes the last one's run.

    A writer spends little of its time inside a write. So with `aim`, which needs cut_short.c preloaded, every
    second kill waits from its instant until a write is part done. Those are listed among the repairs.
    """
    dice, repairs = random.Random(seed), []
    for kill in range(kills):
        if kill % 5 == 0:
            path, counters = emptied(folder), shared_counters()
            if case.start:
                record(path, case, 0, counters, 1, 1, 0)
        hold = np.frombuffer(mmap.mmap(-1, 16), "i8")

        def write(path=path, counters=counters, kill=kill, hold=hold):
            if aim:
                ctypes.CDLL(None).hold_writes_on(ctypes.c_void_p(hold.ctypes.data))
            record(path, case, threads, counters, 10**6, 60, seed + kill)

        def wait(kill=kill, hold=hold):
            time.sleep(dice.uniform(0, 0.15))
            hold[0], deadline = aim and kill % 2, time.monotonic() + 20
            while hold[0] and not hold[1] and time.monotonic() < deadline:
                time.sleep(0.001)

        assert in_child(write, wait)
        repairs += [IN_FLIGHT] * int(hold[1])
        if path.exists() and dice.random() < 0.3:
            in_child(lambda path=path: h5fast.recover(path), lambda: time.sleep(dice.uniform(0, 0.015)))
        if path.exists() and dice.random() < 0.3:  # check a copy, and leave recovery to the next writer
            copy = Path(shutil.copytree(folder, folder.with_name("copy"))) / path.name
            repairs += check(copy, counters.copy(), dump)
            shutil.rmtree(copy.parent)
            counters[:2] += 10**6
        else:
            repairs += check(path, counters, dump)
    return repairs


def kill_at_every_change(folder, case, every, first=1):
    """With cut_short.c preloaded: die at each change to a file in turn, and then at each of recovery's."""
    shim, repairs = ctypes.CDLL(None), []
    base, saved = emptied(folder.with_name("base")), shared_counters()
    if case.start:
        record(base, case, 0, saved, 1, 1, 0)

    def dying(change, pages, function):
        return in_child(lambda: (shim.die_at(ctypes.c_long(change), ctypes.c_long(pages)), function()))

    for change in range(first, 10**6, every):
        shutil.rmtree(folder, ignore_errors=True)
        path, counters = Path(shutil.copytree(base.parent, folder)) / base.name, shared_counters()
        counters[:] = saved
        if not dying(change, 1 + change % 2, lambda p=path, c=counters: record(p, case, 0, c, 2, 3, 1)):
            return repairs
        step = change % 5
        while path.exists() and change % 4 == 0 and dying(step := step + 1, 1, lambda p=path: h5fast.recover(p)):
            pass
        repairs += check(path, counters)
        record(path, case, 0, counters, 1, 2, 2)
        assert check(path, counters) == []


def kill_h5py(folder, case, kills, seed):
    """What the same kills do to plain h5py, counted by outcome."""
    dice, outcomes = random.Random(seed), collections.Counter()
    for kill in range(kills):
        path, counters = emptied(folder), shared_counters()

        def wait(counters=counters):
            while not counters[2]:
                time.sleep(0.001)
            time.sleep(dice.uniform(0, 0.15))

        in_child(lambda p=path, c=counters, kill=kill: record_with_h5py(p, case, c, seed + kill), wait)
        try:
            check_rows(path, counters)
            outcomes["whole"] += 1
        except AssertionError as error:
            outcomes[str(error)] += 1
        except (OSError, KeyError, RuntimeError):
            outcomes["unreadable"] += 1
    return outcomes


def main():
    parser = argparse.ArgumentParser(description="Kill writers at random instants, and check every row.")
    parser.add_argument("--kills", type=int, default=120 * len(CASES))
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    each = -(-args.kills // (2 * len(CASES)))
    print("| case | kills | h5fast: failures | torn blocks mended | plain h5py: failures |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "run"
        for name, case in CASES.items():
            repairs = [r for threads in (0, 2) for r in kill_at_random(folder, case, threads, each, args.seed, True)]
            peer = "not tried"
            if not case.recorder and not case.episodes:
                outcomes = kill_h5py(folder, case, 2 * each, args.seed)
                peer = ", ".join(f"{n} {what}" for what, n in outcomes.most_common() if what != "whole") or "0"
            print(f"| {name} | {2 * each} | 0 | {sum('torn' in r for r in repairs)} | {peer} |", flush=True)


if __name__ == "__main__":
    main()
