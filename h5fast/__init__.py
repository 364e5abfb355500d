"""Append rows to HDF5 datasets at the speed of the disk, and lose none."""

from h5fast._appender import Appender, TableAppender
from h5fast._chunk import Chunk
from h5fast._columns import Column, create_dataset
from h5fast._dataset import Dataset
from h5fast._errors import BufferFullError, DatasetFullError, FileBusyError, WriterLostError
