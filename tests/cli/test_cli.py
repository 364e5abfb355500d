import io
import os
import signal
import subprocess
import sys
import time

import h5py
import numpy as np
import pytest
from cli.commands import COMMAND, h5fast_command, info
from support import background, eventually, frames, python, read, same
from systems import POSIX_SIGNALS, SHELL, WINDOWS
from writers import LIVE, ROLLING, record

import h5fast

NOT_FOUND = "absent" if WINDOWS else "No such file"  # its words depend on the language
FRAMES = ["--name", "x", "--dtype", "u2", "--shape", "64,48"]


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
@pytest.mark.sliced(2)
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


@POSIX_SIGNALS
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
@pytest.mark.sliced(3)
def test_a_signal_closes_cleanly_and_a_terminal_shows_the_rate(path, name):
    number, (screen, terminal) = getattr(signal, name), os.openpty()
    with subprocess.Popen(
        [*COMMAND, "record", path, *FRAMES],
        stdin=subprocess.PIPE,
        stderr=terminal,
        bufsize=0,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),  # the tests may run under nohup, which is inherited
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


@POSIX_SIGNALS
def test_a_terminal_that_goes_away_loses_no_row(path):
    screen, terminal = os.openpty()
    with subprocess.Popen([*COMMAND, "record", path, *FRAMES], stdin=subprocess.PIPE, stderr=terminal) as run:
        os.close(terminal)
        os.read(screen, 1000)
        os.close(screen)
        time.sleep(1.1)  # the status line is due in that time
        run.communicate(frames(5).tobytes())
    assert run.returncode == 0
    same(read(path), frames(5))


@POSIX_SIGNALS
def test_under_nohup_a_hang_up_changes_nothing(path):
    command = ["nohup", *COMMAND, "record", path, *FRAMES]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
        eventually(path.exists)
        run.send_signal(signal.SIGHUP)
        time.sleep(0.1)
        run.communicate(frames(5).tobytes())
    same(read(path), frames(5))


@SHELL
@pytest.mark.parametrize("redirection", ["<&-", "0>/dev/null"])
def test_an_input_that_cannot_be_read_replaces_nothing(path, redirection):
    record(path, [1])
    command = ["sh", "-c", f'exec "$@" {redirection}', "sh", *COMMAND, "record", path, *FRAMES, "--mode", "w"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and "standard input" in done.stderr and len(done.stderr.splitlines()) == 1
    assert read(path).tolist() == [1]


@SHELL
def test_no_standard_output_or_error(path):
    command = ["sh", "-c", 'exec "$@" >&- 2>&-', "sh", *COMMAND]
    subprocess.run([*command, "record", path, *FRAMES], input=frames(2).tobytes(), check=True)
    subprocess.run([*command, "info", path, "--verify"], check=True)
    same(read(path), frames(2))


@POSIX_SIGNALS
def test_a_reader_that_leaves_early_causes_no_message(path):
    record(path, [1])
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, "info", path], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, b"")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
@pytest.mark.sliced(2)
def test_names_that_the_output_cannot_encode(tmp_path, encoding):
    path = tmp_path / os.fsdecode(b"caf\xe9.h5")
    with h5py.File(path, "w") as file:
        file[b"\xb5m"] = file["Ångström"] = [1]
    for command in ("info", "recover"):
        printed = h5fast_command(command, path, env={**os.environ, "PYTHONIOENCODING": encoding})
        assert ("Ångström" if encoding == "utf-8" else r"\xc5ngstr\xf6m") in printed
        assert command == "recover" or r"caf\udce9.h5: closed" in printed
    assert info(path, "--verify")["path"] == str(path)


@pytest.mark.parametrize(
    ("flags", "interval"), [([], 1.0), (["--sync-interval", "0.2"], 0.2), (["--sync-interval", "none"], None)]
)
def test_the_sync_interval(path, flags, interval):
    code = """
        from h5fast._cli import main
        from h5fast._os import durability
        original = durability.Durability.__init__
        durability.Durability.__init__ = lambda self, *args: print(args[0]) or original(self, *args)
        sys.exit(main(sys.argv[1:]))
    """
    assert python(code, "record", path, *FRAMES, *flags).stdout.split()[0] == str(interval)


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


def test_record_keeps_only_the_newest_parts(path):
    flags = ["--rows-per-file", "2", "--seconds-per-file", "1e9", "--keep-files", "2"]
    h5fast_command("record", path, *FRAMES, *flags, data=frames(7).tobytes())
    same(read(path), frames(7)[4:])
    assert len(info(path)["parts"]) == 2


def test_info_names_a_missing_part(path, tmp_path):
    record(path, range(9), rows_per_file=3)
    (part := tmp_path / "run_000001.h5").unlink()
    assert info(path, status=1)["missing_parts"] == [str(part)]
    assert "run_000001.h5" in h5fast_command("info", path, status=1)
    (tmp_path / "run_000002.h5").unlink()  # `recover` needs only the last
    assert "run_000002.h5" in h5fast_command("recover", path, status=1)


def test_info_on_any_file(file, path):
    file.update({"scalar": 1, "line\nbreak": [1], "empty": h5py.Empty("f4"), "text": ["a"]})
    file.close()
    assert len(h5fast_command("info", path).splitlines()) == 6


def test_a_warning_is_one_line(path, tmp_path):
    record(tmp_path / "a.h5", [1], streams={"x": h5fast.Column(attrs={"units": "m"})})
    record(tmp_path / "b.h5", [2], streams={"x": h5fast.Column()})
    printed = h5fast_command("stitch", path, tmp_path / "a.h5", tmp_path / "b.h5")
    assert printed.startswith("h5fast: warning: ") and "units" in printed and len(printed.splitlines()) == 1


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
        (["record", "new.h5", "--dtype", "u2", "--sync-interval", "soon"], "seconds or none"),
        (["record", "new.h5", "--dtype", "u2", "--sync-interval", "-1"], "sync_interval"),
        (["record", "absent/new.h5", "--dtype", "u2"], NOT_FOUND),
        (["record", "text", "--dtype", "u2"], "exists"),
        (["info", "text"], "not an HDF5 file"),
        (["info", "."], "directory"),
        (["recover", "text"], "not an HDF5 file"),
        (["recover", "absent"], NOT_FOUND),
        (["stitch", "new.h5", "text"], "HDF5"),
    ],
)
def test_a_mistake_is_one_line(tmp_path, monkeypatch, args, message):
    (tmp_path / "text").write_text("text")
    monkeypatch.chdir(tmp_path)
    is_usage = message in ("COMMAND", "--dtype", "numpy type", "512,512", "size", "seconds or none")
    printed = h5fast_command(*args, status=2 if is_usage else 1)
    assert printed.startswith("h5fast") and message in printed and len(printed.splitlines()) == 1
    assert os.listdir(tmp_path) == ["text"]


def npy(values):
    np.save(content := io.BytesIO(), values)
    return content.getvalue()


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (npy(np.arange(8.0)), "f8"),
        (b"23.4567\n", "f8"),
        (b"t,volts\r\n1,2e-3\r\n2,nan\r\n", "u2"),
        (b"1 2 3 4 5 6 ", "u1"),
        ("T in °C\n21.5\n22\n".encode(), "u1"),
        ("\ufeff21.5\r\n22\r\n".encode("utf-16-le"), "u2"),
    ],
    ids=["npy", "one line", "csv", "spaces", "a unit", "UTF-16"],
)
@pytest.mark.sliced(2)
def test_record_refuses_what_is_not_raw_unless_told(path, data, dtype):
    assert "--raw" in h5fast_command("record", path, "--dtype", dtype, data=data, status=1)
    assert len(read(path, "data")) == 0
    h5fast_command("record", path, "--dtype", "u1", "--raw", "--mode", "w", data=data)
    assert read(path, "data").tobytes() == data


@pytest.mark.parametrize(
    ("dtype", "rows"), [(">M8[s]", [[1, 2**30]]), (">m8[ns]", [[3, 4]]), ("u1", [[65, 66], [67, 10]])]
)
def test_record_reads_raw_rows_in_their_own_byte_order(path, dtype, rows):
    h5fast_command("record", path, "--dtype", dtype, "--shape", "2", data=np.array(rows).astype(dtype).tobytes())
    assert read(path, "data").tolist() == rows
