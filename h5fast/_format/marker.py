"""What h5fast stores of its own in a file: one JSON attribute of the root group. See docs/format.md."""

import json
import os
from dataclasses import asdict, dataclass, field

import h5py
import numpy as np

ATTRIBUTE = "h5fast"
FORMAT = 1


class FormatError(ValueError):
    """The file is from a later release."""


@dataclass
class Marker:
    kind: str  # "run", "part", "master" or "stitched"
    streams: dict[str, list[str] | None]  # the columns of each; None for a lone dataset
    run: str = field(default_factory=lambda: os.urandom(16).hex())
    # For the path of each ragged column: the path of its index, and "array", "text" or "bytes".
    ragged: dict[str, list[str]] = field(default_factory=dict)

    # Only for the master of a run that rolls over:
    stem: str = ""
    suffix: str = ""
    mapped: int = 0  # parts that the master shows
    begun: int = 0  # parts that exist
    open: bool = False
    replaces: list[str] = field(default_factory=list)  # runs whose parts are to be removed

    def datasets(self, stream: str) -> list[str]:
        """The paths of one stream's datasets: one for each column, then each distinct index."""
        columns = self.streams[stream]
        paths = [stream] if columns is None else [join(stream, column) for column in columns]
        return paths + list(dict.fromkeys(self.ragged[path][0] for path in paths if path in self.ragged))

    def all_datasets(self) -> list[str]:
        return [name for stream in self.streams for name in self.datasets(stream)]

    def store(self, file: h5py.File) -> None:
        fields = asdict(self)
        if self.kind != "master":
            fields = {name: fields[name] for name in ("kind", "streams", "run", "ragged")}
        if not self.ragged:  # so that releases from before ragged columns can read it
            del fields["ragged"]
        file.attrs[ATTRIBUTE] = np.bytes_(json.dumps({"format": FORMAT, **fields}))


def read_marker(file: h5py.File) -> Marker | None:
    """The marker of `file`; None if h5fast did not make it."""
    if ATTRIBUTE not in file.attrs:
        return None
    try:
        fields = json.loads(file.attrs[ATTRIBUTE])
        version = fields.pop("format")
    except (TypeError, ValueError, KeyError, AttributeError):
        return None
    if version != FORMAT:
        raise FormatError(f"{file.filename} is in h5fast's format {version}, and this release reads {FORMAT}")
    return Marker(**fields)


def join(*names: str) -> str:
    """One path within a file, with no slash at either end."""
    return "/".join(part for name in names for part in name.split("/") if part not in ("", "."))
