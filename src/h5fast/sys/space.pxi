# Makes sure of disk space before HDF5 writes. Once one of its writes has failed, HDF5 crashes.
#
# In a crash-safe file it never sees one fail. The driver alone sets such a file's size, so nothing is reserved here.

cdef enum:
    SLACK = 64 << 10  # for the metadata that a flush or a close may add
    MOST_AHEAD = 64 << 20
    FOLIO = 256 << 10

cdef char zeros[FOLIO]


cdef int claim(int fd, int64_t start, int64_t stop) except -1:
    """Allocate a range of a file without changing its size. Returns an errno, or 0."""
    cdef int error = os_allocate(fd, start, stop)
    if error == ENOSYS:  # a count of free blocks is the next best thing
        return ENOSPC if os_free_bytes(fd) < stop - start else 0
    return error


cdef class Space:
    """The disk space held for one file. `cached_bytes` counts what HDF5 has cached but not yet placed."""

    cdef int fd
    cdef object name
    cdef bint prefaults
    cdef int64_t first_end, last_end, reserved, prefaulted
    cdef int64_t asked  # a claim that fails may still take part of its range
    cdef int64_t cached_bytes
    cdef object __weakref__

    def __init__(self, int fd, name):
        self.fd = fd
        self.name = name
        self.prefaults = os_caches_large_pieces(fd)
        self.first_end = self.last_end = os.fstat(fd).st_size

    cpdef int reserve(self, int64_t end, int64_t more, bint ahead=False) except -1:
        """Make sure that a file which ends at `end` can take `more` bytes, or raise OSError.

        `ahead` claims extra, which makes writes faster, and must be followed by `release`.
        """
        cdef int64_t need = end + self.cached_bytes + more + SLACK
        cdef int64_t start = min(self.last_end, end)
        cdef int64_t extra
        cdef int64_t limit
        cdef int error = 0
        if writer_at(self.fd):
            return require_room(writer_at(self.fd), -1)
        limit = os_size_limit()
        if limit != INT64_MAX:
            self.prefaults = False  # it overshoots
            if need > limit:
                error = EFBIG
        # Anyone's H5Fflush may truncate the file, which frees the reserve. So it is trusted only
        # while the file has hardly grown.
        if not error and (need > self.reserved or end + more - self.last_end > SLACK // 2):
            extra = SLACK // 4 if need > self.reserved else 0
            if ahead and extra:
                extra = max(extra, min(end - self.first_end, MOST_AHEAD, os_free_bytes(self.fd) // 8))
            self.asked = max(self.asked, need + extra)
            error = claim(self.fd, start, need + extra)
            if error and extra:  # a quota does not show in the count of free blocks
                extra, error = 0, claim(self.fd, start, need)
            if not error:
                self.last_end = end
                self.reserved = max(self.reserved, need + extra)
        if error:
            raise OSError(error, f"{os.strerror(error)}: no room for {need - end} more bytes", self.name)
        return 0

    cdef void prefault_cache(self, int64_t end, int64_t more) noexcept nogil:
        """Write zeros where chunks of medium size are about to go: past `end`, which HDF5 has not used.

        A chunk at an odd offset makes the kernel cache it in many small pieces, and that costs more
        than this aligned write and the chunk's together. `release` cuts off what is left over.
        """
        cdef int64_t at = max(self.prefaulted, (end + FOLIO - 1) // FOLIO * FOLIO)
        cdef Adopted* entry = writer_at(self.fd)
        while self.prefaults and at < end + more:
            if not (is_spare(&entry.writer, at, FOLIO) if entry else at + FOLIO <= self.reserved):
                break
            at = self.prefaulted = at + FOLIO
            os_write_at(self.fd, zeros, FOLIO, at - FOLIO)  # only a hint, so it may fail

    cpdef int release(self, int64_t end, int64_t keep=0) except -1:
        """Give back what is held past `end`, if it is over `keep` and no cached row needs it."""
        cdef int error
        if self.asked - end > keep and not self.cached_bytes:
            error = os_truncate(self.fd, end)
            if error:
                raise OSError(error, os.strerror(error), self.name)
            self.last_end = end
            self.asked = self.reserved = self.prefaulted = 0
        return 0
