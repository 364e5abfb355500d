"""The command `h5fast`."""

import argparse
import contextlib
import json
import re
import sys
import time
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from h5fast._append.columns import Column, bytes_of_row
from h5fast._cli.info import info
from h5fast._cli.piping import pump, stop_signals
from h5fast._os.files import resolve
from h5fast._record.recorder import Recorder
from h5fast._record.recover import recover
from h5fast._record.stitch import stitch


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


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="h5fast", description="Record, inspect, recover and stitch HDF5 runs.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Any, text: str) -> Any:
        sub = commands.add_parser(name, help=text, description=text)
        sub.add_argument("path")
        sub.set_defaults(run=run)
        return sub.add_argument

    add = command("record", _record, "record raw rows from standard input")
    add("--name", default="data", help="the dataset's path in the file (default: data)")
    add("--dtype", type=_dtype, required=True, help="numpy type of the input, such as u2 or '>f4'")
    add("--shape", type=_shape, default=(), help="shape of one row, such as 512,512 (default: a number)")
    add("--mode", choices=["x", "w", "a"], default="x", help="new run, replace, or go on (default: x)")
    add("--compression", choices=["gzip", "lzf", "bitshuffle", "lz4", "zstd"])
    add("--level", type=int, help="level of gzip or zstd")
    add("--shuffle", action="store_true", help="shuffle bytes before compressing")
    add("--chunk-rows", type=int)
    add("--rows-per-file", type=int, help="roll over after this many rows")
    add("--bytes-per-file", type=_size, help="roll over at this size, such as 256M")
    add("--flush-interval", type=float, default=1.0, metavar="SECONDS")
    add("--fsync", action="store_true", help="make each flush reach the device")
    add("--threads", type=int, help="workers (default: one per core with compression, else none)")
    add = command("info", _info, "show a file's datasets, sizes and state")
    add("--json", action="store_true")
    command("recover", _recover, "make a dead writer's files open normally")
    add = command("stitch", _stitch, "join files through virtual datasets")
    add("parts", nargs="+")
    add("--interleave", action="store_true", help="take a row from each part in turn")
    return parser


def _filters(args: argparse.Namespace) -> dict[str, Any]:
    if args.level is not None and args.compression not in ("gzip", "zstd"):
        raise ValueError("--level goes with --compression gzip or zstd")
    if args.compression in (None, "gzip", "lzf"):
        return {"compression": args.compression, "compression_opts": args.level, "shuffle": args.shuffle}
    try:
        import hdf5plugin
    except ImportError:
        raise ValueError(f"--compression {args.compression} needs the package hdf5plugin") from None
    level = () if args.level is None else (args.level,)
    plugin = {"bitshuffle": hdf5plugin.Bitshuffle, "lz4": hdf5plugin.LZ4, "zstd": hdf5plugin.Zstd}[args.compression]
    return {**plugin(*level), "shuffle": args.shuffle}


def _bytes(count: float) -> str:
    power = min(4, (len(str(int(count))) - 1) // 3)
    return f"{count / 1000**power:.{1 if power else 0}f} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def _record(args: argparse.Namespace) -> int:
    column = Column(args.shape, args.dtype, chunk_rows=args.chunk_rows, **_filters(args))
    row_bytes = bytes_of_row(column)
    if sys.stdin.isatty():
        raise ValueError("record reads raw rows from standard input, which is a terminal; pipe them in")
    options = {name: getattr(args, name) for name in ("flush_interval", "fsync", "rows_per_file", "bytes_per_file")}
    threads = 0 if args.threads is None and not args.compression else args.threads
    on_terminal, since, counted = sys.stderr.isatty(), time.monotonic(), 0

    def tick() -> None:
        nonlocal since, counted
        if on_terminal and (elapsed := time.monotonic() - since) >= 0.5:
            rows = appender.stats.accepted
            rate = (rows - counted) / elapsed
            print(f"\r{rows:,} rows, {rate:,.0f} rows/s, {_bytes(rate * row_bytes)}/s\x1b[K", end="", file=sys.stderr)
            sys.stderr.flush()
            since, counted = since + elapsed, rows

    with stop_signals() as stop, Recorder(args.path, {args.name: column}, args.mode, threads=threads, **options) as run:
        appender = run[args.name]
        left, stopped = pump(sys.stdin.fileno(), stop, appender, column, tick)
    summary = f"{appender.stats.accepted:,} rows recorded in {args.path}"
    if on_terminal:
        print(f"\r{summary}\x1b[K", file=sys.stderr)
    if left:
        cause = "stopped" if stopped else "the input ended"
        print(f"h5fast: {cause} inside a row, after {left} of its {row_bytes} bytes; {summary}", file=sys.stderr)
    return int(bool(left) and not stopped)


def _info(args: argparse.Namespace) -> int:
    report = info(resolve(args.path))
    if args.json:
        print(json.dumps(report, indent=2))
    else:
        parts = f" in {len(report['parts'])} parts" if report["parts"] else ""
        print(f"{args.path}: {report['state']}, {_bytes(report['file_bytes'])}{parts}")
        table = [["dataset", "rows", "row shape", "type", "size", "stored", "filters"]]
        for name, facts in report["datasets"].items():
            rows = "-" if facts["rows"] is None else f"{facts['rows']:,}"
            sizes = [_bytes(facts[size]) for size in ("bytes", "stored_bytes")]
            shown = name if name.isprintable() else repr(name)
            table.append(
                [shown, rows, str(tuple(facts["row_shape"])), facts["dtype"], *sizes, ", ".join(facts["filters"])]
            )
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        for line in table:
            print("  ".join(map(str.ljust, line, widths)).rstrip())
        if report["state"] == "needs recovery":
            print("`h5fast recover` mends it.")
        for part in report["missing_parts"]:
            print(f"missing part: {part}")
    return int(bool(report["missing_parts"]))


def _recover(args: argparse.Namespace) -> int:
    with contextlib.suppress(ImportError):
        import hdf5plugin  # noqa: F401 - checking a mended index may need the run's filters

    recovery = recover(args.path)
    print("\n".join(recovery.repairs) or "Nothing needed repair.")
    for name, rows in recovery.rows.items():
        print(f"{name}: {rows:,} rows")
    return 0


def _stitch(args: argparse.Namespace) -> int:
    stitch(args.path, args.parts, interleave=args.interleave)
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    try:
        return args.run(args)
    except (OSError, ValueError, TypeError, KeyError, RuntimeError, MemoryError) as error:  # h5py uses all
        text = str(error)
        if isinstance(error, OSError) and error.strerror:
            text = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
        print("h5fast:", " ".join(text.split("\n")), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
