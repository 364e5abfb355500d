from libc.stdint cimport int64_t, uint32_t

from h5fast._block cimport Block
from h5fast._disk cimport Space
from h5fast._filters cimport Encoded, Encoder, Stored
from h5fast._hdf5 cimport H5S_MAX_RANK, hid_t, hsize_t
from h5fast._tiles cimport Tiling


cdef class Slab:
    cdef readonly object layout, dataset, file
    cdef readonly Space space
    cdef str where
    cdef tuple selections
    cdef hid_t id, file_id, memory_type, memory_space, file_space
    cdef Tiling tiling
    cdef Encoder encoder
    cdef bint direct, filtered, has_objects, live
    cdef uint32_t unfiltered  # the mask of a chunk that skipped every filter
    cdef hsize_t dims[H5S_MAX_RANK]
    cdef Py_ssize_t max_rows, chunk_overhead
    cdef int64_t owed, owing
    cdef Py_ssize_t owed_until

    # The write that `stage` has prepared: `head` rows, then whole bands, then the rest.
    cdef Py_ssize_t start, count, head, bands
    cdef const char* rows
    cdef const Stored* chunks
    cdef object array, scratch
    cdef Encoded encoded
    cdef char* tile

    cdef int check(self, int64_t status) except -1 nogil
    cdef Py_ssize_t measure(self) except -2
    cdef int64_t end_of_file(self) except -1 nogil
    cdef int prime(self, int64_t size) except -1 nogil
    cpdef int release_space(self, int64_t keep=*) except -1
    cdef int resize(self, Py_ssize_t length) except -1 nogil
    cdef int write_rows(self, Py_ssize_t start, Py_ssize_t count, const char* rows) except -1 nogil
    cdef int write_objects(self, Py_ssize_t start, Py_ssize_t count, const char* rows) except -1
    cdef int write_chunk(self, const hsize_t* origin, Stored chunk) except -1 nogil
    cdef int forget_chunk(self, Py_ssize_t start) except -1 nogil

    cdef int64_t stage(self, Block block, Py_ssize_t column, Py_ssize_t start, Py_ssize_t count) except -1
    cdef int64_t stage_edges(self) except -1
    cdef Encoded encode(self, const char* rows, Py_ssize_t first_row, Py_ssize_t bands)
    cdef object decode(self, Encoded encoded)
    cdef int64_t middling_bytes(self) noexcept
    cdef int put(self) except -1 nogil
    cdef int put_chunk(self, const hsize_t* origin, Stored chunk) except -1 nogil
    cdef int put_edge(self, Py_ssize_t start, Py_ssize_t count, const char* rows) except -1 nogil
    cdef int publish(self) except -1 nogil
    cdef int undo(self) except -1
    cdef void unstage(self) noexcept
    cdef void settle(self) noexcept nogil
