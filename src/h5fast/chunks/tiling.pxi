# Cuts rows into chunks.
#
# A *band* is the rows that one chunk spans. Where chunks split a row, a band holds several: its *tiles*.


cdef inline void copy_runs(
    char* out, Py_ssize_t out_step, const char* source, Py_ssize_t step, Py_ssize_t size, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        memcpy(out + i * out_step, source + i * step, size)


cdef class Tiling:
    cdef int rank
    cdef Py_ssize_t dims[H5S_MAX_RANK]
    cdef Py_ssize_t chunk[H5S_MAX_RANK]
    cdef Py_ssize_t band_strides[H5S_MAX_RANK]
    cdef Py_ssize_t chunk_strides[H5S_MAX_RANK]
    cdef int last_cut
    cdef Py_ssize_t chunk_rows, chunk_bytes, row_bytes, tiles
    cdef bint padded

    def __init__(self, layout):
        dims = (layout.chunks[0], *layout.dims)
        band_stride = chunk_stride = layout.item_bytes
        tiles = 1
        self.rank = len(dims)
        for axis in reversed(range(self.rank)):
            self.dims[axis], self.chunk[axis] = dims[axis], layout.chunks[axis]
            self.band_strides[axis], self.chunk_strides[axis] = band_stride, chunk_stride
            band_stride *= dims[axis]
            chunk_stride *= layout.chunks[axis]
            tiles *= (dims[axis] + layout.chunks[axis] - 1) // layout.chunks[axis]
            self.padded |= dims[axis] % layout.chunks[axis] != 0
            if dims[axis] != layout.chunks[axis] and not self.last_cut:
                self.last_cut = axis
        self.tiles = tiles
        self.chunk_rows = layout.chunks[0]
        self.chunk_bytes = chunk_stride
        self.row_bytes = layout.row_bytes

    cdef void locate(self, Py_ssize_t tile, hsize_t* origin) noexcept nogil:
        """Set where `tile` starts, on every axis but the first."""
        cdef Py_ssize_t across
        cdef int axis
        for axis in range(self.rank - 1, 0, -1):
            across = (self.dims[axis] + self.chunk[axis] - 1) // self.chunk[axis]
            origin[axis] = tile % across * self.chunk[axis]
            tile //= across

    cdef const char* gather(self, const char* band, Py_ssize_t tile, char* scratch) noexcept nogil:
        """The bytes of one tile: the band itself, or else a copy in `scratch`."""
        cdef hsize_t origin[H5S_MAX_RANK]
        if not self.last_cut:
            return band
        origin[0] = 0
        self.locate(tile, origin)
        if self.padded:
            memset(scratch, 0, self.chunk_bytes)
        self.copy(0, origin, band, scratch)
        return scratch

    cdef void copy(self, int axis, const hsize_t* origin, const char* source, char* out) noexcept nogil:
        cdef Py_ssize_t i, size
        cdef Py_ssize_t count = min(self.chunk[axis], self.dims[axis] - <Py_ssize_t>origin[axis])
        cdef Py_ssize_t step = self.band_strides[axis], out_step = self.chunk_strides[axis]
        cdef int cut = self.last_cut
        source += origin[axis] * step
        if axis + 1 < cut:
            for i in range(count):
                self.copy(axis + 1, origin, source + i * step, out + i * out_step)
            return
        source += origin[cut] * self.band_strides[cut]
        size = min(self.chunk[cut], self.dims[cut] - <Py_ssize_t>origin[cut]) * self.band_strides[cut]
        if size == 4:  # a constant size makes each copy one move
            copy_runs(out, out_step, source, step, 4, count)
        elif size == 8:
            copy_runs(out, out_step, source, step, 8, count)
        else:
            copy_runs(out, out_step, source, step, size, count)
