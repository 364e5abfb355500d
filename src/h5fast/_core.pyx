"""The compiled half of h5fast. Its files are included in the order in which a row travels."""

cimport cython
cimport numpy as cnp
from cpython.buffer cimport PyBUF_READ
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_GET_SIZE
from cpython.complex cimport PyComplex_ImagAsDouble, PyComplex_RealAsDouble
from cpython.dict cimport PyDict_Next
from cpython.exc cimport PyErr_CheckSignals, PyErr_Occurred
from cpython.memoryview cimport PyMemoryView_FromMemory
from cpython.object cimport Py_TYPE, PyObject, PyTypeObject
from cpython.pythread cimport PyThread_get_thread_ident
from cpython.ref cimport Py_INCREF, Py_XDECREF
from cpython.sequence cimport PySequence_Fast_GET_SIZE, PySequence_Fast_ITEMS
from cpython.slice cimport PySlice_GetIndicesEx
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.errno cimport EFBIG, EIO, ENOSPC, ENOSYS
from libc.float cimport FLT_MAX
from libc.math cimport fabs, isfinite, sqrt
from libc.stdint cimport INT64_MAX, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free, malloc, realloc
from libc.string cimport memchr, memcmp, memcpy, memset

import functools
import math
import os
import re
import sys
from collections.abc import Iterable, Iterator
from operator import length_hint
from queue import Empty, SimpleQueue
from threading import get_ident
from time import monotonic, sleep

import h5py
import numpy as np
from h5py import h5d, h5g, h5i, h5p, h5s, h5t, h5z
from isal import isal_zlib

from h5fast._errors import BufferFullError, DatasetFullError
from h5fast._h5py import ASTYPE_IS_A_CONTEXT, DELETES_FIRST, GROUPS_TRACK_TIMES, LIBRARY, SIZE_IS_AN_INT, phil
from h5fast._values.chunk import Chunk, payloads, unfiltered_rows

cnp.import_array()

# HDF5's functions, and the few system calls of the hot path
include "sys/system.pxi"
include "sys/hdf5_api.pxi"
include "sys/hdf5.pxi"
include "sys/waiting.pxi"
include "sys/teardown.pxi"

# The file driver: commits, and views of a file
include "driver/driver.pxi"
include "sys/space.pxi"

# An object into row bytes
include "rows/form.pxi"
include "rows/packer.pxi"
include "rows/codec.pxi"

# Rows into stored chunks, without HDF5 or the GIL
include "chunks/tiling.pxi"
include "chunks/stage.pxi"
include "chunks/shuffle.pxi"
include "chunks/fletcher32.pxi"
include "chunks/deflate.pxi"
include "chunks/lzf.pxi"
include "chunks/plugins.pxi"
include "chunks/encoder.pxi"

# One dataset; N columns in lock step
include "write/block.pxi"
include "write/failures.pxi"
include "write/slab.pxi"
include "write/progress.pxi"
include "write/tail.pxi"
include "write/sink.pxi"

# Accepting rows; ordered commits
include "buffer/batch.pxi"
include "buffer/turns.pxi"
include "buffer/pace.pxi"
include "buffer/queue.pxi"
include "buffer/buffer.pxi"
include "buffer/copy.pxi"
include "buffer/borrow.pxi"
include "buffer/accept.pxi"

# The compiled methods of the appenders
include "api/appender.pxi"

# Stored rows back into arrays and objects
include "read/gather.pxi"
include "read/split.pxi"

# The drop-in: File, its groups, datasets and attributes
include "file/catch_up.pxi"
include "file/number_types.pxi"
include "file/hyperslab.pxi"
include "file/reading.pxi"
include "file/row_writer.pxi"
include "file/encoders.pxi"
include "file/placed_slab.pxi"
include "file/backlog.pxi"
include "file/state.pxi"
include "file/growth.pxi"
include "file/dataset.pxi"
include "file/lookup.pxi"
include "file/group.pxi"
include "file/values.pxi"
include "file/open_attributes.pxi"
include "file/attributes.pxi"
include "file/create.pxi"
include "file/create_with_options.pxi"
