"""`read`: any row of any kind of column, from a run in any state and in any arrangement of files."""

import multiprocessing
import os
import pickle
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pytest
from repair.images import JOURNAL_MARK
from support import ROOT, background, python, same
from writers import BY_HAND, LIVE, ROLLING, X, record

import h5fast
from h5fast import Column, Recorder, follow, read
from h5fast._format.superblock import find_superblock
from h5fast._read.reader import Reader

QUICK = {**BY_HAND, "sync_interval": None}
TABLE = {
    "n": Column((), ">i8", chunk_rows=3),
    "image": Column((5, 30), "u1", chunk_rows=2),
    "packed": Column(2, "f4", compression="gzip", shuffle=True, chunk_rows=8),
    "level": Column((), "i2", missing=-1),
    "record": Column((), [("a", "u1"), ("b", ">f4")]),
    "time": Column((), "M8[ms]"),
    "hits": Column((None, 2), ">i4", index="ends", chunk_rows=4),
    "when": Column((None,), "M8[s]", index="ends", compression="lzf"),
    "note": Column((), str),
    "blob": Column((), bytes, compression="gzip"),
}


def table_row(i):
    return {
        "n": np.int64(i),
        "image": np.full((5, 30), i % 256, "u1"),
        "packed": np.array([i, -i], "f4"),
        "level": np.int16(i if i % 5 else -1),
        "record": np.array((i % 256, i), TABLE["record"].dtype)[()],
        "time": np.datetime64(1000 * i, "ms"),
        "hits": np.full((i % 4, 2), i, ">i4"),
        "when": np.arange(i, i + i % 4).astype("M8[s]"),
        "note": f"é\0{i}" * (i % 3),
        "blob": bytes([i % 256, 0]) * (i % 2),
    }


def write_table(path, numbers, mode="x", **options):
    with Recorder(path, {"t": TABLE}, mode, **QUICK, **options) as run:
        for i in numbers:
            run["t"].append(**table_row(i))
    return path


def plain(row):
    return {
        key: (type(value), np.shape(value), getattr(value, "tolist", lambda v=value: v)()) for key, value in row.items()
    }


def check_batch(batch, numbers):
    found = [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)]
    assert [plain(row) for row in found] == [plain(table_row(i)) for i in numbers]
    assert (batch["image"].shape[1:], batch["time"].dtype, batch["note"].dtype) == ((5, 30), "M8[ms]", object)


def check_table(rows, numbers):
    """Enough reads that chunks come to be read without HDF5, so both ways are checked."""
    numbers, dice = np.array(numbers), np.random.default_rng(0)
    assert (len(rows), rows.columns) == (len(numbers), list(TABLE))
    for row in [0, -1, np.uint8(1), np.array(2), *dice.integers(-len(rows), len(rows), 20).tolist()]:
        assert plain(rows[row]) == plain(table_row(int(numbers[row])))
    shuffled, mask = dice.integers(-len(rows), len(rows), 40), dice.random(len(rows)) < 0.2
    for index in [
        *np.s_[:, 3:-2, 5:5, 9:2, -4:999, ::-7],
        [],
        [5, 2, 5],
        range(3),
        shuffled,
        mask,
        shuffled.astype(">i2"),
    ]:
        check_batch(rows[index], numbers[index].tolist())


@ROLLING
def test_a_closed_run_that_was_resumed(path, rolling):
    write_table(path, range(100), **rolling)
    write_table(path, range(100, 160), "a", **rolling)
    with read(path, "t") as rows:
        check_table(rows, range(160))
        assert rows.first == 0
    with read(str(path), "/t", columns=["note", "n"]) as rows, read(path, "t/note") as notes:
        assert (rows.columns, rows[71], notes.columns) == (["note", "n"], {"note": "é\x0071" * 2, "n": 71}, None)
        assert list(notes) == notes[:].tolist() == [table_row(i)["note"] for i in range(160)]


@ROLLING
def test_a_live_run_is_a_snapshot(path, rolling):
    with Recorder(path, {"t": TABLE}, **QUICK, **rolling) as run:
        with read(path, "t") as empty:
            check_batch(empty[:], [])
        for i in range(200):
            run["t"].append(**table_row(i))
            if i == 84:
                run.flush()
                rows, untouched = read(path, "t"), read(path, "t")
                check_table(rows, range(85))
        run["t"].close()
        with run.edit() as file:
            file.move("t", "renamed")
        check_table(rows, range(85))
    with rows, untouched, pickle.loads(pickle.dumps(rows)) as copy, read(path, "renamed") as later:
        for each in (rows, untouched, copy):
            check_table(each, range(85))
        check_table(later, range(200))


@ROLLING
def test_a_killed_run_is_read_unchanged_and_also_once_it_is_resumed(path, rolling):
    with background(LIVE, path, rolling):
        pass
    before = path.read_bytes()
    with read(path, "x") as rows:
        assert (list(rows), path.read_bytes()) == ([*range(100)], before)
        record(path, range(100, 300), "a", **rolling)
        assert list(rows) == rows[:].tolist() == [*range(100)]


def test_a_part_alone(path):
    write_table(path, range(50), rows_per_file=20)
    with read(path.with_name("run_000001.h5"), "t") as rows:
        check_table(rows, range(20, 40))
        assert (rows.first, rows.between("n", 25, 30).first) == (20, 25)


def test_the_manuals_recipe_for_a_ragged_row(path):
    write_table(path, range(50), rows_per_file=20, keep_files=2)
    manual, names = (ROOT / "docs/reading.md").read_text("utf-8"), {}
    exec(re.search(r"def row.*?\n\n", manual, re.DOTALL)[0], names)
    for each in (path, path.with_name("run_000001.h5")):
        with h5py.File(each) as file:
            found = [names["row"](file, "t/note", i).tobytes().decode() for i in range(20)]
        assert found == [table_row(i)["note"] for i in range(20, 40)]


def test_parts_that_were_removed_or_moved_away(path, tmp_path):
    write_table(path, range(110), rows_per_file=20, keep_files=4)
    with read(path, "t") as rows:
        check_table(rows, range(40, 110))
        assert rows.first == 40
    os.rename(tmp_path / "run_000003.h5", tmp_path / "away")
    with read(path, "t") as rows:
        check_batch(rows[[69, 0, 19, 40]], [109, 40, 59, 80])
        check_batch(rows[25:25], [])
        for index in (20, slice(None), [0, 39]):
            with pytest.raises(FileNotFoundError, match=r"run_000003\.h5"):
                rows[index]
        write_table(tmp_path / "run_000003.h5", range(20))
        with pytest.raises(FileNotFoundError, match=r"run_000003\.h5"):
            rows[20]
        os.replace(tmp_path / "away", tmp_path / "run_000003.h5")
        assert rows[20]["n"] == 60


def test_a_master_with_a_column_of_its_own(path):
    with Recorder(path, {"t": {"a": Column((), "i8"), "b": Column((), "i8")}}, rows_per_file=4, **QUICK) as run:
        run["t"].extend(a=range(10), b=range(10))
    with h5py.File(path, "r+") as file:
        del file["t/b"]
        file["t/b"] = -np.arange(10)
    with read(path, "t") as rows:
        assert (rows[9], rows[[7, 1]]["a"].tolist()) == ({"a": 9, "b": -9}, [7, 1])


def test_such_a_column_is_refused_once_it_does_not_line_up(path):
    streams = {"t": {"a": Column((), "i8"), "b": Column((), "i8")}}
    with Recorder(path, streams, rows_per_file=4, keep_files=2, **QUICK) as run:
        run["t"].extend(a=range(10), b=range(10))
    with h5py.File(path, "r+") as file:
        del file["t/b"]
        file["t/b"] = np.arange(10)
    with pytest.raises(ValueError, match=r"t/b.*no longer line up"):
        read(path, "t")


@pytest.mark.parametrize("interleave", [0, 1, 4])
def test_a_stitched_master(path, tmp_path, interleave):
    owners = np.arange(62) // (interleave or 21) % 3
    (tmp_path / "é%").mkdir()
    parts = [tmp_path / f"é%/{n}.h5" for n in range(3)]
    for n, part in enumerate(parts):
        write_table(part, np.flatnonzero(owners == n).tolist(), rows_per_file=8 if n == 1 else None)
    h5fast.stitch(path, parts, interleave=interleave)
    with read(path, "t") as rows:
        check_table(rows, range(62))
        check_batch(rows.between("n", 10, 50)[:], range(10, 50))
    (batch,) = follow(path, "t", start=5)
    check_batch(batch, range(5, 62))
    parts[2].unlink()
    last = int(np.flatnonzero(owners == 2)[-1])
    with read(path, "t") as rows:
        assert rows[0]["n"] == 0
        with pytest.raises(FileNotFoundError, match=r"2\.h5"):
            rows[last]
        write_table(parts[2], range(30))
        with pytest.raises(OSError, match="no longer has the rows"):
            rows[last]


def test_a_stitched_master_of_other_writers(path, tmp_path):
    for n in range(2):
        with h5py.File(tmp_path / f"{n}.h5", "w") as file:
            file.create_dataset("g/a", data=[2 * n, 2 * n + 1], maxshape=(None,))
            file.create_dataset("g/b", data=[f"{n}", "x"], dtype=h5py.string_dtype(), maxshape=(None,))
            file["g/gain"] = [1.0]
    h5fast.stitch(path, [tmp_path / "0.h5", tmp_path / "1.h5"])
    with read(path, "g") as rows:
        assert list(rows)[1:3] == [{"a": 1, "b": b"x"}, {"a": 2, "b": b"1"}]


def test_many_parts_need_few_open_files(path, tmp_path):
    pytest.importorskip("resource")
    record(path, range(140), rows_per_file=2, **QUICK)
    h5fast.stitch(tmp_path / "all.h5", sorted(tmp_path.glob("run_*")))
    code = """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        for name in sys.argv[1:]:
            with h5fast.read(name, "x") as rows:
                assert rows[:].tolist() == rows[::-1].tolist()[::-1] == list(range(140))
                print(rows[-1], *rows.between(None, 31, 34))
    """
    assert python(code, path, tmp_path / "all.h5").stdout == "139 31 32 33\n" * 2


@pytest.mark.filterwarnings("ignore:.*filter extracted tar")
@pytest.mark.parametrize("version", [1, 2])
def test_older_formats(tmp_path, version):
    shutil.unpack_archive(Path(__file__).parents[1] / f"format/format-{version}.tar.xz", tmp_path)
    for state in ("closed", "killed", "rolled", "rolled and killed"):
        with read(tmp_path / state / "run.h5", "t") as rows:
            same(rows[::-1]["a"], np.arange(100).reshape(50, 2)[::-1])
            same(rows.between("b", 15, 45)[:]["b"], range(15, 45))
        if version == 2:
            with read(tmp_path / state / "run.h5", "e") as rows:
                assert rows[[49, 21]]["note"].tolist() == ["é49", "é21"] and rows[43]["hits"].tolist() == [43] * 3
    if version == 2:
        parts = [part for part in sorted(tmp_path.glob("rolled/run_*")) if part.name != "run_000000.h5"]
        notes = [note for part in parts for note in read(part, "e/note")]
        assert len(notes) >= 30 and notes == [f"é{n}" for n in range(50 - len(notes), 50)]


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("userblock", [0, 512])
def test_the_datasets_of_other_writers_read_as_in_h5py(path, libver, userblock):
    values, growing = np.arange(3000).reshape(500, 6), {"maxshape": (None, 6)}
    with h5py.File(path, "w", libver=libver, userblock_size=userblock) as file:
        file["contiguous"], file["flags"], file["fixed text"] = values, values % 3 == 0, values.astype("S5")
        file["complex"], file["no width"] = values * 1j, np.zeros((500, 0))
        file.create_dataset("text", data=values.astype("S5").astype(object), dtype=h5py.string_dtype())
        file.create_dataset("rows", data=values.astype(">f2"), chunks=(1, 6), **growing)
        file.create_dataset("tiles", data=values, chunks=(7, 4), **growing)
        file.create_dataset("wide limit", data=values, chunks=(7, 6), maxshape=(None, 12))
        file.create_dataset("other axis", data=values, chunks=(7, 6), maxshape=(500, None))
        file.create_dataset("holes", (500, 6), "i4", chunks=(3, 6), fillvalue=7, **growing)[100:200] = 1
        file.create_dataset("never written", (500, 6), "i4", fillvalue=7)
        file.create_dataset("arrays", (500,), np.dtype(("i4", 6)))[...] = values
    order = np.random.default_rng(0).permutation(500)
    with h5py.File(path) as file:
        for name, dataset in file.items():
            with read(path, name) as rows:
                same(rows[order], dataset[()][order])
                same(np.array([rows[row] for row in order[:50]]), dataset[()][order[:50]])
                same(rows[1:], dataset[1:])
                assert rows[:0].dtype == dataset[()].dtype


def test_an_index_of_chunks_with_pages(path):
    record(path, np.arange(140_000), streams={"x": Column((), "i4", chunk_rows=1)}, **QUICK)
    with read(path, "x") as rows:
        assert [rows[row] for row in range(0, 140_000, 499)] == [*range(0, 140_000, 499)]


@pytest.mark.parametrize("start", [0, 3, 250, 131_000])
def test_a_long_slice_spans_the_levels_and_the_holes_of_an_index(path, start):
    expected = np.full(140_000, -1, "i4")
    with h5py.File(path, "w", libver="latest") as file:
        dataset = file.create_dataset("x", expected.shape, "i4", chunks=(1,), maxshape=(None,), fillvalue=-1)
        for low, high in [(135_000, 139_000), (0, 600), (5000, 5001), (130_000, 132_000)]:
            dataset[low:high] = expected[low:high] = np.arange(low, high)
    with read(path, "x") as rows:
        same(rows[start:], expected[start:])
        same(rows[:700], expected[:700])


def test_a_virtual_dataset_of_another_writer_and_a_file_that_h5py_is_writing(path):
    with h5py.File(path, "w", libver="latest") as file:
        layout = h5py.VirtualLayout((3,), "i4")
        layout[:] = h5py.VirtualSource("other.h5", "x", (3,))
        file.create_virtual_dataset("view", layout)
    with pytest.raises(ValueError, match="'view' is virtual"):
        read(path, "view")
    code = "file = h5py.File(sys.argv[1], 'r+'); print(flush=True); input()"
    with background(code, path), pytest.raises(h5fast.FileBusyError):
        read(path, "view")


FILE_WRITER = """
    with h5fast.File(sys.argv[1], "w", flush_interval=None, libver=sys.argv[2]) as file:
        both = [file.create_dataset(name, (64, 300), "i8", chunks=(1, 300), maxshape=(None, 300)) for name in "ab"]
        for turn in range(1, 10**9):
            for dataset in both:
                dataset[...] = turn
            file.flush()
            if turn == 1:
                print(flush=True)
                start = time.monotonic()
            if turn % 10 == 0 and time.monotonic() > start + 3:  # a slow reader, as under Wine, would never finish
                time.sleep(0.2)
"""


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.sliced(2)
def test_a_live_or_killed_file_shows_one_commit(path, libver):
    def turn_of(batch):
        (turn,) = np.unique(list(batch.values()))
        return turn

    with background(FILE_WRITER, path, libver), read(path, "/") as held:
        turns = set()
        while len(turns) < 20:
            with read(path, "/") as rows:
                turns |= {turn_of(rows[::-1]), turn_of(rows[:]), turn_of(held[::-1]), turn_of(held[5])}
    with read(path, "/") as rows:
        assert turn_of(rows[:]) >= max(turns) and min(turns) > 0


def test_a_commit_that_begins_as_a_view_is_opened_is_not_taken_for_damage(path, monkeypatch):
    def mark_first(overlay):
        with open(path, "r+b") as raw:
            raw.seek(8), raw.write(JOURNAL_MARK)
        return find_superblock(overlay)

    with h5py.File(path, "w") as file:
        file["x"] = [1]
    monkeypatch.setattr("h5fast._read.reader.find_superblock", mark_first)
    with Reader(str(path)) as reader, pytest.raises(BlockingIOError), reader.view():
        pass


def test_a_file_that_changes_after_it_was_opened(path, tmp_path):
    with h5py.File(path, "w") as file:
        file["x"] = np.arange(100)
    with read(path, "x") as rows:
        assert list(rows) == [*range(100)]
        with h5py.File(path, "w") as file:
            file["other"], file["x"] = np.zeros(500), np.arange(100) + 1
        assert rows[5] == 6
        with h5py.File(path, "w") as file:
            file["x"] = np.arange(3)
        with pytest.raises(OSError, match="lacks rows"):
            rows[50]


@ROLLING
def test_another_run_is_not_taken_for_the_one_that_was_read(path, rolling):
    record(path, range(100), **rolling)
    with read(path, "x") as rows:
        pickled = pickle.dumps(rows)
    record(path, range(100, 200), "w", **rolling)
    with pickle.loads(pickled) as rows, pytest.raises(OSError, match=r"replaced|lacks"):
        rows[0]


@ROLLING
def test_threads_and_forks_share_rows(path, rolling):
    record(path, range(300), **rolling)
    with read(path, "x") as rows, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(rows.__getitem__, range(300))) == [*range(300)]
        if "fork" in multiprocessing.get_all_start_methods():
            code = """
                import os
                rows = h5fast.read(sys.argv[1], "x")
                rows[0], rows[-1]
                child = os.fork()
                assert list(rows) == list(range(300))
                print(os.waitpid(child, 0)[1]) if child else sys.exit()
            """
            assert python(code, path, fresh=True).stdout == "0\n"


def test_closing(path):
    record(path, range(10))
    with read(path, "x") as rows:
        with rows.between(None, 2, 4) as some:
            pass
        others = rows.between("x", 5)
        assert rows[0] == 0
    assert (len(rows), others[0]) == (10, 5)
    for use in (lambda: rows[0], lambda: some[:], lambda: rows.between(None), lambda: pickle.dumps(rows)):
        with pytest.raises(ValueError, match="closed"):
            use()


def test_mistakes_are_named(path, tmp_path):
    record(path, range(10), streams=X | {"t": {"a": Column()}})
    for arguments, error, message in [
        ((tmp_path / "none.h5", "x"), FileNotFoundError, "none.h5"),
        ((path, "y"), KeyError, "no stream 'y'"),
        ((path, 1), TypeError, "name of a stream"),
        ((path, "t", ["b"]), KeyError, "no column 'b'"),
        ((path, "t", []), ValueError, "columns"),
    ]:
        with pytest.raises(error, match=message):
            read(*arguments)
    with read(path, "x") as rows:
        for index, named in [(10, 10), (-11, -11), ([0, 12], 12), ([2**70], 2**70), (np.array([2**63], "u8"), 2**63)]:
            with pytest.raises(IndexError, match=f"row {named} is out of range for the 10 rows"):
                rows[index]
        with pytest.raises(IndexError, match="mask of 10"):
            rows[[True]]
        for index in (1.0, "x", None, True, (1, 2), [[1]], [1.5], [[1], 2], slice(0.5, 2), np.timedelta64(1)):
            with pytest.raises(TypeError, match=r"expected a.* got"):
                rows[index]


@pytest.mark.parametrize(("ends", "message"), [([4, 1, 6], "decrease"), ([2, 9, 6], "fewer values")])
def test_a_damaged_index_is_an_error(path, ends, message):
    record(path, ["ab", "cd", "ef"], streams={"x": Column((), str)})
    with h5py.File(path, "r+") as file:
        file["x_index"][:] = ends
    with read(path, "x") as rows:
        for index in (1, [1], slice(0, 2)):
            with pytest.raises(OSError, match=message):
                rows[index]


def test_only_the_rows_that_are_asked_for_are_read(path):
    rows = [1, 0x1122334455667788, 3]
    record(path, rows, streams={"x": Column((), "i8", fletcher32=True, chunk_rows=1)})
    path.write_bytes(path.read_bytes().replace(bytes.fromhex("8877665544332211"), bytes(8)))
    with read(path, "x") as rows:
        assert rows[[2, 0]].tolist() == [3, 1]
        with pytest.raises(OSError):
            rows[1]
