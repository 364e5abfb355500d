from h5fast._hdf5 cimport H5S_MAX_RANK, hsize_t


cdef class Tiling:
    cdef int rank
    cdef Py_ssize_t dims[H5S_MAX_RANK]
    cdef Py_ssize_t chunk[H5S_MAX_RANK]
    cdef Py_ssize_t band_strides[H5S_MAX_RANK]
    cdef Py_ssize_t chunk_strides[H5S_MAX_RANK]
    cdef int last_cut
    cdef Py_ssize_t chunk_rows, chunk_bytes, row_bytes, tiles
    cdef bint padded

    cdef void locate(self, Py_ssize_t tile, hsize_t* origin) noexcept nogil
    cdef const char* gather(self, const char* band, Py_ssize_t tile, char* scratch) noexcept nogil
    cdef void copy(self, int axis, const hsize_t* origin, const char* source, char* out) noexcept nogil
