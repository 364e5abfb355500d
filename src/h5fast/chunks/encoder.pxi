# Whole bands of rows into chunks as the file stores them. Never touches HDF5.

ctypedef struct Stored:
    const char* data
    size_t size
    uint32_t mask

cdef enum:
    LARGEST_CHUNK = 1 << 30  # isal counts bytes in 32 bits, and LZ4 in 31


@cython.no_gc_clear  # `owners` must still be there to say what not to free
cdef class Encoded:
    """Stored chunks, band after band, for the rows of a block from `first_row` on.

    Their memory is from malloc, or else belongs to `owners`.
    """

    cdef Stored* chunks
    cdef Py_ssize_t count, nbytes
    cdef Py_ssize_t first_row
    cdef list owners

    def __cinit__(self, Py_ssize_t capacity, Py_ssize_t first_row=0):
        self.chunks = <Stored*>calloc(capacity + 1, sizeof(Stored))
        if not self.chunks:
            raise MemoryError
        self.first_row = first_row

    def __dealloc__(self):
        if self.chunks and self.owners is None:
            for i in range(self.count):
                free(<void*>self.chunks[i].data)
        free(self.chunks)

    cdef int hold(self, object data, uint32_t mask) except -1:
        """Add a chunk that stays in `data`, a contiguous buffer."""
        cdef cnp.ndarray view = np.frombuffer(data, np.uint8)
        if self.owners is None:
            self.owners = []
        self.owners.append(view)
        self.chunks[self.count] = Stored(cnp.PyArray_BYTES(view), cnp.PyArray_SIZE(view), mask)
        self.count += 1
        self.nbytes += cnp.PyArray_SIZE(view)
        return 0

    cdef int own(self) except -1:
        """Copy each held chunk whose memory could change."""
        cdef cnp.ndarray view
        for i, view in enumerate(self.owners or ()):
            if type((<object>view).base) is not bytes:
                view = self.owners[i] = view.copy()
                self.chunks[i].data = cnp.PyArray_BYTES(view)
        return 0


cdef class Encoder:
    """Runs one dataset's filters. Any number of threads may use it at once."""

    cdef Tiling tiling
    cdef Shuffle first_shuffle  # if other stages follow it, its output needs no memory of its own
    cdef tuple stages
    cdef Py_ssize_t stage_count, work_bytes
    cdef list spare  # working memory that no thread is using

    cdef Encoded encode(self, const char* rows, Py_ssize_t first_row, Py_ssize_t bands):
        """Encode `bands` bands of `rows`, from `first_row` on, letting go of the GIL once."""
        cdef Py_ssize_t size = self.tiling.chunk_bytes, tiles = self.tiling.tiles
        cdef Py_ssize_t band_bytes = self.tiling.chunk_rows * self.tiling.row_bytes
        cdef Encoded encoded = Encoded(bands * tiles, first_row)
        cdef cnp.ndarray memory = self.spare.pop() if self.spare else np.empty(self.work_bytes + 2 * size, np.uint8)
        cdef char* work = cnp.PyArray_BYTES(memory)
        cdef char* shuffled = work + self.work_bytes
        cdef const char* data
        cdef Stored* chunk
        rows += first_row * self.tiling.row_bytes
        with nogil:
            while encoded.count < bands * tiles:
                data = rows + encoded.count // tiles * band_bytes
                data = self.tiling.gather(data, encoded.count % tiles, shuffled + size)
                if self.first_shuffle is not None:
                    self.first_shuffle.run(data, size, shuffled, work)
                    data = shuffled
                chunk = &encoded.chunks[encoded.count]
                chunk.size = size
                chunk.data = self.run_stages(data, &chunk.size, work)
                if not chunk.data:
                    break
                encoded.nbytes += chunk.size
                encoded.count += 1
        self.spare.append(memory)
        if encoded.count < bands * tiles:
            raise MemoryError(f"could not compress a chunk of {size} bytes")
        return encoded

    cdef char* run_stages(self, const char* data, size_t* size, char* work) noexcept nogil:
        """Returns memory from malloc, or NULL."""
        cdef char* out = NULL
        cdef char* earlier
        cdef Py_ssize_t i
        for i in range(self.stage_count):
            earlier = out
            out = (<Stage>PyTuple_GET_ITEM(<PyObject*>self.stages, i)).apply(data, size, work)
            data = out
            free(earlier)
            if not out:
                break
        return out


cdef Stage find_stage(int filter_id, tuple parameters, bint whole_items):
    """The stage for one filter, or None if only HDF5 can run it. `whole_items`: no earlier filter changes the size."""
    if filter_id == h5z.FILTER_SHUFFLE and len(parameters) == 1 and parameters[0]:
        return Shuffle(parameters[0])
    if filter_id == h5z.FILTER_FLETCHER32:
        return Fletcher32()
    if filter_id == h5z.FILTER_DEFLATE and len(parameters) == 1 and parameters[0] <= 9:
        return deflate_stage(parameters[0])
    if filter_id == h5z.FILTER_LZF:
        return Lzf()
    if filter_id == BLOSC_ID and whole_items:
        return blosc_stage(parameters)
    if filter_id in STATELESS_PLUGINS and whole_items:
        return plugin_stage(filter_id, parameters)
    return None


cpdef Encoder find_encoder(object layout):
    """An encoder for `layout`; None if it has no filters, or any that h5fast cannot run itself."""
    cdef Encoder encoder = Encoder()
    cdef Stage stage
    cdef list stages = []
    cdef bint whole_items = True
    encoder.tiling = Tiling(layout)
    if not layout.filters or not layout.direct or encoder.tiling.chunk_bytes > LARGEST_CHUNK:
        return None
    for filter_id, parameters in layout.filters:
        stage = find_stage(filter_id, parameters, whole_items)
        if stage is None:
            return None
        stages.append(stage)
        whole_items &= isinstance(stage, Shuffle)
        encoder.work_bytes = max(encoder.work_bytes, stage.work_bytes)
    if len(stages) > 1 and isinstance(stages[0], Shuffle):
        stage = stages.pop(0)
        encoder.first_shuffle = stage if (<Shuffle>stage).width > 1 else None
    encoder.stages, encoder.stage_count, encoder.spare = tuple(stages), len(stages), []
    return encoder
