"""A stream that is taking rows, as the files of a run need to know it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from h5py import h5d

from h5fast._append.columns import Column
from h5fast._append.stream import Stream
from h5fast._core import Sink, read_filters
from h5fast._format.marker import Marker
from h5fast._values.filter_pipeline import FilterPipeline
from h5fast._values.layout import Filter, Layout


@dataclass(eq=False)
class OpenStream:
    """`key` is its name as the user spelled it, and `marker` lists it alone. The rest is by dataset path."""

    key: str
    marker: Marker
    columns: dict[str, Column]
    layouts: dict[str, Layout]
    sink: Sink = field(default_factory=Sink)
    _pipelines: dict[tuple[str, tuple[Filter, ...]], FilterPipeline] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return next(iter(self.marker.streams))

    @property
    def column_names(self) -> tuple[str, ...] | None:
        names = self.marker.streams[self.name]
        return None if names is None else tuple(names)

    @property
    def rows(self) -> int:
        """Those that are written, in all the files of the run."""
        return self.sink.earlier + self.sink.length

    def follow_on(self, lengths: Mapping[str, int]) -> None:
        """Count `lengths` rows of each dataset as lying in earlier files."""
        earlier = [lengths.get(path, 0) for path in self.columns]
        self.sink = Sink(earlier[-1], earlier_lengths=earlier)  # the last has an entry for each row, if only an index

    def for_pipeline(self) -> Stream:
        strict = [column.strict for column in self.columns.values()]
        return Stream(self.column_names, list(self.layouts.values()), strict, self.sink)

    def filter_pipeline(self, path: str, dataset: h5d.DatasetID) -> FilterPipeline:
        """With the parameters that `dataset` has, which an older version of a filter may have chosen."""
        filters = tuple(found[:2] for found in read_filters(dataset.get_create_plist()))
        if (path, filters) not in self._pipelines:
            self._pipelines[path, filters] = FilterPipeline(replace(self.layouts[path], filters=filters))
        return self._pipelines[path, filters]
