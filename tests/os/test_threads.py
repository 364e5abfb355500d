"""Other threads, h5py's lock and the garbage collector cause no deadlock and lose no row."""

import numpy as np
import pytest
from support import python, read, same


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
@pytest.mark.sliced(3)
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


@pytest.mark.sliced(5)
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
