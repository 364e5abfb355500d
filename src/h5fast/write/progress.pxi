# A dataset in SWMR mode, and the record of how far its stream has been written.
#
# h5fast/_format/checkpoint.py explains the marks and the tips, and why recovery can rely on them.

cdef extern from "Python.h":
    int PyGC_Disable()
    int PyGC_Enable()

cdef enum:
    CRC_STEP = 5 << 10  # for more, isal lets go of the GIL, and a worker may wait 5 ms to get it back


cdef int add_to_crc(uint32_t* crc, const void* data, size_t size) except -1:
    """No other Python code runs meanwhile, not even a finalizer, as this is called in the middle of a write."""
    cdef size_t done = 0, count
    cdef bint was_collecting = PyGC_Disable()
    try:
        crc32, value = isal_zlib.crc32, <object>crc[0]
        while done < size:
            count = min(size - done, <size_t>CRC_STEP)
            value = crc32(PyMemoryView_FromMemory(<char*>data + done, count, PyBUF_READ), value)
            done += count
        crc[0] = value
    finally:
        if was_collecting:
            PyGC_Enable()
    return 0


cdef struct Mark:
    uint64_t length
    uint32_t crc
    uint32_t last_crc
    uint32_t filled_crc
    uint32_t unused


@cython.final
cdef class Progress:
    """The marks of one stream's datasets, and its two tips, which are at `offset` in the file `fd`."""

    cdef int fd, turn
    cdef int64_t offset
    cdef uint32_t salt
    cdef bytearray shown_bytes, tip
    cdef Mark* shown  # what the datasets' headers have reached
    cdef Mark* written  # what their chunks have reached; this is the body of the next tip
    cdef size_t size
    cdef bint is_ahead  # of the newer tip
    cdef bint has_crc  # the next tip ends in the CRC of its body

    def __init__(self, int fd, int64_t offset, uint32_t salt, lengths):
        self.fd, self.offset, self.salt, self.size = fd, offset, salt, len(lengths) * sizeof(Mark)
        self.shown_bytes, self.tip = bytearray(self.size), bytearray(self.size + 4)
        self.shown, self.written = <Mark*><char*>self.shown_bytes, <Mark*><char*>self.tip
        for i, length in enumerate(lengths):
            self.shown[i].length = self.written[i].length = length

    @property
    def marks(self):
        """What the file shows, in the layout of a tip."""
        return bytes(self.shown_bytes)

    cdef int add_crc(self) except -1:
        cdef uint32_t crc = self.salt
        add_to_crc(&crc, self.written, self.size)
        memcpy(<char*>self.written + self.size, &crc, 4)
        self.has_crc = True
        return 0

    cdef int write_tip(self) except -1 nogil:
        cdef char* tip = <char*>self.written
        cdef int64_t size = self.size + 4
        cdef int error
        if not self.is_ahead:
            return 0
        if not self.has_crc:
            with gil:
                self.add_crc()
        error = os_write_at(self.fd, tip, size, self.offset + self.turn * size)
        if error:
            with gil:
                raise OSError(error, os.strerror(error))
        self.turn, self.is_ahead, self.has_crc = 1 - self.turn, False, False
        return 0


cdef class LiveSlab(Slab):
    """The only writer of a dataset in SWMR mode, whose chunks hold whole rows. `progress` may be None."""

    cdef Progress progress
    cdef Py_ssize_t column
    cdef bint was_undone, is_too_long

    def __init__(self, layout, dataset, file, Space space, Progress progress=None, Py_ssize_t column=0):
        super().__init__(layout, dataset, file, space, live=True)
        self.progress, self.column = progress, column

    cdef bint has_marks(self) noexcept nogil:
        return self.progress is not None

    cdef int mark(self, bint is_last) except -1:
        self.progress.is_ahead, self.progress.has_crc = True, False
        self.progress.written[self.column].length = self.start + self.count
        self.add_to_mark(&self.progress.written[self.column])
        return self.progress.add_crc() if is_last else 0

    cdef int add_to_mark(self, Mark* mark) except -1:
        return add_to_crc(&mark.crc, self.rows, self.count * self.tiling.row_bytes)

    cdef int flush(self) except -1 nogil:
        """Write the index and the header. HDF5's cache is in no state to go on after a failure here."""
        if self.progress is not None:
            self.progress.write_tip()
        if h5.H5Dflush(self.id) < 0:
            with gil:
                raise note_failure(self.file, hdf5_error(self.where))
        if self.progress is not None:
            self.progress.shown[self.column] = self.progress.written[self.column]
        return 0

    cdef int undo(self) except -1:
        if self.progress is not None:
            self.progress.written[self.column] = self.progress.shown[self.column]
            self.progress.has_crc = False
        self.was_undone = self.is_too_long = True
        Slab.undo(self)
        self.is_too_long = False
        return 0

    def finish_undo(self):
        """Call this before the file is closed or looked at, if a write may have failed.

        To shrink a dataset HDF5 writes to its last chunk. If that fails too, its cached header keeps the rows that
        were taken back. And whatever it has cached must not reach the file at some later time.
        """
        if self.is_too_long:
            length = self.measure()
            self.resize(length + 1)
            self.resize(length)
        if self.was_undone:
            self.flush()
        self.was_undone = self.is_too_long = False
