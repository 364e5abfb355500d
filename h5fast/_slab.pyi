from h5py import h5d, h5f

from h5fast._disk import Space
from h5fast._layout import Layout

class Slab:
    layout: Layout
    dataset: h5d.DatasetID
    file: h5f.FileID
    space: Space | None
    def __init__(
        self, layout: Layout, dataset: h5d.DatasetID, file: h5f.FileID, space: Space | None, live: bool = False
    ) -> None: ...
    def release_space(self, keep: int = 0) -> int: ...
    def flushed(self) -> None: ...
