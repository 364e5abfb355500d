"""No row is lost and nothing hangs, however a real process ends, forks or is interrupted."""

import os

import numpy as np
import pytest
from support import python, read, same

import h5fast

OPENERS = {
    "appender": "x = h5fast.Appender(h5fast.create_dataset(h5py.File(path, 'w'), 'x', **column), **options)",
    "recorder": "x = h5fast.Recorder(path, {'x': h5fast.Column(**column)}, **options)['x']",
    "rolling": "x = h5fast.Recorder(path, {'x': h5fast.Column(**column)}, rows_per_file=30_000, **options)['x']",
}


@pytest.fixture(params=[(opener, threads) for opener in OPENERS for threads in (0, 2)], ids=str)
def run(request, path):
    """Runs a script in which `make()` gives an appender of integers."""
    opener, threads = request.param
    prelude = f"""
        path = sys.argv[1]
        column = dict(dtype="i8", compression="gzip", chunk_rows=1000)
        def make(path=path, **options):
            options = dict(threads={threads}, buffer_bytes=200_000, **options)
            {OPENERS[opener]}
            return x
        def close(x):
            x._lease.pipeline.close()
    """
    return lambda code, **options: python(prelude + code, path, **options)


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("pass", 0),
        ("del x", 0),
        ("sys.exit(3)", 3),
        ("1 / 0", 1),
        ("os.kill(os.getpid(), signal.SIGINT); time.sleep(9)", -2),
        ("cycle = [x]; cycle.append(cycle); del x, cycle", 0),
    ],
)
def test_rows_survive_a_forgotten_close(run, path, ending, status):
    code = f"""
        x = make(flush_interval=0.01)
        for i in range(100_001):
            x.append(i)
        {ending}
    """
    assert "was not closed" in run(code, status=status).stderr
    same(read(path), np.arange(100_001))


def test_exit_while_a_daemon_thread_appends(run, path):
    code = """
        x = make()
        def produce():
            for i in range(10**9):
                x.append(i)
        threading.Thread(target=produce, daemon=True).start()
        while x.stats.accepted < 50_000:
            time.sleep(0.001)
    """
    run(code)
    assert len(read(path)) >= 50_000
    same(read(path), np.arange(len(read(path))))


def test_loss_at_exit_is_reported(run, path):
    code = """
        import resource
        x = make(flush_interval=None)
        x.extend(range(1000))
        x.flush()
        resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize(path) + 50_000,) * 2)
        x.extend(range(7))
    """
    stderr = run(code).stderr
    assert "7 rows remain" in stderr and "these rows are lost" in stderr
    h5fast.recover(path)
    same(read(path), np.arange(1000))


def test_a_forked_child_harms_nothing(run, path):
    code = """
        x = make(flush_interval=0.01)
        for round in range(10):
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
            x.flush() if round < 9 else close(x)
            if round == 9:
                os.close(start), os.read(started, 1)
                h5fast.recover(path)  # once it runs, the child holds no lock
            os.write(go, b".")
            assert os.wait()[1] == 0
    """
    run(code)
    same(read(path), np.arange(50_010))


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


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.parametrize("threads", [0, 2])
def test_a_multiprocessing_child_that_forgets_to_close(tmp_path, path, method, threads):
    (tmp_path / "child.py").write_text(
        "import h5py, h5fast\n"
        "def work(path, threads):\n"
        "    global kept\n"
        "    kept = h5fast.Appender(h5fast.create_dataset(h5py.File(path, 'w'), 'x'), threads=threads)\n"
        "    kept.extend(range(1000))\n"
    )
    code = f"""
        import multiprocessing
        sys.path.insert(0, {str(tmp_path)!r})
        import child
        process = multiprocessing.get_context({method!r}).Process(target=child.work, args=(sys.argv[1], {threads}))
        process.start()
        process.join()
        sys.exit(process.exitcode)
    """
    python(code, path)
    same(read(path), np.arange(1000))


def test_interrupts_at_any_instant(run, path):
    code = """
        import random
        x, armed, caught = make(), False, 0
        def interrupt(*_):
            global armed
            if armed:
                armed = False
                raise KeyboardInterrupt
        signal.signal(signal.SIGALRM, interrupt)
        sys.unraisablehook = lambda report: report.exc_type is KeyboardInterrupt or sys.__unraisablehook__(report)
        dice = random.Random(0)
        while (start := x.stats.accepted) < 1_500_000:
            rows = np.arange(start, start + dice.choice([1, 700, 40_000]))
            try:
                armed = True
                signal.setitimer(signal.ITIMER_REAL, dice.uniform(1e-5, dice.choice([3e-4, 1e-2])))
                x.extend(rows)
                if dice.random() < 0.5:
                    x.flush()
                armed = False
            except KeyboardInterrupt:
                caught += 1
            assert x.stats.accepted in (start, start + len(rows))
            rows[:] = -1
        signal.setitimer(signal.ITIMER_REAL, 0)
        close(x)
        print(x.stats.accepted, caught)
    """
    accepted, caught = map(int, run(code).stdout.split())
    assert caught > 5
    same(read(path), np.arange(accepted))


@pytest.mark.parametrize("writer", ["h5fast.Recorder", "h5fast.caffe.ShardWriter"])
def test_a_signal_waits_for_a_rollover(path, writer):
    code = f"""
        from h5fast._runs.open_file import OpenFile
        options = dict(threads=0, flush_interval=None) if "Recorder" in "{writer}" else dict()
        with {writer}(sys.argv[1], dict(x=h5fast.Column()), rows_per_file=2, **options) as owner:
            x, close = owner["x"] if options else owner, OpenFile.close
            OpenFile.close = lambda self: (signal.raise_signal(signal.SIGINT), close(self), print("closed"))
            try:
                x.extend(range(5))
            except KeyboardInterrupt:
                print("interrupted")
            OpenFile.close = close
    """
    assert python(code, path).stdout.split() == ["closed", "interrupted"]
    assert [read(part).tolist() for part in sorted(path.parent.glob("run_*"))] == [[0, 1], [2, 3], [4]]


def test_ctrl_c_ends_a_wait_for_room(path):
    code = """
        from h5py._objects import phil
        x = h5fast.Appender(h5fast.create_dataset(h5py.File(sys.argv[1], "w"), "x"), threads=1, buffer_bytes=0)
        import gc
        gc.disable()  # collecting an h5py object would wait for the lock, beyond Ctrl-C's reach
        held, done = threading.Event(), threading.Event()
        def hold():
            with phil:
                held.set()
                time.sleep(1.5)
                signal.raise_signal(signal.SIGINT)  # on this thread, so it cuts no wait short
                done.wait()
        threading.Thread(target=hold).start()
        held.wait()
        try:
            for i in range(10**6):
                x.append(i)
        except KeyboardInterrupt:
            done.set()
        x.close()
        print(x.stats.accepted)
    """
    assert int(python(code, path).stdout) == 2 * 8192
    same(read(path), np.arange(2 * 8192))


def test_threads_share_an_appender_while_h5py_is_in_use(run, path):
    code = """
        sys.setswitchinterval(1e-4)
        x, stop = make(flush_interval=0.005), False
        other = h5py.File(path + ".other", "w")
        other["a"] = np.arange(1000)
        def produce(thread):
            at = thread << 32
            for step in range(300):
                for _ in range(50):
                    x.append(at)
                    at += 1
                count = 20_000 if step % 100 == 0 else 33
                x.extend(np.arange(at, at + count))
                at += count
                if step % 70 == thread:
                    x.flush()
        def meddle():
            while not stop:
                other.visititems(lambda name, item: x.flush() or len(x) < 0 or None)  # under h5py's lock
                assert other["a"][999] == 999
        threads = [threading.Thread(target=produce, args=(i,)) for i in range(3)]
        meddler = threading.Thread(target=meddle)
        for thread in [meddler, *threads]:
            thread.start()
        for thread in threads:
            thread.join()
        stop = True
        meddler.join()
        close(x)
    """
    assert run(code).stderr == ""
    rows = read(path)
    for thread in range(3):
        same(rows[rows >> 32 == thread] & 0xFFFFFFFF, np.arange(300 * 50 + 297 * 33 + 60_000))


def test_a_collection_that_stalls_a_thread_as_it_takes_a_block(path):
    code = """
        import gc
        x = h5fast.create_dataset(h5py.File(sys.argv[1], "w"), "x", (), "i8", chunk_rows=64, compression="gzip")
        appender = h5fast.Appender(x, threads=2, buffer_bytes=0)
        gc.freeze()
        gc.callbacks.append(lambda *_: time.sleep(1e-4))  # as an h5py finalizer waits for the lock
        gc.set_threshold(1)
        kept = []
        for start in range(0, 64_000, 64):
            kept += [[] for _ in range(3)]  # empties the free list, whose lists start no collection
            appender.extend(np.arange(start, start + 64))
            if start % 640 == 0:
                appender.flush()
        appender.close()
    """
    python(code, path)
    same(read(path), np.arange(64_000))


@pytest.mark.parametrize("writer", ["h5fast.Appender(x)", "x"])
@pytest.mark.parametrize("other", ["x", "y"])
@pytest.mark.parametrize("finalizer", ["pass", "self.appender.close()"])
def test_a_finalizer_that_writes_in_the_middle_of_a_write(path, writer, other, finalizer):
    code = f"""
        import gc, warnings
        warnings.simplefilter("ignore")
        class Forgetful:
            def __del__(self):
                {finalizer}
        gc.freeze()
        for delay in range(40):
            with h5py.File(f"{{sys.argv[1]}}.{{delay}}", "w") as file:
                x = h5fast.create_dataset(file, "x", compression="gzip" if "{other}" == "x" else None)
                y = h5fast.create_dataset(file, "y")
                file["ballast"] = np.ones(300_000)
                writer, rows = {writer}, np.ones(32768)
                gc.collect(0), gc.disable()
                owner = Forgetful()
                owner.cycle, owner.appender = owner, h5fast.Appender({other})
                owner.appender.extend(np.full(32000, 7.0))
                del owner
                kept = [[] for _ in range(200)], [(i, i) for i in range(3000)], [{{}} for _ in range(100)]
                gc.set_threshold(gc.get_count()[0] + delay), gc.enable()
                writer.extend(rows)
                writer is x or writer.close()
                gc.collect()
    """
    assert python(code, path).stderr == ""
    for delay in range(40):
        stored = np.concatenate([read(f"{path}.{delay}", name) for name in "xy"])
        same(np.sort(stored), np.repeat([1, 7], [32768, 32000]))


def test_ctrl_c_at_each_step_of_a_close(run, path):
    """A close that is cut short either stays open for another, or lets go of everything."""
    code = """
        import itertools
        for step in itertools.count(0, 3):
            x, calls = make(f"{path}.{step}", flush_interval=60), itertools.count()
            x.extend(range(10))
            def interrupt(frame, event, _):
                if event == "call" and "h5fast" in frame.f_globals.get("__name__", "") and next(calls) == step:
                    signal.raise_signal(signal.SIGINT)
            try:
                sys.setprofile(interrupt)
                close(x)
                break
            except KeyboardInterrupt:
                pass
            finally:
                sys.setprofile(None)
            close(x)
            assert h5fast.recover(f"{path}.{step}").repairs == []
            with h5py.File(f"{path}.{step}", "r+") as file:
                assert list(file["x"]) == list(range(10))
        assert step > 10
    """
    run(code, timeout=120)


def test_rows_that_get_in_between_two_threads_closes_are_kept(run, path):
    """Ctrl-C stops one close, which reopens the appender just before the other would release it."""
    code = """
        x, flushed, appended = make(), threading.Event(), threading.Event()
        x.append(0)
        def pause(frame, event, _):
            if event == "return" and frame.f_code.co_name == "flush":
                flushed.set(), appended.wait()
        def rival():
            sys.setprofile(pause)
            try:
                close(x)
            except RuntimeError as error:
                print(error)
        def interrupt(frame, event, _):
            if frame.f_code.co_name == "flush":
                thread.start(), flushed.wait()
                raise KeyboardInterrupt
        thread = threading.Thread(target=rival)
        sys.setprofile(interrupt)
        try:
            close(x)
        except KeyboardInterrupt:
            x.append(1)
        appended.set(), thread.join()
        close(x)
    """
    assert "1 rows remain" in run(code, timeout=60).stdout
    same(read(path), [0, 1])


def test_the_error_of_a_signal_handler_is_not_swallowed(path):
    code = """
        def stop(*_):
            raise TimeoutError
        def interrupt(frame, event, _):
            if frame.f_code.co_name == "begin":
                sys.setprofile(None)
                signal.raise_signal(signal.SIGALRM)
        signal.signal(signal.SIGALRM, stop)
        with h5fast.Recorder(sys.argv[1], {"x": h5fast.Column()}, threads=0, rows_per_file=100_000) as run:
            sys.setprofile(interrupt)
            try:
                run["x"].extend(np.arange(300_000.0))
                run["x"].append(-1)
            except TimeoutError:
                print("stopped")
    """
    assert python(code, path).stdout == "stopped\n"
    same(read(path), np.arange(300_000))


def test_garbage_collection_on_any_thread(run, tmp_path):
    code = """
        import gc, warnings
        warnings.simplefilter("ignore")
        gc.set_threshold(5, 1, 1)
        gc.freeze()
        def litter(thread):
            for i in range(8):
                x = make(f"{path}.{thread}.{i}.h5", flush_interval=0.002)
                x.extend(range(35_000))
                cycle = [x]
                cycle.append(cycle)
        threads = [threading.Thread(target=litter, args=(i,)) for i in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    """
    assert run(code).stderr == ""
    for thread in range(3):
        for i in range(8):
            same(read(tmp_path / f"run.h5.{thread}.{i}.h5"), np.arange(35_000))


SLOW_TO_FREE = """
        from h5py._objects import phil
        class Slow:  # like an h5py id, whose end needs the lock
            def __del__(self):
                with phil:
                    time.sleep(0.5)
        other = h5py.File("other", "w", driver="core", backing_store=False)
"""


def test_the_exit_waits_for_the_last_act_of_a_worker(run, path):
    code = """
        local = threading.local()
        def mark(*_):
            local.slow = Slow()
            sys.setprofile(None)
        threading.setprofile(mark)
        x = make(flush_interval=1)
        x.extend(range(10))
        close(x)
        time.sleep(0.1)
    """
    assert run(SLOW_TO_FREE + code, timeout=60).stderr == ""
    same(read(path), range(10))


def test_the_exit_waits_until_a_forgotten_appender_is_freed(path):
    code = """
        x = h5fast.Appender(h5fast.create_dataset(h5py.File(sys.argv[1], "w"), "x", dtype="i8"))
        x.extend(range(10))
        x._lease.pipeline.slow = Slow()
        with phil:
            del x
        time.sleep(0.1)
    """
    assert "was not closed" in python(SLOW_TO_FREE + code, path, timeout=60).stderr
    same(read(path), range(10))


def test_waiting_for_room_under_h5pys_lock(run, path):
    code = """
        from h5py._objects import phil
        x = make(timeout=60)
        with phil:
            for i in range(100_000):
                x.append(i)
            close(x)
    """
    run(code)
    same(read(path), np.arange(100_000))


ON_AN_OBJECT = """
    raw = open(sys.argv[1], "w+b")
    file = h5py.File(raw, "w")
    x = h5fast.Appender(h5fast.create_dataset(file, "x"))
    x.extend([1, 2, 3])
"""


@pytest.mark.parametrize("ending", ["file.close(); raw.close()", "raw.close(); del x; os._exit(0)"])
def test_a_python_file_object_that_is_closed_first(path, ending):
    assert "3 rows remain" in python(f"{ON_AN_OBJECT}    {ending}", path).stderr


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


def test_memory_does_not_grow_with_the_run(run, path):
    code = """
        def resident():
            with open("/proc/self/statm") as file:
                return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        x, sizes = make(), []
        for count in (300_000, 2_700_000):
            for i in range(count):
                x.append(i)
            sizes.append(resident())
        close(x)
        print(sizes[1] - sizes[0])
    """
    growth = int(run(code).stdout)
    parts = len(os.listdir(path.parent)) - 1  # HDF5 1.10 needs this much for each as it writes a master
    assert growth < 16e6 + 0.25e6 * parts or "asan" in os.environ.get("LD_PRELOAD", "")
