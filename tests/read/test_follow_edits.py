"""A follower goes on while the run gains streams and is edited."""

import threading

import numpy as np
import pytest
from cli.commands import info
from support import background
from writers import ROLLING, X

from h5fast import Column, Recorder, follow

EPISODE = {"n": Column((), "i8"), "note": Column((), str)}
WRITER = """
    columns = {"n": h5fast.Column((), "i8", compression="gzip"), "note": h5fast.Column((), str)}
    with h5fast.Recorder(sys.argv[1], {"log": columns}, sync_interval=None, **eval(sys.argv[2])) as run:
        print(flush=True)
        for episode in range(12):
            run["log"].extend(n=range(10 * episode, 10 * episode + 10), note=["é" * episode] * 10)
            with run.add(f"episode_{episode}", columns) as added:
                added.append(episode, "done")
            with run.edit() as file:
                file[f"episode_{episode}"].attrs["success"] = True
                file["log/n"].attrs[f"mark {episode}"] = np.ones(50)
"""


def rows_of(batches):
    return [row for batch in batches for row in zip(batch["n"].tolist(), batch["note"], strict=True)]


@ROLLING
def test_every_row_once_while_another_process_adds_and_edits(path, rolling):
    with background(WRITER, path, rolling) as writer:
        batches = []
        thread = threading.Thread(target=batches.extend, args=[follow(path, "log", timeout=60)])
        thread.start()
        report = info(path)
        thread.join()
        assert writer.wait() == 0
    assert rows_of(batches) == [(n, "é" * (n // 10)) for n in range(120)] and len(batches) > 1
    assert report["state"] in ("live", "closed") and report["problems"] == []
    for episode in (0, 7, 11):
        assert rows_of(follow(path, f"episode_{episode}")) == [(episode, "done")]


@ROLLING
def test_a_stream_can_be_followed_from_the_moment_it_is_added(path, rolling):
    with Recorder(path, X, **rolling) as run:
        run["x"].extend(range(100))
        run.flush()
        follower = follow(path, "episode", timeout=20)
        with pytest.raises(KeyError, match="no stream 'episode'"):
            follower.poll()
        for n in range(3):
            with run.add("episode", EPISODE) as episode:
                assert follower.poll() is None
                episode.append(n, "ab" * n)
            assert rows_of([next(follower)]) == [(n, "ab" * n)] and not follower.done
            run["x"].extend(range(150))  # with rollover, some parts lack the stream
            run.flush()
            assert info(path)["datasets"]["episode/n"]["rows"] == n + 1
    assert (list(follower), follower.position) == ([], 3)
    assert rows_of(follow(path, "episode", start=-2)) == [(1, "ab"), (2, "abab")]


@ROLLING
def test_a_follower_reads_during_an_edit_that_is_then_dropped(path, rolling):
    follower = follow(path, "x", timeout=20)
    with Recorder(path, X, **rolling) as run:
        run["x"].extend(range(50))
        with pytest.raises(ZeroDivisionError), run.edit() as file:
            file["note"] = 1
            assert next(follower).tolist() == [*range(50)]
            assert follower.poll() is None and not follower.done
            file["other"] = 1 / 0
        run["x"].extend(range(50, 100))
    assert np.concatenate(list(follower)).tolist() == [*range(50, 100)]
