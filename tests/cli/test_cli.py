import json
import os
import pty
import signal
import subprocess
import sys

import h5py
import numpy as np
import pytest
from support import background, eventually, frames, python, read, same
from writers import LIVE, ROLLING, record

import h5fast

COMMAND = [sys.executable, "-m", "h5fast"]
FRAMES = ["--name", "x", "--dtype", "u2", "--shape", "64,48"]


def h5fast_command(*args, data=b"", status=0, **options):
    if not data and not options:
        done = python("import runpy; runpy.run_module('h5fast', run_name='__main__')", *args, status=status)
        return done.stdout + done.stderr
    done = subprocess.run([*COMMAND, *args], input=data, capture_output=True, **options)
    assert done.returncode == status, done.stderr
    return (done.stdout + done.stderr).decode()


def info(path, status=0):
    return json.loads(h5fast_command("info", path, "--json", status=status))


@pytest.mark.parametrize(
    ("flags", "parts", "filters"),
    [
        ([], 0, []),
        (
            ["--compression", "gzip", "--level", "2", "--shuffle", "--rows-per-file", "150"],
            3,
            ["shuffle", "deflate"],
        ),
        (["--bytes-per-file", "1.5M", "--fsync", "--threads", "1"], 2, []),
        (["--compression", "bitshuffle", "--chunk-rows", "1"], 0, ["bitshuffle"]),
    ],
)
def test_record(path, flags, parts, filters):
    if "bitshuffle" in flags:
        pytest.importorskip("hdf5plugin")
    rows = frames(400)
    assert h5fast_command("record", path, *FRAMES, *flags, data=rows[:300].tobytes()) == ""
    h5fast_command("record", path, *FRAMES, *flags, "--mode", "a", data=rows[300:].tobytes())
    same(read(path), rows)
    report = info(path)
    assert (report["state"], len(report["parts"]), report["datasets"]["x"]["filters"]) == (
        "closed",
        parts,
        filters,
    )
    assert (report["datasets"]["x"]["rows"], report["datasets"]["x"]["bytes"]) == (400, rows.nbytes)


def test_record_from_a_file(path, tmp_path):
    (tmp_path / "raw").write_bytes(np.arange(500_000, dtype=">f4").tobytes())
    with open(tmp_path / "raw") as raw:
        subprocess.run([*COMMAND, "record", path, "--dtype", ">f4"], stdin=raw, check=True)
    same(read(path, "data"), np.arange(500_000))


def test_input_that_ends_inside_a_row(path):
    printed = h5fast_command("record", path, *FRAMES, data=frames(3).tobytes()[:-10], status=1)
    assert "inside a row, after 6134 of its 6144 bytes; 2 rows" in printed
    same(read(path), frames(3)[:2])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_closes_cleanly_and_a_terminal_shows_the_rate(path, number):
    screen, terminal = pty.openpty()
    with subprocess.Popen(
        [*COMMAND, "record", path, *FRAMES], stdin=subprocess.PIPE, stderr=terminal, bufsize=0
    ) as run:
        run.stdin.write(frames(5)[:2].tobytes())
        eventually(lambda: b"2 rows, " in os.read(screen, 1000))
        assert len(next(h5fast.follow(path, "x", timeout=20))) == 2
        run.send_signal(signal.SIGSTOP)  # so that the next rows are still in the pipe
        run.stdin.write(frames(5)[2:].tobytes())
        run.send_signal(number)
        run.send_signal(signal.SIGCONT)
        assert run.wait() == 0
    os.close(screen)
    os.close(terminal)
    same(read(path), frames(5))


@ROLLING
def test_info_and_recover(path, rolling):
    with background(LIVE, path, rolling):
        live = info(path)
    assert (live["state"], live["datasets"]["x"]["rows"]) == ("live", 100)
    assert info(path)["state"] == "needs recovery"
    assert "Marked the file as closed.\n" in h5fast_command("recover", path)
    assert h5fast_command("recover", path) == "Nothing needed repair.\nx: 100 rows\n"
    head, _, row = h5fast_command("info", path).splitlines()
    assert head.startswith(f"{path}: closed") and row.split()[:6] == ["x", "100", "()", "int64", "800", "B"]


def test_info_names_a_missing_part(path, tmp_path):
    record(path, range(9), rows_per_file=3)
    (part := tmp_path / "run_000001.h5").unlink()
    assert info(path, status=1)["missing_parts"] == [str(part)]
    for command in ("info", "recover"):
        assert "run_000001.h5" in h5fast_command(command, path, status=1)


def test_info_on_any_file(file, path):
    file.update({"scalar": 1, "line\nbreak": [1], "empty": h5py.Empty("f4"), "text": ["a"]})
    file.close()
    assert len(h5fast_command("info", path).splitlines()) == 6


def test_stitch(path, tmp_path):
    for name, rows in [("a.h5", [0, 2]), ("b.h5", [1])]:
        record(tmp_path / name, rows)
    h5fast_command("stitch", "run.h5", "a.h5", "b.h5", "--interleave", cwd=tmp_path)
    assert read(path).tolist() == [0, 1, 2] and len(info(path)["parts"]) == 2


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "COMMAND"),
        (["record", "new.h5"], "--dtype"),
        (["record", "new.h5", "--dtype", "u3"], "numpy type"),
        (["record", "new.h5", "--dtype", "O"], "dtype"),
        (["record", "new.h5", "--dtype", "u2", "--shape", "a,b"], "512,512"),
        (["record", "new.h5", "--dtype", "u2", "--shape", "999999,999999"], "at most"),
        (["record", "new.h5", "--dtype", "u2", "--level", "3"], "--level"),
        (["record", "new.h5", "--dtype", "u2", "--compression", "gzip", "--level", "30"], "0-9"),
        (["record", "new.h5", "--dtype", "u2", "--bytes-per-file", "big"], "size"),
        (["record", "absent/new.h5", "--dtype", "u2"], "No such file"),
        (["record", "text", "--dtype", "u2"], "exists"),
        (["info", "text"], "not an HDF5 file"),
        (["info", "."], "directory"),
        (["recover", "text"], "not an HDF5 file"),
        (["recover", "absent"], "No such file"),
        (["stitch", "new.h5", "text"], "HDF5"),
    ],
)
def test_a_mistake_is_one_line(tmp_path, args, message):
    (tmp_path / "text").write_text("text")
    done = subprocess.run([*COMMAND, *args], input="", capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode in (1, 2) and message in done.stderr and len(done.stderr.splitlines()) == 1
    assert os.listdir(tmp_path) == ["text"]
