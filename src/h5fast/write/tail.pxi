# A filtered dataset in SWMR mode, whose last, part-filled chunk is stored unfiltered.
#
# SWMR never reuses space, so compressing that chunk anew at each flush would bloat the file. Worse,
# a new version of the same size would overwrite the old in place, where a kill could tear it. An
# unfiltered chunk is rewritten in place with the same bytes for its earlier rows.


cdef class TailSlab(Slab):
    """Writes by whole chunks alone, which must hold whole rows. `filters` runs HDF5's filters."""

    cdef object filters
    cdef cnp.ndarray tail, blank
    cdef Encoded completed
    cdef size_t stored_size  # of the last chunk in the file, if it is part-filled
    cdef size_t fresh_size  # of what growing may have put in a new chunk's place
    cdef bint stored_unfiltered, loaded

    def __init__(self, layout, dataset, file, space, filters):
        super().__init__(layout, dataset, file, space, live=True)
        self.filters = filters
        self.blank = filters.blank_chunk
        self.fresh_size = self.tiling.chunk_bytes if layout.early else 0

    cdef Encoded encode(self, const char* rows, Py_ssize_t first_row, Py_ssize_t bands):
        cdef Encoded encoded = Slab.encode(self, rows, first_row, bands)
        cdef Py_ssize_t size = self.tiling.chunk_bytes, band
        if encoded is None:
            encoded = Encoded(bands, first_row)
            rows += first_row * self.tiling.row_bytes
            for band in range(bands):
                mask, data = self.filters.encode(rows[band * size:(band + 1) * size])
                encoded.hold(data, mask)
        return encoded

    cdef object decode(self, Encoded encoded):
        """A rollover can leave a detector's chunk off the new file's chunk boundaries."""
        chunks = [self.filters.decode(encoded.chunks[i].mask, data) for i, data in enumerate(encoded.owners)]
        # Joined as bytes: numpy's own joining would change the byte order, and drop a record's padding.
        return np.frombuffer(b"".join([rows.tobytes() for rows in chunks]), self.layout.rule.dtype)

    cdef int load(self, Py_ssize_t length) except -1:
        cdef Py_ssize_t held = length % self.tiling.chunk_rows
        self.tail = self.blank.copy()
        if held:
            mask, data = self.dataset.read_direct_chunk((length - held, *[0] * (self.tiling.rank - 1)))
            self.tail[:held] = self.filters.decode(mask, data)[:held]
            self.stored_size, self.stored_unfiltered = len(data), mask == self.unfiltered
        self.loaded = True
        return 0

    cdef int64_t stage_edges(self) except -1:
        cdef Py_ssize_t held = self.start % self.tiling.chunk_rows
        cdef Py_ssize_t edges = (self.head > 0) + (self.head + self.bands * self.tiling.chunk_rows < self.count)
        self.completed = None
        if edges and not self.loaded:
            self.load(self.start)
        if self.head:
            memcpy(self.tail_row(held), self.rows, self.head * self.tiling.row_bytes)
            if held + self.head == self.tiling.chunk_rows:
                self.completed = self.encode(self.tail_row(0), 0, 1)
        return edges * (self.tiling.chunk_bytes + self.chunk_overhead)

    cdef inline char* tail_row(self, Py_ssize_t row) noexcept nogil:
        return cnp.PyArray_BYTES(self.tail) + row * self.tiling.row_bytes

    cdef int put_edge(self, Py_ssize_t start, Py_ssize_t count, const char* rows) except -1 nogil:
        cdef Py_ssize_t held = start % self.tiling.chunk_rows
        if not held:
            memcpy(self.tail_row(0), cnp.PyArray_BYTES(self.blank), self.tiling.chunk_bytes)
            memcpy(self.tail_row(0), rows, count * self.tiling.row_bytes)
            self.stored_size, self.stored_unfiltered = self.fresh_size, False
        elif self.completed is not None:
            return self.replace(start - held, self.completed.chunks[0])
        return self.replace(start - held, Stored(self.tail_row(0), self.tiling.chunk_bytes, self.unfiltered))

    cdef int replace(self, Py_ssize_t start, Stored chunk) except -1 nogil:
        cdef hsize_t origin[H5S_MAX_RANK]
        cdef bint unfiltered = chunk.mask == self.unfiltered
        memset(origin, 0, sizeof(origin))
        origin[0] = start
        if chunk.size == self.stored_size and not (unfiltered and self.stored_unfiltered):
            # Only a change of size makes HDF5 take new space and record the new mask. The index on
            # disk names the old chunk until the flush, so no reader sees this stand-in.
            self.write_chunk(origin, Stored(b"--", 1 + (chunk.size == 1), chunk.mask))
        self.write_chunk(origin, chunk)
        self.stored_size, self.stored_unfiltered = chunk.size, unfiltered
        return 0

    cdef int undo(self) except -1:
        cdef Py_ssize_t last = self.dims[0] - 1
        self.loaded = False
        self.forget_chunk(last - last % self.tiling.chunk_rows)
        return Slab.undo(self)

    def seal(self):
        """Filter the last chunk like the rest, so that any program can append to the closed file."""
        cdef Py_ssize_t length = self.measure(), held = length % self.tiling.chunk_rows
        cdef Encoded encoded
        if held and not self.loaded:
            self.load(length)
        if held and self.stored_unfiltered:
            self.tail[held:] = self.blank[held:]  # rows that were staged, and then discarded
            encoded = self.encode(self.tail_row(0), 0, 1)
            self.space.reserve(self.end_of_file(), encoded.nbytes + self.chunk_overhead)
            self.replace(length - held, encoded.chunks[0])
            self.check(h5.H5Dflush(self.id))
