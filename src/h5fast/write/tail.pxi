# A filtered dataset in SWMR mode, whose last, part-filled chunk is stored unfiltered.
#
# SWMR never reuses space, so compressing that chunk anew at each flush would bloat the file. Worse,
# a new version of the same size would overwrite the old in place, where a kill could tear it. An
# unfiltered chunk is rewritten in place with the same bytes for its earlier rows.
#
# But its space is lost once it is filtered, which would bloat a run of short episodes or resumes. So the
# chunk at which a writer starts stays filtered for the first few writes, each of which goes to new space.

cdef enum:
    MOST_FILTERED_TAILS = 8
    # Up to here each block of the index lies within one page, so a kill cannot tear an entry as it changes.
    CHUNKS_IN_SMALL_BLOCKS = 2036


cdef class TailSlab(LiveSlab):
    """Writes by whole chunks alone. `filters` runs HDF5's filters."""

    cdef object filters
    cdef cnp.ndarray tail, blank
    cdef Encoded first_edge  # the chunk in which the staged write starts, if it is to be stored filtered
    cdef Stored last_edge  # the part-filled chunk that was stored last
    cdef size_t stored_size  # of the last chunk in the file, if it is part-filled
    cdef size_t fresh_size  # of what growing may have put in a new chunk's place
    cdef int64_t allowance  # the bytes that filtered versions of a part-filled chunk may still take
    cdef bint stored_unfiltered, loaded

    def __init__(self, layout, dataset, file, space, filters, Progress progress=None, Py_ssize_t column=0):
        super().__init__(layout, dataset, file, space, progress, column)
        self.filters = filters
        self.blank = filters.blank_chunk
        self.fresh_size = self.tiling.chunk_bytes if layout.early else 0
        if file.get_access_plist().get_alignment()[1] == PAGE_BYTES:
            self.allowance = self.tiling.chunk_bytes // 2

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
        cdef Py_ssize_t band = self.tiling.chunk_rows, held = self.start % band
        cdef Py_ssize_t edges = (self.head > 0) + (self.head + self.bands * band < self.count)
        self.first_edge = None
        if edges and not self.loaded:
            self.load(self.start)
        if held + self.count >= band or self.start // band >= CHUNKS_IN_SMALL_BLOCKS or held and self.stored_unfiltered:
            self.allowance = 0
        if self.allowance > 0:
            memcpy(self.tail_row(held), self.rows, self.count * self.tiling.row_bytes)
            self.first_edge = self.encode_tail(held + self.count)
            least = max(PAGE_BYTES, self.tiling.chunk_bytes // 2 // MOST_FILTERED_TAILS)
            self.allowance -= max(self.first_edge.nbytes, least)
        elif self.head:
            memcpy(self.tail_row(held), self.rows, self.head * self.tiling.row_bytes)
            if held + self.head == band:
                self.first_edge = self.encode_tail(band)
        return edges * (self.tiling.chunk_bytes + self.chunk_overhead)

    cdef inline char* tail_row(self, Py_ssize_t row) noexcept nogil:
        return cnp.PyArray_BYTES(self.tail) + row * self.tiling.row_bytes

    cdef Encoded encode_tail(self, Py_ssize_t rows):
        """Past `rows` the tail may hold rows that were staged, and then discarded."""
        cdef Py_ssize_t used = rows * self.tiling.row_bytes
        memcpy(self.tail_row(rows), cnp.PyArray_BYTES(self.blank) + used, self.tiling.chunk_bytes - used)
        return self.encode(self.tail_row(0), 0, 1)

    cdef int put_edge(self, Py_ssize_t start, Py_ssize_t count, const char* rows) except -1 nogil:
        cdef Py_ssize_t held = start % self.tiling.chunk_rows
        if not held:
            self.stored_size, self.stored_unfiltered = self.fresh_size, False
        if self.first_edge is not None and start == self.start:
            return self.replace(start - held, self.first_edge.chunks[0])
        if not held:
            memcpy(self.tail_row(0), cnp.PyArray_BYTES(self.blank), self.tiling.chunk_bytes)
            memcpy(self.tail_row(0), rows, count * self.tiling.row_bytes)
        return self.replace(start - held, Stored(self.tail_row(0), self.tiling.chunk_bytes, self.unfiltered))

    cdef int replace(self, Py_ssize_t start, Stored chunk) except -1 nogil:
        cdef hsize_t origin[H5S_MAX_RANK]
        cdef bint unfiltered = chunk.mask == self.unfiltered
        memset(origin, 0, sizeof(origin))
        origin[0] = start
        if chunk.size == self.stored_size and not (unfiltered and self.stored_unfiltered):
            with gil:
                try:
                    self.write_chunk_anew(origin, chunk)  # the index on disk names the old chunk until the flush
                except OSError as error:  # but that in HDF5's cache may now name the stand-in
                    raise note_failure(self.file, error)
        else:
            self.write_chunk(origin, chunk)
        self.last_edge, self.stored_size, self.stored_unfiltered = chunk, chunk.size, unfiltered
        return 0

    cdef int add_to_mark(self, Mark* mark) except -1:
        cdef Py_ssize_t i
        if self.head and (self.start + self.head) % self.tiling.chunk_rows == 0:
            add_chunk_to_crc(&mark.crc, self.first_edge.chunks[0], self.first_edge.chunks[0].size)
            mark.filled_crc = mark.crc
        for i in range(self.bands):
            add_chunk_to_crc(&mark.crc, self.chunks[i], self.chunks[i].size)
        return self.mark_last_edge(mark)

    cdef int mark_last_edge(self, Mark* mark) except -1:
        """Of an unfiltered chunk only the rows count, since later writes fill the rest in place."""
        cdef size_t rows_bytes = mark.length % self.tiling.chunk_rows * self.tiling.row_bytes
        mark.last_crc = 0
        if rows_bytes:
            add_chunk_to_crc(&mark.last_crc, self.last_edge, rows_bytes if self.stored_unfiltered else self.stored_size)
        return 0

    cdef int undo(self) except -1:
        cdef Py_ssize_t last = self.dims[0] - 1
        self.loaded = False
        self.forget_chunk(last - last % self.tiling.chunk_rows)
        return LiveSlab.undo(self)

    def seal(self):
        """Filter the last chunk like the rest, so that any program can append to the closed file."""
        cdef Py_ssize_t length = self.measure(), held = length % self.tiling.chunk_rows
        cdef Encoded encoded
        refuse_after_failure(self.dataset)
        if held and not self.loaded:
            self.load(length)
        if held and self.stored_unfiltered:
            encoded = self.encode_tail(held)
            if self.space is not None:
                self.space.reserve(self.end_of_file(), encoded.nbytes + self.chunk_overhead)
            self.loaded = False  # after a failure, the file says what is stored
            self.replace(length - held, encoded.chunks[0])
            if self.progress is not None:
                self.progress.is_ahead, self.progress.has_crc = True, False
                self.mark_last_edge(&self.progress.written[self.column])
            self.flush()
            self.loaded = True


cdef int add_chunk_to_crc(uint32_t* crc, Stored chunk, size_t size) except -1:
    add_to_crc(crc, &chunk.mask, 4)
    return add_to_crc(crc, chunk.data, size)
