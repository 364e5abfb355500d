"""What `h5fast info` finds, with and without `--verify`, and the commands on files that crash HDF5."""

import os
import shutil
import signal
import subprocess

import h5py
import numpy as np
import pytest
from cli.commands import COMMAND, h5fast_command, info
from h5py import h5a, h5d, h5s, h5t
from support import background, python, snapshot
from systems import FORK, MACOS, SPECIAL_FILES
from writers import LIVE, ROLLING, record

import h5fast
from h5fast import Column, Recorder

CHECKED = {"x": Column((), "i8", chunk_rows=10, fletcher32=True)}


def flip(path, where, offset=0):
    """Change one byte of a file: at an offset from the first occurrence of some bytes, or from a position."""
    content = bytearray(path.read_bytes())
    content[(content.index(where) if isinstance(where, bytes) else where) + offset] ^= 0xFF
    path.write_bytes(content)


def spoil_chunks(path, name, *numbers):
    with h5py.File(path) as file:
        offsets = [file[name].id.get_chunk_info(number).byte_offset for number in numbers]
    for offset in offsets:
        flip(path, offset, 3)


def problems(path, *flags):
    found = info(path, *flags, status=1)["problems"]
    return [(os.path.basename(each["file"]), each["object"], each["message"]) for each in found]


@ROLLING
def test_ragged_text_and_time_columns(path, rolling):
    columns = {"hits": Column((None, 2), "f4"), "note": Column((), str), "time": Column((), "M8[ms]")}
    with Recorder(path, {"t": columns}, **rolling) as run:
        for i in range(100):
            run["t"].append([[1, 2]] * 3, "ab", np.datetime64(i, "ms"))
    report = info(path, "--verify")
    hits, note, time = (report["datasets"][f"t/{name}"] for name in columns)
    assert (hits["rows"], hits["index"], hits["ragged"]) == (300, "t/hits_index", "array")
    assert (note["ragged"], time["times"], report["problems"]) == ("text", "datetime64[ms]", [])
    assert report["verified_bytes"] == 100 * (24 + 2 + 3 * 8)
    lines = [" ".join(line.split()) for line in h5fast_command("info", path, "--verify").splitlines()]
    starts = ["t/hits 100 (None, 2) float32", "t/note 100 () str", "t/time 100 () datetime64[ms]"]
    assert all(map(str.startswith, lines[2:], starts)) and lines[-1].startswith("Verified")


@pytest.mark.parametrize("swmr", [False, True])
def test_the_state_of_a_plain_h5py_writers_file(path, swmr):
    code = f"""
        file = h5py.File(sys.argv[1], "w", libver="latest" if {swmr} else None)
        file.create_dataset("x", data=[1, 2, 3], maxshape=(None,))
        if {swmr}:
            file.swmr_mode = True
        file.flush()
        print(flush=True)
        input()
    """
    with background(code, path):
        assert info(path)["state"] == ("needs recovery" if swmr and MACOS else "live")  # it cannot see that writer
    assert info(path)["state"] == ("needs recovery" if swmr else "closed")


def test_a_virtual_dataset_that_grows_with_its_source(file, path, tmp_path):
    record(tmp_path / "source.h5", range(3))
    layout = h5py.VirtualLayout((3,), "i8", maxshape=(None,))
    layout[: h5s.UNLIMITED] = h5py.VirtualSource("source.h5", "x", (3,), maxshape=(None,))[: h5s.UNLIMITED]
    file.create_virtual_dataset("view", layout)
    file.close()
    record(tmp_path / "source.h5", range(4), "a")
    facts = info(path, "--verify")["datasets"]["view"]
    assert (facts["rows"], facts["bytes"]) == (7, 56)
    with h5py.File(tmp_path / "source.h5", "w"):
        pass
    assert [(name, "has no 'x'" in text) for _, name, text in problems(path, "--verify")] == [("view", True)]


@pytest.mark.parametrize("damage", ["global heap", "unequal columns", "index", "an earlier part", "another run's part"])
def test_info_refuses_what_recover_refuses(path, tmp_path, damage):
    rolling = {"rows_per_file": 10} if "part" in damage else {}
    streams = {"x": {"a": Column(chunk_rows=1), "b": Column()}}
    for each in (path, tmp_path / "other.h5"):
        with Recorder(each, streams, setup=lambda file: file.attrs.create("title", "a scan"), **rolling) as run:
            run["x"].extend(a=range(15), b=range(15))
    if damage == "global heap":
        flip(path, b"GCOL")
    elif damage == "index":
        flip(path, b"EADB", 20)
    elif damage == "unequal columns":
        with h5py.File(path, "r+") as file:
            file["x/b"].resize((14,))
    else:
        part = tmp_path / "run_000001.h5"
        wrong = shutil.copy(part if "earlier" in damage else tmp_path / "other_000001.h5", tmp_path / "wrong")
        with Recorder(path, streams, "a", **rolling) as run:
            run["x"].append(1, 2)
        os.replace(wrong, part)
    with pytest.raises(OSError) as refusal:
        h5fast.recover(path)
    assert refusal.value.strerror in [text for _, _, text in problems(path)]
    assert f"h5fast: {tmp_path}" in h5fast_command("info", path, status=1)


@ROLLING
def test_verify_names_the_rows_that_cannot_be_read(path, tmp_path, rolling):
    record(path, range(200), streams=CHECKED, **rolling)
    spoilt = tmp_path / "run_000001.h5" if rolling else path
    spoil_chunks(spoilt, "x", 1, 2, 6)
    before = snapshot(tmp_path)
    assert info(path)["problems"] == []
    found = [(file, name, text.partition(" cannot")[0]) for file, name, text in problems(path, "--verify")]
    assert found == [(spoilt.name, "x", "rows 10 to 29"), (spoilt.name, "x", "rows 60 to 69")]
    printed = h5fast_command("info", path, "--verify", status=1)
    assert f"h5fast: {spoilt}: 'x': rows 10 to 29 cannot be read" in printed and "Verified" not in printed
    assert snapshot(tmp_path) == before


def test_verify_goes_on_past_damage_of_every_kind(path, tmp_path):
    record(tmp_path / "linked.h5", range(20), streams=CHECKED)
    with h5py.File(path, "w", libver="latest") as file:
        file["a header"] = [1]
        file["b"] = [1]
        file["b"].attrs["text"] = file["c text"] = "lies in the global heap"
        file.create_dataset("d wide", data=np.ones((4, 40)), chunks=(2, 10), compression="gzip")
        file.create_dataset("e filter", (1,), "u1", compression=511, allow_unknown_filter=True)
        file["e filter"].id.write_direct_chunk((0,), b"?")
        file["f"], file["g"], file["h"] = (
            h5py.ExternalLink(*place) for place in [("lost.h5", "x"), ("linked.h5", "y"), ("linked.h5", "x")]
        )
        header = h5py.h5o.get_info(file["a header"].id).addr
    spoil_chunks(path, "d wide", 5)
    spoil_chunks(tmp_path / "linked.h5", "x", 0)
    flip(path, header, 12)
    flip(path, b"GCOL")
    found = {(file, name): text for file, name, text in problems(path, "--verify") if name}
    expected = {
        "a header": "",
        "b": "attribute 'text'",
        "c text": "",
        "d wide": "rows 2 to 3",
        "e filter": "filter 511",
    }
    expected = {("run.h5", name): text for name, text in (expected | {"f": "lost.h5", "g": "'y' in linked.h5"}).items()}
    expected["linked.h5", "x"] = "rows 0 to 9"
    assert found.keys() == expected.keys() and all(text in found[key] for key, text in expected.items())


def test_verify_reads_any_sound_file(file, path, tmp_path):
    odd = h5t.STD_I32LE.copy()
    odd.set_size(3)
    h5d.create(file.id, b"three bytes", odd, h5s.create_simple((2,))).write(h5s.ALL, h5s.ALL, np.array([1, 2]))
    h5a.create(file.id, b"three bytes", odd, h5s.create(h5s.SCALAR))
    file.update(
        {"scalar": 1.0, "empty": h5py.Empty("f4"), "text": ["a", "bc"], "type": np.dtype("f4"), "loop": file["/"]}
    )
    file.update({"nothing": np.ones((0, 3)), "dangling": h5py.SoftLink("/absent")})
    file["type"].attrs.update({"empty": h5py.Empty("f4"), "none": np.ones(0), "ref": file.ref, b"\xb5": ["a"]})
    file.create_dataset("vast", (2**40, 2**10), "u1", chunks=(1, 16))[2**39, 3] = 1
    file.create_dataset("unwritten", (2**40,), "u1")
    file.create_dataset("long row", data=np.ones((1, 9 * 2**20), "u1"))
    file.create_dataset("raw", data=[1, 2], dtype="u1", external=tmp_path / "raw")
    file.close()
    report = info(path, "--verify")
    assert report["verified_bytes"] == 6 + 8 + 16 + 16 + 9 * 2**20 + 2
    assert report["datasets"]["three bytes"]["bytes"] == 6


@pytest.mark.parametrize("libver", [None, "latest"])
def test_verify_finds_the_few_chunks_of_a_dataset_that_grows_along_a_later_axis(path, libver):
    with h5py.File(path, "w", libver=libver) as file:
        sparse = file.create_dataset("x", (5, 9000), "S8", chunks=(2, 4), maxshape=(5, None), fletcher32=True)
        sparse[0, 33], sparse[4, 8000] = b"first", b"the last"
    assert info(path, "--verify")["problems"] == []
    path.write_bytes(path.read_bytes().replace(b"the last", b"THE LAST"))
    ((_, name, problem),) = problems(path, "--verify")
    assert name == "x" and "to 4 cannot be read" in problem


def test_verify_checks_the_index_of_a_ragged_column(path):
    record(path, ["ab", "cd", "ef"], streams={"x": Column((), str)})
    with h5py.File(path, "r+") as file:
        file["x_index"][1] = 1
    assert problems(path, "--verify") == [("run.h5", "x_index", "row 1 does not end among the values of 'x'")]


@ROLLING
def test_verify_passes_only_a_closed_run(path, rolling):
    with background(LIVE, path, rolling):
        assert problems(path, "--verify") == [("run.h5", None, "is still being written")]
    report = info(path, "--verify", status=1)
    assert report["verified_bytes"] == 800 and "was not closed" in report["problems"][0]["message"]
    h5fast.recover(path)
    info(path, "--verify")


@SPECIAL_FILES
def test_verify_shows_a_bar_on_a_terminal(path):
    record(path, range(1000))
    screen, terminal = os.openpty()
    subprocess.run([*COMMAND, "info", path, "--verify"], stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    assert b"[" + b"#" * 30 + b"] 100% of 8.0 kB" in os.read(screen, 1000)
    os.close(screen)
    os.close(terminal)
    assert "%" not in h5fast_command("info", path, "--verify")


def b_tree_index(file):
    """h5py's `visit` crashes if the header of this dataset's chunk index is corrupt."""
    file.create_dataset("grid", data=np.ones((9, 9)), chunks=(2, 2), maxshape=(None, None), compression="gzip")


@pytest.mark.parametrize("command", ["info", "info --verify", "recover", "stitch", "record"])
@ROLLING
@pytest.mark.sliced(3)
def test_a_corrupt_b_tree_is_an_error_that_names_the_file(path, tmp_path, rolling, command):
    record(path, range(200), setup=b_tree_index, **rolling)
    record(sound := tmp_path / "sound.h5", range(3))
    spoilt = tmp_path / "run_000001.h5" if rolling else path
    flip(spoilt, b"BTHD\0\x0b", 20)
    arguments = {
        "stitch": ["stitch", tmp_path / "all.h5", sound, path],
        "record": ["record", path, "--name", "x", "--dtype", "i8", "--mode", "a", "--rows-per-file", 70],
    }.get(command, [*command.split(), path])
    before = snapshot(tmp_path)
    assert f"h5fast: {spoilt}" in h5fast_command(*arguments[: None if rolling else 8], status=1)
    assert snapshot(tmp_path) == before


@FORK
def test_a_crash_in_a_filter_names_the_dataset(path):
    record(path, range(3))
    code = """
        import faulthandler, multiprocessing
        from h5fast._cli import main, verify
        faulthandler.disable()
        multiprocessing.set_start_method("fork")
        verify._read = lambda *_: os.kill(os.getpid(), signal.SIGSEGV)
        sys.exit(main(sys.argv[1:]))
    """
    stderr = python(code, "info", path, "--verify", status=1).stderr
    assert stderr.startswith(f"h5fast: {path}: 'x': HDF5 crashed") and signal.strsignal(signal.SIGSEGV) in stderr


@FORK
@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_the_reading_process_ends_with_the_command(path, name):
    code = """
        import multiprocessing
        from h5fast._cli import commands
        multiprocessing.set_start_method("fork")
        commands.recover = lambda path: (print(flush=True), time.sleep(600))
        sys.exit(commands.main(["recover", sys.argv[1]]))
    """
    with background(code, path) as command:
        command.send_signal(getattr(signal, name))
        assert command.stdout.read() == ""  # which returns once no process has the pipe open
        assert command.wait() == (130 if name == "SIGINT" else -signal.SIGKILL)


def test_the_commands_where_processes_are_spawned(path):
    record(path, range(3))
    code = """
        import multiprocessing
        from h5fast._cli import main
        multiprocessing.set_start_method("spawn")
        sys.exit(main(sys.argv[1:]))
    """
    assert "Verified" in python(code, "info", path, "--verify").stdout


@pytest.mark.long
def test_the_commands_end_on_a_heap_that_hdf5_reads_for_ever(path):
    notes = {f"note{i}": "n" * 40 for i in range(30)}
    with h5fast.Recorder(path, {"volts": h5fast.Column(attrs={**notes, "units": "V"})}) as run:
        run["volts"].extend(range(100))
    content = bytearray(path.read_bytes())
    heap = content.index(b"GCOL")
    content[heap + 512 : heap + 1024] = bytes(512)
    path.write_bytes(content)
    commands = [[*COMMAND, "info", "--verify", path], [*COMMAND, "recover", path]]
    for child in [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for command in commands]:
        with child:
            assert path.name in child.communicate(timeout=60)[1] and child.returncode == 1
