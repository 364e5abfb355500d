# Python's handle on a snapshot. h5fast/_format/overlay.py opens it as HDF5.


cdef int call_sync(void* calls) noexcept with gil:
    """`calls` is a list of the function. Its exception is added to it."""
    try:
        (<list>calls)[0]()
    except BaseException as error:
        (<list>calls).append(error)
        return EIO
    return 0


cdef class Pages:
    """The file `fd` as its last commit left it, or an empty one, with changes that are held in memory.

    `fd` stays the caller's, and must stay open while this is read.
    """

    cdef OverlayState* state

    def __cinit__(self, fd=None):
        cdef int descriptor = -1 if fd is None else fd
        cdef int error
        self.state = <OverlayState*>calloc(1, sizeof(OverlayState))
        if not self.state:
            raise MemoryError
        self.state.references = 1
        with nogil:
            error = take_snapshot(&self.state.snapshot, descriptor)
        raise_errno(error)

    def __dealloc__(self):
        if not self.state:
            return
        if self.state.references == 1:
            release_overlay(self.state)
        else:  # an id of HDF5's still refers to it, and another thread may be closing that
            with phil:
                release_overlay(self.state)

    @property
    def fd(self):
        return self.state.snapshot.image.fd

    @property
    def size(self):
        return self.state.snapshot.image.size

    @size.setter
    def size(self, int64_t size):
        self.state.snapshot.image.size = size

    @property
    def pinned(self):
        """An offset, and bytes that show there without freezing the rest of that page."""
        cdef Cover* cover = self.state.snapshot.image.covers
        return cover.at, cover.bytes[:cover.size] if cover.size else b""

    @pinned.setter
    def pinned(self, tuple pinned not None):
        cdef bytes data = pinned[1]
        raise_errno(set_cover(self.state.snapshot.image.covers, pinned[0], <char*>data, len(data)))

    @property
    def is_interrupted(self):
        """Whether the file is in the middle of a commit. This shows it as it will be after that."""
        return self.state.snapshot.is_interrupted

    @property
    def has_tail(self):
        """Whether a crash-safe `File` is writing the file, or was killed while it did."""
        return self.state.snapshot.trailer.at != 0

    @property
    def is_overwriting(self):
        """Whether such a writer was in the middle of a large assignment."""
        return self.has_tail and self.state.snapshot.trailer.is_overwriting

    @property
    def wrote_elsewhere(self):
        """Whether HDF5 has written to another file through a link or a virtual dataset. That never reaches it."""
        return self.state.wrote_elsewhere

    @property
    def is_open(self):
        """Whether HDF5 still has it open."""
        return self.state.open_views != 0

    def is_torn(self):
        """Whether another writer has committed in such a way that what was read so far may be a mix of two states."""
        return is_torn(&self.state.snapshot)

    def get(self, start, Py_ssize_t size):
        """`size` bytes from `start`, with zeros past the end."""
        cdef bytearray data = bytearray(size)
        cdef char* out = data
        cdef int64_t at = min(start, INT64_MAX // 2)
        cdef int error
        if at < 0:
            raise ValueError(f"expected an offset in the file, got {start}")
        with nogil:
            error = read_snapshot(&self.state.snapshot, at, out, size)
        raise_errno(error)
        return data

    def put(self, int64_t start, const unsigned char[::1] data not None):
        if not 0 <= start <= INT64_MAX // 2:
            raise ValueError(f"expected an offset in the file, got {start}")
        if data.shape[0]:
            raise_errno(change_image(&self.state.snapshot.image, start, <const char*>&data[0], data.shape[0], NULL))

    def written_ranges(self):
        """The offset and the size of each run of pages that was written to, in order. Their bytes need not differ."""
        cdef Image* image = &self.state.snapshot.image
        cdef Pieces piece = pieces_within(image, 0, image.size)
        ranges = []
        while next_piece(image, &piece):
            ranges.append((piece.at, piece.size))
        return ranges

    def select(self, access):
        """Make the file that is next opened with the access list `access` a view of this."""
        find_driver_interface()
        with phil:
            if select_view(access.id, self.state) < 0:
                raise_error("selecting h5fast's file driver")

    def write_back(self, sync, bint changes=True):
        """Complete an interrupted commit, and then commit the `changes`. `sync()` ends each step."""
        cdef list calls = [sync]
        cdef Syncer syncer = Syncer(call_sync, <void*>calls, False)
        cdef Image* image = &self.state.snapshot.image
        cdef int error
        with nogil:
            error = commit_image(image, &syncer) if changes else complete_commit(image.fd, &syncer)
        self.state.snapshot.trailer.at = 0  # there is no other writer to follow
        if len(calls) > 1:
            raise calls.pop()
        raise_errno(error)
