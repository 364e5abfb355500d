"""No row is lost and nothing hangs, however a process ends."""

import numpy as np
import pytest
from support import python, read, same
from systems import FORK, LIMITS, WINDOWS
from writers import record

import h5fast


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("pass", 0),
        ("del x", 0),
        ("sys.exit(3)", 3),
        ("1 / 0", 1),
        ("signal.raise_signal(signal.SIGINT); time.sleep(9)", 0xC000013A if WINDOWS else -2),
        ("cycle = [x]; cycle.append(cycle); del x, cycle", 0),
    ],
)
@pytest.mark.sliced(5)
def test_rows_survive_a_forgotten_close(run, path, ending, status):
    code = f"""
        x = make(flush_interval=0.01)
        for i in range(100_001):
            x.append(i)
        {ending}
    """
    assert "was not closed" in run(code, status=status).stderr
    same(read(path), np.arange(100_001))


@pytest.mark.sliced(4)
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


@pytest.mark.parametrize(
    "work",
    [
        "list(h5fast.follow(path, 'x'))",
        "h5fast.stitch(path + '.all', [path])",
        "h5fast.recover(path)",
        "h5fast.Recorder(path, mode='a', sync_interval=None).close()",
        "h5fast.Recorder(path, mode='a', sync_interval=None, finish=lambda f: time.sleep(0.05)).close()",
        "h5fast.Recorder(f'{path}.{time.time_ns()}', sync_interval=None, finish=lambda f: time.sleep(0.05))",
        "h5fast.caffe.ShardWriter(path + '.txt', {'x': h5fast.Column()}, 'w').close()",
    ],
)
def test_exit_while_a_daemon_thread_is_in_a_file(path, work):
    record(path, range(5000), streams={"x": h5fast.Column((), "i8", chunk_rows=1)})
    code = f"""
        import h5fast.caffe, warnings
        warnings.simplefilter("ignore", ResourceWarning)
        path, busy = sys.argv[1], threading.Event()
        def repeat():
            while True:
                {work}
                busy.set()
        threading.Thread(target=repeat, daemon=True).start()
        busy.wait()
        time.sleep(float(sys.argv[2]))
    """
    for delay in (0.001, 0.004, 0.01, 0.03):
        assert python(code, path, delay, timeout=20).stderr == ""
        same(read(path), np.arange(5000))


@LIMITS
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


@pytest.mark.parametrize("method", [pytest.param("fork", marks=FORK), "spawn"])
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


SLOW_TO_FREE = """
        from h5py._objects import phil
        class Slow:  # like an h5py id, whose end needs the lock
            def __del__(self):
                with phil:
                    time.sleep(0.5)
        other = h5py.File("other", "w", driver="core", backing_store=False)
"""


@pytest.mark.sliced(6)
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
