# Lets `File` hand out a dataset that is open already, without ever handing out the wrong one.

from h5py import h5d

cdef enum:
    IDENTITY_BYTES = 16  # every version of H5O_info_t starts with the file's number and the object's address
    H5O_INFO_BASIC = 1


cdef bint identify(hid_t place, const char* name, char* identity) noexcept:
    """Find what `name` leads to from `place`, without opening it."""
    cdef uint64_t info[64]  # several times the size of any H5O_info_t
    memset(info, 0, IDENTITY_BYTES)
    if h5.H5Oget_info_by_name(place, name, info, H5O_INFO_BASIC, H5P_DEFAULT) < 0:
        return False
    memcpy(identity, info, IDENTITY_BYTES)
    return True


cdef object share_id(hid_t dataset):
    """One more h5py object for an open id. Closing it leaves the others open."""
    h5.H5Iinc_ref(dataset)
    return h5d.DatasetID(dataset)


@cython.final
cdef class HeldDataset:
    """Keeps a dataset open that was found as `name`. No other object can take its address meanwhile."""

    cdef readonly object id
    cdef bytes name, path
    cdef bytearray present_path
    cdef char identity[IDENTITY_BYTES]

    def __init__(self, dataset, bytes name not None):
        lock()
        try:
            self.name, self.path = name, h5py.h5i.get_name(dataset) or b""
            self.present_path = bytearray(len(self.path) + 1)
            if not identify(dataset.id, b".", self.identity):
                raise_error("finding a dataset's address")
            self.id = share_id(dataset.id)
        finally:
            unlock()

    def open(self, group):
        """An id for the dataset, or None if opening the name in `group` would now give anything else."""
        cdef char identity[IDENTITY_BYTES]
        cdef Py_ssize_t size = len(self.path)
        cdef hid_t dataset
        lock()
        try:
            if not identify(group.id, self.name, identity) or memcmp(identity, self.identity, IDENTITY_BYTES):
                return None
            # After a move, the name can be a new link to the dataset, whose id goes by the path that it moved to.
            dataset = self.id.id
            if h5.H5Iget_name(dataset, self.present_path, size + 1) != size:
                return None
            return None if memcmp(<char*>self.present_path, <char*>self.path, size) else share_id(dataset)
        finally:
            unlock()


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
