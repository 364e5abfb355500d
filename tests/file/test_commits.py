"""What a crash-safe `File` promises, event by event. tests/stress/crashes.py tries the same on random programs."""

import errno
import io
import os
import shutil
import time

import h5py
import numpy as np
import pytest
import systems
from support import background, eventually, h5dump, preloading, python, read, same, small_disk

import h5fast
from h5fast._format.overlay import Overlay

KILL = "os.kill(os.getpid(), 9)"


def on_disk(path):
    """What a kill would leave now, as plain h5py reads it."""
    with open(path, "rb") as raw:
        image = Overlay(raw.fileno()).image()
    with h5py.File(io.BytesIO(image)) as file:
        return {name: file[name][()].tolist() for name in file}


def eventually_on_disk(path, expected):
    def is_there():
        try:
            return on_disk(path) == expected
        except OSError:  # read in the middle of a commit
            return False

    eventually(is_there)


@pytest.mark.parametrize("libver", [None, "latest"])
def test_only_a_flush_commits_without_an_interval(path, libver):
    with h5fast.File(path, "w", libver=libver, flush_interval=None) as file:
        assert file.crash_safe and on_disk(path) == {}
        file["x"] = [1, 2]
        file["x"].flush()
        assert on_disk(path) == {}
        file.flush()
        file["x"][0] = 5
        del file["x"]
        file["y"] = [7, 7]  # in the space that x has left
        assert on_disk(path) == {"x": [1, 2]}
    assert on_disk(path) == {"y": [7, 7]}


def test_an_appender_that_reuses_the_end_of_the_file_leaves_the_last_commit_alone(path):
    rows = np.arange(1, 2**21 + 1, dtype="i4").reshape(-1, 2**13)  # in chunks of medium size, which get zeros ahead
    with h5fast.File(path, "w", flush_interval=None) as file:
        x = file.create_dataset("x", (0, 2**13), "i4", maxshape=(None, 2**13), chunks=(1, 2**13))
        file["old"] = rows[:64]
        file.flush()
        del file["old"]
        with h5fast.Appender(x) as appender:
            for row in rows:
                appender.append(row)
            assert len(x) > 128
            assert on_disk(path) == {"x": [], "old": rows[:64].tolist()}
    same(read(path), rows)


def test_the_timer_commits_while_the_program_sleeps(path):
    with h5fast.File(path, "w", flush_interval=0.01) as file:
        file["x"] = [1]
        eventually_on_disk(path, {"x": [1]})


def test_the_timer_commits_a_file_that_only_a_dataset_keeps_open(path):
    x = h5fast.File(path, "w", flush_interval=0.01).create_dataset("x", data=[1])
    x[0] = 2
    eventually_on_disk(path, {"x": [2]})
    x[0] = 3
    del x
    eventually_on_disk(path, {"x": [3]})


@pytest.mark.parametrize("ending", ["pass", "sys.exit()", "threading.Thread(target=time.sleep, args=[0.1]).start()"])
def test_an_exit_without_close_commits(path, ending):
    python(f"f = h5fast.File(sys.argv[1], 'w'); f['x'] = [1]; f.flush(); f['x'][0] = 2; {ending}", path)
    assert on_disk(path) == {"x": [2]} and path.stat().st_size < 10_000


@pytest.mark.parametrize("value", [0, -1, "1", float("nan")])
def test_a_wrong_interval_is_refused_before_the_file_is_touched(path, value):
    with pytest.raises((TypeError, ValueError), match="flush_interval"):
        h5fast.File(path, "w", flush_interval=value)
    assert not path.exists()


@pytest.mark.parametrize(
    "options",
    [{}, {"libver": "latest"}, {"userblock_size": 1024}, {"fs_strategy": "fsm", "fs_persist": True}],
    ids=str,
)
def test_a_closed_file_is_the_one_that_h5py_writes(tmp_path, options):
    def write(opener, name):
        for mode in "wa":
            with opener(tmp_path / name, mode, **(options if mode == "w" else {})) as opened:
                opened.flush()  # as ours does, which changes where HDF5 puts what follows
                file = h5py.Group(h5py.h5g.open(opened.id, b"/"))  # h5py's own calls, so only the driver differs
                file[f"{mode}1"] = np.arange(200_000)
                opened.flush()
                file.create_dataset(f"{mode}2", (5000,), "i4")[17] = 1
                file[f"{mode}3"] = np.arange(7)
                del file[f"{mode}1"]
                opened.flush()
                opened.flush()

    for _ in range(5):  # headers may hold the time in seconds, by a clock that lags a little
        second = int(time.time() - 0.02)
        write(h5py.File, "plain.h5"), write(h5fast.File, "ours.h5")
        if int(time.time()) == second:
            break
    assert (tmp_path / "ours.h5").read_bytes() == (tmp_path / "plain.h5").read_bytes()


@pytest.mark.parametrize("ending", [f"file.flush(); {KILL}", f"file.close(); {KILL}", f"del file, x; {KILL}"])
def test_chunks_of_a_filter_that_is_not_installed_are_committed(path, ending):
    code = f"""
        file = h5fast.File(sys.argv[1], "w", flush_interval=None)
        x = file.create_dataset("x", (4,), "u1", chunks=(4,), compression=256, allow_unknown_filter=True)
        x.id.write_direct_chunk((0,), b"packed")
        {ending}
    """
    python(code, path, status=systems.KILLED)
    with h5py.File(path) as file:
        assert file["x"].id.read_direct_chunk((0,)) == (0, b"packed")


def test_a_flush_in_which_a_filter_fails_commits_nothing(path):
    code = f"""
        file = h5fast.File(sys.argv[1], "w", flush_interval=None)
        creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        creation.set_chunk((4096,))
        creation.set_filter(h5py.h5z.FILTER_LZF, h5py.h5z.FLAG_MANDATORY)  # it fails on what it cannot make smaller
        x = h5py.h5d.create(file.id, b"x", h5py.h5t.NATIVE_UINT8, h5py.h5s.create_simple((4096,)), creation)
        file.flush()
        x.write(h5py.h5s.ALL, h5py.h5s.ALL, np.random.default_rng(0).integers(0, 256, 4096, "u1"))
        file["done"] = 1
        try:
            file.flush()
        except OSError:
            {KILL}
    """
    python(code, path, status=systems.KILLED)
    assert list(on_disk(path)) == ["x"]


def test_a_user_block_is_left_alone(path):
    with h5fast.File(path, "w", userblock_size=512) as file:
        file["x"] = [1]
        file["x"].flush()
        with open(path, "r+b") as raw:
            raw.write(b"MATLAB 7.3")
    assert path.read_bytes().startswith(b"MATLAB 7.3") and read(path).tolist() == [1]


def test_plain_h5py_in_the_process_shares_the_file(path, tmp_path):
    with h5fast.File(path, "w", flush_interval=None) as file:
        file["x"] = [1]
        with pytest.raises(OSError, match="already open"):
            h5py.File(path, "w")
        with h5py.File(tmp_path / "other.h5", "w") as other, h5py.File(path, "r+") as plain:
            other["link"] = h5py.ExternalLink(str(path), "x")
            plain["y"] = other["link"][()] + 1
            assert file["y"][0] == 2 and on_disk(path) == {}
            plain.flush()
            assert on_disk(path) == {"x": [1], "y": [2]}


def test_crash_safe_tells_where_the_promise_holds(path, tmp_path):
    for name, options in [(path, {"driver": "sec2"}), (path, {"driver": "core"}), (io.BytesIO(), {})]:
        with h5fast.File(name, "w", **options) as file:
            assert not file.crash_safe
    with h5py.File(path, "w"), h5fast.File(path, "a") as file:
        assert not file.crash_safe
    with h5fast.File(path, "w", libver="latest") as file, h5fast.File(path) as again:
        x = file.create_dataset("x", data=[1], maxshape=(None,))
        assert file.crash_safe and again.crash_safe and x.file.crash_safe and file.driver in ("sec2", "windows")
    with h5fast.File(path) as file:
        assert file.crash_safe
    assert not file.crash_safe


def test_swmr_mode_works_as_in_h5py(path):
    reader = "print(h5py.File(sys.argv[1], swmr=True)['x'][()].tolist())"
    with h5fast.File(path, "w", libver="latest") as file:
        x = file.create_dataset("x", data=[1], maxshape=(None,), chunks=(4,))
        file.flush()
        file.swmr_mode = True
        assert not file.crash_safe
        x.resize((2,))
        x[1] = 2
        x.flush()
        assert python(reader, path).stdout == "[1, 2]\n"
    assert read(path).tolist() == [1, 2]


def test_an_unknown_driver_interface_names_the_way_on(path):
    code = """
        import pytest
        real = h5py.version.hdf5_version_tuple
        for version in [(1, 8, 0), (3, 0, 0), (1, 10, 0) if real >= (1, 14) else (1, 14, 0)]:
            with pytest.raises(RuntimeError, match='driver="sec2"'):
                h5fast._core.find_driver_interface(version)
        h5fast.File(sys.argv[1], "w").close()
    """
    python(code, path, fresh=True)


WRITERS = {
    "File": "f = h5fast.File(path, 'w'); f['x'] = [1]; f.flush()",
    "File with no lock": "f = h5fast.File(path, 'w', locking=False); f['x'] = [1]; f.flush()",
    "h5py": "f = h5py.File(path, 'w'); f['x'] = [1]; f.flush()",
    "SWMR": "f = h5py.File(path, 'w', libver='latest'); f['x'] = [1]; f.swmr_mode = True",
    "Recorder": "r = h5fast.Recorder(path, {'x': h5fast.Column()}, sync_interval=None)",
    "rollover": "r = h5fast.Recorder(path, {'x': h5fast.Column()}, sync_interval=None, rows_per_file=5)",
}


@pytest.mark.parametrize("writer", WRITERS)
def test_mode_w_leaves_a_file_that_is_being_written(path, writer):
    if writer in ("SWMR", "File with no lock"):
        systems.require(systems.SEES_WRITERS)
    with background(f"path = sys.argv[1]; {WRITERS[writer]}; print(flush=True); input()", path):
        before = path.stat()
        with pytest.raises(BlockingIOError) as caught:
            h5fast.File(path, "w")
        assert isinstance(caught.value, h5fast.FileBusyError)
        assert (path.stat().st_size, path.stat().st_mtime_ns) == (before.st_size, before.st_mtime_ns)


@pytest.mark.parametrize("mode", ["r", "r+", "a"])
@pytest.mark.parametrize("rollover", [None, 5])
def test_a_killed_run_names_recover(path, mode, rollover):
    code = f"""
        run = h5fast.Recorder(sys.argv[1], {{"x": h5fast.Column()}}, rows_per_file={rollover})
        run["x"].extend(range(7)), run.flush(), {KILL}
    """
    python(code, path, status=systems.KILLED)
    with pytest.raises(OSError, match=r"h5fast\.recover"):
        h5fast.File(path, mode)
    h5fast.recover(path)
    with h5fast.File(path, mode) as file:
        same(file["x"], range(7))


def test_a_killed_file_needs_no_repair_and_does_not_keep_its_tail(path):
    code = f"f = h5fast.File(sys.argv[1], 'a'); f[str(len(f))] = [1]; f.flush(); f['lost'] = np.ones(10**5); {KILL}"
    for _ in range(3):
        python(code, path, status=systems.KILLED)
    assert b'"2"' in h5dump(path) and h5fast.recover(path).repairs == []
    h5fast.File(path, "a").close()
    assert on_disk(path) == {"0": [1], "1": [1], "2": [1]} and path.stat().st_size < 20_000


@systems.FORK
@pytest.mark.parametrize("ending", ["sys.exit()", "file.close(); os._exit(0)", "del file, x; sys.exit()"])
def test_a_forked_child_cannot_harm_the_file(path, ending):
    code = f"""
        import pytest
        file = h5fast.File(sys.argv[1], "w", flush_interval=0.001)
        x = file.create_dataset("x", data=np.zeros(10**5), maxshape=(None,), compression="gzip")
        wait, go = os.pipe()
        if not os.fork():
            os.read(wait, 1)
            h5py.AttributeManager(file["/"])["child"] = 1  # h5py's own call, which nothing refuses
            for step in (file.flush, lambda: x.resize((5,)), lambda: file.attrs.__setitem__("a", 1)):
                with pytest.raises(OSError, match="forked child"):
                    step()
            {ending}
        x.resize((2 * 10**5,))
        x[:] = np.arange(2 * 10**5)
        file.close()
        h5py.File(sys.argv[1], "r+").close()  # the child holds no lock
        before = open(sys.argv[1], "rb").read()
        os.write(go, b".")
        assert os.wait()[1] == 0 and open(sys.argv[1], "rb").read() == before
    """
    assert "Error" not in python(code, path).stderr
    same(read(path), np.arange(2 * 10**5))


def test_the_timer_leaves_h5pys_lock_alone_once_all_files_are_closed(path):
    code = """
        import linecache
        h5fast.File(sys.argv[1], "w", flush_interval=0.05).close()
        with h5py._objects.phil:
            time.sleep(0.2)
            (timer,) = [frame for thread, frame in sys._current_frames().items() if thread != threading.get_ident()]
            print(linecache.getline(timer.f_code.co_filename, timer.f_lineno))
    """
    assert "_wake.get" in python(code, path).stdout


@systems.FORK
def test_a_forked_child_commits_its_own_files(path):
    code = f"""
        file = h5fast.File(sys.argv[1] + ".parent", "w", flush_interval=0.001)
        if not os.fork():
            own = h5fast.File(sys.argv[1], "w", flush_interval=0.001)
            own["x"] = [1]
            while True:
                time.sleep(0.001)
                with h5py._objects.phil, h5fast._read.reader.Reader(sys.argv[1]) as reader, reader.view() as committed:
                    if "x" in committed:
                        {KILL}
        os.wait()
    """
    python(code, path)
    assert on_disk(path) == {"x": [1]}


def test_a_full_disk_keeps_the_last_commit_and_loses_nothing(tmp_path):
    rows = np.arange(2**19)
    with small_disk(tmp_path / "disk", 8) as disk:
        path, filler = disk / "run.h5", disk / "filler"
        file = h5fast.File(path, "w", flush_interval=None)
        file["x"] = [1]
        file.flush()
        filler.write_bytes(bytes(shutil.disk_usage(disk).free - 2**20))
        file["y"] = rows
        for step in (file.flush, file.close, file.flush):
            with pytest.raises(OSError) as caught:
                step()
            assert caught.value.errno == errno.ENOSPC and on_disk(path) == {"x": [1]}
        same(file["y"], rows)
        filler.unlink()
        file.flush()
        assert on_disk(path) == {"x": [1], "y": rows.tolist()}
        file.close()


def test_an_appender_meets_the_limit_and_goes_on(path, size_limit):
    with h5fast.File(path, "w") as file, h5fast.Appender(h5fast.create_dataset(file, "x", (), "i8")) as x:
        size_limit(2**21)
        with pytest.raises(OSError) as caught:
            while len(x) < 10**7:
                x.extend(np.arange(len(x), len(x) + 10_000))
        assert caught.value.errno == errno.EFBIG and len(x) < 10**6
        size_limit(None)
        x.extend(np.arange(len(x), 10**6))
    same(read(path), np.arange(10**6))


def test_discard_closes_a_file_that_cannot_be_written(path, size_limit):
    file = h5fast.File(path, "w", flush_interval=None)
    appender = h5fast.Appender(h5fast.create_dataset(file, "x"))
    file.flush()
    size_limit(2**20)
    appender.extend(np.ones(10))
    file["y"] = np.ones(10**6)
    appender.close(discard=True)
    file.close(discard=True)
    assert not file and read(path).size == 0 and on_disk(path) == {"x": []}


def test_whichever_write_fails_the_next_flush_saves_everything(tmp_path):
    code = """
        import ctypes, errno
        fail_after, path = ctypes.CDLL(None).fail_after, sys.argv[1]
        for passing in range(1000):
            file = h5fast.File(path, "w", flush_interval=None)
            x = file.create_dataset("x", (0,), "i8", maxshape=(None,), chunks=(20_000,), shuffle=True)
            fail_after(passing)
            for length, step in [(9, file.flush), (10, file.flush), (50_000, file.flush), (7, file.close)]:
                for each in (lambda: x.resize((length,)), lambda: x.__setitem__(..., np.arange(length) * length), step):
                    try:
                        each()
                    except OSError as error:
                        assert error.errno == errno.ENOSPC
                        each()
                    if each == step:
                        with h5fast._read.reader.Reader(path) as reader, reader.view() as committed:
                            assert np.array_equal(committed["x"], np.arange(length) * length), passing
            if fail_after(-1) >= 0:
                break
        assert passing > 20
    """
    python(code, tmp_path / "run.h5", env=preloading("append/failing_writes.c"))


@systems.PROC
def test_one_transaction_of_any_size_takes_bounded_memory(path):
    code = """
        import resource
        with h5py.File(sys.argv[1], "w") as file:
            file.create_dataset("x", (192, 2**20), "u1")[-1, -1] = 1
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        with h5fast.File(sys.argv[1], "r+", flush_interval=None) as file:
            for n in range(192):
                file["x"][n] = np.full(2**20, n, "u1")
            assert file["x"][:, 12345].tolist() == list(range(192))
            with open(sys.argv[1], "rb") as raw:
                raw.seek(2**26)
                assert not any(raw.read(1000))
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
    """
    assert int(python(code, path).stdout) < 64 * 1024 or systems.SANITIZED
    with h5py.File(path) as file:
        same(file["x"][:, ::4099], np.arange(192)[:, None].repeat(256, 1))
    assert os.listdir(path.parent) == [path.name]


RASTER = """
    file = h5fast.File(sys.argv[1], "w")
    rows = file.create_dataset("rows", (0, 8), "i8", maxshape=(None, 8), chunks=(16, 8), compression="gzip")
    grid = file.create_dataset("grid", (64, 64), "i8")
    for n in range(1, 10**9):
        rows.resize(n, axis=0)
        rows[-1] = grid[n % 64] = file.attrs["n"] = n
        file.flush()
        n == 64 and print(flush=True)
"""


def test_a_look_from_another_process_stays_at_one_commit(path):
    """The writer flushes as fast as it can, and each look waits until it has done so again."""
    from h5fast._read.reader import Reader

    seen = set()
    with background(RASTER, path), Reader(str(path)) as reader:
        deadline = time.monotonic() + 60
        while len(seen) < 20:
            assert time.monotonic() < deadline
            try:
                with reader.view() as file:
                    n, modified = file.attrs["n"], path.stat().st_mtime_ns
                    while path.stat().st_mtime_ns == modified:
                        pass
                    grid, length, last = file["grid"][()], len(file["rows"]), file["rows"][-20:]
            except BlockingIOError:
                continue
            same(np.sort(grid, axis=0), np.arange(n - 63, n + 1)[:, None].repeat(64, 1))
            same(last[:, 0], range(n - 19, n + 1))
            assert length == n
            seen.add(n)
