"""Kills random h5py programs, fills their disks and cuts their power. As a script, this is the whole campaign.

Each function counts outcomes. For h5fast, any outcome but the first three below fails at once.
"""

import argparse
import ctypes
import errno
import functools
import json
import mmap
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

import h5py
import numpy as np
from stress.cuts.device import SYNC_END, SYNC_START, Device, assert_replays, read_log
from stress.killing import emptied, in_child
from stress.programs import Program, state_of

import h5fast

EXACT, JOURNALLED, NOT_MADE, UNREADABLE, WRONG = OUTCOMES = [
    "exact",
    "exact after completing a commit",
    "ended before it had made the file",
    "unreadable",
    "silently wrong",
]
shim = ctypes.CDLL(None)


def new_progress():
    """As `Program.run` sets it. The second number is -1 until the file has been opened."""
    progress = np.frombuffer(mmap.mmap(-1, 16), "i8")
    progress[1] = -1
    return progress


def _judge(path, program, begun, flushed, dice, may_recover):
    states = program.states[max(flushed, program.existing) : max(begun, program.existing) + 1]
    if flushed < 0 and not program.existing and not (path.exists() and b"\x89HDF" in path.read_bytes()[:520]):
        return NOT_MADE
    try:
        with h5py.File(path) as file:
            outcome, state = EXACT, state_of(file)
    except OSError as error:
        if flushed < 0 and not program.existing and "truncated" in str(error):
            return NOT_MADE
        if not may_recover or "version" not in str(error):
            raise
        outcome, image = JOURNALLED, path.read_bytes()
        with h5fast.File(path) as file:
            state = state_of(file)
        assert path.read_bytes() == image
        assert h5fast.recover(path).repairs if dice.random() < 0.5 else h5fast.File(path, "r+").close() is None
    if state not in states:
        return WRONG
    # Plain h5py goes on in it. Space that it takes must be zeros, and must not be in use.
    with h5py.File(path, "r+") as file:
        for size in (10, 1000, 200_000):
            fresh = file.create_dataset(f"fresh{size}", (size,), "u8")
            fresh[-1] = 1
            file.flush()
            if fresh[()].sum() != 1 and "fs_persist" not in program.creation:  # whose free space is never zeros
                return WRONG
    with h5py.File(path) as file:
        return outcome if state == {name: it for name, it in state_of(file).items() if "fresh" not in name} else WRONG


def judge(path, program, progress, dice, is_ours=True):
    """Whether the file is the program's state after some statement. HDF5 may hang or crash on one that is not."""
    if not (pid := os.fork()):
        outcome = UNREADABLE
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL), signal.alarm(60 if is_ours else 3)
            outcome = _judge(path, program, *progress, dice, is_ours)
        except BaseException:
            is_ours and traceback.print_exc()
        finally:
            os._exit(OUTCOMES.index(outcome))
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    outcome = OUTCOMES[status] if status >= 0 else UNREADABLE
    assert not is_ours or outcome in OUTCOMES[:3], f"{outcome} after {list(progress)} with {program.creation}"
    return outcome


def _start(folder, program):
    program.prepare(path := emptied(folder))
    return path, new_progress()


def kill_at_random(folder, seeds, kills_each, is_ours=True):
    """The timer commits too, every 2 ms. It needs the GIL for that."""
    sys.setswitchinterval(0.0002)
    outcomes = Counter()
    open_file = functools.partial(h5fast.File, flush_interval=0.002) if is_ours else h5py.File
    for seed in seeds:
        program, dice = Program(seed), random.Random(seed)
        while outcomes.total() < kills_each * (seeds.index(seed) + 1):
            path, progress = _start(folder, program)

            def wait(progress=progress, until=dice.randint(program.existing + 1, len(program.statements))):  # noqa: B008
                deadline = time.monotonic() + 30
                while progress[0] < until and time.monotonic() < deadline:
                    time.sleep(0.0002)
                time.sleep(random.uniform(0, 0.001))

            if in_child(functools.partial(program.run, open_file, path, progress), wait):
                outcomes[judge(path, program, progress, dice, is_ours)] += 1
    return outcomes


def kill_at_each_call(folder, seeds, every=1):
    """Before each system call that changes the file, and with each write cut at a page boundary. Needs cut_short.c."""
    outcomes = Counter()
    for seed in seeds:
        program, dice = Program(seed, 50), random.Random(seed)
        for change in range(1 + seed % every, 10**6, every):
            for pages in (0, dice.choice([1, 1, 2, 5])):
                path, progress = _start(folder, program)

                def run(program=program, path=path, progress=progress, place=(change, pages)):
                    shim.die_at(*place)
                    program.run(functools.partial(h5fast.File, flush_interval=None), path, progress)

                was_killed = in_child(run)
                outcomes[judge(path, program, progress, dice)] += 1
            if not was_killed:
                break
    return outcomes


def kill_in_large_assignments(folder, dtype, odd_bytes, chunks, every=1):
    """Each value is old or new, wherever a write is cut. `odd_bytes` of other data come first. Needs cut_short.c."""
    outcomes, dice, count = Counter(), random.Random(0), 2**23 // np.dtype(dtype).itemsize + 1000
    versions = [np.full(count * np.dtype(dtype).itemsize, n, "u1").view(dtype) for n in (1, 2, 3)]
    for change in range(1, 10**6, every):
        with h5py.File(path := emptied(folder), "w") as file:
            file["odd"] = np.ones(4096 + odd_bytes, "u1")
            file.create_dataset("x", data=versions[0], chunks=chunks)

        def run(path=path, place=(change, dice.randrange(200))):  # noqa: B008
            shim.die_at(*place)
            with h5fast.File(path, "r+", flush_interval=1000) as file:
                for n in (1, 2):
                    file.attrs["n"] = n
                    file["x"][...] = versions[n]

        was_killed = in_child(run)
        h5fast.recover(path)
        with h5py.File(path) as file:
            n, values = file.attrs.get("n", 0), file["x"][()].view("u1").reshape(count, -1)
        assert (values == values[:, :1]).all(), f"a value is torn after change {change}"
        assert max(n, 1) <= values.min() and values.max() <= n + 1
        outcomes["in part" if values.min() != values.max() else "whole"] += 1
        if not was_killed:
            assert values.min() == 3
            return outcomes
    raise AssertionError("the program never ends")


def _limit_size(path, room):
    limit = resource.RLIM_INFINITY if room is None else (path.stat().st_size if path.exists() else 0) + room
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))


def _fill_disk(path, room):
    filler = path.with_name("filler")
    filler.unlink(missing_ok=True)
    if room is not None:
        with filler.open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(path.parent).free - room)


def run_out_of_room(folder, seeds, really, is_ours=True):
    """Under a limit on the file's size or, `really`, on a small file system.

    At the first error the program dies, in every other trial. In the rest it gets room, tries again, and goes on.
    """
    outcomes, restrict = Counter(), _fill_disk if really else _limit_size
    for seed in seeds:
        program, dice = Program(seed // 2), random.Random(seed)
        (path, progress), goes_on = _start(folder, program), seed % 2 and is_ours

        def attempt(step, path=path, goes_on=goes_on):
            try:
                return step()
            except Exception as error:
                assert not is_ours or error.errno == (errno.ENOSPC if really else errno.EFBIG), error
                goes_on or os.kill(os.getpid(), signal.SIGKILL)
            restrict(path, None)
            return step()

        if not (pid := os.fork()):
            try:
                restrict(path, dice.randrange(dice.choice([20_000, 200_000, 1_500_000])))
                program.run(h5fast.File if is_ours else h5py.File, path, progress, attempt)
                os._exit(0)
            except BaseException:
                restrict(path, None), traceback.print_exc()
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert not is_ours or status == 0 or (status == -signal.SIGKILL and not goes_on), (seed, status)
        path.with_name("filler").unlink(missing_ok=True)
        outcomes[judge(path, program, progress, dice, is_ours)] += 1
        outcomes["of which stopped by the error"] += status != 0
    return outcomes


class _LoggedProgress:
    def __setitem__(self, index, value):
        shim.log_promise(json.dumps({index: value}).encode())


def _log_of(folder, program):
    emptied(folder)
    watched, attic, log = folder / "watched", folder / "removed", folder / "log"
    watched.mkdir(), attic.mkdir()

    def live():
        shim.log_folder(bytes(watched), bytes(log), bytes(attic))
        program.prepare(watched / "run.h5")
        for each in [watched / "run.h5", watched] * bool(program.existing):
            os.fsync(os.open(each, os.O_RDONLY))
        shim.log_promise(b'{"0": 0, "1": -1}')
        program.run(
            functools.partial(h5fast.File, fsync=True, flush_interval=None), watched / "run.h5", _LoggedProgress()
        )

    in_child(live)
    assert_replays(events := read_log(log), watched, attic)
    return events


def cut_power(folder, seeds, images, without_syncs=False):
    """With `fsync=True`, a commit that has returned is on the device. Needs logged.c."""
    outcomes = Counter()
    for seed in seeds:
        program, dice = Program(seed, 50), random.Random(seed)
        events, device = _log_of(folder, program), Device(dice.choice([512, 4096]))
        first = next(at for at, event in enumerate(events) if event.data == b'{"0": 0, "1": -1}') + 1
        before_syncs = [at for at in range(first, len(events)) if events[at].kind == SYNC_END]
        cuts = Counter(dice.choice(dice.choice([before_syncs, range(first, len(events) + 1)])) for _ in range(images))
        for at, event in enumerate(events, 1):
            if not (without_syncs and at > first and event.kind in (SYNC_START, SYNC_END) and event.inode > 0):
                device.apply(event)
            for _ in range(cuts[at]):
                shutil.rmtree(folder / "image", ignore_errors=True)
                device.write_image(folder / "image", dice)
                progress = device.promised["0"], device.promised["1"]
                if progress[1] < 0 and not program.existing:  # the first commit of a new file can be torn
                    outcomes[NOT_MADE] += 1
                else:
                    outcomes[judge(folder / "image" / "run.h5", program, progress, dice)] += 1
    return outcomes


def main():
    """Runs each campaign in a process of its own, with the library that it needs preloaded."""
    from support import preloading, small_disk

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=2000)
    kills = parser.parse_args().kills
    with tempfile.TemporaryDirectory() as name, small_disk(Path(name) / "small", 16) as small:
        scratch = Path(name)
        for call, source, folder in [
            (f"kill_at_random(folder, range({kills // 10}), 10)", None, scratch),
            (f"kill_at_random(folder, range({kills // 100}), 10, is_ours=False)", None, scratch),
            ("kill_at_each_call(folder, range(7))", "stress/cut_short.c", scratch),
            (f"run_out_of_room(folder, range({kills // 10}), really=False)", None, scratch),
            (f"run_out_of_room(folder, range({kills // 20}), really=False, is_ours=False)", None, scratch),
            (f"run_out_of_room(folder, range({kills // 10}), really=True)", None, small),
            (f"run_out_of_room(folder, range({kills // 20}), really=True, is_ours=False)", None, small),
            (f"cut_power(folder, range({kills // 100}), 50)", "stress/cuts/logged.c", scratch),
        ]:
            code = f"from stress.crashes import *; folder = Path(sys.argv[1]); print({call!r}, dict({call}))"
            environment = preloading(source) if source else None
            errors = subprocess.DEVNULL if "is_ours=False" in call else None  # plain h5py prints thousands
            subprocess.run([sys.executable, "-c", code, folder / "run"], env=environment, stderr=errors, check=True)


if __name__ == "__main__":
    main()
