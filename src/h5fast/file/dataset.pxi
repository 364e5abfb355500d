# The compiled methods of `Dataset`. Each tries in turn: the open block, with no lock; HDF5; and h5py's own method.

cdef enum:
    READS_BEFORE_ASKING = 4  # after this many, find out whether reading can skip the catch-up

masters_in_use = set()  # see h5fast/_file/masters.py

cdef object h5py_dataset = h5py.Dataset
cdef bint MPI = h5py.get_config().mpi


cdef class DatasetMethods:
    """The Python subclass describes the dataset, where that is needed only once."""

    cdef hid_t bare_id  # until h5py's object for it is needed, which costs as much as a small write
    cdef object id_object
    cdef public bint _readonly
    cdef object read_dtype  # once it has been read: that of its native numbers, or else False
    cdef object virtual  # None until that matters
    cdef int reads
    cdef bint reads_alone  # it cannot show anything that is put off
    cdef DatasetState state  # made by the first write, so that reading costs nothing more
    cdef size_t known  # the epoch in which this object's own id was last seen open
    cdef RowWriter rows
    cdef public Origin _origin  # None around a dataset of plain h5py, which puts nothing off
    cdef tuple lookup  # the path of a group and the name by which it was found there
    cdef int writes
    cdef public bint _lenient
    cdef public int _axis
    cdef FlushOnRelease flusher

    def __dealloc__(self):
        """Catch up, as freeing h5py's id object would. That object may not exist, or a backlog may keep it."""
        if self.bare_id or (self.state is not None and self.state.backlog is not None and self.state.backlog.listed):
            lock()
            if h5.H5Iis_valid(self.bare_id) > 0:
                h5.H5Idec_ref(self.bare_id)
            unlock()

    @property
    def _id(self):
        cdef hid_t number
        if self.id_object is None:
            acquire()  # this sees nothing, so it is no look, whoever asks
            try:
                # With a reference of its own, so that an interrupt in h5py's constructor cannot close the dataset.
                number = self.bare_id if h5.H5Iis_valid(self.bare_id) > 0 else 0
                made = share_id(number) if number else wrap_id(h5d.DatasetID, 0)
                if self.id_object is None:
                    self.id_object, self.bare_id = made, 0
                    if number:
                        h5.H5Idec_ref(number)
            finally:
                unlock()
        return self.id_object

    @_id.setter
    def _id(self, value):
        if self.bare_id:
            self._id  # so that it is closed in the usual way
        self.id_object = value

    cdef inline hid_t number(self) except -1:
        """Of its id. Call it with the lock."""
        return self.bare_id if self.id_object is None else self.id_object.id

    cdef inline bint is_known(self) noexcept:
        """Whether the state's extent may be used with no lock."""
        return self.known == epoch and self.state.known == epoch and not self.state.busy

    cdef inline bint is_deferring(self) noexcept:
        return self.is_known() and self.state.deferring == epoch

    cdef DatasetState begin(self, bint* own):
        """Take the lock for a statement, and bring the state up to date. Call `end` after it.

        Returns None, with no lock, if the dataset is read-only or closed. `own` is set unless it had to look.
        """
        cdef DatasetState state = self.state
        own[0] = enter(
            self._origin is not None and state is not None and state.self_contained and is_crash_safe(state.commits)
        )
        try:
            if self.known != epoch or state is not self.state:
                if self._readonly or h5.H5Iis_valid(self.number()) <= 0:
                    unlock()
                    return None
                state = self.state
                if state is None or not state.is_open():
                    state = self.state = state_of(self)
                    self.rows = None
            if state.known != epoch:
                state.measure()
            if own[0]:
                self.known = state.known = epoch
        except BaseException:
            unlock()
            raise
        state.busy += 1
        return state

    cdef int end(self, DatasetState state, bint wrote) except -1:
        state.busy -= 1
        try:
            if wrote and self.lookup is not None:
                self._origin.note_write(self, state)
        finally:
            unlock()
        return 0

    cdef bint knows(self) except -1:
        """`is_known`, after asking HDF5 if that needs no look."""
        if not self.is_known() and self.state is not None and is_crash_safe(self.state.commits):
            self.bind()
        return self.is_known()

    cdef int bind(self) except -1:
        cdef bint own
        cdef DatasetState state = self.begin(&own)
        return 0 if state is None else self.end(state, False)

    def __setitem__(self, index, value):
        if type(index) is int and self.is_deferring() and IS_ONE_DIGIT(<PyObject*>index):
            if self.state.copy_row(ONE_DIGIT(<PyObject*>index), value):
                return
        if not self.assign(index, value, True):
            h5py_dataset.__setitem__(self, index, value)
        note_assignment(self.state)

    def _read(self, args, new_dtype=None):
        """Read a slice from the HDF5 dataset, as h5py does."""
        cdef tuple index
        if ASTYPE_IS_A_CONTEXT and new_dtype is None:
            new_dtype = self._local.astype
        if masters_in_use:
            if self.virtual is None:
                self.virtual = self._id.valid and self.is_virtual
            if self.virtual:
                return self._read_through_parts(args, new_dtype)
        if new_dtype is None and self.read_dtype is not False:
            index = args if type(args) is tuple else (args,)
            if is_simple(index) and (found := self.read(index)) is not None:
                return found
        return h5py_dataset.__getitem__(self, args, new_dtype)

    cdef object read(self, tuple index):
        """None to leave it to h5py."""
        cdef DatasetState state = None
        cdef hid_t number, space = -1
        cdef bint own
        if self.reads <= READS_BEFORE_ASKING:
            self.reads += 1
            if self.reads == READS_BEFORE_ASKING and self._readonly:
                self.reads_alone = self._is_self_contained()
            elif self.reads == READS_BEFORE_ASKING and self.read_dtype is not None:
                self.bind()
        if self.state is None:
            enter(self.reads_alone)
        elif (state := self.begin(&own)) is None:
            return None
        try:
            number = self.number()
            if self.read_dtype is None:
                self.read_dtype = None if MPI else stored_number_dtype(number)
                if self.read_dtype is None:
                    self.read_dtype = False
                    return None
            if state is not None:
                state.write_backlog()
                state.looks_seen = 0  # a read costs the dataset points, as a look does
            if not self._readonly or self.reads < READS_BEFORE_ASKING:
                space = h5.H5Dget_space(number)
                return None if space < 0 else read_numbers(number, space, index, self.read_dtype)
            kept = self._cache_props.get("space")  # until `refresh`, as h5py keeps its own
            if kept is None and h5.H5Iis_valid(number) > 0:
                kept = self._cache_props["space"] = self._id.get_space()
            return None if kept is None else read_numbers(number, kept.id, index, self.read_dtype)
        finally:
            if space >= 0:
                h5.H5Sclose(space)
            if state is None:
                unlock()
            else:
                self.end(state, False)

    def _creation_list(self):
        """h5py keeps it from the first write on, and its errors on a closed file depend on that."""
        if self.state is None:
            return self.id.get_create_plist()
        with phil:
            h5.H5Iinc_ref(self.state.creation)
            return h5p.PropDCID(self.state.creation)

    def __delitem__(self, index):
        raise AttributeError("__delitem__")  # as Python does for h5py's class

    cdef bint assign(self, index, value, bint broadcasts) except -1:
        """Returns false, having done nothing, to leave the assignment to h5py."""
        cdef tuple items = index if type(index) is tuple else (index,)
        cdef Selection selection
        cdef DatasetState state
        cdef cnp.ndarray array
        cdef bint own, is_selected
        require_room_in(self)
        if self.state is None:
            if self.lookup is None and not self.writes and (type(value) is str or type(value) is bytes):
                self.writes = 1  # many a dataset gets just one string, which a state would only slow down
                return False
            self.bind()
        state = self.state
        if state is None or (state.has_objects and state.has_no_backlog) or not is_simple(items):
            return False
        selection.rank = state.rank
        if self.is_deferring() and select_simple(&selection, items, state.dims) and self.is_deferring():
            if state is self.state and state.copy_selection(&selection, value):
                return True
        array = state.writer.as_array(value)
        memory_type = None if array is None or state.has_objects else state.writer.memory_type(array.descr)
        if memory_type is None and not state.has_objects:
            return False
        state = self.begin(&own)
        if state is None:
            return False
        try:
            is_selected = select_simple(&selection, items, state.dims)
            if not is_selected or not (broadcasts or fills(&selection, array)):
                return False
            if own and state.rank and state.put_off(self, &selection, value, array):
                return True
            return not state.has_objects and state.write_now(&selection, items, array, memory_type)
        finally:
            self.end(state, True)

    cdef int fill_new(self, cnp.ndarray array) except -1:
        """Write all of a new dataset, through the encoders if that pays. Call it in an entry that was no look."""
        cdef Selection selection
        cdef DatasetState state
        self.bind()
        state = self.state
        selection.rank, state.known = state.rank, epoch
        if select_simple(&selection, (), state.dims):
            state.busy += 1
            try:
                if state.put_off(self, &selection, array, array):
                    return 0
            finally:
                state.busy -= 1
        self._id.write(h5s.ALL, h5s.ALL, array)
        return 0

    def write_direct(self, source, source_sel=None, dest_sel=None):
        """Write data directly to HDF5 from a NumPy array, as h5py does."""
        if type(source) is cnp.ndarray and cnp.PyArray_IS_C_CONTIGUOUS(source) and cnp.PyArray_ISNUMBER(source):
            if self.state is None:
                self.bind()
            if self.state is not None and self.state.writer.holds_numbers:
                part = source if source_sel is None else part_of(source, source_sel)
                if part is not None and self.assign(() if dest_sel is None else dest_sel, part, False):
                    note_assignment(self.state)
                    return
        require_room_in(self)
        h5py_dataset.write_direct(self, source, source_sel, dest_sel)
        note_assignment(self.state)

    def resize(self, size, axis=None):
        """Resize the dataset, or one axis, as h5py does."""
        if type(size) is int and type(axis) is int and self.is_deferring() and IS_ONE_DIGIT(<PyObject*>size):
            if IS_ONE_DIGIT(<PyObject*>axis) and ONE_DIGIT(<PyObject*>axis) == self.state.backlog.axis:
                if self.state.grow(ONE_DIGIT(<PyObject*>size)):
                    return
        if not self.set_extent(size, axis):
            h5py_dataset.resize(self, size, axis)

    cdef bint set_extent(self, size, axis) except -1:
        cdef hsize_t dims[H5S_MAX_RANK]
        cdef DatasetState state = self.state
        cdef bint own
        require_room_in(self)
        if type(size) is list:
            size = tuple(size)
        if self.is_deferring() and new_extent(size, axis, state.rank, state.dims, state.limits, dims):
            if self.is_deferring() and grow_to(self.state, dims):
                return True
        state = self.begin(&own)
        if state is None:
            return False
        try:
            if not state.chunked or not new_extent(size, axis, state.rank, state.dims, state.limits, dims):
                return False
            if own and state.deferring == epoch and grow_to(state, dims):
                return True
            state.write_backlog()
            return state.set_extent(dims)
        finally:
            self.end(state, True)

    cdef tuple extent(self):
        """Empty if h5py should say."""
        cdef hsize_t dims[H5S_MAX_RANK]
        cdef DatasetState state = self.state
        cdef int axis, rank
        cdef bint own
        if self.is_known():
            rank = state.rank
            memcpy(dims, state.dims, rank * sizeof(hsize_t))
        elif state is None:
            if self._readonly:
                return ()
            lock()
            try:
                rank = read_extent(self.number(), dims, NULL)
            finally:
                unlock()
        elif (state := self.begin(&own)) is None:
            return ()
        else:
            rank = state.rank
            memcpy(dims, state.dims, rank * sizeof(hsize_t))
            self.end(state, False)
        if rank == 1:
            return (dims[0],)
        if rank == 2:
            return dims[0], dims[1]
        return tuple([dims[axis] for axis in range(rank)])

    @property
    def shape(self):
        """Numpy-style shape tuple giving dataset dimensions"""
        if self.state is None and "shape" in self._cache_props:  # where h5py keeps it for a read-only file
            return self._cache_props["shape"]
        return self.extent() or h5py_dataset.shape.fget(self)

    @shape.setter
    def shape(self, shape):
        self.resize(shape)

    def __len__(self):
        if self.is_known() and self.state.rank and self.state.dims[0] <= <hsize_t>PY_SSIZE_T_MAX:
            return self.state.dims[0]
        shape = self.shape
        return shape[0] if shape and shape[0] <= PY_SSIZE_T_MAX else h5py_dataset.__len__(self)

    def len(self):
        """The size of the first axis. TypeError if scalar."""
        shape = self.shape
        return shape[0] if shape else h5py_dataset.len(self)

    @property
    def ndim(self):
        """Numpy-style attribute giving the number of dimensions"""
        return self.state.rank if self.knows() else h5py_dataset.ndim.fget(self)

    @property
    def size(self):
        """Numpy-style attribute giving the total dataset size"""
        if self.knows() and self.state.rank:
            size = math.prod(self.extent())
            if SIZE_IS_AN_INT or size <= PY_SSIZE_T_MAX:
                return size if SIZE_IS_AN_INT else np.intp(size)
        return h5py_dataset.size.fget(self)

    @property
    def dtype(self):
        """Numpy dtype representing the datatype"""
        if self.state is not None and self.state.number_dtype is not None:  # h5py also answers this for a closed file
            return self.state.number_dtype
        return h5py_dataset.dtype.fget(self)

    @property
    def attrs(self):
        """Attributes attached to this object"""
        return attributes_of(self, self._origin)

    def append(self, row):
        """Grow by one `row` and write it. An error leaves the dataset as it was."""
        if not (self.is_deferring() and self.rows is not None and self.state.copy_appended(self.rows.codec, row)):
            self.add(row, False)

    def extend(self, rows):
        """Add an array or sequence of `rows`, all or none. An iterator is a loop of `append`."""
        if isinstance(rows, Iterator):
            for row in rows:
                self.append(row)
        else:
            self.add(rows, True)

    cdef RowWriter current_rows(self):
        """The writer for rows of the dataset's present shape."""
        cdef bint own
        cdef DatasetState state = self.begin(&own)
        cdef RowWriter rows
        if state is None:
            return RowWriter(self._slab(self._id), False)  # which raises, and says why
        try:
            key = self._lenient, self._axis
            rows = self.rows if self.rows is not None else state.row_writers.get(key)
            if rows is None or not state.has_rows_of(rows.slab):
                rows = state.row_writers[key] = RowWriter(self._slab(state.id), not self._lenient)
            self.rows = rows
            return rows
        finally:
            self.end(state, False)

    cdef int add(self, value, bint many) except -1:
        cdef RowWriter rows
        if isinstance(value, Chunk):
            raise TypeError(f"dataset {self.name!r}: a Chunk needs an Appender")
        require_room_in(self)
        rows = self.current_rows() if many or self.rows is None else self.rows  # rows may be readable only once
        try:
            while not self.add_with(rows, value, many):
                rows = self.current_rows()
        except ValueError as error:
            self._explain(error)
            raise
        return note_assignment(self.state)

    cdef bint add_with(self, RowWriter rows, value, bint many) except -1:
        """Returns false, having done nothing, if `rows` is out of date."""
        cdef DatasetState state
        cdef Block block
        cdef bint own
        try:
            block = rows.convert(value, many)
            if self._origin is None and self._id.id:  # nothing is put off, and the writer measures for itself
                lock()
                try:
                    return rows.write(block) == 0
                finally:
                    unlock()
        except ValueError:  # asking only now spares `append` a trip into HDF5
            if many or self.current_rows() is rows:
                raise
            return False
        state = self.begin(&own)
        if state is None:
            return False
        try:
            if not many and (rows is not self.rows or not state.has_rows_of(rows.slab)):
                return False
            if not (own and state.has_rows_of(rows.slab) and state.put_off_appended(self, rows, block)):
                state.write_backlog()
                try:
                    rows.write(block)
                finally:
                    state.known = state.deferring = 0
                state.cached_bytes = max(state.cached_bytes, rows.slab.cached_bytes)
                state.dims[self._axis] = rows.sink.length
            return True
        finally:
            self.end(state, True)


cdef inline int require_room_in(owner) except -1:
    """Before a statement that writes to h5py's object `owner`: raise while its file cannot be written."""
    if any_may_fail:
        lock()
        try:
            check_writable(owner._id.id)
        finally:
            unlock()
    return 0


cdef bint grow_to(DatasetState state, hsize_t* dims) except -1:
    """Put off a resize, if it is one of the backlog's axis alone."""
    cdef int axis
    for axis in range(state.rank):
        if axis != state.backlog.axis and dims[axis] != state.dims[axis]:
            return False
    return state.grow(dims[state.backlog.axis])


cdef object part_of(cnp.ndarray array, index):
    """What a simple index selects of an array, as an array; None for any other index."""
    cdef tuple items = index if type(index) is tuple else (index,)
    cdef Selection selection
    selection.rank = cnp.PyArray_NDIM(array)
    if selection.rank > H5S_MAX_RANK or not is_simple(items):
        return None
    return asarray(array[items]) if select_simple(&selection, items, <hsize_t*>cnp.PyArray_DIMS(array)) else None
