"""`h5fast record`: raw rows from standard input into a run."""

import argparse
import errno
import os
import sys
from typing import Any

import numpy as np

from h5fast._append.columns import Column, bytes_of_row
from h5fast._cli.piping import pump
from h5fast._cli.terminal import StatusLine, complain, size_text
from h5fast._os.system import system
from h5fast._run.recorder import Recorder

_ROLLOVER_OPTIONS = ("rows_per_file", "bytes_per_file", "seconds_per_file", "keep_files")
_RECORDER_OPTIONS = ("flush_interval", "sync_interval", "fsync", *_ROLLOVER_OPTIONS)


def record(args: argparse.Namespace) -> int:
    column = Column(args.shape, args.dtype, chunk_rows=args.chunk_rows, **_filters(args))
    row_bytes, source = bytes_of_row(column), _standard_input()
    options = {name: getattr(args, name) for name in _RECORDER_OPTIONS}
    threads = 0 if args.threads is None and not args.compression else args.threads
    status, counted = StatusLine(0.5), 0

    def progress(elapsed: float) -> str:
        nonlocal counted
        before, counted = counted, appender.stats.accepted
        rate = (counted - before) / elapsed
        return f"{counted:,} rows, {rate:,.0f} rows/s, {size_text(rate * row_bytes)}/s"

    row = np.dtype((args.dtype, column.row_shape))  # in the input's byte order, which a column of times does not keep
    is_surely_raw = args.raw or row.base.kind == "S"
    streams = {args.name: column}
    with system.stop_signals() as stop, Recorder(args.path, streams, args.mode, threads=threads, **options) as run:
        appender = run[args.name]
        left, stopped = pump(source, stop, appender, row, is_surely_raw, lambda: status.update(progress))
    summary = f"{appender.stats.accepted:,} rows recorded in {args.path}"
    status.show(summary, end="\n")
    if left:
        cause = "stopped" if stopped else "the input ended"
        complain(f"{cause} inside a row, after {left} of its {row_bytes} bytes; {summary}")
    return int(bool(left) and not stopped)


def _standard_input() -> int:
    """Its descriptor, once that is known to be readable, so that no run is made or replaced in vain."""
    try:
        if sys.__stdin__ is None:
            raise OSError(errno.EBADF, "it is closed")
        if system.is_terminal(sys.stdin.fileno()):
            raise OSError(errno.EINVAL, "it is a terminal")
        os.read(sys.stdin.fileno(), 0)
    except OSError as error:
        raise ValueError(
            f"record reads raw rows from standard input, but cannot: {error.strerror}; pipe them in"
        ) from None
    return sys.stdin.fileno()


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
