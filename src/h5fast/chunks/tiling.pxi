# Cuts rows into chunks.
#
# A *band* is the rows that one chunk spans. Where chunks split a row, a band holds several: its *tiles*.


cdef inline void copy_runs(
    char* out, Py_ssize_t out_step, const char* source, Py_ssize_t step, Py_ssize_t size, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        memcpy(out + i * out_step, source + i * step, size)


cdef void copy_items(
    char* out, Py_ssize_t out_step, const char* source, Py_ssize_t step, Py_ssize_t size, Py_ssize_t count
) noexcept nogil:
    """`copy_runs`, with a constant size where that makes each copy one move."""
    if size == 1:
        copy_runs(out, out_step, source, step, 1, count)
    elif size == 2:
        copy_runs(out, out_step, source, step, 2, count)
    elif size == 4:
        copy_runs(out, out_step, source, step, 4, count)
    elif size == 8:
        copy_runs(out, out_step, source, step, 8, count)
    else:
        copy_runs(out, out_step, source, step, size, count)


cdef class Tiling:
    """Axes are numbered as in memory, where the one that grows is first. The file has that one at `axis`."""

    cdef int rank, axis
    # Each has one more axis than the dataset, of length 1, so that a run can be a single element.
    cdef Py_ssize_t dims[H5S_MAX_RANK + 1]
    cdef Py_ssize_t chunk[H5S_MAX_RANK + 1]
    cdef Py_ssize_t band_strides[H5S_MAX_RANK + 1]
    cdef Py_ssize_t chunk_strides[H5S_MAX_RANK + 1]
    cdef int run_axis  # from this axis on, a tile is contiguous in both the band and the chunk; 0 if they are the same
    cdef Py_ssize_t chunk_rows, chunk_bytes, row_bytes, tiles
    cdef bint padded

    def __init__(self, layout):
        dims, chunks = (layout.chunks[0], *layout.dims, 1), (*layout.chunks, 1)
        band_stride = chunk_stride = layout.item_bytes
        tiles = 1
        self.rank, self.axis = len(layout.chunks), layout.axis
        for axis in reversed(range(self.rank + 1)):
            self.dims[axis], self.chunk[axis] = dims[axis], chunks[axis]
            self.band_strides[axis] = band_stride
            band_stride *= dims[axis]
            tiles *= (dims[axis] + chunks[axis] - 1) // chunks[axis]
            self.padded |= dims[axis] % chunks[axis] != 0
            if dims[axis] != chunks[axis] and not self.run_axis:
                self.run_axis = axis
        for axis in reversed([*range(1, self.axis + 1), 0, *range(self.axis + 1, self.rank + 1)]):
            self.chunk_strides[axis] = chunk_stride
            chunk_stride *= chunks[axis]
        if chunks[0] > 1 and math.prod(chunks[1:self.axis + 1]) > 1:  # the rows of a chunk interleave
            self.run_axis = max(self.run_axis, self.axis + 1)
        self.tiles = tiles
        self.chunk_rows = chunks[0]
        self.chunk_bytes = chunk_stride
        self.row_bytes = layout.row_bytes

    cdef void to_file_order(self, const hsize_t* numbers, hsize_t* out) noexcept nogil:
        """Reorder a shape or an origin."""
        memcpy(out, numbers, self.rank * sizeof(hsize_t))
        memcpy(out, numbers + 1, self.axis * sizeof(hsize_t))
        out[self.axis] = numbers[0]

    cdef void interleave(self, const char* rows, Py_ssize_t count, char* out) noexcept nogil:
        """Copy `count` rows into the order of the file's axes."""
        cdef Py_ssize_t i, runs = 1, size
        for i in range(1, self.axis + 1):
            runs *= self.dims[i]
        size = self.row_bytes // runs
        for i in range(count):
            copy_items(out + i * size, count * size, rows + i * self.row_bytes, size, size, runs)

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
        cdef hsize_t origin[H5S_MAX_RANK + 1]
        if not self.run_axis:
            return band
        origin[0] = origin[self.rank] = 0
        self.locate(tile, origin)
        if self.padded:
            memset(scratch, 0, self.chunk_bytes)
        self.copy(0, origin, band, scratch)
        return scratch

    cdef void copy(self, int axis, const hsize_t* origin, const char* source, char* out) noexcept nogil:
        cdef Py_ssize_t i, size
        cdef Py_ssize_t count = min(self.chunk[axis], self.dims[axis] - <Py_ssize_t>origin[axis])
        cdef Py_ssize_t step = self.band_strides[axis], out_step = self.chunk_strides[axis]
        cdef int cut = self.run_axis
        source += origin[axis] * step
        if axis + 1 < cut:
            for i in range(count):
                self.copy(axis + 1, origin, source + i * step, out + i * out_step)
            return
        source += origin[cut] * self.band_strides[cut]
        size = min(self.chunk[cut], self.dims[cut] - <Py_ssize_t>origin[cut]) * self.band_strides[cut]
        copy_items(out, out_step, source, step, size, count)
