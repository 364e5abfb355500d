# What the drop-in knows of one open dataset, and its choice between writing at once and putting off.
#
# All objects for a dataset share one state, whichever id, link or `File` they came by. Its methods need h5py's lock,
# but for those that say otherwise.

cdef enum:
    # A dataset gains a point for each write of its next rows, and loses some for each look or other write.
    POINTS_TO_PUT_OFF = 16
    MOST_POINTS = 64
    POINTS_LOST = 8
    COST_OF_A_BACKLOG = 128  # making one takes about as long as this many small writes
    LARGEST_COPIED_WRITE = 64 << 10  # with no filter to run, a larger one gains nothing by a copy
    SMALLEST_ENCODED_WRITE = 16 << 10  # from here on our filters pay, even if every write is looked at
    LARGEST_CHUNK_CACHE = 8 << 20  # HDF5's default

cdef dict states = {}  # by a dataset's identity, the address of its state; each state removes itself


cdef inline bint spans(const Selection* selection, const hsize_t* dims, int axis) noexcept:
    """Whether the selection is whole rows along `axis`, one after another. Only along the first may it be several."""
    cdef int other
    for other in range(selection.rank):
        if other != axis and selection.count[other] != dims[other]:
            return False
    return selection.step[axis] == 1 and (axis == 0 or selection.count[axis] == 1)


cdef bint fills(const Selection* selection, cnp.ndarray array) noexcept:
    """Whether the array has the selection's shape, with no need to broadcast."""
    cdef hsize_t shape[H5S_MAX_RANK]
    return align(selection, array, cnp.PyArray_NDIM(array), shape) and not memcmp(
        shape, selection.count, selection.rank * sizeof(hsize_t)
    )


cdef DatasetState state_of(dataset):
    """The state of an `h5fast.Dataset` that is open."""
    cdef DatasetState state
    cdef bytes identity = identify(dataset._id.id, b".")
    made = None
    while True:
        state = <DatasetState><void*><size_t>states[identity] if identity in states else None
        if state is not None and state.is_open():
            return state
        if made is not None:
            states[identity], (<DatasetState>made).identity = <size_t><void*>made, identity
            (<DatasetState>made).grown = grown_and_closed.pop(identity, None) is not None
            return made
        made = DatasetState(dataset)  # which can run a finalizer that makes one too


@cython.final
@cython.no_gc  # it is in no cycle, and so leaves `states` as soon as it is dropped
cdef class DatasetState:
    cdef object id
    cdef hid_t number, creation
    cdef bytes identity
    cdef HyperslabWriter writer
    cdef dict row_writers  # by strictness and axis
    cdef object number_dtype  # or None, if it holds anything but native numbers
    cdef bint chunked, contiguous, filtered, self_contained, has_objects, misplaces_chunks
    cdef Commits commits  # of its file, or None
    cdef hsize_t chunk[H5S_MAX_RANK]
    cdef Py_ssize_t item_bytes

    # The extent as the program sees it, which holds while `known` is the epoch.
    cdef size_t known
    cdef int rank
    cdef hsize_t dims[H5S_MAX_RANK]
    cdef hsize_t limits[H5S_MAX_RANK]
    cdef int busy  # statements that are under way with the lock

    cdef Backlog backlog
    cdef size_t deferring  # the epoch in which the backlog last took rows
    cdef bint has_no_backlog  # true if this dataset can never have one
    cdef int axis, points
    cdef Py_ssize_t next_row, spent  # `spent` on writes at once, counted towards COST_OF_A_BACKLOG
    cdef size_t looks_seen
    cdef bint grown  # since the last assignment
    cdef hsize_t cached_chunks  # a hash of those that the last write touched
    cdef Py_ssize_t cached_bytes, reported_bytes

    def __init__(self, dataset):
        cdef hid_t creation, stored
        cdef int layout, axis
        self.id, self.row_writers = dataset._id, {}
        self.number = self.id.id
        self.rank = read_extent(self.number, self.dims, self.limits)
        creation = self.creation = h5.H5Dget_create_plist(self.number)
        stored = h5.H5Dget_type(self.number)
        try:
            if creation < 0 or stored < 0:
                raise_error(None)
            layout = h5.H5Pget_layout(creation)
            self.chunked, self.contiguous = layout == H5D_CHUNKED, layout == H5D_CONTIGUOUS
            self.filtered = h5.H5Pget_nfilters(creation) > 0
            self.self_contained = layout != H5D_VIRTUAL and not h5.H5Pget_external_count(creation)
            if self.chunked:
                h5.H5Pget_chunk(creation, H5S_MAX_RANK, self.chunk)
                self.misplaces_chunks = self.rank > 1 and misplaces_chunks(self.number)
            self.item_bytes, self.number_dtype = h5.H5Tget_size(stored), number_dtype(stored)
        finally:
            h5.H5Tclose(stored)
        dtype = self.number_dtype
        if dtype is None or not self.rank or MPI:
            dtype = dataset._prepare_to_write()
        self.has_objects = dtype is not None and dtype.hasobject
        chunk_items = math.prod([self.chunk[axis] for axis in range(self.rank)]) if self.chunked else 0
        self.writer = HyperslabWriter(dtype, chunk_items, not self.filtered or dataset._is_lossless())
        self.commits = Commits.of(self.id)
        if self.commits is not None:
            watch_the_lock()
        self.has_no_backlog = dtype is None or bool(dtype.shape) or not self.writer.lossless

    def __dealloc__(self):
        if self.identity is not None and states.get(self.identity) == <size_t><void*>self:
            del states[self.identity]
            if self.grown and is_crash_safe(self.commits) and self.commits.entry().has_timer:
                grown_and_closed[self.identity] = self.commits
        if self.creation > 0:
            lock()
            h5.H5Idec_ref(self.creation)
            unlock()

    cdef inline bint is_open(self) noexcept:
        return h5.H5Iis_valid(self.number) > 0 and self.id.id

    cdef int measure(self) except -1:
        cdef hsize_t before[H5S_MAX_RANK]
        memcpy(before, self.dims, self.rank * sizeof(hsize_t))
        if read_extent(self.number, self.dims, self.limits) < 0:
            raise_error(None)
        return self.note_extent(before)

    cdef int note_extent(self, hsize_t* before) except -1:
        """HDF5 has the extent `dims` now, and nothing is put off."""
        cdef Backlog backlog = self.backlog
        cdef int axis
        for axis in range(self.rank):
            if self.dims[axis] != before[axis] and backlog is not None and axis != backlog.axis:
                self.backlog, self.spent, self.deferring = None, 0, 0
        if self.backlog is not None:
            backlog.length = backlog.stored_length = self.dims[backlog.axis]
        return 0

    cdef bint has_rows_of(self, Slab slab) noexcept:
        """Whether the other axes are as long as when `slab` was made."""
        cdef hsize_t expected[H5S_MAX_RANK]
        slab.tiling.to_file_order(slab.dims, expected)
        expected[slab.tiling.axis] = self.dims[slab.tiling.axis]
        return not memcmp(self.dims, expected, self.rank * sizeof(hsize_t))

    cdef inline int write_backlog(self) except -1:
        """Before a statement that is done at once."""
        self.deferring = 0
        if self.backlog is not None and self.backlog.listed:
            self.backlog.write_all()
        return 0

    cdef inline void score_copied_rows(self) noexcept:
        """Rows that went straight into the open block have not been counted."""
        cdef Py_ssize_t end
        if self.deferring and self.axis == self.backlog.axis:
            end = self.backlog.start + self.backlog.fill
            if end > self.next_row:
                self.points, self.next_row = min(self.points + end - self.next_row, MOST_POINTS), end

    # Statements that need no lock while the extent is known. They run no Python code once they have checked.

    cdef inline bint may_grow(self, Py_ssize_t length) noexcept:
        """Whether HDF5 is sure to allow that length along the backlog's axis."""
        cdef Backlog backlog = self.backlog
        if not backlog.length <= length <= backlog.most_rows:
            return False
        return self.chunked and <hsize_t>length <= self.limits[backlog.axis]

    cdef inline bint grow(self, Py_ssize_t length) except -1:
        """Put off a resize, if it may."""
        cdef Backlog backlog = self.backlog
        if not self.may_grow(length):
            return False
        backlog.enlist()
        self.grown |= length > backlog.length
        self.dims[backlog.axis] = backlog.length = length
        return True

    cdef inline bint copy_row(self, Py_ssize_t row, object value) noexcept:
        """`dataset[row] = value`, into the open block."""
        cdef Backlog backlog = self.backlog
        cdef int axis
        row += backlog.length if row < 0 else 0
        if backlog.axis or row >= backlog.length or not backlog.has_room(row, 1):
            return False
        if type(value) is not cnp.ndarray:
            return self.copy_sequence(value, 1, False)
        if cnp.PyArray_NDIM(value) != self.rank - 1:
            return False
        for axis in range(1, self.rank):
            if <hsize_t>cnp.PyArray_DIM(value, axis - 1) != self.dims[axis]:
                return False
        return self.copy_array(<cnp.ndarray>value, 1)

    cdef bint copy_selection(self, const Selection* selection, object value) noexcept:
        """An assignment to any simple selection, into the open block."""
        cdef int axis = self.backlog.axis
        cdef Py_ssize_t first = selection.start[axis], count = selection.count[axis]
        if not spans(selection, self.dims, axis) or first + count > self.backlog.length:
            return False
        if not self.backlog.has_room(first, count):
            return False
        if type(value) is not cnp.ndarray:
            return self.copy_sequence(value, count, not selection.dropped[axis])
        return fills(selection, <cnp.ndarray>value) and self.copy_array(<cnp.ndarray>value, count)

    cdef inline bint copy_array(self, cnp.ndarray array, Py_ssize_t count) noexcept:
        cdef Backlog backlog = self.backlog
        if ARRAY_DESCR(<PyObject*>array) == <void*>self.writer.verbatim and cnp.PyArray_IS_C_CONTIGUOUS(array):
            memcpy(backlog.next_row(), cnp.PyArray_BYTES(array), count * backlog.row_bytes)
        elif not backlog.pack_array(array, count, backlog.next_row()):
            return False
        backlog.fill += count
        self.grown = False
        return True

    cdef inline bint copy_sequence(self, object value, Py_ssize_t count, bint keeps_axis) noexcept:
        cdef Backlog backlog = self.backlog
        if not backlog.pack_sequence(value, count, keeps_axis, backlog.next_row()):
            return False
        if not backlog.accept(backlog.packer, count):
            return False
        self.grown = False
        return True

    cdef inline bint copy_appended(self, Codec codec, object row) except -1:
        cdef Backlog backlog = self.backlog
        if codec is not backlog.codec or not backlog.has_room(backlog.length, 1):
            return False
        if not self.may_grow(backlog.length + 1) or not codec.packer.pack(row, backlog.next_row()):
            return False
        if not backlog.accept(codec.packer, 1):
            return False
        self.grow(backlog.length + 1)
        self.grown = False
        return True

    # Statements with the lock.

    cdef bint wants_to_put_off(self, dataset, int axis, Py_ssize_t first, Py_ssize_t count) except -1:
        """Score a write of whole rows, and make the backlog once it would pay. `dataset` is the object written to."""
        cdef Py_ssize_t band, size = self.item_bytes * count
        cdef bint is_next, always_pays
        cdef int other
        if self.has_no_backlog:
            return False
        self.score_copied_rows()
        is_next = axis == self.axis and first == self.next_row
        for other in range(self.rank):
            size *= 1 if other == axis else self.dims[other]
        self.points = min(self.points + 1, MOST_POINTS) if is_next else max(self.points - POINTS_LOST, 0)
        if self.looks_seen != looks:
            self.points, self.looks_seen = max(self.points - POINTS_LOST, 0), looks
        self.axis, self.next_row = axis, first + count
        self.deferring *= self.deferring == epoch
        band = self.chunk[axis]
        always_pays = self.has_objects or (
            self.filtered and size >= SMALLEST_ENCODED_WRITE and (count >= 2 * band or not first % band + count % band)
        )
        if not always_pays and (self.points < POINTS_TO_PUT_OFF or size > LARGEST_COPIED_WRITE and not self.filtered):
            return False
        if self.backlog is None or self.backlog.axis != axis:
            self.spent += 32 if self.has_objects else 1 + self.filtered * size // 256
            if self.spent < COST_OF_A_BACKLOG or not self.make_backlog(dataset, axis):
                return False
        return self.known == epoch and not is_awaited(self)

    cdef bint make_backlog(self, dataset, int axis) except -1:
        """Describing the dataset calls h5py, which is a look. Returns false if the dataset changed meanwhile."""
        global looks
        cdef size_t looks_before = looks
        cdef hsize_t dims[H5S_MAX_RANK]
        cdef Backlog backlog
        memcpy(dims, self.dims, sizeof(dims))
        self.write_backlog()
        self.spent = 0
        layout = dataset._layout_to_put_off(axis)
        backlog = None if layout is None else Backlog(layout, self.id)
        self.has_no_backlog = backlog is None or (self.filtered and not backlog.filtered and not self.has_objects)
        self.backlog, layout = None if self.has_no_backlog else backlog, None
        backlog = None
        looks = looks_before
        if not self.is_open():
            return False
        self.measure()
        if self.backlog is None or memcmp(dims, self.dims, self.rank * sizeof(hsize_t)):
            self.backlog = None
            return False
        self.known = epoch
        return True

    cdef bint put_off(self, dataset, const Selection* selection, object value, cnp.ndarray array) except -1:
        """An assignment of `value`, which the writer has made into `array`, unless that is None."""
        cdef Py_ssize_t i, first, count, weight = 0
        cdef Backlog backlog
        cdef cnp.ndarray rows = array
        cdef int axis = self.axis
        if not spans(selection, self.dims, axis):
            axis = 0
            while axis < self.rank and not spans(selection, self.dims, axis):
                axis += 1
        if axis == self.rank or (self.has_objects and axis) or not (self.has_objects or fills(selection, array)):
            self.points = max(self.points - POINTS_LOST, 0)
            return False
        first, count = selection.start[axis], selection.count[axis]
        if not self.wants_to_put_off(dataset, axis, first, count):
            return False
        backlog = self.backlog
        if backlog.item_dtype is not None:
            if not selection.dropped[0] or self.rank != 1 or array is None:
                return False
            rows, weight = backlog.blank(1), cnp.PyArray_NBYTES(array) + 128
            rows[0] = array
        elif self.has_objects:
            if type(value) is cnp.ndarray or count * backlog.row_bytes > LARGEST_BLOCK:
                return False
            rows = backlog.blank(count)
            if not backlog.pack_sequence(value, count, not selection.dropped[0], cnp.PyArray_BYTES(rows)):
                return False
            for i in range(count):
                weight += backlog.packer.weigh(cnp.PyArray_BYTES(rows) + i * backlog.row_bytes)
        elif not self.writer.is_verbatim(array.descr):
            if count * backlog.row_bytes > MOST_PUT_OFF_BYTES // 4:
                return False
            rows = backlog.blank(count)
            if not backlog.pack_array(array, count, cnp.PyArray_BYTES(rows)):
                return False
        return self.add(rows, first, count, weight)

    cdef bint put_off_appended(self, dataset, RowWriter rows, Block block) except -1:
        cdef int axis = rows.slab.tiling.axis
        cdef Py_ssize_t first = self.dims[axis]
        if not block.rows or (self.has_objects and (axis or rows.codec.rule.kind != "vtext")):
            return False
        if not self.wants_to_put_off(dataset, axis, first, block.rows):
            return False
        array = block.arrays[0]
        if self.has_objects:  # the checked cast lets through more kinds of text than a backlog writes
            array = self.backlog.blank(block.rows)
            texts = block.arrays[0].reshape(block.rows, *rows.codec.rule.shape).tolist()
            if self.backlog.packer.pack_rows(texts, cnp.PyArray_BYTES(array), block.rows) < 0:
                return False
        if self.known != epoch or not self.grow(first + block.rows):
            return False
        self.backlog.codec = rows.codec
        if not self.add(array, first, block.rows, block.weight):
            # A look has written the growth, so the rows must go where it made room for them.
            return self.write_at(block, first, rows.slab.layout)
        return True

    cdef bint write_at(self, Block block, Py_ssize_t first, layout) except -1:
        index = (*[slice(None)] * layout.axis, slice(first, first + block.rows))
        values = np.moveaxis(block.arrays[0].reshape(block.rows, *layout.dims), 0, layout.axis)
        h5py_dataset(self.id)[index] = values
        return True

    cdef bint add(self, cnp.ndarray rows, Py_ssize_t first, Py_ssize_t count, Py_ssize_t weight) except -1:
        if self.known != epoch or not self.backlog.add(rows, first, count, weight):
            return False
        self.deferring = self.known
        return True

    cdef int set_extent(self, hsize_t* dims) except -1:
        """Returns false, having done nothing, if HDF5 refuses: h5py knows the exception for that."""
        cdef hsize_t before[H5S_MAX_RANK]
        cdef int status, axis
        with nogil:
            status = h5.H5Dset_extent(self.number, dims)
        if status < 0:
            self.known = self.deferring = 0
            error = hdf5_error(None)
            if is_failed_io(error):
                raise note_failure(self.id, error)
            return False
        memcpy(before, self.dims, self.rank * sizeof(hsize_t))
        memcpy(self.dims, dims, self.rank * sizeof(hsize_t))
        for axis in range(self.rank):
            self.grown = self.grown if dims[axis] == before[axis] else dims[axis] > before[axis]
        self.note_extent(before)
        return True

    cdef bint write_now(self, Selection* selection, tuple index, cnp.ndarray array, memory_type) except -1:
        """An assignment that is not put off. Returns false, having done nothing, to leave it to h5py."""
        cdef Adopted* passing = NULL
        cdef size_t began = epoch
        cdef double size = self.item_bytes
        cdef int axis, status
        self.write_backlog()
        for axis in range(self.rank):
            size *= selection.count[axis]
        if size >= LARGE_BYTES and self.self_contained and not self.filtered:
            passing = begin_large_write(self.number, <int64_t>min(size, INT64_MAX // 2), self.item_bytes)
        try:
            if epoch != began and not (self.is_open() and self.measure() == 0):  # another thread had its turn
                return False
            if epoch != began and not select_simple(selection, index, self.dims):
                return False
            if not self.writer.assign(self.id, self.dims, selection, array, memory_type):
                return False
        finally:
            with nogil:
                status = end_large_write(passing, self.number)
        if status < 0:
            raise hdf5_error(None)
        self.count_cached(selection)
        return True

    cdef void count_cached(self, const Selection* selection) noexcept:
        """Estimate what a write at once has added to HDF5's chunk cache."""
        cdef hsize_t first, last, touched = 0
        cdef double size = self.item_bytes
        cdef int axis
        for axis in range(self.rank if self.chunked else 0):
            first = selection.start[axis] // self.chunk[axis]
            last = (selection.start[axis] + (selection.count[axis] - 1) * selection.step[axis]) // self.chunk[axis]
            size *= (last - first + 1) * self.chunk[axis]
            touched = touched * 1000003 + last + 1
        if touched != self.cached_chunks:
            self.cached_chunks = touched
            self.cached_bytes += <Py_ssize_t>min(size, LARGEST_CHUNK_CACHE)

    cdef Py_ssize_t newly_cached(self) noexcept:
        """By how much that estimate has grown since this was last asked."""
        cdef Py_ssize_t before = self.reported_bytes
        cdef double most = self.item_bytes
        cdef int axis
        if self.backlog is not None:
            self.cached_bytes += self.backlog.cached_bytes
            self.backlog.cached_bytes = 0
        if self.cached_bytes == before:
            return 0
        for axis in range(self.rank if self.chunked else 0):
            most *= (self.dims[axis] + self.chunk[axis] - 1) // self.chunk[axis] * self.chunk[axis]
        self.reported_bytes = self.cached_bytes = min(self.cached_bytes, <Py_ssize_t>min(most, LARGEST_CHUNK_CACHE))
        return self.reported_bytes - before
