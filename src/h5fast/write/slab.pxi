# Grows and writes one dataset. Every method needs h5py's lock.
#
# Shapes and origins have the growing axis first, as rows in memory do, until they are handed to HDF5.

cdef enum:
    INDEX_NODE = 16 << 10  # what one write may add to a small chunk index
    MOST_CACHED = 256 << 10  # past this many bytes in HDF5's chunk cache, the dataset is flushed


cdef class Slab:
    """Appends to the dataset `dataset`, an id opened through the file id `file`.

    A write has three steps, so that columns move together: `stage` does all that needs Python and
    changes nothing, `put` writes, and `publish` follows once every column is written. A `live` slab
    is the only writer of a dataset in SWMR mode, and shows each write to readers.
    """

    cdef readonly object layout, dataset, file
    cdef readonly Space space
    cdef str where
    cdef tuple selections
    cdef hid_t id, file_id, memory_type, memory_space, file_space
    cdef Tiling tiling
    cdef Encoder encoder
    cdef bint direct, by_chunk, filtered, has_objects, live
    cdef uint32_t unfiltered  # the mask of a chunk that skipped every filter
    cdef hsize_t dims[H5S_MAX_RANK]
    cdef Py_ssize_t max_rows, chunk_overhead
    # What went into HDF5's chunk cache since it was last emptied, and so has no place in the file yet.
    cdef int64_t cached_bytes, staged_cached_bytes
    cdef Py_ssize_t cached_bands  # the bands before this one are counted already
    cdef Py_ssize_t first_cached_row  # or -1
    cdef volatile size_t steps  # counts long stretches of writing without the GIL, for `Pace`

    # The write that `stage` has prepared: `head` rows, then whole bands, then the rest.
    cdef Py_ssize_t start, count, head, bands
    cdef const char* rows
    cdef const Stored* chunks
    cdef object array, scratch
    cdef Encoded encoded
    cdef char* tile

    def __init__(self, layout, dataset, file, Space space, bint live=False):
        shape = (1, *layout.dims)
        self.layout, self.dataset, self.file, self.space, self.live = layout, dataset, file, space, live
        self.where = layout.where
        self.selections = (h5s.create_simple(shape), h5s.create_simple(shape))
        self.memory_space, self.file_space = self.selections[0].id, self.selections[1].id
        self.id, self.file_id, self.memory_type = dataset.id, file.id, layout.memory_type.id
        self.tiling = Tiling(layout)
        self.encoder = find_encoder(layout)
        self.direct, self.by_chunk, self.filtered = layout.direct, layout.by_chunk, bool(layout.filters)
        self.first_cached_row = -1
        self.unfiltered = (1 << len(layout.filters)) - 1
        self.has_objects = layout.rule.dtype.hasobject
        self.max_rows = layout.max_rows
        for axis, size in enumerate(shape):
            self.dims[axis] = size
        threshold, alignment = file.get_access_plist().get_alignment()
        self.chunk_overhead = 48 + 16 * len(shape) + (alignment if self.tiling.chunk_bytes >= threshold else 0)
        if self.filtered:  # data that will not compress comes out a little larger
            self.chunk_overhead += self.tiling.chunk_bytes // 64 + 64
            if layout.early:  # the chunk that is replaced, and the one that `forget_chunk` may make
                self.chunk_overhead = 3 * self.chunk_overhead + 2 * self.tiling.chunk_bytes

    def __dealloc__(self):
        self.note_cache_empty()  # or the file's other writers would hold space for it for ever

    cdef int check(self, int64_t status) except -1 nogil:
        if status < 0:
            with gil:
                return raise_error(self.where)
        return 0

    cdef int check_write(self, int64_t status) except -1 nogil:
        """`check`, for a call in which HDF5 may have lost cached rows. A live dataset has no cache."""
        if status < 0:
            with gil:
                error = hdf5_error(self.where)
                raise error if self.live else note_failure(self.dataset, error)
        return 0

    cdef Py_ssize_t measure(self) except -2:
        """The number of rows now, or -1 if someone has resized another axis."""
        cdef hsize_t dims[H5S_MAX_RANK]
        cdef hsize_t expected[H5S_MAX_RANK]
        cdef int axis = self.tiling.axis
        cdef hid_t space = h5.H5Dget_space(self.id)
        if space < 0 and not self.dataset.valid:
            raise ValueError(f"{self.where}: its file is closed")
        self.check(space)
        try:
            self.check(h5.H5Sget_simple_extent_dims(space, dims, NULL))
        finally:
            h5.H5Sclose(space)
        self.dims[0] = dims[axis]
        self.tiling.to_file_order(self.dims, expected)
        return -1 if memcmp(dims, expected, self.tiling.rank * sizeof(hsize_t)) else dims[axis]

    cdef int64_t end_of_file(self) except -1 nogil:
        cdef hsize_t size
        self.check(h5.H5Fget_filesize(self.file_id, &size))
        return size

    cdef int prefault_cache(self, int64_t size) except -1 nogil:
        self.steps += 1
        if self.space is not None:
            self.space.prefault_cache(self.end_of_file(), size)
        return 0

    cpdef int release_space(self, int64_t keep=0) except -1:
        """Truncate the file to its end. No Python code may run in between, as it could move that end."""
        return 0 if self.space is None else self.space.release(self.end_of_file(), keep)

    cdef int resize(self, Py_ssize_t length) except -1 nogil:
        cdef hsize_t extent[H5S_MAX_RANK]
        self.dims[0] = length
        self.tiling.to_file_order(self.dims, extent)
        return self.check_write(h5.H5Dset_extent(self.id, extent))

    cdef int write_rows(self, Py_ssize_t start, Py_ssize_t count, const char* rows) except -1 nogil:
        """The general path: any rows within the extent, through HDF5's conversion, cache and filters."""
        cdef char* reordered
        if self.first_cached_row < 0:
            self.first_cached_row = start
        if self.has_objects:
            with gil:
                return self.write_objects(start, count, rows)
        if not self.tiling.axis or count == 1:
            return self.write_in_file_order(start, count, rows)
        reordered = <char*>malloc(count * self.tiling.row_bytes)
        if not reordered:
            raise MemoryError
        try:
            self.tiling.interleave(rows, count, reordered)
            return self.write_in_file_order(start, count, reordered)
        finally:
            free(reordered)

    cdef int write_in_file_order(self, Py_ssize_t start, Py_ssize_t count, const char* data) except -1 nogil:
        cdef hsize_t origin[H5S_MAX_RANK]
        cdef hsize_t shape[H5S_MAX_RANK]
        cdef int rank = self.tiling.rank, axis = self.tiling.axis
        self.tiling.to_file_order(self.dims, shape)
        self.check(h5.H5Sset_extent_simple(self.file_space, rank, shape, NULL))
        memset(origin, 0, rank * sizeof(hsize_t))
        origin[axis], shape[axis] = start, count
        self.check(h5.H5Sset_extent_simple(self.memory_space, rank, shape, NULL))
        self.check(h5.H5Sselect_hyperslab(self.file_space, H5S_SELECT_SET, origin, NULL, shape, NULL))
        return self.check_write(
            h5.H5Dwrite(self.id, self.memory_type, self.memory_space, self.file_space, H5P_DEFAULT, data)
        )

    cdef int write_objects(self, Py_ssize_t start, Py_ssize_t count, const char* rows) except -1:
        """Variable-length values are Python objects, which only h5py's own write converts."""
        cdef int axis = self.tiling.axis
        first = (rows - cnp.PyArray_BYTES(self.array)) // self.array.itemsize
        values = self.array.reshape(-1)[first:first + count * self.tiling.row_bytes // self.array.itemsize]
        if axis:
            values = np.ascontiguousarray(np.moveaxis(values.reshape(count, *self.layout.rule.shape), 0, axis))
        shape = (*self.layout.dims[:axis], count, *self.layout.dims[axis:])
        selection = self.dataset.get_space()
        selection.select_hyperslab(tuple([start if i == axis else 0 for i in range(len(shape))]), shape)
        try:
            self.dataset.write(h5s.create_simple(shape), selection, values, self.layout.memory_type)
        except OSError as error:
            raise note_failure(self.dataset, error)
        return 0

    cdef int locate_chunk(self, const hsize_t* origin, hsize_t* in_file) except -1 nogil:
        """The coordinates for one of HDF5's calls on a single chunk. Every such call must get them here."""
        if not self.by_chunk:
            with gil:
                raise TypeError(f"{self.where}: HDF5 cannot write single chunks of {self.tiling.rank} axes")
        self.tiling.to_file_order(origin, in_file)
        return 0

    cdef int write_chunk(self, const hsize_t* origin, Stored chunk) except -1 nogil:
        cdef hsize_t in_file[H5S_MAX_RANK]
        self.locate_chunk(origin, in_file)
        if h5.H5Dwrite_chunk(self.id, H5P_DEFAULT, chunk.mask, in_file, chunk.size, chunk.data) < 0:
            with gil:
                error = hdf5_error(self.where)
                if not self.live:
                    if not only_the_chunk_failed():
                        raise note_failure(self.dataset, error)
                    self.forget_chunk(origin[0])  # or `undo` would look for it in the index, in vain
                raise error
        return 0

    cdef int write_chunk_anew(self, const hsize_t* origin, Stored chunk) except -1 nogil:
        """`write_chunk`, but into new space and with the new filter mask recorded, whatever chunk is there now.

        HDF5 does both only if the chunk's size changes, so a stand-in of another size goes first.
        """
        self.write_chunk(origin, Stored(b"--", 1 + (chunk.size == 1), chunk.mask))
        return self.write_chunk(origin, chunk)

    cdef int forget_chunk(self, Py_ssize_t start) except -1 nogil:
        """Make HDF5 forget the last chunk, at row `start`, by asking after another.

        It remembers the chunk that it touched last, but after H5Dwrite_chunk without its new filter
        mask, and would misread it. The extent may grow, to hold that other: the caller sets it after.
        """
        cdef hsize_t origin[H5S_MAX_RANK]
        cdef hsize_t in_file[H5S_MAX_RANK]
        cdef hsize_t size
        memset(origin, 0, sizeof(origin))
        if self.tiling.chunk_rows < self.max_rows - start:  # the next is surely not in the chunk cache
            origin[0] = start + self.tiling.chunk_rows
            self.resize(origin[0] + 1)
        self.locate_chunk(origin, in_file)
        h5.H5Dget_chunk_storage_size(self.id, in_file, &size)  # even a failure has that effect
        return 0

    cdef int refuse_if_failed(self) except -1:
        return refuse_after_failure(self.dataset)

    cdef int64_t stage(self, Block block, Py_ssize_t column, Py_ssize_t start, Py_ssize_t count) except -1:
        """Prepare to write the block's next `count` rows at `start`. Returns the most that takes on disk."""
        cdef Py_ssize_t band = self.tiling.chunk_rows, tiles = self.tiling.tiles, skip, i
        cdef Encoded encoded = block.encoded[column]
        cdef int64_t cost
        self.refuse_if_failed()
        self.start, self.count = start, count
        self.head = min(count, (band - start % band) % band)
        self.bands = (count - self.head) // band
        if block.arrays[column] is None and (self.bands * band != count or block.done % band):
            block.arrays[column] = self.decode(encoded)
        self.array = block.arrays[column]
        self.rows, self.chunks = NULL, NULL
        if self.array is not None:
            self.rows = cnp.PyArray_BYTES(self.array) + block.done * self.tiling.row_bytes
        cost = self.bands * tiles * self.tiling.chunk_bytes
        if self.bands and self.filtered:
            skip = -1 if encoded is None else block.done + self.head - encoded.first_row
            if skip < 0 or skip % band or (skip // band + self.bands) * tiles > encoded.count:
                encoded, skip = self.encode(self.rows, self.head, self.bands), 0
            if encoded is not None:
                self.encoded, self.chunks, cost = encoded, encoded.chunks + skip // band * tiles, 0
                for i in range(self.bands * tiles):
                    cost += self.chunks[i].size
        if self.bands and not self.chunks and (self.filtered or not self.direct):
            self.head, self.bands, cost = count, 0, 0
        elif self.bands and self.tiling.run_axis and self.scratch is None:
            self.scratch = np.empty(self.tiling.chunk_bytes, np.uint8)
            self.tile = cnp.PyArray_BYTES(self.scratch)
        cost += self.bands * tiles * self.chunk_overhead + self.stage_edges()
        if cost:  # an extensible array grows by blocks of about the square root of its size
            cost += INDEX_NODE + <int64_t>(96 * sqrt(<double>(start + count) / band * tiles))
        return cost

    cdef int64_t stage_edges(self) except -1:
        """The disk space for the bands that go through HDF5's cache, unless it is counted already."""
        cdef Py_ssize_t band = self.tiling.chunk_rows
        cdef Py_ssize_t first = max(self.start // band, self.cached_bands)
        cdef Py_ssize_t new = max((self.start + self.count - 1) // band + 1 - first - self.bands, 0)
        self.staged_cached_bytes = new * self.tiling.tiles * (self.tiling.chunk_bytes + self.chunk_overhead)
        return self.staged_cached_bytes

    cdef Encoded encode(self, const char* rows, Py_ssize_t first_row, Py_ssize_t bands):
        """Encode rows that no worker has; None leaves them to HDF5."""
        return None if self.encoder is None else self.encoder.encode(rows, first_row, bands)

    cdef object decode(self, Encoded encoded):
        raise ValueError(
            f"{self.where} was resized after a Chunk was accepted, so its {self.start} rows no longer "
            f"end on a chunk boundary (every {self.tiling.chunk_rows} rows)"
        )

    cdef int64_t medium_chunk_bytes(self) noexcept:
        """How much of the staged write is in chunks that gain from `Space.prefault_cache`."""
        if self.filtered or not 16 << 10 <= self.tiling.chunk_bytes < 256 << 10:
            return 0
        return self.bands * self.tiling.tiles * self.tiling.chunk_bytes

    cdef int put(self) except -1 nogil:
        cdef hsize_t origin[H5S_MAX_RANK]
        cdef Py_ssize_t band, tile, row = self.head
        cdef Stored chunk = Stored(NULL, self.tiling.chunk_bytes, 0)
        self.steps += 1
        self.resize(self.start + self.count)
        if self.head:
            self.put_edge(self.start, self.head, self.rows)
        for band in range(self.bands):
            origin[0] = self.start + row
            for tile in range(self.tiling.tiles):
                self.tiling.locate(tile, origin)
                if self.chunks:
                    chunk = self.chunks[band * self.tiling.tiles + tile]
                else:
                    chunk.data = self.tiling.gather(self.rows + row * self.tiling.row_bytes, tile, self.tile)
                self.put_chunk(origin, chunk)
            row += self.tiling.chunk_rows
        if chunk.mask:
            self.forget_chunk(origin[0])
            self.resize(self.start + self.count)
        if row < self.count:
            self.put_edge(self.start + row, self.count - row, self.rows + row * self.tiling.row_bytes)
        return 0

    cdef int put_chunk(self, const hsize_t* origin, Stored chunk) except -1 nogil:
        cdef Py_ssize_t band = self.tiling.chunk_rows
        if chunk.mask:
            if chunk.mask == self.unfiltered and band >= self.max_rows - <Py_ssize_t>origin[0]:
                # `forget_chunk` would have no next chunk to ask after, so let HDF5 filter this one.
                return self.write_in_file_order(origin[0], band, chunk.data)
            return self.write_chunk_anew(origin, chunk)  # early allocation may have put one of this size here
        return self.write_chunk(origin, chunk)

    cdef int put_edge(self, Py_ssize_t start, Py_ssize_t count, const char* rows) except -1 nogil:
        """Write rows that are not whole bands, or that only HDF5 can encode."""
        return self.write_rows(start, count, rows)

    cdef bint has_marks(self) noexcept nogil:
        """Whether `mark` must come between `put` and `publish`. It is the same for all columns of a stream."""
        return False

    cdef int mark(self, bint is_last) except -1:
        """Note the CRC of what was put. `is_last` says that no other column of this write follows."""
        return 0

    cdef int publish(self) except -1 nogil:
        cdef Py_ssize_t band = self.tiling.chunk_rows, end = self.start + self.count
        cdef int64_t doubtful = (self.first_cached_row >= 0) * (end - self.first_cached_row) * self.tiling.row_bytes
        self.cached_bands = (end - 1) // band + 1
        self.cached_bytes += self.staged_cached_bytes
        if self.space is not None:
            self.space.cached_bytes += self.staged_cached_bytes
        # Emptying the cache now and then keeps the space held for it small, and the rows that a failure
        # would put in doubt few. Doing so just as a band ends avoids compressing that band twice.
        if self.live or (max(self.cached_bytes, doubtful) > MOST_CACHED and end // band > self.start // band):
            self.flush()
            self.note_cache_empty()
        return 0

    cdef int flush(self) except -1 nogil:
        return self.check_write(h5.H5Dflush(self.id))

    def flushed(self):
        """Note that the file was flushed."""
        self.note_cache_empty()

    cdef void note_cache_empty(self) noexcept nogil:
        """Note that HDF5 has nothing cached for this dataset."""
        if self.space is not None:
            self.space.cached_bytes -= self.cached_bytes
        self.cached_bytes, self.first_cached_row = 0, -1
        if self.filtered:  # a part-filled chunk will move when it is written again
            self.cached_bands = 0

    cdef int undo(self) except -1:
        """Take back a write that failed, so that no zero row stays."""
        self.cached_bands = 0
        return self.resize(self.start)

    def drop_doubtful_rows(self):
        """After a failure inside HDF5, drop the rows that it had cached, as they may now read as the fill value.

        Other columns keep theirs: one lost chunk of timestamps must not take thousands of frames with it.
        """
        if self.first_cached_row >= 0 and failure_of(self.dataset):
            if self.first_cached_row < self.measure() <= self.start + self.count:  # unless others have appended
                self.resize(self.first_cached_row)

    cdef void unstage(self) noexcept:
        self.array = self.encoded = None
