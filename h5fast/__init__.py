"""Append rows to HDF5 datasets at the speed of the disk, and lose none."""

import sys as _sys

from h5fast import _pickles, caffe, dask
from h5fast._append.appender import Appender, TableAppender
from h5fast._append.columns import Column
from h5fast._errors import BufferFullError, DatasetFullError, FileBusyError, WriterLostError
from h5fast._file.dataset import Dataset
from h5fast._file.file import File
from h5fast._file.growable import create_dataset
from h5fast._file.install import install
from h5fast._parts.stitch import stitch
from h5fast._read.follow import Follower, follow
from h5fast._read.rows import Rows, read
from h5fast._run.recorder import Recorder
from h5fast._run.recover import Recovery, recover
from h5fast._values.chunk import Chunk

__version__ = "0.2.0"

__all__ = [
    "Appender",
    "BufferFullError",
    "Chunk",
    "Column",
    "Dataset",
    "DatasetFullError",
    "File",
    "FileBusyError",
    "Follower",
    "Recorder",
    "Recovery",
    "Rows",
    "TableAppender",
    "WriterLostError",
    "caffe",
    "create_dataset",
    "dask",
    "follow",
    "install",
    "read",
    "recover",
    "stitch",
]

_pickles.publish_names(_sys.modules[__name__])
