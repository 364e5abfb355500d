"""`recover` on files damaged at random."""

import faulthandler
import itertools
import os
import random
import shutil
import tracemalloc
import zlib

import h5py
import numpy as np
import pytest
from repair.images import PAGE, before_each_journal_ends, blocks_of, journal_entries, reseal_journal
from support import python
from systems import SANITIZED, WINDOWS

import h5fast
from h5fast._core import checksum
from h5fast._format.checkpoint import read_area
from h5fast._format.overlay import Overlay
from h5fast._format.superblock import find_superblock

ROUNDS = int(os.environ.get("H5FAST_FUZZ_ROUNDS", 100))


def mutated(image, blocks, dice):
    """Damage of some kind. Often the checksum is made to fit, so that the parser must go on."""
    image = bytearray(image)
    start, end = dice.choice(blocks)
    kind = dice.randrange(6)
    if kind == 0:
        return image[: dice.randrange(len(image))]
    if kind == 1:
        at, size = dice.randrange(len(image)), dice.choice([1, 64, PAGE])
        image[at : at + size] = dice.choice([bytes(size), dice.randbytes(size)])
        return image
    for _ in range(dice.randint(1, 3)):
        at = dice.randrange(start + 4, end)
        address = dice.choice([0, 2**64 - 1, 2**63, len(image), dice.choice(blocks)[0]]).to_bytes(8, "little")
        patch = dice.choice([dice.randbytes(1), b"\0", b"\xff", address])[: end - at]
        image[at : at + len(patch)] = patch
    if kind > 2:
        image[end : end + 4] = checksum(image[start:end])
    return image


def limit_memory():
    tracemalloc.start()
    if not WINDOWS and not SANITIZED:  # AddressSanitizer maps terabytes
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))


def recovered_or_refused(path, image, sound_size):
    """The lengths after `recover`; None if it refused, and changed nothing."""
    path.write_bytes(image)
    faulthandler.dump_traceback_later(120, exit=True)  # ends the process, even from inside HDF5
    try:
        rows = h5fast.recover(path).rows
    except OSError as error:
        assert "left as it is" in str(error)
        assert path.read_bytes() == image
        return None
    else:
        assert h5fast.recover(path) == h5fast.Recovery(rows, [])
        assert path.stat().st_size < 10 * sound_size
        with h5py.File(path) as file:
            assert all(len(file[name]) == length for name, length in rows.items())
        return rows
    finally:
        faulthandler.cancel_dump_traceback_later()
        assert tracemalloc.get_traced_memory()[1] < 2**28


def fuzz_hdf5(folder, rounds, seed):
    path = folder / "run.h5"
    columns = {
        "a": h5fast.Column((), "i8", chunk_rows=1),
        "b": h5fast.Column(2, "i2", chunk_rows=3, compression="gzip"),
    }
    with h5fast.Recorder(path, {"t": columns}) as run:
        run["t"].extend(np.arange(8400), np.ones((8400, 2)))
        run.flush()
        dead = path.read_bytes()
    blocks, dice, mended = list(blocks_of(dead)), random.Random(seed), 0
    assert len(blocks) > 50
    blocks += [block for block in blocks if dead[block[0] : block[0] + 4] != b"EADB"] * 3
    limit_memory()
    for _ in range(rounds):
        mended += recovered_or_refused(path, mutated(dead, blocks, dice), len(dead)) is not None
    assert 0 < mended < rounds


def sealed_blocks(path):
    """Our own structures in a dead file: where each starts, where its CRC is, and what the CRC starts from."""
    with open(path, "rb") as file:
        overlay = Overlay(file.fileno())
        superblock = find_superblock(overlay)
        if overlay.is_interrupted:  # the mark, and the head of each entry; what the entries hold is HDF5's
            return [(9, 24, 0), *((start, start + 20, 0) for start, _ in journal_entries(path.read_bytes()))]
        area = read_area(overlay, superblock.end)
    datasets, tips = sum(map(len, area.streams)), area.tips_at()
    blocks = [(area.start, area.start + 24 + area.list_bytes, 0)]
    blocks += [(at, at + 8 + 40 * datasets, area.salt) for at in map(area.checkpoint_at, range(3))]
    halves = [*sorted({*tips, *((low + high) // 2 for low, high in itertools.pairwise(tips))})]
    return blocks + [(start, stop - 4, area.salt) for start, stop in itertools.pairwise(halves)]


def fuzz_ours(folder, rounds, seed):
    """Damage to a checkpoint area or a journal never gives a false row. A forged one causes no crash."""
    path, dice, images = folder / "run.h5", random.Random(seed), []

    def keep_image():
        images.append((path.read_bytes(), sealed_blocks(path)))

    columns = {"a": h5fast.Column((), "i8", chunk_rows=7, compression="gzip"), "b": h5fast.Column((None,), "i2")}
    with h5fast.Recorder(path, {"t": columns}, flush_interval=None, sync_interval=3600) as run:
        run.add("u", h5fast.Column((), "i8", chunk_rows=1))
        for start in range(0, 400, 100):
            run["t"].extend(a=range(start, start + 100), b=[[1, 2]] * 100)
            run["u"].extend(range(start, start + 100))
            run.sync() if start < 200 else run.flush()
        keep_image()
        with before_each_journal_ends(keep_image), run.edit() as file:
            file.attrs["note"] = 1
    limit_memory()
    outcomes = set()
    for _ in range(rounds):
        dead, blocks = dice.choice(images[:1] * 3 + images[1:])
        (start, end, salt), image, is_forged = dice.choice(blocks), bytearray(dead), dice.random() < 0.5
        is_journal = dead is not images[0][0]
        for _ in range(dice.randint(1, 3)):
            at = dice.randrange(start, end)
            patch = dice.choice([dice.randbytes(1), b"\0", b"\xff", b"\xff" * 8, b"9", b"[", b"-"])[: len(dead) - at]
            image[at : at + len(patch)] = patch
        if is_forged and is_journal:
            reseal_journal(image, journal_entries(dead))
        elif is_forged:
            image[end : end + 4] = zlib.crc32(image[start:end], salt).to_bytes(4, "little")
        rows = recovered_or_refused(path, image, len(dead))
        outcomes.add(rows is None)
        if rows and not is_forged:
            with h5py.File(path) as file:
                assert rows["u"] >= 200 and np.array_equal(file["u"], range(rows["u"]))
                assert rows["t/a"] >= 200 and np.array_equal(file["t/a"], range(rows["t/a"]))
                assert file["t/b"][()].tolist() == [1, 2] * rows["t/a"]
    assert outcomes == {True, False}


@pytest.mark.parametrize("rounds", [8, pytest.param(ROUNDS, marks=pytest.mark.long)])
@pytest.mark.parametrize("fuzzer", ["fuzz_hdf5", "fuzz_ours"])
def test_fuzzed_files_are_mended_or_refused(tmp_path, fuzzer, rounds):
    code = f"""
        from pathlib import Path
        from stress.test_fuzz import {fuzzer}
        {fuzzer}(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
    """
    for seed in range(-(-rounds // 500)):
        (folder := tmp_path / str(seed)).mkdir()
        python(code, folder, min(rounds, 500), seed)
        shutil.rmtree(folder)
