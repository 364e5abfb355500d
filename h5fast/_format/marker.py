"""What h5fast stores of its own in a file: JSON in an attribute of the root group. See docs/format.md."""

import itertools
import json
import os
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import h5py
import numpy as np

ATTRIBUTE = "h5fast"
FORMAT = 2
SUPPLEMENT_BYTES = 4000
_OPTIONAL = ("ragged", "starts", "parts")
_OF_MASTERS = ("stem", "suffix", "mapped", "begun", "open", "replaces")


class FormatError(ValueError):
    """The file is from a later release."""


@dataclass
class Marker:
    kind: str  # "run", "part", "master" or "stitched"
    streams: dict[str, list[str] | None]  # the columns of each; None for a lone dataset
    run: str = field(default_factory=lambda: os.urandom(16).hex())
    # For the path of each ragged column: the path of its index, and "array", "text" or "bytes".
    ragged: dict[str, list[str]] = field(default_factory=dict)
    starts: dict[str, int] = field(default_factory=dict)  # in a part: each ragged column's values in earlier parts
    parts: dict[str, str] = field(default_factory=dict)  # in a stitched master: the identity of each part

    # Only for the master of a run that rolls over:
    stem: str = ""
    suffix: str = ""
    mapped: int = 0  # parts that the master shows
    begun: int = 0  # parts that existed when it was written
    open: bool = False
    replaces: list[str] = field(default_factory=list)  # runs whose parts are to be removed

    # How it was found in the file:
    format: int = FORMAT
    supplements: int = 0

    def datasets(self, stream: str) -> list[str]:
        """The paths of one stream's datasets: one for each column, then each distinct index."""
        columns = self.streams[stream]
        paths = [stream] if columns is None else [join(stream, column) for column in columns]
        return paths + list(dict.fromkeys(self.ragged[path][0] for path in paths if path in self.ragged))

    def all_datasets(self) -> list[str]:
        return [name for stream in self.streams for name in self.datasets(stream)]

    @cached_property
    def owners(self) -> dict[str, str]:
        """The stream of each dataset."""
        return {path: stream for stream in self.streams for path in self.datasets(stream)}

    def include(self, other: "Marker") -> None:
        """Take in the streams of `other`, in place of any of the same name."""
        for path in [path for stream in other.streams if stream in self.streams for path in self.datasets(stream)]:
            self.ragged.pop(path, None)
            self.owners.pop(path, None)
        self.streams.update(other.streams)
        self.ragged.update(other.ragged)
        self.owners.update(other.owners)

    def store(self, file: h5py.File) -> None:
        """Write all of it, as one attribute."""
        names = ["kind", "streams", "run", *(name for name in _OPTIONAL if getattr(self, name))]
        fields = {name: getattr(self, name) for name in names + list(_OF_MASTERS if self.kind == "master" else ())}
        file.attrs[ATTRIBUTE] = np.bytes_(json.dumps({"format": FORMAT, **fields}))
        for name in _supplements(file):
            del file.attrs[name]


def store_supplement(file: h5py.File, count: int, added: Marker) -> int:
    """Record the streams of `added` in a file with `count` supplements, and return how many it has then.

    Writing the whole marker for each new stream would cost ever more. A supplement has a fixed size, so
    that it is changed in place.
    """
    entry = [added.streams, added.ragged]
    if count:
        name = f"{ATTRIBUTE}.{count}"
        if len(text := json.dumps([*json.loads(file.attrs[name]), entry])) <= SUPPLEMENT_BYTES:
            file.attrs.modify(name, np.bytes_(text))
            return count
    text = json.dumps([entry])
    file.attrs[f"{ATTRIBUTE}.{count + 1}"] = np.array(text.encode(), f"S{max(len(text), SUPPLEMENT_BYTES)}")
    return count + 1


def _supplements(file: h5py.File) -> list[str]:
    return list(itertools.takewhile(file.attrs.__contains__, (f"{ATTRIBUTE}.{n}" for n in itertools.count(1))))


def read_marker(file: h5py.File) -> Marker | None:
    """The marker of `file`; None if h5fast did not make it."""
    if ATTRIBUTE not in file.attrs:
        return None
    try:
        fields: dict[str, Any] = json.loads(file.attrs[ATTRIBUTE])
        version = fields["format"]
    except (TypeError, ValueError, KeyError, AttributeError):
        return None
    if version not in (1, FORMAT):
        raise FormatError(f"{file.filename} is in h5fast's format {version}, and this release reads 1 and {FORMAT}")
    try:
        marker = Marker(**fields)
        for name in _supplements(file):
            marker.supplements += 1
            for streams, ragged in json.loads(file.attrs[name]):
                if marker.streams.keys() & streams.keys():
                    marker.include(Marker("", streams, "", ragged))
                    del marker.owners  # the quick way below does not keep it up to date
                marker.streams.update(streams)
                marker.ragged.update(ragged)
    except (TypeError, ValueError, AttributeError) as error:
        raise FormatError(f"{file.filename}: its attribute {ATTRIBUTE!r} is not valid in format {version}") from error
    return marker


def join(*names: str) -> str:
    """One path within a file, with no slash at either end."""
    return "/".join(part for name in names for part in name.split("/") if part not in ("", "."))
