"""What `recover` makes of the checkpoint area: after a power cut, when it is damaged, and when it is stale."""

import h5py
import numpy as np
import pytest
from repair.images import PAGE, before_each_journal_ends
from support import read, same, snapshot
from writers import BY_HAND, record

import h5fast
from h5fast import Column, Recorder
from h5fast._format.checkpoint import MAGIC, read_area
from h5fast._format.overlay import Overlay
from h5fast._format.superblock import find_superblock
from h5fast._os.files import write_at

ROWS = np.arange(1, 3001) * 0x0101010101
FILTERS = pytest.mark.parametrize("options", [{}, {"compression": "gzip"}], ids=["plain", "gzip"])


def killed(path, **options):
    """The bytes of a run that has synced 1,000 rows, and flushed 2,000 and then 3,000. Also its streams."""
    streams = {"x": Column((), "i8", chunk_rows=512, **options)}
    with Recorder(path, streams, sync_interval=3600, **BY_HAND) as run:
        for step, rows in zip((run.sync, run.flush, run.flush), np.split(ROWS, 3), strict=True):
            run["x"].extend(rows)
            step()
        return bytearray(path.read_bytes()), streams


def lose_chunk(path, image, number):
    """As if that chunk had not reached the device, while all the metadata had."""
    with h5py.File(path) as file:
        chunk = file["x"].id.get_chunk_info(number)
    image[chunk.byte_offset : chunk.byte_offset + chunk.size] = bytes(chunk.size)


@FILTERS
@pytest.mark.parametrize(("lost", "kept"), [(None, 3000), (4, 2000), (2, 1000)])
def test_rows_that_did_not_arrive_are_cut_off(path, options, lost, kept):
    kept = 1000 if options and lost else kept  # only a checkpoint knows where a part-filled chunk was before it moved
    image, streams = killed(path, **options)
    if lost:
        lose_chunk(path, image, lost)
    path.write_bytes(image)
    recovery = h5fast.recover(path)
    assert recovery.rows == {"x": kept}
    assert any("had not reached the device" in each for each in recovery.repairs) == bool(lost)
    record(path, ROWS[kept:], "a", streams)
    same(read(path), ROWS)


@FILTERS
def test_damage_anywhere_in_the_area_gives_no_false_row_and_loses_no_synced_one(path, options):
    image, _ = killed(path, **options)
    start, lengths = image.index(MAGIC), set()
    for at in [at for at in range(start, start + PAGE) if image[at]][::3]:
        path.write_bytes(image[:at] + bytes([image[at] ^ 4]) + image[at + 1 :])
        lengths.add(length := h5fast.recover(path).rows["x"])
        same(read(path), ROWS[:length])
    assert min(lengths) >= 1000 and max(lengths) == 3000


def clear_flags(path):
    """What `h5clear --status --increment` does."""
    with open(path, "r+b") as file:
        overlay = Overlay(file.fileno())
        write_at(file.fileno(), 0, find_superblock(overlay).changed(0, overlay.size))


@FILTERS
@pytest.mark.parametrize("cleared_by", ["recover", "h5clear"])
def test_an_area_is_ignored_once_another_program_has_written(path, options, cleared_by):
    """The other program rewrites synced rows, appends in SWMR mode, and is killed too."""
    path.write_bytes(killed(path, **options)[0])
    h5fast.recover(path) if cleared_by == "recover" else clear_flags(path)
    with h5py.File(path, "r+", libver="v110") as file:
        file["x"].resize((600,))
        file.swmr_mode = True
        file["x"].resize((4000,))
        file["x"][:] = np.arange(4000)
        file.flush()
        image = snapshot(path.parent)[path.name]
    assert MAGIC in image
    path.write_bytes(image)
    assert h5fast.recover(path).rows == {"x": 4000}
    same(read(path), range(4000))


@pytest.mark.parametrize("behind", ["hits", "hits_index", "time"])
def test_values_and_their_index_agree(path, behind):
    """A kill between the flushes of two datasets leaves one of them behind."""
    streams = {"t": {"hits": Column((None,), "i4", chunk_rows=16), "time": Column((), "i8")}}
    with Recorder(path, streams, **BY_HAND) as run:
        images = []
        for times in (range(5), range(5, 30)):
            run["t"].extend(hits=[[n] * n for n in times], time=times)
            run.flush()
            images.append(path.read_bytes())
    with h5py.File(path) as file:
        header = file.id.links.get_info(f"t/{behind}".encode()).u
    path.write_bytes(images[1][:header] + images[0][header : header + 268] + images[1][header + 268 :])
    assert h5fast.recover(path).rows == {"t/hits": 10, "t/time": 5, "t/hits_index": 5}
    with Recorder(path, streams, "a") as run:
        run["t"].append(hits=[9], time=5)
    same(read(path, "t/hits"), [1, 2, 2, 3, 3, 3, 4, 4, 4, 4, 9])
    same(read(path, "t/hits_index"), [0, 1, 3, 6, 10, 11])


def assert_refused(path, image, why):
    path.write_bytes(image)
    with pytest.raises(OSError, match=why):
        h5fast.recover(path)
    assert path.read_bytes() == image


def test_an_area_counts_only_for_the_very_end_of_the_file_that_it_records(path):
    overlay = Overlay()
    overlay.put(0, bytes(killed(path)[0]))
    end = find_superblock(overlay).end
    assert end % PAGE != 1 and read_area(overlay, end) and not read_area(overlay, end - 1)


def test_entries_that_have_decayed_get_no_new_checksum(path):
    with Recorder(path, {"x": Column((), "i8", chunk_rows=100)}, sync_interval=3600, **BY_HAND) as run:
        for rows in np.split(ROWS[:1500], 3):
            run["x"].extend(rows)
            run.sync()
        image = bytearray(path.read_bytes())
    at = image.rindex(b"EADB") + 18
    image[at : at + 16] = image[at + 8 : at + 16] + image[at : at + 8]  # two chunks change places
    assert_refused(path, image, "no tear explains")


def test_a_file_with_no_area_that_ends_too_soon_is_refused(path):
    with Recorder(path, {"x": Column((), "i8", chunk_rows=1000)}, sync_interval=None, **BY_HAND) as run:
        run["x"].extend(ROWS)
        run.flush()
        image = path.read_bytes()
    assert_refused(path, image[: image.index(ROWS[-9:].tobytes())], "ends before the rows")


def test_a_journal_that_has_decayed_is_not_applied(path):
    images = []
    with before_each_journal_ends(lambda: images.append(path.read_bytes())):
        record(path, ROWS, finish=lambda file: file["x"].attrs.create("note", 1))
    image = bytearray(images[-1])
    image[-1] ^= 1
    assert_refused(path, image, "journal .* is corrupt")
