# Python's handle on an adopted file, and what the code that writes rows must ask of one. All of it needs h5py's lock.

cdef enum:
    H5F_OBJ_ALL = 0x1f

cdef uint64_t files_armed = 0


@cython.final
cdef class adopting:
    """The file that HDF5 opens as `name` in the body goes through the driver, unless this process has it open already.

    It commits nothing before `Commits.arm`. A `plain` file keeps sec2's I/O. Hold h5py's lock around this.
    """

    cdef bytes name
    cdef bint plain, unlocked

    def __cinit__(self, bytes name not None, *, bint plain=False, bint unlocked=False):
        self.name, self.plain, self.unlocked = name, plain, unlocked

    def __enter__(self):
        if not hdf5.sec2_class:
            find_driver_interface()
        want(self.name, self.plain, self.unlocked)

    def __exit__(self, kind, error, traceback):
        want(NULL, False, False)


@cython.final
cdef class closing_regardless:
    """HDF5 flushes a file whenever one of several handles on it is closed. In the body, that cannot fail the close."""

    def __enter__(self):
        global hides_failures
        acquire()
        hides_failures = True

    def __exit__(self, kind, error, traceback):
        global hides_failures
        hides_failures = False
        release()


cdef Adopted* writer_at(int fd) noexcept nogil:
    cdef Adopted* entry = adopted_at(fd)
    return entry if entry and entry.is_started and not entry.is_plain else NULL


cdef Adopted* writer_of(hid_t member) noexcept nogil:
    """The adopted file that an id belongs to. NULL if the id is closed, or if sec2 or another driver does its I/O."""
    cdef void* handle = NULL
    cdef hid_t file = h5.H5Iget_file_id(member) if adopted_slots else -1
    cdef int fd
    if file >= 0:
        h5.H5Fget_vfd_handle(file, H5P_DEFAULT, &handle)
        h5.H5Idec_ref(file)
    # What another driver's handle points to is unknown, so it is only compared.
    for fd in range(adopted_slots if handle else 0):
        if writer_at(fd) and adopted_at(fd).handle == handle:
            return adopted_at(fd)
    return NULL


cdef int refuse_if_failed(Adopted* entry) except -1:
    cdef int error = entry.writer.error
    if not error:
        return 0
    if entry.is_inherited:
        why = "only the process that opened a File can write it, and this is a forked child of that one"
    elif entry.writer.syncer.has_failed:
        why = "a sync failed, so the changes since the last commit may be gone; close(discard=True) gives them up"
    else:
        why = "the file keeps its last commit, and a flush saves the later changes once it can be written"
    raise OSError(error, f"{os.strerror(error)}: {why}", os.fsdecode(entry.name))


cdef int flush_adopted_file(Adopted* entry, hid_t member) except -1:
    """Commit, through any id in the file."""
    cdef int status
    with nogil:
        status = h5.H5Fflush(member, H5F_SCOPE_LOCAL)
    if status < 0 and not entry.writer.error:
        raise hdf5_error(None)
    return refuse_if_failed(entry)


cdef int require_room(Adopted* entry, hid_t member) except -1:
    """Refuse more changes while earlier ones cannot be written, or they would pile up without bound."""
    if not entry.writer.error:
        return 0
    if retry_writes(&entry.writer) and entry.has_timer and member > 0 and not phil_was_held():
        return flush_adopted_file(entry, member)
    return refuse_if_failed(entry)


cdef int check_writable(hid_t dataset) except -1:
    """`require_room`, for a statement that is about to write to a dataset. It costs nothing while all is well."""
    global any_may_fail
    cdef Adopted* entry
    if not any_may_fail:
        return 0
    any_may_fail = False
    for fd in range(adopted_slots):
        any_may_fail = any_may_fail or (writer_at(fd) != NULL and adopted_at(fd).writer.error != 0)
    entry = writer_of(dataset) if any_may_fail else NULL
    return require_room(entry, dataset) if entry else 0


cdef bint phil_was_held() except -1:
    """Whether the caller, who has taken h5py's lock once, had it before. It may then be in a callback of HDF5's, where
    a flush breaks the file, or in the middle of one of h5py's statements."""
    release()
    try:
        return phil._is_owned() or in_callbacks
    finally:
        lock()  # which also writes what is put off, for the commit that may follow


cdef Adopted* begin_large_write(hid_t dataset, int64_t size, int64_t item) except? NULL:
    """Before one assignment of `size` bytes, in values of `item` bytes. If it is large, commit and let it pass.

    The dataset must be in the file itself, with no filter and no variable lengths, so that the write frees nothing.
    All earlier statements must be done. h5py's lock, taken once, may be let go of for a moment.
    """
    cdef Adopted* entry = writer_of(dataset) if size >= LARGE_BYTES else NULL
    if not (entry and entry.has_timer and should_pass(&entry.writer, size, item)) or phil_was_held():
        return NULL
    entry = writer_of(dataset)
    if entry:
        flush_adopted_file(entry, dataset)
        begin_passing(&entry.writer, item)
    return entry


cdef int end_large_write(Adopted* entry, hid_t dataset) noexcept nogil:
    """After that assignment, failed or not, with what `begin_large_write` gave. Returns HDF5's status."""
    cdef int status = 0
    if entry:
        status = h5.H5Dflush(dataset)  # or its last chunks would stay in HDF5's cache, and then take the journal
        end_passing(&entry.writer)
    return status


@cython.final
cdef class Commits:
    """The commits of one adopted file. This does not keep the file open."""

    cdef readonly int fd
    cdef readonly uint64_t number

    @staticmethod
    def of(member):
        """Those of the file of an h5py id; None if it has none."""
        global files_armed
        cdef Commits commits = Commits.__new__(Commits)
        cdef Adopted* entry
        lock()
        try:
            entry = writer_of(member.id)
            if not entry:
                return None
            if not entry.number:
                files_armed += 1
                entry.number, entry.id = files_armed, member.id
            commits.fd, commits.number = entry.fd, entry.number
            return commits
        finally:
            unlock()

    cdef Adopted* entry(self) noexcept:
        cdef Adopted* entry = writer_at(self.fd)
        return entry if entry and entry.number == self.number else NULL

    cdef Adopted* open_entry(self) except NULL:
        if not self.entry():
            raise ValueError("the file is closed, or no longer crash-safe")
        return self.entry()

    @property
    def is_open(self):
        """False once the file is closed, or in SWMR mode."""
        return self.entry() != NULL

    @property
    def is_inherited(self):
        return self.open_entry().is_inherited

    @property
    def is_armed(self):
        return self.open_entry().is_armed

    @property
    def needs_commit(self):
        """Whether the file is new, or was left by a writer that died, so that it should be committed at once."""
        cdef Writer* writer = &self.open_entry().writer
        return not writer.committed.size or writer.is_replacing or writer.needs_exact or writer.is_marked

    @property
    def has_extension(self):
        """Whether the superblock has an extension, which is where the settings for free space are."""
        return has_extension(&self.open_entry().writer.committed)

    def arm(self, *, bint fsync, bint has_timer):
        """From now on, each flush of the whole file commits. With `has_timer`, so may a large assignment."""
        cdef Adopted* entry = self.open_entry()
        entry.is_armed, entry.has_timer = True, has_timer
        if fsync:
            entry.writer.syncer = Syncer(sync_descriptor, &entry.fd, False)

    def keep_pages_whole(self, int64_t page):
        self.open_entry().writer.end_multiple = page

    def hide_free_space(self, int64_t at, bytes real not None, bytes shown not None):
        """The file has `shown` at `at` until it is closed, while HDF5 goes on seeing `real` there."""
        cdef Writer* writer = &self.open_entry().writer
        raise_errno(set_cover(&writer.start.image.covers[FREE_SPACE_COVER], at, <char*>real, len(real)))
        raise_errno(set_cover(&writer.no_free_space, at, <char*>shown, len(shown)))

    def commit(self, *, bint exact=False):
        """Commit, if the file is still open. `exact` also cuts its tail off, as closing it would."""
        cdef Adopted* entry
        lock()
        try:
            entry = self.entry()
            if entry and entry.is_armed:
                entry.next_commit = CLOSING if exact else IN_TAIL
                flush_adopted_file(entry, any_id_in(entry))
        except BaseException:
            if self.entry():
                self.entry().next_commit = IN_TAIL
            raise
        finally:
            unlock()

    def stays_open(self):
        """After an exact commit: other handles keep the file open, so later commits are ordinary ones."""
        if self.entry():
            self.entry().next_commit = IN_TAIL

    def discard(self):
        """Closing the file will commit nothing more."""
        if self.entry():
            self.entry().is_armed = False


cdef hid_t any_id_in(Adopted* entry) except -1:
    """A file stays open for as long as any of its datasets or groups does, after its own id is gone."""
    cdef Py_ssize_t count
    cdef hid_t* ids
    if h5.H5Iis_valid(entry.id) > 0:
        return entry.id
    count = h5.H5Fget_obj_count(H5F_OBJ_ALL, H5F_OBJ_ALL)
    ids = <hid_t*>calloc(max(count, 1), sizeof(hid_t))
    if not ids:
        raise MemoryError
    try:
        for i in range(h5.H5Fget_obj_ids(H5F_OBJ_ALL, H5F_OBJ_ALL, count, ids)):
            if writer_of(ids[i]) == entry:
                entry.id = ids[i]
                return entry.id
    finally:
        free(ids)
    raise ValueError(f"{os.fsdecode(entry.name)} is open only through a link")
