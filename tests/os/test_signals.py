"""No row is lost and nothing hangs, whenever a signal arrives."""

import sys

import numpy as np
import pytest
from support import python, read, same


@pytest.mark.sliced(5)
def test_interrupts_at_any_instant(run, path):
    code = """
        import random
        x, armed, caught = make(), False, 0
        def interrupt(*_):
            global armed
            if armed:
                armed = False
                raise KeyboardInterrupt
        if hasattr(signal, "setitimer"):
            signal.signal(signal.SIGALRM, interrupt)
            interrupt_in = lambda seconds: signal.setitimer(signal.ITIMER_REAL, seconds)
        else:  # Windows delivers Ctrl-C on a thread of its own, too
            import queue
            signal.signal(signal.SIGINT, interrupt)
            sys.setswitchinterval(1e-4)
            interrupt_in = (delays := queue.SimpleQueue()).put
            def press():
                while seconds := delays.get():
                    if delays.empty():
                        time.sleep(seconds), signal.raise_signal(signal.SIGINT)
            threading.Thread(target=press).start()
        sys.unraisablehook = lambda report: report.exc_type is KeyboardInterrupt or sys.__unraisablehook__(report)
        dice = random.Random(0)
        while (start := x.stats.accepted) < 1_500_000:
            rows = np.arange(start, start + dice.choice([1, 700, 40_000]))
            try:
                armed = True
                interrupt_in(dice.uniform(1e-5, dice.choice([3e-4, 1e-2])))
                x.extend(rows)
                if dice.random() < 0.5:
                    x.flush()
                armed = False
            except KeyboardInterrupt:
                caught += 1
            assert x.stats.accepted in (start, start + len(rows))
            rows[:] = -1
        interrupt_in(0)
        close(x)
        print(x.stats.accepted, caught)
    """
    accepted, caught = map(int, run(code).stdout.split())
    assert caught > 5
    same(read(path), np.arange(accepted))


@pytest.mark.parametrize("writer", ["h5fast.Recorder", "h5fast.caffe.ShardWriter"])
def test_a_signal_waits_for_a_rollover(path, writer):
    code = f"""
        from h5fast._run.live_file import LiveFile, OpenFile
        options = dict(threads=0, flush_interval=None) if "Recorder" in "{writer}" else dict()
        part = LiveFile if options else OpenFile
        with {writer}(sys.argv[1], dict(x=h5fast.Column()), rows_per_file=2, sync_interval=None, **options) as owner:
            x, close = owner["x"] if options else owner, part.close
            part.close = lambda self: (signal.raise_signal(signal.SIGINT), close(self), print("closed"))
            try:
                x.extend(range(5))
            except KeyboardInterrupt:
                print("interrupted")
            part.close = close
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


@pytest.mark.sliced(3)
def test_ctrl_c_at_each_step_of_a_close(run, path):
    """A close that is cut short either stays open for another, or lets go of everything."""
    code = """
        import itertools
        for step in itertools.count(0, int(os.environ.get("H5FAST_KILL_EVERY", 7))):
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
                signal.raise_signal(signal.SIGTERM)
        signal.signal(signal.SIGTERM, stop)
        options = dict(threads=0, rows_per_file=100_000, sync_interval=None)  # so that the caller rolls over
        with h5fast.Recorder(sys.argv[1], {"x": h5fast.Column()}, **options) as run:
            sys.setprofile(interrupt)
            try:
                run["x"].extend(np.arange(300_000.0))
                run["x"].append(-1)
            except TimeoutError:
                print("stopped")
    """
    assert python(code, path).stdout == "stopped\n"
    same(read(path), np.arange(300_000))


@pytest.mark.skipif(sys.platform == "win32", reason="needs faulthandler.register")
def test_a_handler_of_c_code_works_during_and_after_a_sync(path):
    code = """
        import faulthandler, signal
        from h5fast._os.signals import signals_deferred
        signal.signal(signal.SIGTERM, lambda *_: print("python", flush=True))
        faulthandler.register(signal.SIGTERM, sys.stdout, all_threads=False, chain=True)
        with signals_deferred():
            signal.raise_signal(signal.SIGTERM)
            print("body", flush=True)
        with h5fast.Recorder(sys.argv[1], {"x": h5fast.Column()}) as run:
            run["x"].append(1)
        signal.raise_signal(signal.SIGTERM)
    """
    words = [line.split()[0] for line in python(code, path).stdout.splitlines() if not line.startswith(" ")]
    assert words == ["Stack", "body", "python", "Stack", "python"]
