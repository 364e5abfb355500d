from h5py import h5d, h5f

from h5fast._disk import Space
from h5fast._layout import Layout
from h5fast._slab import Slab
from h5fast._workshop import Workshop

class TailSlab(Slab):
    def __init__(
        self, layout: Layout, dataset: h5d.DatasetID, file: h5f.FileID, space: Space, workshop: Workshop
    ) -> None: ...
    def seal(self) -> None: ...
