"""`follow`, `stitch` and `info --verify` on damaged files: an ordinary error or an answer, and never a traceback."""

import os
import random

import h5py
import numpy as np
import pytest
from cli.commands import h5fast_command
from hypothesis import given
from hypothesis import strategies as st
from support import python

import h5fast
from h5fast import Column
from h5fast._read import blocks

ROUNDS = int(os.environ.get("H5FAST_FUZZ_ROUNDS", 100))
COLUMNS = {"n": Column((), "i8", compression="gzip", chunk_rows=8), "note": Column((), str, chunk_rows=16)}


def test_any_index_gives_its_rows_or_an_error(path, tmp_path, monkeypatch):
    monkeypatch.setattr("h5fast._read.follow.RETRY_SECONDS", 0)
    monkeypatch.setattr("h5fast._read.follow.POLL_SECONDS", 0)
    with h5fast.Recorder(path, {"x": Column((), bytes)}) as run:
        run["x"].extend([b"ab", b"cd", b"ef", b"gh"])
    dice = random.Random(0)
    for _ in range(ROUNDS // 2):
        ends = [2, 4, 6, 8]
        ends[dice.randrange(4)] = dice.choice([*range(10), 2**31, 2**63 - 1, 2**63, 2**64 - 1])
        with h5py.File(path, "r+") as file:
            file["x_index"][:] = np.array(ends, "u8")
        if ends == sorted(ends) and ends[-1] <= 8:
            rows = np.concatenate(list(h5fast.follow(path, "x"))).tolist()
            assert rows == [b"abcdefgh"[low:high] for low, high in zip([0, *ends], ends, strict=False)]
        else:
            with pytest.raises(OSError, match="index"):
                list(h5fast.follow(path, "x"))
        if ends == sorted(ends) and ends[-1] == 8:
            h5fast.stitch(tmp_path / "all.h5", [path])
        else:
            with pytest.raises(ValueError, match="x_index"):
                h5fast.stitch(tmp_path / "all.h5", [path])


def test_verify_passes_no_file_that_h5py_cannot_read(path):
    def setup(file):
        file["t"].attrs["title"], file["table"] = np.bytes_("a scan"), np.arange(10)

    with h5fast.Recorder(path, {"t": COLUMNS}, setup=setup) as run:
        run["t"].extend(n=range(40), note=["text"] * 40)
    sound, dice, refused = path.read_bytes(), random.Random(0), 0
    places = [place for place, byte in enumerate(sound) if byte]
    code = "import runpy\ntry: runpy.run_module('h5fast', run_name='__main__')\nexcept SystemExit as end: print(end)"
    for _ in range(ROUNDS // 8):
        content = bytearray(sound)
        content[dice.choice(places)] ^= 1 << dice.randrange(8)
        path.write_bytes(content)
        done = python(code, "info", path, "--verify", timeout=60)
        assert all(line.startswith("h5fast: ") and path.name in line for line in done.stderr.splitlines())
        if done.stdout.split()[-1] == "0":
            with h5py.File(path) as file:
                assert file["t/n"][()].tolist() == [*range(40)] and len(file["t/note"][()]) == 160
                assert file["t"].attrs["title"] == b"a scan" and len(file["table"][()]) == 10
        else:
            refused += bool(done.stderr)
    assert refused
    path.write_bytes(sound)
    h5fast_command("info", path, "--verify")


@given(st.lists(st.tuples(st.integers(1, 9), st.integers(1, 4)), min_size=1, max_size=3), st.integers(1, 6), st.data())
def test_blocks_cover_each_element_once_and_split_no_chunk(axes, most, data):
    shape, chunks = zip(*axes, strict=True)
    start = data.draw(st.integers(0, shape[0]))
    stop = data.draw(st.integers(start, shape[0]))
    rows = np.arange(np.prod(shape)).reshape(shape)
    with h5py.File("blocks", "w", driver="core", backing_store=False) as file, pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BLOCK_CHUNKS", most)
        dataset = file.create_dataset("x", data=rows, chunks=chunks, maxshape=(None,) * len(shape))
        found = list(blocks.blocks(dataset, start, stop))
        assert np.array_equal(blocks.read_rows(dataset, start, stop), rows[start:stop])
    assert sorted(value for block in found for value in rows[block].flat) == rows[start:stop].ravel().tolist()
    touched = [{tuple(np.array(np.unravel_index(at, shape)) // chunks) for at in rows[block].flat} for block in found]
    assert all(len(each) <= most for each in touched) and sum(map(len, touched)) == len(set().union(*touched))
