"""Simulated power cuts: logs the writers of a case, builds what a device might then hold, and checks each image.

All of this needs logged.c preloaded.
"""

import ast
import ctypes
import json
import os
import random
import shutil
import signal
import sys
from collections import Counter
from pathlib import Path

from repair.images import JOURNAL_MARK
from stress.cuts.cases import BY_HAND, CASES, TIMED
from stress.cuts.device import NAMES, PROMISE, RESIZE, SYNC_END, SYNC_START, Device, assert_replays, read_log
from stress.killing import in_child

import h5fast
from h5fast._os.durability import Durability

PACKAGE = Path(h5fast.__file__).parent
SYNCS = {"sync", "sync_path", "sync_name"}
shim = ctypes.CDLL(None)


def record(case, scratch, options, dice):
    """Run the lives of `case`, and return their log."""
    shutil.rmtree(scratch, ignore_errors=True)
    folder, attic, log = scratch / "watched", scratch / "removed", scratch / "log"
    folder.mkdir(parents=True)
    attic.mkdir()

    def live(number, seed):
        shim.log_folder(bytes(folder), bytes(log), bytes(attic))
        _name_each_sync(folder / "run.h5" if case.lives[number].end == "kill in an edit" else None)
        case.write(
            folder, number, options, random.Random(seed), lambda each: shim.log_promise(json.dumps(each).encode())
        )
        shim.log_exit()

    for number in range(len(case.lives)):
        in_child(lambda number=number, seed=dice.random(): live(number, seed))  # noqa: B008
    assert_replays(events := read_log(log), folder, attic)
    return events


def _name_each_sync(doomed):
    """With a `doomed` file, the writer dies at the first sync that finds it in the middle of an edit."""

    def call(*arguments):
        frame = sys._getframe(2)
        shim.log_site(f"{Path(frame.f_code.co_filename).relative_to(PACKAGE)}:{frame.f_lineno}".encode())
        if doomed and doomed.exists() and doomed.read_bytes()[8:9] == JOURNAL_MARK:
            shim.log_exit()
        real(*arguments)

    real, Durability._call = Durability._call, call


def check_images(case, events, cuts, unit, folder, dice):
    """`cuts` counts the images to check after each number of events."""
    device = Device(unit)
    for event in events[: max(cuts)]:
        device.apply(event)
        for _ in range(cuts[device.position]):
            shutil.rmtree(folder, ignore_errors=True)
            device.write_image(folder, dice)
            try:
                case.check(folder, device.promised)
            except Exception as error:
                raise AssertionError(f"after {device.position} events, with {device.promised}") from error


def _safe_points(events):
    """The numbers of events after which something is promised, or the run may still be absent."""
    points, is_safe = [], True
    for position, event in enumerate(events, 1):
        is_safe = json.loads(event.data).get("safe", is_safe) if event.kind == PROMISE else is_safe
        points += [position] * is_safe
    return points


def cut_at_random(name, scratch, images, seed, fsync, unit):
    """Cut anywhere, or just before a sync ends, or just after a promise, a new name or a new size."""
    case, dice = CASES[name], random.Random(f"{name} {seed} {fsync} {unit}")
    events = record(case, scratch, {**TIMED, "fsync": fsync, "threads": seed % 2 * 2}, dice)
    safe = _safe_points(events)
    pools = [safe, safe, [at for at in safe if at < len(events) and events[at].kind == SYNC_END]]
    pools.append([at for at in safe if events[at - 1].kind in (PROMISE, NAMES, RESIZE)])
    cuts = Counter([len(events), *(dice.choice(dice.choice(pools) or safe) for _ in range(images - 1))])
    in_child(lambda: check_images(case, events, cuts, unit, scratch / "image", dice))


def sites_of_syncs():
    """Every line of h5fast that asks for a sync."""
    for path in sorted(PACKAGE.rglob("*.py")):
        for function in ast.walk(ast.parse(path.read_bytes())):
            for node in ast.walk(function) if isinstance(function, ast.FunctionDef) else ():
                if isinstance(node, ast.Call):
                    owner, _, name = ast.unparse(node.func).rpartition(".")
                    if name in SYNCS and "durability" in owner.lower():
                        yield f"{path.relative_to(PACKAGE)}:{node.lineno}"


def _without(events, site):
    """The log with no sync from `site`, and the points at which one of those was the last sync of its file."""
    kept, lacking, points = [], set(), []
    for event in events:
        if event.kind in (SYNC_START, SYNC_END) and event.data.decode() == site:
            lacking.add(event.inode)
            continue
        kept.append(event)
        lacking -= {event.inode} if event.kind == SYNC_END else set()
        points += [len(kept)] * bool(lacking)
    return kept, sorted(set(points) & set(_safe_points(kept))) if site else _safe_points(kept)


def _is_unsound(check):
    if not (pid := os.fork()):
        try:
            check()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(pid, 0)[1] != 0


def syncs_that_are_not_missed(scratch, sites, rounds=40):
    """Of `sites`, those whose syncs can be struck from the logs with every image still sound. None strikes none."""
    logs = {name: record(case, scratch, BY_HAND, random.Random(0)) for name, case in CASES.items()}
    for site in sites:
        dice, trials = random.Random(0), []
        for name, log in logs.items():
            events, points = _without(log, site)
            trials += [(CASES[name], events, points)] * bool(points)

        def check(site=site, trials=trials, dice=dice):
            for case, events, points in trials * (rounds if site else 1):
                # A lost sync matters most just before the next one ends, and once the writer has promised more.
                last = [at for at in points if at + 1 not in points or events[at - 1].kind == PROMISE]
                cuts = Counter(dice.choice(pool) for pool in (last, last, points))
                signal.setitimer(signal.ITIMER_VIRTUAL, 4)  # HDF5 reads some damaged heaps for ever
                check_images(case, events, cuts, 512, scratch / "image", dice)

        if not _is_unsound(check):
            yield site
