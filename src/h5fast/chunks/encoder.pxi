# Whole bands of rows into chunks as the file stores them. Never touches HDF5.

ctypedef struct Stored:
    const char* data
    size_t size
    uint32_t mask

cdef extern from *:
    """
    #include <string.h>
    /* HDF5's shuffle: byte 0 of every element, then byte 1, and so on. With a constant width and
       count the compiler turns the inner loops into vector code. Returns how many elements it did. */
    #define DEFINE_SHUFFLE(width) \\
        static size_t shuffle##width(const char* restrict in, char* restrict out, size_t n) { \\
            char planes[width][256]; \\
            size_t done = 0; \\
            for (; done + 256 <= n; done += 256) { \\
                for (int i = 0; i < 256; i++) \\
                    for (int b = 0; b < width; b++) planes[b][i] = in[(done + i) * width + b]; \\
                for (int b = 0; b < width; b++) memcpy(out + b * n + done, planes[b], 256); \\
            } \\
            return done; \\
        }
    DEFINE_SHUFFLE(2)
    DEFINE_SHUFFLE(4)
    DEFINE_SHUFFLE(8)
    """
    size_t shuffle2(const char*, char*, size_t) nogil
    size_t shuffle4(const char*, char*, size_t) nogil
    size_t shuffle8(const char*, char*, size_t) nogil

cdef enum:
    LARGEST_CHUNK = 1 << 30  # isal counts bytes in 32 bits, and LZ4 in 31


cdef void shuffle(const char* data, char* out, size_t count, size_t width) noexcept nogil:
    cdef size_t i, byte, done = 0
    if width == 2:
        done = shuffle2(data, out, count)
    elif width == 4:
        done = shuffle4(data, out, count)
    elif width == 8:
        done = shuffle8(data, out, count)
    for byte in range(width):
        for i in range(done, count):
            out[byte * count + i] = data[i * width + byte]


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
    cdef Compressor compressor
    cdef Py_ssize_t shuffle_bytes
    cdef list spare

    cdef Encoded encode(self, const char* rows, Py_ssize_t first_row, Py_ssize_t bands):
        """Encode `bands` bands of `rows`, from `first_row` on, letting go of the GIL once."""
        cdef Py_ssize_t size = self.tiling.chunk_bytes, tiles = self.tiling.tiles
        cdef Py_ssize_t band_bytes = self.tiling.chunk_rows * self.tiling.row_bytes
        cdef Encoded encoded = Encoded(bands * tiles, first_row)
        cdef cnp.ndarray memory = (
            self.spare.pop() if self.spare else np.empty(self.compressor.work_bytes + 2 * size, np.uint8)
        )
        cdef char* work = cnp.PyArray_BYTES(memory)
        cdef char* shuffled = work + self.compressor.work_bytes
        cdef const char* data
        cdef Stored* chunk
        rows += first_row * self.tiling.row_bytes
        with nogil:
            while encoded.count < bands * tiles:
                data = rows + encoded.count // tiles * band_bytes
                data = self.tiling.gather(data, encoded.count % tiles, shuffled + size)
                if self.shuffle_bytes > 1:
                    shuffle(data, shuffled, size // self.shuffle_bytes, self.shuffle_bytes)
                    data = shuffled
                chunk = &encoded.chunks[encoded.count]
                chunk.size = size
                chunk.data = self.compressor.compress(data, &chunk.size, work)
                if not chunk.data:
                    break
                encoded.nbytes += chunk.size
                encoded.count += 1
        self.spare.append(memory)
        if encoded.count < bands * tiles:
            raise MemoryError(f"could not compress a chunk of {size} bytes")
        return encoded


cpdef Encoder find_encoder(object layout):
    """An encoder for `layout`; None if it has no filters, or any that h5fast cannot run itself."""
    cdef Encoder encoder = Encoder()
    filters = list(layout.filters)
    encoder.tiling = Tiling(layout)
    encoder.spare = []
    if not filters or not layout.direct or encoder.tiling.chunk_bytes > LARGEST_CHUNK:
        return None
    if filters[0] == (h5z.FILTER_SHUFFLE, (layout.item_bytes,)):
        encoder.shuffle_bytes = layout.item_bytes
        del filters[0]
    if len(filters) > 1:
        return None
    encoder.compressor = find_compressor(filters[0][0], filters[0][1]) if filters else Compressor()
    return None if encoder.compressor is None else encoder
