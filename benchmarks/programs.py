"""Whole h5py programs, from open to close, as they are and under `h5fast.install()`."""

import contextlib
import importlib.util
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

import h5fast
from benchmarks import report
from benchmarks.harness import Setting, Work, emptied, warm

_dice = np.random.default_rng(0)
FIVES = list(_dice.integers(0, 2**31, (1000, 5), "i4"))
POSITIONS = list(_dice.random((1000, 30, 3), "f4"))
PLACES = _dice.integers(0, 100_000, 1000).tolist()
LINES = [f"2026-01-01 12:00:{n % 60:02} stage {n} reached its set point" for n in range(1000)]

Check = Callable[[h5py.File, int], None]


@dataclass
class Program:
    """`run` takes a path and a number of steps. h5py takes `steps`, and h5fast `factor` times as many.

    Each file must pass `check`, given its steps. Without one, the two files must hold the same.
    """

    title: str
    run: Callable[[Path, int], None]
    steps: int
    factor: int = 1
    check: Check | None = None
    needs: str = "h5py"


def holds(rows: list[Any]) -> Check:
    """The dataset has `rows`, over and over."""
    return lambda file, steps: Work(np.array(rows), rows, 0).verify(file["x"], steps)


def _check_channels(file: h5py.File, steps: int) -> None:
    for dataset in file.values():
        np.testing.assert_array_equal(dataset, np.arange(steps // len(file)) / 2)


def _check_log(file: h5py.File, steps: int) -> None:
    Work(np.array(LINES, object), LINES, 0).verify(file["log"].asstr(), steps)


def _check_attribute(file: h5py.File, steps: int) -> None:
    np.testing.assert_equal(file["run"].attrs["step"], steps - 1)


def _growing(file: h5py.File, name: str, row: np.ndarray, chunk_rows: int, **options: Any) -> h5py.Dataset:
    shape = row.shape
    return file.create_dataset(
        name, (0, *shape), row.dtype, maxshape=(None, *shape), chunks=(chunk_rows, *shape), **options
    )


def usual_loop(rows: list[Any], chunk_rows: int, **options: Any) -> Callable[[Path, int], None]:
    def run(path: Path, steps: int) -> None:
        with h5py.File(path, "w") as file:
            dataset, count = _growing(file, "x", rows[0], chunk_rows, **options), len(rows)
            for n in range(steps):
                dataset.resize(n + 1, axis=0)
                dataset[n] = rows[n % count]

    return run


def by_name(count: int) -> Callable[[Path, int], None]:
    def run(path: Path, steps: int) -> None:
        names = [f"channel {n}" for n in range(count)]
        with h5py.File(path, "w") as file:
            for name in names:
                _growing(file, name, np.float64(0), 1024)
            for n in range(steps // count):
                for name in names:
                    file[name].resize(len(file[name]) + 1, axis=0)
                    file[name][-1] = n / 2

    return run


def preallocated(path: Path, steps: int) -> None:
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("x", (steps, 5), "i4")
        for n in range(steps):
            dataset[n] = FIVES[n % 1000]


def text_log(path: Path, steps: int) -> None:
    with h5py.File(path, "w") as file:
        log = file.create_dataset("log", (0,), h5py.string_dtype(), maxshape=(None,), chunks=(1024,))
        for n in range(steps):
            log.resize((n + 1,))
            log[n] = LINES[n % 1000]


def write_direct(path: Path, steps: int) -> None:
    with h5py.File(path, "w") as file:
        dataset = _growing(file, "x", POSITIONS[0], 128)
        for n in range(steps):
            dataset.resize(n + 1, axis=0)
            dataset.write_direct(POSITIONS[n % 1000], dest_sel=np.s_[n, :])


def attribute(path: Path, steps: int) -> None:
    with h5py.File(path, "w") as file:
        group = file.create_group("run")
        for n in range(steps):
            group.attrs["step"] = n


def row_attribute_flush(path: Path, steps: int) -> None:
    with h5py.File(path, "w") as file:
        dataset = _growing(file, "x", FIVES[0], 256)
        for n in range(steps):
            dataset.resize(n + 1, axis=0)
            dataset[n] = FIVES[n % 1000]
            dataset.attrs["rows"] = n + 1
            file.flush()


def episodes(path: Path, steps: int) -> None:
    with h5py.File(path, "w") as file:
        for n in range(steps):
            episode = file.create_group(f"episode {n}")
            for name in ("observations", "actions", "rewards", "ends", "times"):
                episode.create_dataset(name, data=POSITIONS[n % 1000])
            episode.attrs["seed"] = n


def reopening(path: Path, steps: int) -> None:
    with h5py.File(path, "w") as file:
        _growing(file, "x", FIVES[0], 256)
    for n in range(steps):
        with h5py.File(path, "a") as file:
            dataset = file["x"]
            dataset.resize(n + 1, axis=0)
            dataset[n] = FIVES[n % 1000]


def emcee_backend(path: Path, steps: int) -> None:
    import emcee

    sampler = emcee.EnsembleSampler(
        32, 5, lambda x: -0.5 * (x * x).sum(1), vectorize=True, backend=emcee.backends.HDFBackend(str(path))
    )
    start = emcee.State(np.random.default_rng(0).random((32, 5)), random_state=np.random.RandomState(0).get_state())
    sampler.run_mcmc(start, steps)


def h5md_writer(path: Path, steps: int) -> None:
    import MDAnalysis
    from MDAnalysis.coordinates.H5MD import H5MDWriter

    universe = MDAnalysis.Universe.empty(30, trajectory=True, velocities=True, forces=True)
    universe.dimensions = [10, 10, 10, 90, 90, 90]
    units = {"timeunit": "ps", "lengthunit": "nm", "velocityunit": "nm/ps", "forceunit": "kJ/(mol*nm)"}
    step = universe.trajectory.ts
    step.dt = 1.0
    with H5MDWriter(str(path), 30, **units) as writer:
        for n in range(steps):
            step.frame, step.positions = n, POSITIONS[n % 1000]
            writer.write(universe)


def read_after_write(path: Path, steps: int) -> None:
    with h5py.File(path, "w") as file:
        dataset = _growing(file, "x", FIVES[0], 4096)
        for n in range(steps):
            dataset.resize(n + 1, axis=0)
            dataset[n] = FIVES[n % 1000]
            dataset[n]


def random_places(path: Path, steps: int) -> None:
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("x", (100_000, 5), "i4", chunks=(4096, 5))
        for n in range(steps):
            dataset[PLACES[n % 1000]] = FIVES[n % 1000]


def kept_id(path: Path, steps: int) -> None:
    with h5py.File(path, "w") as file:
        dataset = _growing(file, "x", FIVES[0], 4096)
        low = dataset.id
        for _ in range(steps):
            n = low.shape[0]
            dataset.resize(n + 1, axis=0)
            dataset[n] = FIVES[n % 1000]


def reading(path: Path, steps: int) -> None:
    with h5py.File(path, "w") as file:
        file["g/x"] = np.array(FIVES)
    with h5py.File(path) as file:
        kept = file["g/x"]
        for n in range(steps):
            kept[n % 1000]
            if n % 10 == 0:
                file["g/x"][n % 1000]


def programs(setting: Setting) -> list[Program]:
    images, frames, fives = list(setting.images), list(setting.frames), holds(FIVES)
    compressing = usual_loop(frames, 1, compression="gzip", shuffle=True)
    return [
        Program("`resize` and assign, rows of 5 x i4", usual_loop(FIVES, 4096), 2000, 300, fives),
        Program("the same by name, 100 datasets of numbers in turn", by_name(100), 2000, 500, _check_channels),
        Program("row by row into a preallocated dataset", preallocated, 3000, 200, fives),
        Program("28 x 28 images", usual_loop(images, 128), 2000, 50, holds(images)),
        Program("frames with gzip and shuffle", compressing, 8, 8, holds(frames)),
        Program("a log of variable-length text", text_log, 2000, 50, _check_log),
        Program("`resize` and `write_direct`, 30 x 3 x f4", write_direct, 2000, 50, holds(POSITIONS)),
        Program("an attribute rewritten", attribute, 3000, 10, _check_attribute),
        Program("a row, an attribute and a flush", row_attribute_flush, 1000, 4, fives),
        Program("episodes: a group, five small datasets, an attribute", episodes, 300),
        Program("open, one row, close", reopening, 500),
        Program("emcee's HDF backend", emcee_backend, 100, needs="emcee"),
        Program("MDAnalysis's H5MD writer", h5md_writer, 500, needs="MDAnalysis"),
        Program("a read after every write", read_after_write, 2000, 5, fives),
        Program("writes at random places", random_places, 3000),
        Program("a look through a kept id before every write", kept_id, 2000, 10, fives),
        Program("reading only", reading, 10_000),
    ]


def _contents(path: Path) -> dict[str, Any]:
    found = {}

    def add(name: str, member: Any) -> None:
        found[name] = repr(dict(member.attrs))
        if isinstance(member, h5py.Dataset):
            values = np.asarray(member[()])
            found[name] += (
                f"{member.shape} {member.dtype} {hash(values.tobytes() if values.dtype != object else (*values,))}"
            )

    with h5py.File(path) as file:
        file.visititems(add)
    return found


def _seconds_per_step(program: Program, folder: Path, fast: bool, steps: int) -> float:
    path = emptied(folder)
    warm(path, 2**26)
    with h5fast.install() if fast else contextlib.nullcontext():
        start = time.perf_counter()
        program.run(path, steps)
        return (time.perf_counter() - start) / steps


def _timed(program: Program, folder: Path, rounds: int) -> tuple[float, float]:
    """The medians of h5py and of h5fast, which take turns."""
    seconds: tuple[list[float], list[float]] = [], []
    for turn in range(rounds):
        contents = []
        for fast in (turn % 2 == 0, turn % 2 == 1):
            steps = program.steps * program.factor**fast
            seconds[fast].append(_seconds_per_step(program, folder, fast, steps))
            if program.check is None:
                contents.append(_contents(folder / "run.h5"))
            else:
                with h5py.File(folder / "run.h5") as file:
                    program.check(file, steps)
        if contents and contents[0] != contents[1]:
            raise AssertionError(f"{program.title}: the two files differ")
    return statistics.median(seconds[False]), statistics.median(seconds[True])


def section(setting: Setting) -> str:
    rows = []
    for program in programs(setting):
        if setting.only in program.title and importlib.util.find_spec(program.needs):
            importlib.import_module(program.needs)  # before it is timed
            plain, ours = _timed(program, setting.folder, setting.rounds)
            rows.append([program.title, report.duration(plain), report.duration(ours), report.times(plain / ours)])
    return report.table(["program, time for each step", "h5py", "h5fast", "h5fast is faster"], rows)
