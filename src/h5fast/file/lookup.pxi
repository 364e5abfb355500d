# Finds a group's members by name, quickly, without ever handing out the wrong one.
#
# Two things spare a loop the cost of `file[name]`. A *pool* keeps the objects that a lookup has made until the next
# look, and hands one out again once the program has dropped it. A *held* dataset stays open past looks, with its chunk
# cache and its state, and HDF5 is asked once in each epoch whether its name still leads to it. One whose chunks
# HDF5 would misplace in a copy (see `misplaces_chunks`) is held only until the next look.

cdef extern from "Python.h":
    Py_ssize_t Py_REFCNT(PyObject*)
    PyObject* PyList_GET_ITEM(list, Py_ssize_t)
    object PyObject_GenericGetDict(PyObject*, void*)

cdef enum:
    IDENTITY_BYTES = 16  # every version of H5O_info_t starts with the file's number and the object's address
    FILE_NUMBER_BYTES = 4  # as much of it as every system has
    H5O_INFO_BASIC = 1
    POOL_OBJECTS = 4
    WRITES_TO_HOLD = 3  # writes through one object. One through a second object holds the dataset too.
    MOST_POOLS = 4096
    OPEN_DATASET_BYTES = 96 << 10  # about what HDF5 takes for an open dataset, with an empty chunk cache
    MOST_HELD_BYTES = 128 << 20  # for one file

cdef object dataset_class, group_class, attributes_class
cdef str DATASET_MODULE = h5py.Dataset.__module__


def register_classes(dataset, group, attributes):
    """Name the Python classes of the objects that lookups hand out."""
    global dataset_class, group_class, attributes_class
    dataset_class, group_class, attributes_class = dataset, group, attributes


cdef bytes identify(hid_t place, const char* name):
    """What `name` leads to from `place`, without opening it; None if nothing."""
    cdef uint64_t info[64]  # several times the size of any H5O_info_t
    memset(info, 0, IDENTITY_BYTES)
    if h5.H5Oget_info_by_name(place, name, info, H5O_INFO_BASIC, H5P_DEFAULT) < 0:
        pending_exception()
        return None
    return (<char*>info)[:IDENTITY_BYTES]


cdef bytes path_of(hid_t member):
    """The name by which an open object goes; empty if it has none."""
    cdef char short_path[256]
    cdef Py_ssize_t size = h5.H5Iget_name(member, short_path, sizeof(short_path))
    cdef bytearray path
    if size < <Py_ssize_t>sizeof(short_path):
        return short_path[:max(size, 0)]
    path = bytearray(size + 1)
    h5.H5Iget_name(member, path, size + 1)
    return bytes(path[:size])


cdef bytes encoded_name(name):
    """None if h5py should deal with it."""
    cdef bytes encoded
    try:
        encoded = name if type(name) is bytes else (<str>name).encode() if type(name) is str else None
    except UnicodeEncodeError:
        return None
    return None if not encoded or memchr(<char*>encoded, 0, len(encoded)) else encoded


cdef unsigned intent_of(hid_t member) noexcept:
    cdef unsigned intent = 0
    cdef hid_t file = h5.H5Iget_file_id(member)
    if file >= 0:
        h5.H5Fget_intent(file, &intent)
        h5.H5Idec_ref(file)
    return intent


cdef inline bint is_crash_safe(Commits commits) noexcept:
    """Only there is work put off: HDF5 never sees a write fail, and other processes see nothing but commits."""
    cdef Adopted* entry = NULL if commits is None else commits.entry()
    return entry != NULL and entry.is_armed and not entry.is_inherited


cdef DatasetMethods new_dataset(hid_t number, bint readonly, Origin origin):
    """As h5py's constructor would make it, for an id that it takes over. The rest is made when it is first used."""
    cdef DatasetMethods dataset = DatasetMethods.__new__(dataset_class)
    dataset.bare_id, dataset._readonly, dataset._origin = number, readonly, origin
    # h5netcdf tells h5py's datasets from those of other libraries by their module.
    dataset.__dict__ = {"_cache_props": {}, "__module__": DATASET_MODULE}
    return dataset


cdef GroupMethods new_group(id, Origin origin):
    cdef GroupMethods group = GroupMethods.__new__(group_class)
    group.__dict__ = {"_id": id}
    group.origin = origin
    return group


@cython.final
cdef class Pool:
    cdef list objects
    cdef Py_ssize_t attributes  # how many a new object has

    cdef inline object take(self):
        """An object that no one else has, and that is as good as new; or None."""
        cdef PyObject* found
        cdef Py_ssize_t i
        for i in range(0 if self.objects is None else len(self.objects)):
            found = PyList_GET_ITEM(self.objects, i)
            if Py_REFCNT(found) == 1 and len(<dict>PyObject_GenericGetDict(found, NULL)) == self.attributes:
                return <object>found
        return None

    cdef int add(self, found) except -1:
        cdef size_t began = epoch
        cdef list objects = [found]
        self.attributes = len(found.__dict__)
        if epoch != began:
            return 0
        if self.objects is None:
            self.objects = objects
            pools.append(self)
        elif len(self.objects) < POOL_OBJECTS:
            self.objects.append(found)
        return 0

    cdef int empty(self) except -1:
        self.objects = None
        return 0


@cython.final
cdef class HeldDataset:
    """Keeps a dataset open. No other object can take its address meanwhile."""

    cdef object id
    cdef bytes identity, path
    cdef DatasetState state

    cdef bint is_at(self, hid_t group, bytes name) except -1:
        """Whether opening `name` in `group` would give this dataset.

        After a move, the name can be a new link to the dataset, whose id goes by the path that it moved to.
        """
        return self.id is not None and identify(group, name) == self.identity and path_of(self.id.id) == self.path

    cdef int let_go(self) except -1:
        self.id, self.state = None, None
        return 0

    cdef DatasetMethods hand_out(self, Origin origin):
        cdef object id = self.id  # taken first: an allocation may run a finalizer whose look lets go of both
        cdef DatasetState state = self.state
        cdef DatasetMethods dataset = new_dataset(0, False, origin)
        if h5.H5Iinc_ref(id.id) > 0:
            dataset.bare_id = id.id
        dataset.state, dataset.writes = state, WRITES_TO_HOLD
        if state.contiguous:
            dataset.flusher = FlushOnRelease(dataset._id)
        return dataset


cdef object share_id(hid_t dataset):
    """One more h5py object for an open id. Closing it leaves the others open."""
    h5.H5Iinc_ref(dataset)
    return wrap_id(h5d.DatasetID, dataset)


@cython.final
cdef class Origin:
    """Shared by a `File` and all that it hands out. It holds the datasets open that are written again and again.

    h5py opens a dataset for each `file[name]`, and closing it writes out and forgets its cached chunks.
    `held` has None for a lookup that was written once, and from the second time on the open dataset.
    """

    cdef bytes file_number
    cdef Commits commits
    cdef dict held
    cdef Py_ssize_t held_bytes  # an estimate of HDF5's memory for the datasets that were written by name

    def __init__(self, file):
        lock()
        try:
            self.held = {}
            self.file_number = (identify(file.id, b".") or b"")[:FILE_NUMBER_BYTES]
            self.commits = Commits.of(file)
            if self.commits is not None:
                watch_the_lock()
        finally:
            unlock()

    cdef bint has(self, bytes identity) except -1:
        """Whether an object is in this file. Left open, one of another file would keep that open."""
        return identity is not None and identity[:FILE_NUMBER_BYTES] == self.file_number

    cdef int note_write(self, DatasetMethods dataset, DatasetState state) except -1:
        """Call it with the lock, after a write to a dataset that was found by name."""
        self.held_bytes += state.newly_cached()
        if state.misplaces_chunks:  # a copy of it is right only once it is closed, and every copy begins with a look
            held = self.held.get(dataset.lookup)
            if is_crash_safe(state.commits) and (held is None or (<HeldDataset>held).id is None):
                self.held_bytes += OPEN_DATASET_BYTES
                self.hold(dataset, state)
        elif dataset.writes < WRITES_TO_HOLD:
            dataset.writes += 1
            if dataset.lookup not in self.held:
                self.held[dataset.lookup] = None
                self.held_bytes += OPEN_DATASET_BYTES
            elif dataset.writes in (1, WRITES_TO_HOLD) and self.held[dataset.lookup] is None:
                self.hold(dataset, state)
        if self.held_bytes > MOST_HELD_BYTES:
            self.release()
        return 0

    cdef int hold(self, DatasetMethods dataset, DatasetState state) except -1:
        cdef HeldDataset held
        # Left open, a dataset must not show values that its filters have yet to round.
        if not state.writer.lossless or not state.self_contained:
            return 0
        held = HeldDataset()
        folder, name = dataset.lookup
        held.identity, held.state, held.path = state.identity, state, path_of(dataset._id.id)
        # If it has moved since it was looked up, it would go by another name than a new lookup's.
        if self.has(state.identity) and held.path == (name if name[:1] == b"/" else folder.rstrip(b"/") + b"/" + name):
            held.id = share_id(dataset._id.id)
            self.held[dataset.lookup], dataset.writes = held, WRITES_TO_HOLD
            if state.contiguous:
                dataset.flusher = FlushOnRelease(dataset._id)
            if state.misplaces_chunks:
                held_until_a_look.append(held)
        return 0

    cpdef int release(self) except -1:
        """Close the held datasets."""
        cdef dict held = {}
        lock()
        try:
            held, self.held, self.held_bytes = self.held, held, 0
            held.clear()
        finally:
            unlock()
        return 0

    def dataset(self, found):
        """`found`, a dataset that h5py has just made, as this file would hand it out."""
        cdef DatasetMethods dataset = new_dataset(0, found._readonly, self)
        dataset._id = found._id
        return dataset

    def group(self, found):
        return new_group(found._id, self)


@cython.final
cdef class FlushOnRelease:
    """Flushes a held dataset when the object that has this goes, as closing it would have.

    A contiguous dataset needs that: H5Ocopy misses the values that HDF5 still buffers for one.
    """

    cdef object dataset

    def __init__(self, dataset):
        self.dataset = dataset

    def __del__(self):
        cdef hid_t dataset_id
        cdef int status
        lock()
        try:
            if self.dataset.valid:
                dataset_id = self.dataset.id
                with nogil:
                    status = h5.H5Dflush(dataset_id)
                if status < 0:
                    raise note_failure(self.dataset, hdf5_error(None))
        finally:
            unlock()
