"""What a file holds and what state it is in, found without disturbing its writer."""

import math
import os
from typing import Any

import h5py

from h5fast._description import filters_of
from h5fast._format.marker import read_marker
from h5fast._os.files import is_at
from h5fast._os.locks import is_edited, is_live
from h5fast._runs.parts import count_parts, part_path
from h5fast._runs.reading import Reader
from h5fast._runs.virtual import source_files


def info(path: str) -> dict[str, Any]:
    """The report that `h5fast info --json` prints."""
    with Reader(path) as reader, reader.look() as file:
        marker = read_marker(file)
        datasets = _datasets(file, marker.all_datasets() if marker else [])
        unclosed = bool(reader.flags or (marker and marker.open))
        live = is_live(reader.fd) or not is_at(reader.fd, path) or (unclosed and is_edited(reader.fd))
    rolls = marker is not None and marker.kind == "master"
    parts = (
        [part_path(path, marker, i) for i in range(count_parts(path, marker))]
        if marker and rolls
        else source_files(path)
    )
    missing = [part for part in parts if not os.path.exists(part)]
    for index, part in enumerate(parts):
        if part in missing:
            continue
        with Reader(part) as reader, reader.look() as file:
            unclosed = unclosed or bool(reader.flags)
            for name, found in _datasets(file, marker.all_datasets() if marker else []).items():
                if name in datasets and datasets[name]["virtual"] and not found["virtual"]:
                    datasets[name]["stored_bytes"] += found["stored_bytes"]
                    datasets[name]["filters"] = found["filters"]
                    if marker and rolls and index >= marker.mapped:  # rows that the master does not show yet
                        datasets[name]["rows"] += found["rows"]
                        datasets[name]["bytes"] += found["bytes"]
    return {
        "path": path,
        "state": "live" if live else "needs recovery" if unclosed else "closed",
        "file_bytes": sum(os.path.getsize(each) for each in [path, *parts] if each not in missing),
        "datasets": datasets,
        "parts": parts,
        "missing_parts": missing,
    }


def _datasets(file: h5py.File, streams: list[str]) -> dict[str, dict[str, Any]]:
    """The datasets of streams under their own names, then all others."""
    found = {file[name]: name for name in streams if name in file}

    def visit(name: str, member: Any) -> None:
        if isinstance(member, h5py.Dataset):
            found.setdefault(member, name)

    file.visititems(visit)
    return {os.fsdecode(name): _describe(dataset) for dataset, name in found.items()}


def _describe(dataset: h5py.Dataset) -> dict[str, Any]:
    return {
        "rows": dataset.shape[0] if dataset.shape else None,
        "row_shape": list(dataset.shape[1:]) if dataset.shape else [],
        "dtype": str(dataset.dtype),
        "bytes": 0 if dataset.shape is None else math.prod(dataset.shape) * dataset.dtype.itemsize,
        "stored_bytes": dataset.id.get_storage_size(),
        "filters": [name.split(";")[0] or str(number) for number, _, name in filters_of(dataset)],
        "virtual": dataset.is_virtual,
    }
