# Sets and reads attributes of numbers and text, by h5py's calls of HDF5. These cannot see rows, so they take no look.

from h5fast._h5py import AttributeManager as h5py_attributes

cdef enum:
    SURE_TO_FIT = 32 << 10  # older h5py keeps the old value if HDF5 refuses the new one


cdef object attributes_of(owner, Origin origin):
    cdef AttributeMethods made = AttributeMethods.__new__(attributes_class)
    made._id, made.commits = owner._id, None if origin is None else origin.commits
    return made


cdef class AttributeMethods:
    cdef public object _id
    cdef Commits commits

    def __setitem__(self, name, value):
        require_room_in(self)
        if not self.store(encoded_name(name), value):
            h5py_attributes.__setitem__(self, name, value)

    def __delitem__(self, name):
        h5py_attributes.__delitem__(self, name)

    def __getitem__(self, name):
        found = self.load(encoded_name(name))
        return h5py_attributes.__getitem__(self, name) if found is None else found

    def __contains__(self, name):
        cdef bytes encoded = encoded_name(name)
        cdef int found = -1
        if encoded is not None:
            enter(is_crash_safe(self.commits))
            try:
                found = h5.H5Aexists(self._id.id, encoded)
                pending_exception()
            finally:
                unlock()
        return h5py_attributes.__contains__(self, name) if found < 0 else found

    cdef bint store(self, bytes name, value) except -1:
        """Returns false to leave it to h5py, which meets the same refusal, and words it."""
        cdef NewValue new = None if name is None else new_value(value)
        cdef hid_t owner
        cdef int status
        cdef bint own
        if new is None:
            return False
        own = enter(is_crash_safe(self.commits))
        try:
            owner = self._id.id
            if rewrite_attribute(owner, name, new):
                return True
            status = h5.H5Aexists(owner, name)
            if status > 0 and not DELETES_FIRST and new.rank and new.owner.nbytes > SURE_TO_FIT:
                return False
            if status < 0 or (status and h5.H5Adelete(owner, name) < 0):
                return pending_exception()
            return create_attribute(owner, name, new, own and status > 0)
        finally:
            unlock()

    cdef object load(self, bytes name):
        """None to leave it to h5py."""
        cdef hsize_t dims[H5S_MAX_RANK]
        cdef hid_t attribute, stored = -1, space = -1
        cdef char* text = NULL
        cdef cnp.ndarray array
        cdef int rank, axis
        if name is None:
            return None
        enter(is_crash_safe(self.commits))
        attribute = h5.H5Aopen(self._id.id, name, H5P_DEFAULT)
        try:
            if attribute < 0:
                return None
            stored, space = h5.H5Aget_type(attribute), h5.H5Aget_space(attribute)
            if stored < 0 or space < 0 or h5.H5Sget_simple_extent_npoints(space) < 1:
                return None
            rank, dtype = h5.H5Sget_simple_extent_dims(space, dims, NULL), number_dtype(stored)
            if dtype is None and h5.H5Tget_class(stored) == H5T_ENUM and h5.H5Tequal(stored, bool_type().id) > 0:
                dtype = bool
            if dtype is not None and rank >= 0:
                array = np.empty([dims[axis] for axis in range(rank)], dtype)
                if h5.H5Aread(attribute, stored, cnp.PyArray_DATA(array)) < 0:
                    return None
                return array if rank else array[()]
            if rank or h5.H5Tis_variable_str(stored) <= 0 or h5.H5Aread(attribute, stored, &text) < 0:
                return None
            return text.decode("utf-8", "surrogateescape") if text else ""
        finally:
            h5.H5free_memory(text)
            if space >= 0:
                h5.H5Sclose(space)
            if stored >= 0:
                h5.H5Tclose(stored)
            if attribute >= 0:
                h5.H5Aclose(attribute)
            unlock()


cdef bint create_attribute(hid_t owner, bytes name, NewValue new, bint keeps) except -1:
    cdef hid_t space = new.new_space()
    cdef hid_t attribute = h5.H5Acreate2(owner, name, new.type_id, space, H5P_DEFAULT, H5P_DEFAULT)
    cdef bint written = attribute >= 0 and h5.H5Awrite(attribute, new.type_id, new.data) >= 0
    h5.H5Sclose(space)
    if attribute >= 0 and not (written and keeps and keep_attribute(attribute, owner, name, new)):
        h5.H5Aclose(attribute)
        if not written:
            h5.H5Adelete(owner, name)
    pending_exception()
    return written
