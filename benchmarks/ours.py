"""The ways to append rows with h5fast, on the same datasets as the peers use.

No peer syncs, so Recorders and the ShardWriter run with `sync_interval=None`.
"""

import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

import h5fast
from benchmarks.harness import Work
from benchmarks.peers import create, in_processes, open_file


def column(work: Work, field: str | None = None) -> h5fast.Column:
    pool = work.pool[field] if field else work.pool
    return h5fast.Column(pool.shape[1:], pool.dtype, chunk_rows=work.chunk_rows, **work.options)


def appender(path: Path, work: Work, rows: list[Any], **options: Any) -> None:
    with open_file(path) as file, h5fast.Appender(create(file, work), **options) as appender:
        for row in rows:
            appender.append(row)


def chunks(path: Path, work: Work, rows: list[Any]) -> None:
    with open_file(path) as file, h5fast.Appender(create(file, work)) as appender:
        for payload in rows:
            appender.append(h5fast.Chunk(payload))


def table(path: Path, work: Work, rows: list[Any]) -> None:
    with open_file(path) as file, h5fast.TableAppender({n: create(file, work, field=n) for n in "tvn"}) as table:
        for t, v, n in rows:
            table.append(t=t, v=v, n=n)


def recorder(path: Path, work: Work, rows: list[Any], **options: Any) -> None:
    with h5fast.Recorder(path, {"x": column(work)}, sync_interval=None, **options) as run:
        stream = run["x"]
        for row in rows:
            stream.append(row)


def flushed_columns(path: Path, work: Work, rows: list[Any]) -> None:
    columns = {name: column(work, name) for name in work.pool.dtype.names}
    with h5fast.Recorder(path, {"/": columns}, sync_interval=None) as run:
        stream = run["/"]
        for batch in rows:
            stream.extend(batch)
            run.flush()


def shards(path: Path, work: Work, rows: list[Any], per_file: int) -> None:
    columns = {name: column(work, name) for name in ("data", "label")}
    with h5fast.caffe.ShardWriter(path, columns, rows_per_file=per_file, sync_interval=None) as writer:
        for image, digit in rows:
            writer.append(data=image, label=digit)


def processes(path: Path, work: Work, rows: list[Any], count: int) -> None:
    """Each process records a share, and `stitch` joins them."""
    parts, share = [path.with_name(f"part{i}.h5") for i in range(count)], len(rows) // count
    in_processes([partial(recorder, part, work, rows[i * share :][:share], threads=0) for i, part in enumerate(parts)])
    h5fast.stitch(path, parts)


def piped(path: Path, work: Work, rows: list[Any], ours: bool) -> None:
    """This process writes to a pipe, and `h5fast record` or `cat` reads it. Their start counts."""
    shape = ",".join(map(str, work.shape))
    record = [
        sys.executable,
        "-m",
        "h5fast",
        "record",
        path,
        "--name=x",
        f"--dtype={work.pool.dtype}",
        "--sync-interval=none",
        "--shape",
        shape,
    ]
    command = record if ours else ["sh", "-c", 'exec cat > "$0"', path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, pipesize=2**20) as reader:
        for row in rows:
            reader.stdin.write(row)
