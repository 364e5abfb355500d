"""`Recorder.edit` and `finish`: metadata changes all at once or not at all, and open streams are out of reach."""

import threading

import h5py
import numpy as np
import pytest
from h5py import h5f
from support import calls_made, python, read, same
from systems import KILLED
from writers import BY_HAND, ROLLING, THREADS, X, record

import h5fast
from h5fast import Column, Recorder
from h5fast._format.access import access_list

TABLE = {"t": {"a": Column((), "i8", compression="gzip", chunk_rows=32), "b": Column((), "i8", chunk_rows=32)}}


@THREADS
@ROLLING
def test_edits_last_through_later_rows(path, threads, rolling):
    with Recorder(path, TABLE, threads=threads, **rolling) as run:
        for n in range(5):
            run["t"].extend(*[range(50 * n, 50 * n + 50)] * 2)
            with run.edit() as file:
                assert isinstance(file, h5py.File) and file.filename == str(path)
                same(file["t/a"], range(len(run["t"])))
                file[f"notes/{n}"] = "ä text of any length" * n
                file["t/a"].attrs["edits"] = n + 1
                file[f"alias {n}"] = file["t/b"]
    with h5py.File(path) as file:
        assert [file[f"notes/{n}"].asstr()[()] for n in range(5)] == ["ä text of any length" * n for n in range(5)]
        assert file["t/a"].attrs["edits"] == 5
        same([file["t/a"], file["alias 0"]], [range(250)] * 2)


def replace(file):
    del file["t/b"]
    file.create_dataset("t/b", data=np.arange(100), maxshape=(None,), chunks=(32,))


FAULTS = {
    "a row": lambda file: file["t/b"].__setitem__(3, -1),
    "a compressed row": lambda file: file["t/a"].__setitem__(3, -1),
    "a row of the last chunk": lambda file: file["t/b"].__setitem__(-1, -1),
    "deleted": lambda file: file.__delitem__("t/a"),
    "its group moved": lambda file: file.move("t", "elsewhere"),
    "replaced": replace,
    "the marker removed": lambda file: file.attrs.__delitem__("h5fast"),
    "grown": lambda file: file["t/b"].resize((101,)),
    "shrunk": lambda file: file["t/b"].resize((5,)),
    "raises": lambda file: int("a slip"),
}


@ROLLING
@pytest.mark.parametrize("fault", FAULTS)
def test_an_edit_that_raises_or_touches_an_open_stream_is_dropped(path, rolling, fault):
    with Recorder(path, TABLE, **BY_HAND, **rolling) as run:
        run["t"].extend(range(100), range(100))
        with pytest.raises((ValueError, TypeError)), run.edit() as file:  # a virtual dataset cannot be resized
            file.attrs["half done"] = True
            FAULTS[fault](file)
        run["t"].extend(range(100, 150), range(100, 150))
    with h5py.File(path) as file:
        assert list(file.attrs) == ["h5fast"] and [name for name in file if name != "_h5fast"] == ["t"]
        same([file["t/a"], file["t/b"]], [range(150)] * 2)


def test_a_closed_stream_can_be_changed_or_removed(path):
    with Recorder(path, {**X, "failed": Column((), "i8"), "fixed": Column((), "i8")}) as run:
        for name in ("failed", "fixed"):
            with run[name] as stream:
                stream.extend([1, 2, 3])
        with run.edit() as file:
            del file["failed"]
            file["fixed"][1] = 7
        run.add("failed", {"other": Column()}).append(1.5)
    assert h5fast.recover(path).rows == {"x": 0, "fixed": 3, "failed/other": 1}
    same(read(path, "fixed"), [1, 7, 3])


@THREADS
@ROLLING
def test_other_threads_rows_wait_in_their_buffer(path, threads, rolling):
    with Recorder(path, X, threads=threads, flush_interval=0.002, **rolling) as run, run.edit() as file:
        (other := threading.Thread(target=lambda: [run["x"].append(i) for i in range(500)])).start()
        other.join(20)
        assert not other.is_alive() and len(run["x"]) == 500 and len(file["x"]) == 0
        run["x"].append(500)
    same(read(path), range(501))


@ROLLING
@pytest.mark.parametrize("call", ["flush", "sync", "close", "add", "edit"])
def test_a_call_that_would_wait_for_its_own_edit_is_refused(path, rolling, call):
    calls = {"add": lambda: run.add("y", Column()), "edit": lambda: run.edit().__enter__()}
    with Recorder(path, X, **rolling) as run:
        with run.edit() as file:
            with pytest.raises(RuntimeError, match="edit"):
                calls.get(call, lambda: getattr(run, call)())()
            file.attrs["done"] = 1
        run["x"].append(1)
    with h5py.File(path) as file:
        assert file.attrs["done"] == 1 and file["x"][()].tolist() == [1]


@ROLLING
@pytest.mark.parametrize("end", ["kill", "exit", "daemon"])
def test_a_process_that_ends_inside_an_edit(path, rolling, end):
    code = f"""
        run = h5fast.Recorder(sys.argv[1], {{"x": h5fast.Column((), "i8")}}, **{rolling})
        run["x"].extend(range(100))
        def edit(then):
            with run.edit() as file:
                file.attrs["half done"] = True
                then()
        if {end == "daemon"}:
            inside = threading.Event()
            threading.Thread(target=edit, args=[lambda: (inside.set(), time.sleep(99))], daemon=True).start()
            inside.wait()
            run["x"].append(100)
        else:
            edit(sys.exit if {end == "exit"} else lambda: os.kill(os.getpid(), 9))
    """
    python(code, path, status=KILLED if end == "kill" else 0, timeout=60)
    assert end == "kill" or len(read(path)) >= 100
    assert h5fast.recover(path).rows == {"x": 100 + (end == "daemon")}
    with h5py.File(path) as file:
        assert list(file.attrs) == ["h5fast"]
    assert not [each for each in path.parent.iterdir() if each.name.startswith(".")]


def test_a_failed_finish_has_not_written_through_the_master(path):
    def finish(file):
        file["x"][3] = -1

    with pytest.raises(ValueError, match="virtual"):
        record(path, range(25), rows_per_file=10, finish=finish)
    same(read(path), range(25))


@pytest.mark.parametrize("hook", ["setup", "finish", "edit"])
def test_an_edit_never_takes_its_own_file_for_another(path, tmp_path, hook):
    def look(file):
        layout = h5py.VirtualLayout((5,), "i8")
        layout[:] = h5py.VirtualSource("other.h5", "x", (5,))
        file.attrs["seen"] = file.create_virtual_dataset("linked", layout)[:]

    record(tmp_path / "other.h5", range(100, 105))
    with Recorder(path, X, **{hook: look} if hook != "edit" else {}) as run:
        run["x"].extend(range(5))
        with run.edit() as file:
            hook == "edit" and look(file)
    with h5py.File(path) as file:
        same(file.attrs["seen"], range(100, 105))


def test_an_edit_is_refused_while_this_process_has_the_file_open_in_h5py(path):
    """HDF5 would keep its cache for that handle, and later write it over the edit."""
    with Recorder(path, X) as run:
        with h5py.File(h5f.open(bytes(path), h5f.ACC_RDONLY | h5f.ACC_SWMR_READ, access_list())):
            with pytest.raises(h5fast.FileBusyError, match="open in h5py"), run.edit() as file:
                file.attrs["first"] = 1
            run["x"].append(1)
        with run.edit() as file:
            file.attrs["second"] = 2
    with h5py.File(path) as file:
        assert set(file.attrs) == {"h5fast", "second"} and list(file["x"]) == [1]


@pytest.mark.parametrize("options", [{}, {"compression": "gzip"}], ids=["plain", "gzip"])
def test_an_edit_costs_no_more_in_a_long_run_and_still_guards_its_oldest_rows(path, options):
    def edit():
        with run.edit() as file:
            file.attrs["rows"] = len(run["x"])

    with Recorder(path, {"x": Column((), "i8", chunk_rows=1, **options)}, **BY_HAND, sync_interval=None) as run:
        costs = []
        for count in (300, 9000, 45_000):
            run["x"].extend(range(len(run["x"]), count))
            edit()
            costs.append(calls_made(edit))
        assert costs[2] < 1.3 * costs[1]
        for row in (0, 5, 299, 300, 4000, 8999, 9000, 44_999):
            with pytest.raises(ValueError, match="rows of 'x'"), run.edit() as file:
                file["x"][row] = -1
    same(read(path), range(45_000))
