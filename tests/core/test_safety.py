"""Hostile rows never crash the process, and long loops leak nothing."""

import contextlib
import gc
import os
import sys

import h5py
import numpy as np
import pytest
from support import python, same

import h5fast


def hostile(action):
    """Rows that run `action` in each hook that a conversion may call."""

    def hook(result):
        return lambda *args, **options: (action(), result)[1]

    return [
        type("Array", (), {"__array__": hook(np.ones(2))})(),
        [type("Float", (), {"__float__": hook(1.0)})(), 1],
        [type("Index", (), {"__index__": hook(1)})(), 1],
        type("Sequence", (), {"__len__": hook(2), "__getitem__": lambda self, i: hook([1, 1][i])()})(),
    ]


@pytest.mark.parametrize("which", range(4))
@pytest.mark.parametrize("threads", [0, 2])
class TestRowsThatCallBack:
    @pytest.fixture
    def table(self, file, threads):
        columns = {name: h5fast.create_dataset(file, name, 2, chunk_rows=4) for name in "ab"}
        with h5fast.TableAppender(columns, threads=threads, buffer_bytes=0) as table:
            table.append([0, 0], [0, 0])
            yield table

    def test_raise(self, file, table, which):
        with pytest.raises((ZeroDivisionError, TypeError, ValueError)):
            table.append([9, 9], hostile(lambda: 1 / 0)[which])
        table.close()
        assert file["a"][()].tolist() == file["b"][()].tolist() == [[0, 0]]

    def test_append_and_flush(self, file, table, which):
        def action():
            table.extend(np.full((9, 2), 5), np.full((9, 2), 5))
            table.flush()

        table.append([1, 1], hostile(action)[which])
        table.close()
        same(file["a"], file["b"])
        assert file["a"][-1].tolist() == [1, 1] and (file["a"][1:-1] == 5).all()

    def test_close(self, file, table, which):
        with pytest.raises(ValueError, match="closed"):
            table.extend([[1, 1]], [hostile(lambda: (table.close(), file.close()))[which]])

    def test_shrink_another_argument(self, table, which):
        rows = np.ones((1000, 2))
        with pytest.raises(ValueError, match="changed size"):
            table.extend(rows, [hostile(lambda: rows.resize((1, 2), refcheck=False))[which]] * 1000)

    def test_empty_the_list_that_holds_them(self, file, table, which):
        rows = [[1, 1]] * 50
        rows[1] = hostile(rows.clear)[which]
        table.extend(np.ones((50, 2)), rows)
        table.close()
        assert file["b"][1:].tolist() == [[1, 1]] * 50


def test_rows_that_lie(file):
    liars = [
        type("Long", (list,), {"__len__": lambda self: 2})([1]),
        type("Short", (), {"__len__": lambda self: 2, "__getitem__": lambda self, i: [1][i]})(),
        type("Shape", (np.ndarray,), {"shape": (2,), "size": 2})((1,)),
        type("NoArray", (), {"__array__": lambda self, *args, **options: "text"})(),
        [type("NoFloat", (), {"__float__": lambda self: "text"})(), 1],
    ]
    dataset = h5fast.create_dataset(file, "x", 2)
    with h5fast.Appender(dataset) as appender:
        appender.append([0, 0])
        for liar in liars:
            for call in (appender.append, dataset.append, lambda row: appender.extend([row])):
                with pytest.raises((TypeError, ValueError)):
                    call(liar)
    assert len(dataset) == 1


def test_an_appender_that_was_never_or_twice_initialised(file):
    for kind in (h5fast.Appender, h5fast.TableAppender):
        for method in (kind.append, kind.extend):
            with pytest.raises(ValueError, match="not initialised"):
                method(kind.__new__(kind), [1])
        with pytest.raises(TypeError):
            kind.append(object(), 1)
    dataset = h5fast.create_dataset(file, "x")
    with h5fast.Appender(dataset) as appender, pytest.raises(TypeError, match="twice"):
        appender.__init__(dataset)


def usage():
    gc.collect()
    with open("/proc/self/statm") as statm:
        resident = int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return np.array([resident, sys.getallocatedblocks(), len(os.listdir("/proc/self/fd")), h5py.h5f.get_obj_count()])


def assert_flat(step, count, watched=()):
    """Nothing grows over `count` steps. A leak of one small allocation a step would show. Returns the steps made."""
    for _ in range(count // 5):
        step()
    steps = count // 5
    for _ in range(3):  # the interpreter's caches fill at their own pace, but a leak shows in every stretch
        before, references = usage(), [sys.getrefcount(each) for each in watched]
        for _ in range(count):
            step()
        steps += count
        resident, blocks, descriptors, ids = usage() - before
        assert (descriptors, ids, [sys.getrefcount(each) for each in watched]) == (0, 0, references)
        if blocks < min(count // 2, 2000):
            assert resident < 4e6 or "asan" in os.environ.get("LD_PRELOAD", "")  # which holds freed memory back
            return steps
    pytest.fail(f"{blocks} more blocks of memory after {count} steps")


CALLS = int(os.environ.get("H5FAST_LEAK_CALLS", 10**6))


@pytest.mark.parametrize("kind", ["Appender", "TableAppender", "Dataset"])
def test_a_million_calls_leak_nothing(file, kind):
    dataset = h5fast.create_dataset(file, "x", 2, "i2", compression="gzip")
    writer = {"Appender": h5fast.Appender, "TableAppender": lambda x: h5fast.TableAppender({"x": x})}.get(kind)
    writer = writer(dataset) if writer else dataset
    good = [np.ones(2, "i2"), [1, 2], np.ones(2, ">f8"), bytes(4)]
    bad = [bytes(3), [1, 2, 3], h5fast.Chunk(b"x"), np.array([0.5, 1])]
    many = np.ones((2, 2), "i2")

    def ten_calls():
        for row in good:
            writer.append(row)
        for row in bad:
            with contextlib.suppress(ValueError, TypeError):
                writer.append(row)
        writer.extend(many)
        len(writer)

    steps = assert_flat(ten_calls, CALLS // 10, [*good, *bad, many, writer, dataset])
    if kind != "Dataset":
        writer.close()
    assert len(dataset) == 6 * steps


def test_objects_and_failed_writes_leak_nothing(file, size_limit):
    text = b"some text" * 10
    with h5fast.Appender(h5fast.create_dataset(file, "text", (), bytes), buffer_bytes=50_000) as appender:
        references = sys.getrefcount(text)
        appender.extend(iter([text] * 5000))
        appender.flush()
        assert sys.getrefcount(text) == references
    with h5fast.Appender(h5fast.create_dataset(file, "x", compression="gzip")) as appender:
        appender.extend(np.ones(8192))

        def fail():
            with pytest.raises(OSError, match="too large"):
                appender.flush()

        size_limit(1000)
        assert_flat(fail, CALLS // 50)
        size_limit(None)


def test_whole_lives_leak_nothing(path):
    def life():
        with h5fast.Recorder(path, {"x": h5fast.Column(compression="lzf")}, "w", rows_per_file=2, threads=0) as run:
            run["x"].extend([1, 2, 3])
            with pytest.raises(h5fast.FileBusyError):
                h5fast.recover(path)
        assert len(list(h5fast.follow(path, "x"))) == 2
        with (
            h5py.File(path.with_name("other.h5"), "w") as file,
            h5fast.Appender(h5fast.create_dataset(file, "x")),
        ):
            h5fast.recover(path)

    assert_flat(life, 200)


@pytest.mark.skipif(not os.environ.get("H5FAST_HUGE"), reason="set H5FAST_HUGE to write 5 GB")
@pytest.mark.parametrize("options", ["", "compression='gzip'"])
def test_past_four_billion_rows(path, options):
    period, blocks = 2**24 + 1, 258
    code = f"""
        block = (np.arange({period}) % 251).astype("u1")
        run = h5fast.Recorder(sys.argv[1], {{"x": h5fast.Column((), "u1", {options})}})
        for _ in range({blocks}):
            run["x"].extend(block)
        for i in range(100):
            run["x"].append(i)
        run.flush()
        assert len(run["x"]) == run["x"].stats.flushed > 2**32
        os.kill(os.getpid(), signal.SIGKILL)
    """
    python(code, path, status=-9)
    assert h5fast.recover(path).rows == {"x": period * blocks + 100}
    block = (np.arange(period) % 251).astype("u1")
    with h5py.File(path, "a") as file:
        with h5fast.Appender(file["x"]) as appender:
            appender.append(100)
        dataset = h5fast.Dataset(file["x"])
        dataset.resize(len(dataset) + 1, axis=0)
        dataset[-1] = 101
        for i in range(blocks):
            assert np.array_equal(dataset[i * period : (i + 1) * period], block)
    same(next(h5fast.follow(path, "x", start=-102)), range(102))
    assert options or path.stat().st_size > 2**32
    path.unlink()
