"""A forged catalogue gives each reader and writer an answer or an error that names the file, and soon."""

import contextlib
import json
import os
import random
import shutil
import warnings

import h5py
import numpy as np
import pytest

import h5fast
from h5fast import Column
from h5fast._format.catalogue import ATTRIBUTE, LOG

ROUNDS = int(os.environ.get("H5FAST_FUZZ_ROUNDS", 300)) // 10
STREAMS = {"t": {"n": Column((), "i8"), "note": Column((), str)}, "x": Column()}
ODD = [None, True, -1, 0, 1, 7, 2**40, 2**70, 1.5, "", "x", "t/n", "../x", "master", [], [3, 1], ["x"], {}, {"": 1}]
UNUSED = {"head": ["first", "removing", "mapped", "begun", "writing", "replaces", "stem", "write_bits", "parts"]}
UNUSED["stream"] = ["ragged", "origins", "replaced", "bounds", "parts", "homes"]


def places(value):
    """Each container within `value`, with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def forge(path, dice):
    with h5py.File(path, "r+") as file:
        text = file[LOG][()].tobytes().partition(b"\0")[0] if LOG in file else file.attrs[ATTRIBUTE]
        lines = [json.loads(line) for line in text.splitlines()]
        line = lines[-1]
        others = [(line, key) for key in UNUSED["head"]]
        others += [(stream, key) for stream in line["streams"] for key in UNUSED["stream"]]
        holder, key = dice.choice([*places(lines), *others])
        holder[key] = dice.choice(ODD)
        text = b"".join(json.dumps(line).encode() + b"\n" for line in lines)
        if LOG in file:
            file[LOG].resize((len(text),))
            file[LOG][:] = np.frombuffer(text, "u1")
        else:
            file.attrs[ATTRIBUTE] = np.bytes_(text)
    return f"{key!r} = {holder[key]!r} in {path.name}"


def read_back(path):
    with h5fast.read(path, "t") as rows:
        rows[:]


def resume(path, **options):
    with h5fast.Recorder(path, STREAMS, mode="a", sync_interval=None, **options) as run:
        run["t"].append(n=1, note="more")


@pytest.mark.parametrize(
    ("forged", "options"), [("run.h5", {}), ("run.h5", {"rows_per_file": 2}), ("run_000002.h5", {"rows_per_file": 2})]
)
@pytest.mark.sliced(2)
def test_a_forged_catalogue(tmp_path, monkeypatch, forged, options):
    monkeypatch.setattr("h5fast._read.follow.RETRY_SECONDS", 0)
    monkeypatch.setattr("h5fast._read.rows.RETRY_SECONDS", 0)
    (sound := tmp_path / "sound").mkdir()
    with h5fast.Recorder(sound / "run.h5", STREAMS, sync_interval=None, **options) as run:
        run["t"].extend(n=range(5), note=list("abcde"))
    dice, refused, path = random.Random(0), 0, tmp_path / "copy" / "run.h5"
    uses = [read_back, lambda path: list(h5fast.follow(path, "t", timeout=0)), h5fast.recover]
    for _ in range(ROUNDS):
        shutil.rmtree(path.parent, ignore_errors=True)
        what = forge(shutil.copytree(sound, path.parent) / forged, dice)
        for use in [*uses, lambda path: resume(path, **options)]:
            with warnings.catch_warnings(), contextlib.suppress(TimeoutError):
                warnings.simplefilter("ignore", UserWarning)
                try:
                    use(path)
                except (OSError, ValueError, KeyError) as error:
                    assert "run" in str(error) or "'t" in str(error) or "'x'" in str(error), (what, error)
                    refused += 1
    assert refused
