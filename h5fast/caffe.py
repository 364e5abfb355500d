"""Training shards for Caffe's HDF5Data layer, which MATLAB reads too."""

import math
import os
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

from h5py import h5z

from h5fast._append.appender import TableAppender, column_names
from h5fast._append.columns import Column
from h5fast._append.exiting import finished_before_exit
from h5fast._append.options import Options
from h5fast._append.pipeline import assemble
from h5fast._arguments import Mode, one_of, optional_count, sync_seconds
from h5fast._core import compiled_methods
from h5fast._os.durability import Durability
from h5fast._os.files import StrPath
from h5fast._run.limits import Limits
from h5fast._run.models import Models
from h5fast._run.open_stream import OpenStream
from h5fast._run.run_store import RunStore
from h5fast._run.shards import Shards
from h5fast._run.streams import checked_streams

__all__ = ["ShardWriter"]

_MOST_ELEMENTS = 2**31 - 1  # of a blob
_FILTERS = {h5z.FILTER_DEFLATE, h5z.FILTER_SHUFFLE, h5z.FILTER_FLETCHER32}


class ShardWriter(TableAppender):
    """Writes rows of `columns` to numbered shards beside `list_path`, and lists each there once it is finished.

    A shard ends at `rows_per_file` rows, or when its rows take `bytes_per_file` uncompressed. `mode`
    is "x" (a new list), "w" (replace the list and its shards) or "a" (add shards). A shard is on the
    device before it is listed, unless `sync_interval` is None; the number itself does not matter here.
    """

    __slots__ = ()

    @finished_before_exit()
    def __init__(
        self,
        list_path: StrPath,
        columns: Mapping[str, Column],
        mode: Mode = "x",
        *,
        rows_per_file: int | None = None,
        bytes_per_file: int | None = 2**30,
        sync_interval: float | None = 1.0,
    ) -> None:
        one_of("mode", mode, ("x", "w", "a"))
        spelled = os.fsdecode(list_path)
        if re.search(r"\s", spelled, re.ASCII):
            raise ValueError(f"Caffe splits its list at white space, so it cannot find shards at {spelled!r}")
        names = column_names(columns)
        for name in names:
            _check_column(name, columns[name])
        durability = Durability(sync_seconds(sync_interval))
        (stream,) = checked_streams({"/": columns}, Models())
        limits = Limits(_shard_rows(stream, rows_per_file, bytes_per_file))
        store = RunStore(Shards(spelled, stream, mode, durability), durability, [stream], limits)
        lease, (buffer,) = assemble(f"the ShardWriter of {spelled}", store, Options(), [stream.for_pipeline()])
        self._attach(lease, buffer, names)


if not TYPE_CHECKING:
    ShardWriter.append, ShardWriter.extend = compiled_methods(ShardWriter, table=True)


def _check_column(name: str, column: Column) -> None:
    if "/" in name:
        raise ValueError(f"Caffe looks for datasets in the root group only, so {name!r} cannot be one")
    if isinstance(column, Column) and (column.dtype.kind not in "iuf" or column.dtype.metadata):
        raise TypeError(f"column {name!r}: Caffe reads only integers and floats, not {column.dtype}")
    if isinstance(column, Column) and column.ragged:
        raise TypeError(f"column {name!r}: Caffe reads only rows of one size, not {column}")


def _shard_rows(stream: OpenStream, rows_per_file: int | None, bytes_per_file: int | None) -> int:
    rows, size = (optional_count("rows_per_file", rows_per_file), optional_count("bytes_per_file", bytes_per_file))
    limits = [rows] if rows else []
    if size:
        limits.append(max(1, size // sum(layout.row_bytes for layout in stream.layouts.values())))
    for name, layout in stream.layouts.items():
        if any(number not in _FILTERS for number, _ in layout.filters):
            raise ValueError(f"column {name!r}: Caffe can undo only gzip, shuffle and fletcher32")
        elements = math.prod(layout.dims)
        if (rows or 1) * elements > _MOST_ELEMENTS:
            raise ValueError(
                f"column {name!r}: Caffe loads at most {_MOST_ELEMENTS} elements from a shard, "
                f"and {rows or 1} rows hold {(rows or 1) * elements}"
            )
        limits.append(_MOST_ELEMENTS // elements)
    return min(limits)
