"""`recover` on files torn on purpose, and on damage that it must refuse."""

import re

import h5py
import numpy as np
import pytest
from cli.commands import info
from repair.images import PAGE, blocks_of
from support import background, dumped, python, read, same, snapshot
from systems import KILLED

import h5fast
from h5fast._core import checksum

WIDE = np.dtype([(f"a rather long name for field {i}", "i2") for i in range(150)])


def two_flushes(path, column, rows, first, **options):
    """The bytes of a live file when it held `first` of `rows`, and when it held them all."""
    with h5fast.Recorder(path, {"x": column}, threads=0, flush_interval=None, **options) as run:
        images = []
        for batch in (rows[:first], rows[first:]):
            run["x"].extend(batch)
            run.flush()
            images.append(path.read_bytes())
    return images


def torn(before, after, block, size, at):
    """A kill at `at`, in the write of the block at `block`: all that was new is there, and no later change."""
    assert block < at < block + size and at % PAGE == 0
    image = bytearray(after)
    for start, end in [(at, block + size - 4), *blocks_of(before, b"OHDR|EAHD")]:
        image[start : end + 4] = before[start : end + 4]
    assert checksum(image[block : block + size - 4]) != image[block + size - 4 : block + size]
    return image


def last_block(image, signature=b"EADB"):
    return max(match.start() for match in re.finditer(signature, image))


def assert_mended(path, image, column, rows, first):
    path.write_bytes(image)
    with pytest.raises(h5fast.WriterLostError):
        seen = 0
        for batch in h5fast.follow(path, "x"):
            seen += len(batch)
    assert seen == first
    recovery = h5fast.recover(path)
    assert recovery.rows == {"x": first} and "torn" in recovery.repairs[0]
    same(read(path), rows[:first])
    with h5fast.Recorder(path, {"x": column}, "a") as run:
        run["x"].extend(rows[first:])
    same(read(path), rows)


def test_the_checksum_is_lookup3():
    assert checksum(b"") == (0xDEADBEEF).to_bytes(4, "little")
    assert checksum(b"Four score and seven years ago") == (0x17770551).to_bytes(4, "little")


def test_a_torn_data_block(path):
    column, rows = h5fast.Column((), "i8", chunk_rows=1), np.arange(1, 8310)
    before, after = two_flushes(path, column, rows, 8300)
    block = last_block(before)
    assert_mended(path, torn(before, after, block, 22 + 512 * 8, block + PAGE), column, rows, 8300)
    same(dumped(path, "x", "i8"), rows)


@pytest.mark.long
def test_a_torn_page_of_a_data_block(path):
    column, rows = h5fast.Column((), "i8", chunk_rows=1), np.arange(1, 131_200)
    before, after = two_flushes(path, column, rows, 131_100)
    block = last_block(before)
    assert_mended(path, torn(before, after, block + 22, 8196, block + PAGE), column, rows, 131_100)


def test_a_data_block_that_is_allocated_past_the_end_of_the_file(path):
    column, rows = h5fast.Column((), "i8", chunk_rows=1), np.arange(1, 134_000)
    path.write_bytes(two_flushes(path, column, rows, 131_061)[0])
    with h5fast.Recorder(path, {"x": column}, "a") as run:
        run["x"].extend(rows[131_061:])
    same(read(path), rows)


@pytest.mark.parametrize("entry", [100, 271])  # the page boundary runs through entry 271
@pytest.mark.parametrize("options", [{"compression": "gzip"}, {"compression": "gzip", "shuffle": True}])
@pytest.mark.sliced(3)
def test_a_tear_as_a_part_filled_chunk_is_compressed(path, entry, options):
    column, first = h5fast.Column((), "i8", chunk_rows=32, **options), (8180 + entry) * 32 + 5
    rows = np.arange(first + 100)
    before, after = two_flushes(path, column, rows, first)
    block = last_block(before)
    assert_mended(path, torn(before, after, block, 22 + 512 * 15, block + PAGE), column, rows, first)


@pytest.mark.parametrize("first", [0, 70])
def test_a_torn_header(path, first):
    column, rows = h5fast.Column((), WIDE), np.arange(150 * 100, dtype="i2").view(WIDE)
    before, after = two_flushes(path, column, rows, first)
    block = last_block(before, b"OHDR")
    image = bytearray(after)
    size = 12 + int.from_bytes(after[block + 6 : block + 8], "little")
    image[block + PAGE : block + size] = before[block + PAGE : block + size]
    assert_mended(path, image, column, rows, first)


def test_columns_are_cut_to_the_shortest(path):
    streams = {"t": {"a": h5fast.Column((), "i8", compression="gzip", chunk_rows=8), "b": h5fast.Column((), "i8")}}
    with h5fast.Recorder(path, streams) as run:
        images = []
        for rows in (range(5), range(5, 30)):
            run["t"].extend(rows, rows)
            run.flush()
            images.append(path.read_bytes())
    with h5py.File(path) as file:
        header = file.id.links.get_info(b"t/b").u
    path.write_bytes(images[1][:header] + images[0][header : header + 268] + images[1][header + 268 :])
    recovery = h5fast.recover(path)
    assert recovery.rows == {"t/a": 5, "t/b": 5} and "from 30 to 5" in recovery.repairs[0]
    with h5fast.Recorder(path, streams, "a") as run:
        run["t"].extend(range(100, 120), range(20))
    assert read(path, "t/a").tolist() == [*range(5), *range(100, 120)]


@pytest.mark.parametrize("options", ["", "compression='gzip'"])
@pytest.mark.parametrize("userblock", [None, 1024])
def test_a_dead_h5py_swmr_writer(path, options, userblock):
    code = f"""
        file = h5py.File(sys.argv[1], "w", libver="latest", userblock_size={userblock})
        file["notes"] = np.arange(10)
        x = file.create_dataset("x", (0, 6), "i4", maxshape=(None, 6), chunks=(7, 4), {options})
        y = file.create_dataset("y", (0, 0), "i4", maxshape=(None, None), chunks=(7, 4))
        file.swmr_mode = True
        for dataset in (x, y):
            dataset.resize((1000, 6))
            dataset[:] = np.arange(6000).reshape(-1, 6)
            dataset.flush()
        os.kill(os.getpid(), 9)
    """
    python(code, path, status=KILLED)
    with pytest.raises(OSError):
        h5py.File(path)
    assert h5fast.recover(path).rows == {"notes": 10, "x": 1000, "y": 1000}
    with h5py.File(path, "a") as file:
        for name in "xy":
            h5fast.Dataset(file[name]).extend(np.arange(6000, 12_000).reshape(-1, 6))
    for name in "xy":
        same(read(path, name), np.arange(12_000).reshape(-1, 6))


def test_sound_files_are_not_touched(path, tmp_path):
    with h5fast.Recorder(path, {"x": h5fast.Column()}) as run:
        run["x"].extend([1, 2])
    with h5py.File(tmp_path / "old.h5", "w") as file:
        file["x"] = [1, 2]
    for each in (path, tmp_path / "old.h5"):
        before = each.read_bytes(), each.stat().st_mtime_ns
        assert h5fast.recover(each) == h5fast.Recovery({"x": 2}, [])
        assert (each.read_bytes(), each.stat().st_mtime_ns) == before


def flip(image, at):
    return image[:at] + bytes([image[at] ^ 0x10]) + image[at + 1 :]


def nameless(image):
    """The link to 'x' has an empty name, under a checksum that fits."""
    image = bytearray(image)
    at = image.index(b"\x01x" + last_block(image, b"OHDR").to_bytes(8, "little"))
    start, end = next((start, end) for start, end in blocks_of(bytes(image)) if start < at < end)
    image[at + 1] = 0
    image[end : end + 4] = checksum(image[start:end])
    return bytes(image)


def test_other_damage_is_refused_and_left_alone(path):
    _, dead = two_flushes(path, h5fast.Column((), "i8", chunk_rows=1), np.arange(8400), 8300, sync_interval=None)
    closed = path.read_bytes()
    for image, message in [
        (b"\x89HDF", "not an HDF5 file"),
        (b"time,value\n" * 1000, "not an HDF5 file"),
        (flip(dead, 30), "superblock"),
        (flip(dead, last_block(dead) + 100), "no tear explains"),
        (flip(dead, dead.index(b"EADB") + 30), "wrong checksum"),
        (flip(dead, last_block(dead, b"OHDR") + 20), "header of 'x'"),
        (flip(closed, last_block(closed) + 4000), "wrong checksum"),
        (dead[: len(dead) // 2], "ends before"),
        (closed[:-100], "truncated"),
        (nameless(dead), "left as it is"),
    ]:
        path.write_bytes(image)
        for attempt in (
            h5fast.recover,
            lambda path: h5fast.Recorder(path, {"x": h5fast.Column((), "i8")}, "a"),
        ):
            with pytest.raises(OSError, match=message) as caught:
                attempt(path)
            assert caught.value.filename == str(path)
            assert snapshot(path.parent) == {path.name: image}
    path.unlink()
    with pytest.raises(FileNotFoundError):
        h5fast.recover(path)


def test_a_file_that_h5py_has_open_is_busy(path):
    with background("file = h5py.File(sys.argv[1], 'w', libver='latest'); print(flush=True); input()", path):
        before = path.read_bytes()
        with pytest.raises(h5fast.FileBusyError):
            h5fast.recover(path)
        assert path.read_bytes() == before


@pytest.mark.parametrize("writer", ["h5py", "Appender"])
@pytest.mark.parametrize("options", [{"shuffle": True}, {"compression": "gzip"}, {"fletcher32": True}], ids=str)
def test_any_program_can_append_to_a_recovered_column(path, options, writer):
    """Shuffle keeps the size of a chunk, and HDF5 records that one is now filtered only if that changes."""
    path.write_bytes(two_flushes(path, h5fast.Column((), "i8", chunk_rows=256, **options), np.arange(300), 280)[1])
    h5fast.recover(path)
    with h5py.File(path, "r+") as file:
        if writer == "h5py":
            file["x"].resize((310,))
            file["x"][300:] = range(300, 310)
        else:
            with h5fast.Appender(file["x"]) as appender:
                appender.extend(range(300, 310))
    same(read(path), range(310))


@pytest.mark.parametrize(("strategy", "compression"), [("fsm", None), ("page", "gzip"), ("page", None)])
def test_a_kill_in_a_file_that_keeps_its_free_space(path, strategy, compression):
    with h5py.File(path, "w", libver="v110", fs_strategy=strategy, fs_persist=True) as file:
        file["gone"] = np.zeros(20_000)
        file.create_dataset("x", data=np.arange(100), maxshape=(None,), chunks=(64,), compression=compression)
        file["kept"] = np.arange(1000)
        del file["gone"]
    streams = {"x": h5fast.Column((), "i8", compression=compression)}
    for start in (100, 2000):
        with h5fast.Recorder(path, streams, "a") as run:
            run["x"].extend(range(start, start + 1900))
            run.flush()
            dead = path.read_bytes()
        path.write_bytes(dead)
    h5fast.recover(path)
    with h5py.File(path, "r+") as file:
        file["more"] = np.ones(30_000)
    same(read(path), range(3900))
    same(read(path, "kept"), range(1000))


@pytest.mark.parametrize("state", ["killed", "corrupt index", "too few rows"])
def test_the_parts_of_a_stitched_master_are_mended_or_named(path, tmp_path, state):
    first, second = tmp_path / "a.h5", tmp_path / "b.h5"
    column = h5fast.Column((), "i8", chunk_rows=64)
    two_flushes(first, column, np.arange(1000), 1)
    short, dead = two_flushes(second, column, np.arange(1000, 2000), 500)
    h5fast.stitch(path, [first, second])
    closed = second.read_bytes()
    second.write_bytes({"killed": dead, "too few rows": short}.get(state) or flip(closed, last_block(closed) + 20))
    before = snapshot(tmp_path)
    if state == "killed":
        assert h5fast.recover(path).rows == {"x": 2000}
        same(read(path), range(2000))
    else:
        with pytest.raises(OSError, match=r"b\.h5"):
            h5fast.recover(path)
        assert snapshot(tmp_path) == before


@pytest.mark.parametrize("damage", [b"FADB", b"GCOL", b"BTHD", "unequal columns"], ids=str)
def test_damage_to_a_closed_run_is_refused(path, damage):
    def setup(file):
        file.create_dataset("dark", data=np.ones((100, 64)), chunks=(10, 64))
        file["dark"].attrs.update({f"note {n}": "text" for n in range(20)})

    with h5fast.Recorder(path, {"t": {"a": h5fast.Column(), "b": h5fast.Column()}}, setup=setup) as run:
        run["t"].extend(range(100), range(100))
    if isinstance(damage, bytes):
        image = path.read_bytes()
        path.write_bytes(flip(image, image.index(damage) + (1 if damage == b"GCOL" else 20)))
    else:
        with h5py.File(path, "r+") as file:
            file["t/b"].resize((99,))
    before = path.read_bytes()
    with pytest.raises(OSError, match="left as it is"):
        h5fast.recover(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("options", [{"compression": "gzip"}, {"shuffle": True}], ids=["gzip", "shuffle"])
@pytest.mark.parametrize("first", [78, 206])
def test_a_kill_between_two_blocks_of_the_index(path, options, first):
    """The last chunk of one block has been filled, and so moved, but nothing leads to the next block yet."""
    column, rows = h5fast.Column((), "i8", chunk_rows=4, **options), np.arange(1, 300)
    before, after = two_flushes(path, column, rows, first)
    image = bytearray(after)
    for start, end in blocks_of(before, b"OHDR|EAHD|EAIB"):
        image[start : end + 4] = before[start : end + 4]
    path.write_bytes(image)
    assert h5fast.recover(path).rows == {"x": first}
    with h5fast.Recorder(path, {"x": column}, "a") as run:
        run["x"].extend(rows[first:])
    same(read(path), rows)


def test_a_file_that_commits_is_busy_while_it_lives_and_sound_once_it_is_killed(path):
    code = """
        file = h5fast.File(sys.argv[1], "w", flush_interval=None)
        file.create_dataset("x", data=np.arange(5), maxshape=(None,))
        file.flush()
        file["x"].append(5)
        print(flush=True), input()
    """
    with background(code, path):
        with pytest.raises(h5fast.FileBusyError):
            h5fast.recover(path)
        live = info(path)
        assert h5fast.follow(path, "x").poll().tolist() == [*range(5)]
    assert (live["state"], live["datasets"]["x"]["rows"], info(path)["state"]) == ("live", 5, "closed")
    assert h5fast.recover(path) == h5fast.Recovery({"x": 5}, [])
    assert [rows.tolist() for rows in h5fast.follow(path, "x", timeout=10)] == [[*range(5)]]
