"""The command `h5fast`: its arguments, and how it ends."""

import argparse
import contextlib
import re
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from h5fast._cli.contents import contents_of
from h5fast._cli.crashes import PATIENCE_SECONDS, CrashError, in_child, now_reading
from h5fast._cli.info import info
from h5fast._cli.record import record
from h5fast._cli.run import run
from h5fast._cli.terminal import ERRORS, complain, error_text, prepare_streams, silence
from h5fast._os.files import is_present, resolve
from h5fast._parts.stitch import stitch
from h5fast._read.reader import Reader
from h5fast._repair.survey import survey
from h5fast._run.recover import recover


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\n")


def _shape(text: str) -> tuple[int, ...]:
    try:
        return tuple(int(axis) for axis in re.split(r"[,x\s]+", text.strip("()[] ")) if axis)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected lengths such as 512,512, got {text!r}") from None


def _dtype(text: str) -> "np.dtype[Any]":
    try:
        return np.dtype(text)
    except (TypeError, ValueError, SyntaxError):
        raise argparse.ArgumentTypeError(f"expected a numpy type such as u2 or '>f4', got {text!r}") from None


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(?:([KMGT])(i?B)?|B)?", text.strip(), re.IGNORECASE)
    if not match:
        raise argparse.ArgumentTypeError(f"expected a size such as 1000000, 256M or 2GB, got {text!r}")
    base = 1000 if (match[3] or "").upper() == "B" else 1024
    return int(float(match[1]) * base ** " KMGT".index((match[2] or " ").upper()))


def _interval(text: str) -> float | None:
    try:
        return None if text.lower() == "none" else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected seconds or none, got {text!r}") from None


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="h5fast", description="Record, inspect, recover and stitch HDF5 runs.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Any, text: str) -> Any:
        sub = commands.add_parser(name, help=text, description=text)
        sub.add_argument("path")
        sub.set_defaults(run=run)
        return sub.add_argument

    add = command("record", record, "record raw rows from standard input")
    add("--name", default="data", help="the dataset's path in the file (default: data)")
    add("--dtype", type=_dtype, required=True, help="numpy type of the input, such as u2 or '>f4'")
    add("--shape", type=_shape, default=(), help="shape of one row, such as 512,512 (default: a number)")
    add("--raw", action="store_true", help="take the input as raw rows even if it looks like text or a .npy file")
    add("--mode", choices=["x", "w", "a"], default="x", help="new run, replace, or go on (default: x)")
    add("--compression", choices=["gzip", "lzf", "bitshuffle", "lz4", "zstd"])
    add("--level", type=int, help="level of gzip or zstd")
    add("--shuffle", action="store_true", help="shuffle bytes before compressing")
    add("--chunk-rows", type=int)
    add("--rows-per-file", type=int, help="roll over after this many rows")
    add("--bytes-per-file", type=_size, help="roll over at this size, such as 256M")
    add("--seconds-per-file", type=float, help="roll over at each multiple of this on the UTC clock")
    add("--keep-files", type=int, help="remove the oldest parts, so that at most this many are left")
    add("--flush-interval", type=float, default=1.0, metavar="SECONDS")
    add("--sync-interval", type=_interval, default=1.0, metavar="SECONDS", help="between syncs, or none (default: 1)")
    add("--fsync", action="store_true", help="make each flush reach the device")
    add("--threads", type=int, help="workers (default: one per core with compression, else none)")
    add = command("info", info, "show a file's datasets, sizes and state")
    add("--json", action="store_true")
    add("--verify", action="store_true", help="read every row and attribute, and name what cannot be read")
    command("recover", _recover, "make a dead writer's files open normally")
    add = command("stitch", _stitch, "join files through virtual datasets")
    add("parts", nargs="+")
    add("--interleave", action="store_true", help="take a row from each part in turn")
    add("--block-rows", type=int, metavar="ROWS", help="interleave, with this many rows from each part in turn")
    commands.add_parser("run", help="run a Python program with every h5py.File an h5fast.File")
    return parser


def _recover(args: argparse.Namespace) -> int:
    recovery = recover(args.path)
    print("\n".join(recovery.repairs) or "Nothing needed repair.")
    for name, rows in recovery.rows.items():
        print(f"{name}: {rows:,} rows")
    return 0


def _stitch(args: argparse.Namespace) -> int:
    stitch(args.path, args.parts, interleave=args.interleave if args.block_rows is None else args.block_rows)
    return 0


def _run(args: argparse.Namespace) -> int:
    """Run a command, with any error as one line."""
    try:
        if args.run is not record:
            with contextlib.suppress(ImportError):
                import hdf5plugin  # noqa: F401 - the run may need its filters
        status = args.run(args)
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # the reader has seen enough, as `head` does
        silence(sys.stdout.fileno())
    except ERRORS as error:
        text, file = error_text(error), getattr(error, "filename", None)
        if not file and args.run in (info, _recover) and resolve(args.path) not in text:
            file = args.path
        complain(f"{file}: {text}" if file else text)
    return 1


def _look_over(paths: list[str]) -> int:
    """Read the metadata of each file and of its parts in turn, only to see whether HDF5 crashes or hangs."""
    paths = [resolve(path) for path in paths]
    for path in paths:
        now_reading(path)
        with contextlib.suppress(*ERRORS):
            paths += [source for source in contents_of(path).sources if source not in paths]
        with contextlib.suppress(*ERRORS), Reader(path) as reader, reader.view() as file:
            file.visit(lambda name: None)
        with contextlib.suppress(*ERRORS), Reader(path) as reader:
            survey(reader.fd, path)
    return 0


def _run_apart(args: argparse.Namespace) -> int:
    if args.run is record:  # this process gets the input and the signals, so only the run to go on in is read apart
        if args.mode == "a" and is_present(args.path):
            in_child(_look_over, [args.path])
        return _run(args)
    try:
        # To copy a large dataset of metadata is one call of HDF5.
        return in_child(_run, args, patience=PATIENCE_SECONDS * (10 if args.run is _stitch else 1))
    except CrashError as crash:
        if not crash.reading:  # find the file to blame, by crashing on it again
            in_child(_look_over, [*getattr(args, "parts", ()), args.path], patience=PATIENCE_SECONDS / 3)
        raise


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if words[:1] == ["run"]:  # its program gets the arguments and the streams as they are
        return run(words[1:])
    prepare_streams()
    args = _parser().parse_args(argv)
    try:
        return _run_apart(args)
    except CrashError as crash:
        complain(f"{crash.reading or args.path}: {crash}, so it is probably corrupt")
        return 1
    except KeyboardInterrupt:
        return 130
