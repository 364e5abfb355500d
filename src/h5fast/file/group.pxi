# The compiled methods of `Group` and `File`. What they are not sure of, every error included, they leave to h5py.

cdef object h5py_group = h5py.Group


cdef class GroupMethods:
    cdef Origin origin
    cdef dict recent  # a `Pool` by name

    @property
    def _origin(self):
        return self.get_origin()

    @_origin.setter
    def _origin(self, Origin origin):
        self.origin = origin

    cdef inline Origin get_origin(self):
        if self.origin is None:
            self.origin = Origin(self._id)
        return self.origin

    cdef inline Pool pool_of(self, name):
        if self.recent is not None and (type(name) is str or type(name) is bytes):
            return <Pool>self.recent.get(name)
        return None

    def __getitem__(self, name):
        cdef Pool pool = self.pool_of(name)
        found = None if pool is None else pool.take()
        if found is None:
            found = self.find(name)
        return self._adopt(h5py_group.__getitem__(self, name)) if found is None else found

    def __contains__(self, name):
        cdef Pool pool = self.pool_of(name)
        if pool is not None and pool.objects is not None and type(name) is str and "." not in name:
            return True
        return h5py_group.__contains__(self, name)

    cdef object find(self, name):
        """None to leave the lookup to h5py."""
        cdef Origin origin = self.get_origin()
        cdef bytes encoded = encoded_name(name)
        cdef bint own
        cdef HeldDataset held
        cdef hid_t group, opened
        cdef size_t began
        if encoded is None:
            return None
        own = enter(is_crash_safe(origin.commits) and len(pools) < MOST_POOLS)
        try:
            began, group, lookup = epoch, self._id.id, None
            if origin.held:
                lookup = path_of(group), encoded
                held = origin.held.get(lookup)
                if held is not None and held.is_at(group, encoded):
                    found = held.hand_out(origin)
                    (<DatasetMethods>found).lookup = lookup
                    if own and epoch == began:
                        self.keep(name, found)
                    return found
                if held is not None:
                    origin.held.pop(lookup, None)
                    held = None
            found = self.open(encoded, lookup)
            if own and found is not None:
                opened = (<DatasetMethods>found).bare_id if isinstance(found, DatasetMethods) else found._id.id
                if origin.has(identify(opened, b".")) and epoch == began:
                    self.keep(name, found)
            return found
        finally:
            unlock()

    cdef object open(self, bytes name, tuple lookup):
        cdef hid_t group = self._id.id, opened = h5.H5Oopen(group, name, H5P_DEFAULT)
        cdef DatasetMethods dataset
        cdef int kind
        if opened < 0:
            pending_exception()
            return None
        kind = h5.H5Iget_type(opened)
        if kind == H5I_GROUP:
            return new_group(wrap_id(h5g.GroupID, opened), self.origin)
        if kind != H5I_DATASET:
            h5.H5Oclose(opened)
            return None
        readonly = not intent_of(group) & H5F_ACC_RDWR
        dataset = new_dataset(opened, readonly, self.origin)
        if not readonly:
            dataset.lookup = lookup or (path_of(group), name)
        return dataset

    cdef int keep(self, name, found) except -1:
        cdef size_t began = epoch
        cdef Pool pool = self.pool_of(name)
        if pool is None:
            if self.recent is None or len(self.recent) >= 2 * MOST_POOLS:
                self.recent = {}
            pool = self.recent[name] = Pool()
        return pool.add(found) if epoch == began else 0

    @property
    def attrs(self):
        """Attributes attached to this object"""
        return attributes_of(self["/"] if isinstance(self, h5py_file) else self, self.get_origin())

    def _release_held(self):
        if self.origin is not None:
            self.origin.release()

    def __setitem__(self, name, obj):
        require_room_in(self)
        if create_dataset(self, name, obj, True) is None:
            h5py_group.__setitem__(self, name, obj)

    def __delitem__(self, name):
        self._release_held()  # HDF5 frees a dataset's space only once it is closed
        h5py_group.__delitem__(self, name)

    def create_group(self, name, *args, **options):
        """Create and return a new subgroup, as h5py does."""
        made = None if args or options else create_group(self, name)
        return self._adopt(h5py_group.create_group(self, name, *args, **options)) if made is None else made

    def create_dataset(self, name, shape=None, dtype=None, data=None, **kwds):
        """Create a dataset as h5py does, and return it as an `h5fast.Dataset`."""
        require_room_in(self)
        if not kwds and data is not None and is_as_given(data, shape, dtype):
            made = create_dataset(self, name, data, False)
        else:
            made = create_with_options(self, name, shape, dtype, data, kwds)
        return self._adopt(h5py_group.create_dataset(self, name, shape, dtype, data, **kwds)) if made is None else made


cdef object h5py_file = h5py.File
