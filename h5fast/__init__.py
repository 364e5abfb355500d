"""Append rows to HDF5 datasets at the speed of the disk, and lose none."""

from h5fast import caffe, dask
from h5fast._appender import Appender, TableAppender
from h5fast._chunk import Chunk
from h5fast._columns import Column, create_dataset
from h5fast._dataset import Dataset
from h5fast._errors import BufferFullError, DatasetFullError, FileBusyError, WriterLostError
from h5fast._follow import follow
from h5fast._recorder import Recorder
from h5fast._recover import Recovery, recover
from h5fast._stitch import stitch

__all__ = [
    "Appender",
    "BufferFullError",
    "Chunk",
    "Column",
    "Dataset",
    "DatasetFullError",
    "FileBusyError",
    "Recorder",
    "Recovery",
    "TableAppender",
    "WriterLostError",
    "caffe",
    "create_dataset",
    "dask",
    "follow",
    "recover",
    "stitch",
]
