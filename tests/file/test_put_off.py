"""Rows are really put off, and every way of looking finds them all the same."""

import errno
import gc
import os
import signal
import threading
import time

import h5py
import numpy as np
import pytest
from file.behind_the_lock import is_put_off, stored_numbers
from h5py import h5d, h5s
from support import eventually, frames, python, read, same
from systems import FORK, PROC

import h5fast
from h5fast._h5py import phil

COUNT = 301  # enough to be put off, and no whole number of blocks
ROWS = np.arange(5 * COUNT, dtype="i4").reshape(-1, 5)


@pytest.fixture
def file(path):
    with h5fast.File(path, "w", libver="latest", flush_interval=None) as file:
        yield file


def growing(file, name="x", **options):
    return file.create_dataset(name, (0, 5), "i4", maxshape=(None, 5), chunks=(64, 5), **options)


def fill(dataset):
    for row in ROWS:
        dataset.resize(len(dataset) + 1, axis=0)
        dataset[-1] = row
    assert is_put_off(dataset)


def by_id(low):
    values = np.empty(low.shape, "i4")
    low.read(h5s.ALL, h5s.ALL, values)
    return values


def through_a_view(file):
    layout = h5py.VirtualLayout(ROWS.shape, "i4")
    layout[:] = h5py.VirtualSource(".", "x", ROWS.shape)[:COUNT]
    view = file.create_virtual_dataset("view", layout)
    return lambda: view[()]


def through_another_file(file):
    other = h5fast.File(f"{file.filename}.link", "w", libver="latest")
    other["x"] = h5py.ExternalLink(file.filename, "x")
    return lambda: other["x"][()]


def on_a_thread(file):
    def look():
        thread = threading.Thread(target=lambda: found.append(file["x"][()]))
        thread.start()
        thread.join()
        return found[0]

    found = []
    return look


def as_a_copy(file):
    return lambda: file.copy("x", "y") or file["y"][()]


LOOKS = {
    "a kept id": lambda file: lambda low=file["x"].id: by_id(low),
    "a new id": lambda file: lambda: by_id(h5d.open(file.id, b"x")),
    "a kept plain dataset": lambda file: lambda kept=h5py.File(file.filename, "r+")["x"]: kept[()],  # noqa: B008
    "a new handle": lambda file: lambda: read(file.filename),
    "a reference": lambda file: lambda reference=file["x"].ref: file[reference][()],
    "a virtual dataset": through_a_view,
    "an external link": through_another_file,
    "a thread": on_a_thread,
    "a copy": as_a_copy,
}


@pytest.mark.parametrize("options", [{}, {"compression": "gzip", "shuffle": True}], ids=["raw", "gzip"])
@pytest.mark.parametrize("way", LOOKS)
def test_every_look_sees_every_row(file, way, options):
    dataset = growing(file, **options)
    look = LOOKS[way](file)
    fill(dataset)
    same(look(), ROWS)


def test_a_chunk_is_read_and_written_after_the_rows_before_it(file):
    dataset = growing(file)
    low = dataset.id
    fill(dataset)
    assert low.read_direct_chunk((256, 0))[1][: 45 * 20] == ROWS[256:].tobytes()
    fill(dataset)
    low.write_direct_chunk((576, 0), bytes(64 * 20))
    same(dataset[570:580], [*ROWS[269:275], *[[0] * 5] * 4])


def test_objects_of_one_dataset_take_turns_whichever_way_they_came(file):
    file["hard"] = growing(file)
    file["soft"] = h5py.SoftLink("x")
    with h5fast.File(file.filename, "r+", flush_interval=None) as second:
        objects = [file["x"], file["hard"], file["soft"], second["x"]]
        for n, row in enumerate(ROWS):
            objects[n % 4].resize(len(objects[n % 3]) + 1, axis=0)
            objects[n // 2 % 4][-1] = row
        assert is_put_off(objects[0])
        objects[0].id.close()
        fill(objects[3])
    same(objects[1], [*ROWS, *ROWS])


def test_a_change_through_another_handle_is_not_undone(file):
    dataset = growing(file)
    other = h5py.Dataset(dataset.id)
    fill(dataset)
    other.resize(10, axis=0)
    assert len(dataset) == 10
    with pytest.raises(IndexError):
        dataset[COUNT] = 1
    same(dataset, ROWS[:10])


def test_nothing_is_put_off_inside_a_call_of_h5py(file):
    dataset = growing(file)
    fill(dataset)
    with phil:
        for row in ROWS:
            dataset.append(row)
            assert not is_put_off(dataset)


def test_nothing_is_put_off_in_swmr_mode_or_around_a_plain_dataset(file, tmp_path):
    dataset = growing(file)
    fill(dataset)
    file.swmr_mode = True
    with h5py.File(tmp_path / "plain.h5", "w") as plain:
        for each in (dataset, h5fast.Dataset(growing(plain))):
            for row in ROWS:
                each.append(row)
            assert not is_put_off(each)


LOOPS = {
    "by name": lambda file, n: (file["g"]["x"].resize((n + 1, 5)), file["g/x"].__setitem__(n, ROWS[n].tolist())),
    "append": lambda file, n: file["g/x"].append(ROWS[n]),
    "extend": lambda file, n: file["g/x"].extend(ROWS[n : n + 1]),
    "write_direct": lambda file, n: (file["g/x"].resize(n + 1, 0), file["g/x"].write_direct(ROWS, n, np.s_[n, :])),
    "with attributes": lambda file, n: (file["g/x"].append(ROWS[n]), file.attrs.__setitem__("n", file["g/x"].size)),
}


@pytest.mark.parametrize("loop", LOOPS)
def test_other_loops_are_put_off_too(file, loop):
    growing(file, "g/x")
    for n in range(COUNT):
        LOOPS[loop](file, n)
    assert is_put_off(file["g/x"])
    same(file["g/x"], ROWS)


@pytest.mark.parametrize("chunks", [None, (64, 5)])
def test_rows_of_a_preallocated_dataset_are_put_off_by_name(file, chunks):
    kept = file.create_dataset("x", ROWS.shape, "i4", chunks=chunks)
    for n, row in enumerate(ROWS):
        file["x"][n] = row
    assert not stored_numbers(kept, ROWS.shape)[-1].any()
    same(kept, ROWS)


def test_a_row_is_copied_and_text_is_checked_at_the_statement(file):
    arrays, log = (
        file.create_dataset(name, (0,), dtype, maxshape=(None,))
        for name, dtype in [("arrays", h5py.vlen_dtype("i4")), ("log", h5py.string_dtype())]
    )
    reused = np.zeros(3, "i4")
    for n in range(COUNT):
        reused[:] = n
        for dataset, value in [(arrays, reused[: n % 4]), (log, f"é{n}")]:
            dataset.resize((n + 1,))
            dataset[n] = value
    assert is_put_off(arrays) and is_put_off(log)
    log.resize((COUNT + 1,))
    with pytest.raises(ValueError, match="NULL"):
        log[COUNT] = "a\0b"
    assert [row.tolist() for row in arrays] == [[n] * (n % 4) for n in range(COUNT)]
    assert log.asstr()[()].tolist() == [f"é{n}" for n in range(COUNT)] + [""]


def test_a_double_just_past_the_largest_float_is_stored_as_hdf5_would(file):
    plain, fast = (
        h5py.Dataset(file.create_dataset("a", (COUNT, 2), "f4").id),
        file.create_dataset("b", (COUNT, 2), "f4"),
    )
    for dataset in (plain, fast):
        for n in range(COUNT):
            dataset[n] = np.array([n, 3.4028235e38 * (n > 290)])
    same(fast, plain)


@pytest.mark.parametrize("compression", ["gzip", "lzf"])
def test_compressed_frames_overwrite_chunks_that_were_stored_unfiltered(file, compression):
    noise, smooth = np.random.default_rng(0).integers(0, 2**16, (6, 128, 128), "u2"), frames(6, (128, 128)) // 64
    dataset = file.create_dataset("x", noise.shape, "u2", chunks=(1, 128, 128), compression=compression)
    for values in (noise, smooth, noise):
        for n, frame in enumerate(values):
            dataset[n] = frame
        same(dataset[-1], values[-1])
        same(dataset, values)


def test_an_object_from_a_lookup_is_never_shared_or_second_hand(file):
    growing(file)
    fill(file["x"])
    first, second = file["x"], file["x"]
    assert first is not second
    first.note = second.note = 1
    del first, second
    assert not hasattr(file["x"], "note")


def test_finalizers_and_signal_handlers_that_look_see_every_row_so_far(file):
    dataset = file.create_dataset("x", (0, 4096), "i4", maxshape=(None, 4096), chunks=(1, 4096), compression="gzip")
    plain, done, wrong = h5py.Dataset(dataset.id), 0, []

    def look(*_):
        if (rows := done) and (len(plain) < rows or plain[rows - 1, 0] != rows):
            wrong.append(rows)

    thresholds, previous = gc.get_threshold(), signal.signal(signal.SIGINT, look)
    gc.callbacks.append(look)
    try:
        for n in range(400):
            gc.set_threshold(n % 9 + 1)
            dataset.resize(n + 1, axis=0)
            dataset[n] = np.full(4096, n + 1, "i4")
            done = n + 1
            if n % 50 == 0:
                signal.raise_signal(signal.SIGINT)
    finally:
        gc.callbacks.remove(look)
        gc.set_threshold(*thresholds)
        signal.signal(signal.SIGINT, previous)
    assert not wrong
    same(dataset[:, -1], np.arange(1, 401))


def test_threads_append_while_another_reads(file):
    dataset, stop, wrong = growing(file), threading.Event(), []
    plain = h5py.Dataset(dataset.id)

    def write(number):
        for n in range(20_000):
            dataset.append([number, n, 0, 0, 1])

    def watch():
        while not stop.wait(0.001):
            wrong.extend(row for row in plain[-3:] if not row[-1])

    threads = [threading.Thread(target=watch), *(threading.Thread(target=write, args=(n,)) for n in range(3))]
    for thread in threads:
        thread.start()
    for thread in threads[1:]:
        thread.join()
    stop.set()
    threads[0].join()
    rows = dataset[()]
    assert not wrong
    for number in range(3):
        same(rows[rows[:, 0] == number, 1], np.arange(20_000))


@FORK
@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_forked_child_sees_every_row(file):
    dataset = growing(file)
    fill(dataset)
    if (child := os.fork()) == 0:
        os._exit(is_put_off(dataset) or not np.array_equal(dataset[-40:], ROWS[-40:]))
    assert os.waitpid(child, 0)[1] == 0
    same(dataset, ROWS)


@pytest.mark.parametrize("ending", ["pass", "raise SystemExit", "del dataset; os._exit(0)"])
def test_rows_are_kept_with_no_close(path, ending):
    code = f"""
        import os
        dataset = h5fast.File(sys.argv[1], "w").create_dataset(
            "x", (0, 999), "i4", maxshape=(None, 999), chunks=(16, 999), compression="gzip"
        )
        for n in range(1001):
            dataset.append([n] * 999)
        {ending}
    """
    python(code, path, fresh=True)
    same(read(path)[:, -1], np.arange(1001))


@PROC
@pytest.mark.parametrize("way", ["file[str(n)]", "kept[n]"])
@pytest.mark.long
def test_memory_is_bounded_for_the_whole_file(path, way):
    code = f"""
        import resource
        count = 700
        with h5fast.File(sys.argv[1], "w", flush_interval=None, rdcc_nbytes=0) as file:
            kept = [file.create_dataset(str(n), (0, 1024), "u1", maxshape=(None, 1024), chunks=(256, 1024),
                                        compression="lzf") for n in range(count)]
            before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            for n in range(count):
                for _ in range(3):
                    {way}.extend(np.ones((256, 1024), "u1"))
            print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
    """
    assert int(python(code, path, fresh=True).stdout) < 200 * 1024
    assert read(path, "699").shape == (768, 1024)


def committed(path):
    """The rows of the last commit, from a copy of the file such as a kill would leave."""
    with phil:
        path.with_name("copy.h5").write_bytes(path.read_bytes())
    with h5fast.File(path.with_name("copy.h5")) as copy:
        return copy["x"][()] if "x" in copy else []


@pytest.mark.parametrize("way", ["kept", "by name"])
def test_the_timer_commits_just_after_the_assignment_that_a_resize_awaits(path, way):
    with h5fast.File(path, "w", flush_interval=0.4) as file:
        kept = [growing(file)][: way == "kept"]
        (kept[0] if kept else file["x"]).resize(1, axis=0)
        time.sleep(0.6)
        assert not len(committed(path))
        (kept[0] if kept else file["x"])[0] = ROWS[1]
        same(committed(path), ROWS[1:2])


def test_the_timer_commits_rows_that_are_put_off_and_waits_only_once_for_an_assignment(path):
    with h5fast.File(path, "w", flush_interval=0.05) as file:
        dataset = growing(file)
        for row in ROWS:
            dataset.append(row)
        dataset.resize(COUNT + 1, axis=0)
        time.sleep(0.3)
        eventually(lambda: len(committed(path)) == COUNT + 1)
        same(committed(path), [*ROWS, [0] * 5])


def test_rows_that_hdf5_refuses_later_make_flush_and_close_raise(path):
    with h5py.File(path, "w") as file:
        growing(file, compression="gzip").resize(64 * 6, axis=0)
        file["x"].id.write_direct_chunk((256, 0), b"not deflate")
    file = h5fast.File(path, "r+", flush_interval=None)
    dataset = file["x"]
    for n, row in enumerate(ROWS):
        dataset[n] = row
    for call in (file.flush, file.close):
        with pytest.raises(OSError, match="may be gone"):
            call()
    file.close(discard=True)


def test_a_full_disk_stops_a_loop_and_loses_no_row(path, size_limit):
    row = np.ones(1000, "i4")
    with h5fast.File(path, "w") as file:
        dataset = file.create_dataset("x", (0, 1000), "i4", maxshape=(None, 1000), chunks=(16, 1000))
        size_limit(2**21)
        with pytest.raises(OSError) as caught:
            for count in range(10_000):
                dataset.append(row * count)
        size_limit(None)
        assert caught.value.errno == errno.EFBIG and 300 < count < 3000
    same(read(path)[:, -1], np.arange(count))
