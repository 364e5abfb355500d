"""Files of every released format keep opening. Never rewrite an archive: add one for each new format."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from support import read, same

import h5fast
from h5fast import Column

STREAMS = {"t": {"a": Column(2, "i4", compression="gzip"), "b": Column((), "i4")}}


@pytest.mark.filterwarnings("ignore:.*filter extracted tar")
@pytest.mark.parametrize("state", ["closed", "killed", "killed in finish", "rolled", "rolled and killed"])
def test_format_1(tmp_path, state):
    shutil.unpack_archive(Path(__file__).with_name("format-1.tar.xz"), tmp_path)
    path = tmp_path / state / "run.h5"
    recovery = h5fast.recover(path)
    assert recovery.rows == {"t/a": 50, "t/b": 50} and bool(recovery.repairs) == ("killed" in state)
    with h5py.File(path) as file:
        assert ("end" in file.attrs) == (not state.endswith("killed"))
    with h5fast.Recorder(path, STREAMS, "a", rows_per_file=20 if "rolled" in state else None) as run:
        run["t"].extend(np.arange(100, 140).reshape(20, 2), range(50, 70))
    same(read(path, "t/a"), np.arange(140).reshape(70, 2))
    same(np.concatenate([rows["b"] for rows in h5fast.follow(path, "t")]), range(70))


EVENTS = {
    "hits": Column((None,), "i4", compression="gzip", chunk_rows=16),
    "note": Column((), str),
    "time": Column((), "M8[s]"),
}


def events(start, stop):
    rows = range(start, stop)
    return {"hits": [[n] * (n % 4) for n in rows], "note": [f"é{n}" for n in rows], "time": np.array(rows, "M8[s]")}


@pytest.mark.filterwarnings("ignore:.*filter extracted tar")
@pytest.mark.parametrize("state", ["closed", "killed", "killed in an edit", "cut", "rolled", "rolled and killed"])
def test_format_2(tmp_path, state):
    """The stream "e" was added to the live run. In "cut", 30 rows were synced and the later ones read as zeros."""
    shutil.unpack_archive(Path(__file__).with_name("format-2.tar.xz"), tmp_path)
    path, length = tmp_path / state / "run.h5", 30 if state == "cut" else 50
    recovery = h5fast.recover(path)
    assert recovery.rows["t/a"] == recovery.rows["t/b"] == recovery.rows["e/hits_index"] == length
    assert bool(recovery.repairs) == (state not in ("closed", "rolled"))
    with h5py.File(path) as file:
        assert ("end" in file.attrs) == (state in ("closed", "killed in an edit", "rolled"))
    with h5fast.Recorder(path, STREAMS | {"e": EVENTS}, "a", rows_per_file=20 if "rolled" in state else None) as run:
        assert len(run["t"]) == len(run["e"]) == length
        run["t"].extend(np.arange(2 * length, 140).reshape(-1, 2), range(length, 70))
        run["e"].extend(events(length, 70))
    same(read(path, "t/a"), np.arange(140).reshape(70, 2))
    batches = list(h5fast.follow(path, "e"))
    for name, expected in events(0, 70).items():
        found = [row for batch in batches for row in batch[name]]
        assert [row.tolist() if name == "hits" else row for row in found] == list(expected)


@pytest.mark.filterwarnings("ignore:.*filter extracted tar")
@pytest.mark.parametrize("state", ["closed", "killed", "killed in an edit", "rolled", "rolled and killed"])
def test_format_3(tmp_path, state):
    """An edit has given "e" its name, which a stream had that it deleted. `keep_files` has removed 20 rows."""
    shutil.unpack_archive(Path(__file__).with_name("format-3.tar.xz"), tmp_path)
    path, first = tmp_path / state / "run.h5", 20 if "rolled" in state else 0
    recovery = h5fast.recover(path)
    assert recovery.rows["t/a"] == recovery.rows["t/b"] == 50 - first and recovery.rows["e/hits_index"] == 50
    assert bool(recovery.repairs) == ("killed" in state)
    with h5py.File(path) as file:
        assert ("end" in file.attrs) == (not state.endswith("killed"))
    with h5fast.Recorder(path, STREAMS, "a", rows_per_file=20 if "rolled" in state else None) as run:
        assert len(run["t"]) == len(run.add("e")) == 50
        run["t"].extend(np.arange(100, 140).reshape(-1, 2), range(50, 70))
        run["e"].extend(events(50, 70))
    same(read(path, "t/a"), np.arange(140).reshape(70, 2)[first:])
    batches = list(h5fast.follow(path, "e"))
    for name, expected in events(0, 70).items():
        found = [row for batch in batches for row in batch[name]]
        assert [row.tolist() if name == "hits" else row for row in found] == list(expected)
