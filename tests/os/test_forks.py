"""A forked child neither writes nor locks its parent's files."""

import os

import numpy as np
import pytest
from support import python, read, same
from systems import FORK

import h5fast


@FORK
@pytest.mark.sliced(5)
def test_a_forked_child_harms_nothing(run, path):
    code = """
        x = make(flush_interval=0.01)
        for round in range(4):
            x.extend(np.arange(5001) + 5001 * round)
            (wait, go), (started, start) = os.pipe(), os.pipe()
            if not os.fork():
                os.close(go), os.close(start)
                assert x.closed
                x.close()
                try:
                    x.append(-1)
                except ValueError:
                    os.read(wait, 1)
                    sys.exit(0)
                os._exit(1)
            x.flush() if round < 3 else close(x)
            if round == 3:
                os.close(start), os.read(started, 1)
                h5fast.recover(path)  # once it runs, the child holds no lock
            os.write(go, b".")
            assert os.wait()[1] == 0
    """
    run(code)
    same(read(path), np.arange(20_004))


@FORK
def test_a_child_forked_before_any_write_exits_cleanly(run, path):
    """The file is then shorter than HDF5 means it to be, and closing it truncates."""
    code = """
        x = make()
        if not os.fork():
            sys.exit(0)
        assert os.wait()[1] == 0
        x.append(1)
        close(x)
    """
    run(code)
    same(read(path), [1])


ON_AN_OBJECT = """
    raw = open(sys.argv[1], "w+b")
    file = h5py.File(raw, "w")
    x = h5fast.Appender(h5fast.create_dataset(file, "x"))
    x.extend([1, 2, 3])
"""


@pytest.mark.parametrize("ending", ["file.close(); raw.close()", "raw.close(); del x; os._exit(0)"])
def test_a_python_file_object_that_is_closed_first(path, ending):
    assert "3 rows remain" in python(f"{ON_AN_OBJECT}    {ending}", path).stderr


@FORK
def test_a_fork_beside_a_python_file_object(path):
    code = """
    wait, go = os.pipe()
    if not os.fork():
        os.read(wait, 1)
        try:
            file.flush()
        finally:
            os._exit(0)
    x.close(), file.close(), raw.close()
    os.write(go, b".")
    os.wait()
    """
    python(ON_AN_OBJECT + code, path)
    assert read(path).tolist() == [1, 2, 3]


@FORK
@pytest.mark.parametrize("rollover", [{}, {"rows_per_file": 2}], ids=["one file", "parts"])
@pytest.mark.parametrize("hook", ["setup", "edit", "finish"])
@pytest.mark.sliced(5)
def test_a_child_forked_while_another_thread_edits_exits_cleanly(path, hook, rollover):
    """That thread does not exist in the child, so nobody there closes what it had open."""
    code = f"""
        inside, forked = threading.Event(), threading.Event()
        def hook(file):
            notes = file.create_dataset("notes", data=np.arange(5000), chunks=(100,), compression="gzip")
            layout = h5py.VirtualLayout((1,), "f8")
            layout[:] = h5py.VirtualSource("other.h5", "y", (1,))
            file.create_virtual_dataset("view", layout)
            creation = file["view"].id.get_create_plist()
            inside.set(), forked.wait()
            notes[0] = -1
        def record():
            hooks = {{}} if {hook!r} == "edit" else {{{hook!r}: hook}}
            with h5fast.Recorder(sys.argv[1], {{"x": h5fast.Column()}}, **hooks, **{rollover}) as run:
                run["x"].extend([1, 2, 3])
                if not hooks:
                    with run.edit() as file:
                        hook(file)
        threading.Thread(target=record).start()
        inside.wait()
        if not os.fork():
            forgotten = h5fast.Recorder(sys.argv[1] + ".child", {{"x": h5fast.Column()}}, rows_per_file=2)
            forgotten["x"].extend(range(7))
            forgotten.flush()
            sys.exit(0)
        status = os.waitstatus_to_exitcode(os.wait()[1])
        forked.set()
        assert status == 0, status
    """
    stderr = python(code, path).stderr
    assert "Error" not in stderr and "could not close" not in stderr
    assert h5fast.recover(f"{path}.child").repairs == []
    same(read(path), [1, 2, 3])
    same(read(f"{path}.child"), range(7))
    same(read(path, "notes"), [-1, *range(1, 5000)])


def test_a_process_ends_cleanly_with_the_creation_list_of_a_master_open(path):
    """As a forked child does. glibc's MALLOC_PERTURB_ makes a use of freed memory crash every time."""
    code = """
        with h5fast.Recorder(sys.argv[1], {"x": h5fast.Column()}, rows_per_file=1) as run:
            run["x"].extend([1, 2])
        with h5py.File(sys.argv[1]) as file:
            h5py.h5i.inc_ref(file["x"].id.get_create_plist())
    """
    python(code, path, env={**os.environ, "MALLOC_PERTURB_": "165"})


@FORK
def test_children_forked_while_a_run_rolls_over_and_is_followed_exit_cleanly(path):
    code = """
        run, ended = h5fast.Recorder(sys.argv[1], {"x": h5fast.Column()}, rows_per_file=5, sync_interval=None), []
        def repeat(work):
            while not ended:
                work()
        works = [lambda: (run["x"].append(1), run.flush()), lambda: h5fast.follow(sys.argv[1], "x").poll()]
        threads = [threading.Thread(target=repeat, args=(work,)) for work in works]
        sys.setswitchinterval(1e-5)
        for thread in threads:
            thread.start()
        try:
            for _ in range(int(os.environ.get("H5FAST_FORKS", 15))):
                if not os.fork():
                    sys.exit(0)
                status = os.waitstatus_to_exitcode(os.wait()[1])
                assert status == 0, status
        finally:
            ended.append(True)
        for thread in threads:
            thread.join()
        run.close()
    """
    assert "Error" not in python(code, path, timeout=100).stderr
    assert set(read(path)) == {1}
