import threading

import h5py
import numpy as np
import pytest
from support import background, eventually, same
from writers import LIVE, ROLLING, X, record

import h5fast
from h5fast import Column, Recorder, follow

WRITER = """
    print(flush=True)
    time.sleep(0.2)
    options = {"chunk_rows": 16, "compression": "gzip"}
    columns = {"a": h5fast.Column(3, "i8", **options), "b": h5fast.Column((), "i8", chunk_rows=1)}
    def finish(file):
        for i in range(50):
            file[f"note {i}"] = i
    with h5fast.Recorder(sys.argv[1], {"t": columns}, finish=finish, **eval(sys.argv[2])) as run:
        for i in range(1, 20_001):
            run["t"].append([i] * 3, i)
            if i % 3 == 0:
                run.flush()
"""


def joined(batches):
    return np.concatenate(list(batches)).tolist()


@pytest.mark.parametrize("rolling", [{}, {"rows_per_file": 999}])
@pytest.mark.sliced(2)
def test_every_row_once_from_another_process(path, rolling):
    with background(WRITER, path, rolling) as writer:
        batches = list(follow(path, "t", timeout=60))
        with h5py.File(path) as file:
            assert "note 49" in file
        assert writer.wait() == 0
    assert len(batches) > 2 and all(len(batch["a"]) == len(batch["b"]) for batch in batches)
    same(np.concatenate([batch["a"] for batch in batches]), np.arange(1, 20_001).repeat(3).reshape(-1, 3))
    same(np.concatenate([batch["b"] for batch in batches]), np.arange(1, 20_001))


@ROLLING
def test_several_followers_in_the_writers_process(path, rolling):
    seen = [[], []]
    threads = [threading.Thread(target=rows.extend, args=[follow(path, "x", timeout=60)]) for rows in seen]
    for thread in threads:
        thread.start()
    with Recorder(path, {"x": Column((), "i8", compression="gzip")}, flush_interval=0.002, **rolling) as run:
        for start in range(0, 500, 25):
            run["x"].extend(range(start, start + 25))
            eventually(lambda start=start: sum(map(len, seen[0])) == start + 25)
    for thread in threads:
        thread.join()
    assert [joined(rows) for rows in seen] == [[*range(500)]] * 2


@ROLLING
@pytest.mark.parametrize("start", [0, 69, 70, 199, 200, 500, -1, -131, -500])
def test_start(path, rolling, start):
    record(path, range(200), **rolling)
    assert joined([[], *follow(path, "/x", start=start)]) == [*range(200)][start:]


def test_batches_are_bounded(path):
    record(path, np.arange(3_000_000))
    assert [len(batch) for batch in follow(path, "x")] == [2**20, 2**20, 3_000_000 - 2**21]


@ROLLING
def test_a_dead_writer_is_reported_after_its_last_row(path, rolling):
    with background(LIVE, path, rolling):
        rows = follow(path, "x")
        seen = [next(rows)]
    with pytest.raises(h5fast.WriterLostError, match="recover"):
        seen.extend(rows)
    assert joined(seen) == [*range(100)]


@ROLLING
def test_a_paused_follower_hinders_nothing(path, rolling):
    with background(LIVE, path, rolling):
        rows = follow(path, "x")
        seen = [next(rows)]
    h5fast.recover(path)
    h5py.File(path, "a").close()
    record(path, range(100, 200), "a", **rolling)
    assert joined([*seen, *rows]) == [*range(200)]


@ROLLING
def test_the_rows_of_a_replacing_run_are_never_mixed_in(path, rolling):
    record(path, range(100), **rolling)
    rows = follow(path, "x")
    next(rows)
    record(path, range(1000, 1300), "w", **rolling)
    if rolling:
        with pytest.raises(h5fast.WriterLostError, match="replaced"):
            next(rows)
    else:
        assert list(rows) == []


def test_timeouts(path):
    with pytest.raises(TimeoutError):
        next(follow(path, "x", timeout=0.02))
    with Recorder(path, X), pytest.raises(TimeoutError):
        next(follow(path, "x", timeout=0))


def test_names(path):
    with Recorder(path, {"t": {"a": Column(), "b": Column()}}) as run:
        run["t"].append(1, 2)
    assert joined(follow(path, "t/b")) == [2]
    with pytest.raises(KeyError, match=r"no stream 'u'; its streams are \['t'\]"):
        next(follow(path, "u"))


def test_a_plain_h5py_writer(path):
    code = """
        with h5py.File(sys.argv[1], "w", libver="latest") as file:
            x = file.create_dataset("g/x", data=[1, 2], maxshape=(None,))
            file.swmr_mode = True
            print(flush=True)
            input()
            h5fast.Dataset(x).append(3)
    """
    with background(code, path) as writer:
        rows = follow(path, "g", timeout=20)
        assert next(rows)["x"].tolist() == [1, 2]
        writer.stdin.write("\n")
        writer.stdin.flush()
        assert [batch["x"].tolist() for batch in rows] == [[3]]


def test_a_file_that_is_not_hdf5(path):
    path.write_text("text")
    with pytest.raises(OSError, match="not an HDF5 file"):
        next(follow(path, "x"))
