from libc.stdint cimport uint32_t

from h5fast._compress cimport Compressor
from h5fast._tiles cimport Tiling

ctypedef struct Stored:
    const char* data
    size_t size
    uint32_t mask


cdef class Encoded:
    cdef Stored* chunks
    cdef Py_ssize_t count, nbytes
    cdef Py_ssize_t first_row
    cdef list owners

    cdef int hold(self, object data, uint32_t mask) except -1
    cdef int own(self) except -1


cdef class Encoder:
    cdef Tiling tiling
    cdef Compressor compressor
    cdef Py_ssize_t shuffle_bytes
    cdef list spare

    cdef Encoded encode(self, const char* rows, Py_ssize_t first_row, Py_ssize_t bands)


cpdef Encoder find_encoder(object layout)
