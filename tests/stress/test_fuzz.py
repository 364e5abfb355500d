"""`recover` on files damaged at random."""

import faulthandler
import os
import random
import shutil
import tracemalloc

import h5py
import numpy as np
from repair.images import PAGE, blocks_of
from support import python
from systems import WINDOWS

import h5fast
from h5fast._core import checksum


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


def fuzz(folder, rounds, seed):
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
    tracemalloc.start()
    if not WINDOWS and "asan" not in os.environ.get("LD_PRELOAD", ""):  # which maps terabytes
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
    for _ in range(rounds):
        path.write_bytes(image := mutated(dead, blocks, dice))
        faulthandler.dump_traceback_later(120, exit=True)  # ends the process, even from inside HDF5
        try:
            rows = h5fast.recover(path).rows
        except OSError as error:
            assert "left as it is" in str(error) and path.read_bytes() == image
        else:
            mended += 1
            assert h5fast.recover(path) == h5fast.Recovery(rows, [])
            assert path.stat().st_size < 10 * len(dead)
            with h5py.File(path) as file:
                assert all(len(file[name]) == length for name, length in rows.items())
        assert tracemalloc.get_traced_memory()[1] < 2**28
    faulthandler.cancel_dump_traceback_later()
    assert 0 < mended < rounds


def test_fuzzed_files_are_mended_or_refused(tmp_path):
    code = """
        from pathlib import Path
        from stress.test_fuzz import fuzz
        fuzz(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
    """
    rounds = int(os.environ.get("H5FAST_FUZZ_ROUNDS", 100))
    for seed in range(-(-rounds // 500)):
        (folder := tmp_path / str(seed)).mkdir()
        python(code, folder, min(rounds, 500), seed)
        shutil.rmtree(folder)
