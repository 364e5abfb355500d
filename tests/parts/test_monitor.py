"""A run that lasts for months: rollover by the clock and on request, and old parts that are removed or moved away."""

import os
import time

import h5py
import numpy as np
import pytest
from support import calls_made, eventually, read, same, snapshot
from writers import BY_HAND, ROLLING, X, record

import h5fast
from h5fast import Column, Recorder

QUICK = {**BY_HAND, "sync_interval": None}
LOG = {"log": {"n": Column((), "i8"), "note": Column((), str)}}


def parts(path):
    return {int(each.stem[-6:]): read(each).tolist() for each in sorted(path.parent.glob("run_*"))}


@pytest.fixture
def clock(monkeypatch):
    now = [1_000_000 * 3600 + 10.0]
    monkeypatch.setattr(time, "time", lambda: now[0])
    return now


def test_a_clock_that_jumps_loses_no_row_and_makes_no_empty_part(path, clock):
    with Recorder(path, X, seconds_per_file=3600, rows_per_file=3, **QUICK) as run:
        for row, jump in enumerate([0, 3589, 1, 50 * 3600, -51 * 3600, 0, 0, 0]):
            clock[0] += jump
            run["x"].append(row)
            run.flush()
        clock[0] += 7200
        run.flush()
    assert list(parts(path).values()) == [[0, 1], [2], [3], [4, 5, 6], [7]]
    same(read(path), range(8))


@pytest.mark.parametrize(("pause", "expected"), [(60, [[1, 2]]), (3600, [[1], [2]])])
def test_a_resume_goes_on_in_the_last_part_only_within_its_period(path, clock, pause, expected):
    for row in (1, 2):
        record(path, [row], "a", seconds_per_file=3600, **QUICK)
        clock[0] += pause
    assert list(parts(path).values()) == expected


def test_a_part_ends_on_time_when_no_further_row_comes(path):
    with Recorder(path, X, seconds_per_file=0.2) as run:
        run["x"].append(1)
        run.flush()
        eventually(lambda: read(path).tolist() == [1])
        time.sleep(0.3)
        assert parts(path) == {0: [1]}


def test_roll(path, tmp_path):
    with Recorder(path, X, keep_files=9) as run:
        run.roll()
        for rows in ([1, 2], [3]):
            run["x"].extend(rows)
            run.roll(), run.roll()
            assert read(path)[-1] == rows[-1]
    assert parts(path) == {0: [1, 2], 1: [3]}
    with pytest.raises(ValueError, match="closed"):
        run.roll()
    with Recorder(tmp_path / "one.h5", X) as run, pytest.raises(ValueError, match="rows_per_file"):
        run.roll()


@pytest.mark.parametrize("option", ["seconds_per_file", "keep_files"])
@pytest.mark.parametrize("value", [0, -1, "1", float("nan")])
def test_a_bad_limit(path, option, value):
    with pytest.raises((ValueError, TypeError), match=option):
        Recorder(path, X, **{option: value})
    assert not os.listdir(path.parent)


@pytest.mark.parametrize("keep", [1, 3])
def test_only_the_newest_parts_stay_and_rows_go_on_counting(path, keep):
    for start in (0, 23):
        with Recorder(path, LOG, "a", rows_per_file=5, keep_files=keep, **BY_HAND) as run:
            for n in range(start, start + 23):
                assert len(run["log"]) == n
                run["log"].append(n, "é" * (n % 4))
                run.flush()
                assert len(list(path.parent.glob("run_*"))) <= keep
        assert run.synced["log"] == start + 23
    first = 50 - 5 * keep
    notes = ["é" * (n % 4) for n in range(first, 46)]
    with h5py.File(path) as file:
        same(file["log/n"], range(first, 46))
        values, ends = file["log/note"][()].tobytes(), file["log/note_index"][()]
        assert (values.decode(), np.diff(ends).tolist()) == ("".join(notes), [2 * len(each) for each in notes[1:]])
    assert h5fast.recover(path).rows["log/n"] == 46 - first
    assert [note for rows in h5fast.follow(path, "log", start=first) for note in rows["note"]] == notes


def test_a_follower_whose_rows_were_removed_raises_and_goes_on(path):
    with Recorder(path, X, rows_per_file=2, keep_files=2, **QUICK) as run, h5fast.follow(path, "x") as follower:
        run["x"].append(0)
        run.flush()
        assert follower.poll().tolist() == [0]
        run["x"].extend(range(1, 9))
        run.flush()
        with pytest.raises(FileNotFoundError, match="removed"):
            follower.poll()
        assert (follower.position, follower.poll().tolist()) == (6, [6, 7])


def test_only_the_runs_own_parts_are_removed(path, tmp_path):
    record(path, range(6), rows_per_file=2)
    record(tmp_path / "run_000000.h5", [99], "w")
    (tmp_path / "run_000001.h5").rename(tmp_path / "away.h5")
    record(path, range(6, 12), "a", rows_per_file=2, keep_files=2)
    (tmp_path / "away.h5").rename(tmp_path / "run_000001.h5")  # brought back, to be looked at
    record(path, [], "a", rows_per_file=2, keep_files=2)
    assert sorted(os.listdir(tmp_path)) == ["run.h5", *(f"run_00000{n}.h5" for n in (0, 1, 4, 5))]
    same(read(path), range(8, 12))


def test_parts_that_were_moved_away_stop_nothing_but_the_reading_of_their_rows(path, tmp_path):
    record(path, range(7), rows_per_file=2)
    away = (tmp_path / "run_000001.h5").rename(tmp_path / "away.h5")
    record(path, range(7, 10), "a", rows_per_file=2)
    with pytest.warns(RuntimeWarning, match="run_000001"):
        assert h5fast.recover(path) == h5fast.Recovery({"x": 10}, [])
    same(np.concatenate(list(h5fast.follow(path, "x", start=4))), range(4, 10))
    with h5fast.File(path) as file:
        assert [file["x"][index].tolist() for index in (np.s_[4:], [0, 9], -1, np.s_[::4])] == [
            [*range(4, 10)],
            [0, 9],
            9,
            [0, 4, 8],
        ]
        for index in (3, -7, np.s_[1:3], [0, 2], ..., np.arange(10) == 2):
            with pytest.raises(FileNotFoundError, match="run_000001"):
                file["x"][index]
        with pytest.raises(FileNotFoundError, match="run_000001"):
            np.asarray(file["x"])
    away.rename(tmp_path / "run_000001.h5")
    same(read(path), range(10))
    (tmp_path / "run_000004.h5").unlink()
    before = snapshot(tmp_path)
    for call in (h5fast.recover, lambda path: record(path, [], "a", rows_per_file=2)):
        with pytest.raises(FileNotFoundError, match="run_000004"):
            call(path)
    assert snapshot(tmp_path) == before


@ROLLING
def test_add_needs_no_columns_for_a_stream_that_the_run_holds(path, rolling):
    columns = {
        "frame": Column((2, 3), ">u2", compression="gzip", chunk_rows=4, missing=9, attrs={"units": "counts"}),
        "time": Column((), "M8[ms]"),
        "late": Column((), "m8[s]", missing=np.timedelta64("NaT")),
        "hits": Column((None, 2), "f4", index="ends"),
        "note": Column((), str, compression="lzf"),
    }
    row = {"time": np.datetime64(5, "s"), "hits": [[1, 2]], "note": "é"}
    with Recorder(path, {"t": columns, **X}, **rolling) as run:
        run["t"].append(row)
    with Recorder(path, mode="a", **rolling) as run:
        with pytest.raises(KeyError, match=r"no stream 'y'.*\['t', 'x'\]"):
            run.add("y")
        run.add("x").append(7)
        table = run.add("t")
        for _ in range(99):
            table.append(row)
    for rows in h5fast.follow(path, "t"):
        assert (rows["frame"] == 9).all() and np.isnat(rows["late"]).all() and set(rows["note"]) == {"é"}
        assert (rows["time"] == row["time"]).all() and rows["hits"][-1].tolist() == [[1, 2]]
    with h5py.File(max(path.parent.iterdir())) as file:
        frame = file["t/frame"]
        assert (frame.compression, frame.chunks[0], frame.attrs["units"]) == ("gzip", 4, "counts")
    assert h5fast.recover(path).rows["t/ends"] == 100 and read(path).tolist() == [7]


def test_with_keep_files_neither_a_rollover_nor_the_master_grows(path):
    def roll(count=10):
        for _ in range(count):
            run["x"].append(len(run["x"]))
            run.flush()

    with Recorder(path, X, rows_per_file=1, keep_files=12, **QUICK) as run:
        roll(40)
        early, size = calls_made(roll), path.stat().st_size
        roll(100)
        assert calls_made(roll) < 1.1 * early and path.stat().st_size <= size + 1024
    same(read(path), range(148, 160))
