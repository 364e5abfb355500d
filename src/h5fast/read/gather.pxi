# Scattered rows of one dataset into an array. h5fast/_read/arrays.py says where its chunks are.

cdef extern from "numpy/arrayobject.h":
    object PyArray_Zeros(int rank, cnp.npy_intp* shape, void* dtype, int is_fortran)

cdef enum:
    NOT_LOCATED = 0
    READS_BEFORE_LOCATING = 12  # to locate chunks costs about as much as this many calls of H5Dread
    CHUNKS_IN_ONE_READ = 512  # HDF5 keeps about 6 KB for each
    LONG_READ_BYTES = 1 << 16


@cython.final
cdef class Gatherer:
    """Reads rows of a dataset of fixed-size values, whose chunks each hold `chunk_rows` whole rows.

    H5Dread costs several times the system call that it makes. So rows that are stored as they are wanted come straight
    from `overlay`. For those, `locate(first, stop)` fills in the places of that range of chunks in `addresses`, or -1
    to leave one to HDF5. Callers hold h5py's lock, which also guards the overlay.
    """

    cdef object dataset, memory_type, file_space, memory_space, locate
    cdef Pages overlay
    cdef cnp.dtype dtype
    cdef const int64_t[::1] addresses
    cdef int64_t length, chunk_rows, row_bytes, reads
    cdef int rank
    cdef cnp.npy_intp shape[H5S_MAX_RANK]

    def __init__(self, dataset, memory_type, cnp.dtype dtype not None, int64_t chunk_rows, Pages overlay not None,
                 const int64_t[::1] addresses, locate):
        self.dataset, self.memory_type, self.dtype, self.overlay = dataset, memory_type, dtype, overlay
        self.file_space, self.memory_space = dataset.get_space(), dataset.get_space()
        self.chunk_rows, self.addresses, self.locate = chunk_rows, addresses, locate
        shape = self.file_space.shape
        self.rank, self.length, self.row_bytes = len(shape), shape[0], math.prod(shape[1:]) * dtype.itemsize
        for axis in range(self.rank):
            self.shape[axis] = shape[axis]
        if memory_type.get_size() != dtype.itemsize or chunk_rows < 1:
            raise ValueError(f"expected values of {dtype} in chunks of at least one row")

    def row(self, int64_t row):
        """The same as `dataset[row]`."""
        cdef cnp.ndarray out = self.new_array(self.rank - 1, self.shape + 1)
        self.read_range(row, row + 1, cnp.PyArray_BYTES(out))
        return out if self.rank > 1 else out[()]

    def read(self, int64_t start, int64_t stop):
        """The same as `dataset[start:stop]`."""
        cdef cnp.ndarray out = self.new_rows(stop - start)
        self.read_range(start, stop, cnp.PyArray_BYTES(out))
        return out

    def gather(self, starts, stops):
        """The rows from each start to its stop, end to end. They are read in the file's order, for the chunk cache."""
        counts = stops - starts
        cdef const int64_t[:] lows = starts, highs = stops, ends = counts.cumsum()
        cdef const cnp.npy_intp[:] order = starts.argsort()
        cdef cnp.ndarray out = self.new_rows(ends[ends.shape[0] - 1] if ends.shape[0] else 0)
        cdef Py_ssize_t i, k
        if ends.shape[0] and (counts.min() < 0 or counts.max() > self.length or np.min(ends) < 0):
            raise ValueError(f"expected ranges of 0 to {self.length} rows")
        for i in range(order.shape[0]):
            k = order[i]
            self.read_range(
                lows[k], highs[k], cnp.PyArray_BYTES(out) + (ends[k] - (highs[k] - lows[k])) * self.row_bytes)
            PyErr_CheckSignals()
        return out

    cdef cnp.ndarray new_array(self, int rank, cnp.npy_intp* shape):
        """Zeros, because HDF5 skips padding, and chunks that have no fill value."""
        Py_INCREF(self.dtype)  # numpy takes over a reference
        return PyArray_Zeros(rank, shape, <void*>self.dtype, 0)

    cdef cnp.ndarray new_rows(self, int64_t count):
        self.shape[0] = count
        return self.new_array(self.rank, self.shape)

    cdef int read_range(self, int64_t start, int64_t stop, char* out) except -1:
        cdef int64_t end, at
        if not 0 <= start <= stop <= self.length:
            raise IndexError(f"expected rows from 0 to {self.length}, got {start} to {stop}")
        self.reads += (stop - start) // self.chunk_rows // 4  # each further chunk costs HDF5 part of a call
        while start < stop:
            at = self.address_of(start, stop)
            end = min(stop, start - start % self.chunk_rows + self.chunk_rows)
            if at > 0:
                while end < stop and self.address_of(end, stop) == at + (end - start) * self.row_bytes:
                    end = min(stop, end + self.chunk_rows)
                self.read_bytes(at, (end - start) * self.row_bytes, out)
            else:
                end = min(stop, end + (CHUNKS_IN_ONE_READ - 1) * self.chunk_rows) if end < stop else end
                self.read_through_hdf5(start, end - start, out)
            out += (end - start) * self.row_bytes
            start = end
        return 0

    cdef int64_t address_of(self, int64_t row, int64_t stop) except -1:
        """0 if HDF5 has to read it. The rows up to `stop` are wanted next, and are located in the same pass."""
        cdef int64_t chunk = row // self.chunk_rows
        if self.locate is None:
            return 0
        if self.addresses[chunk] == NOT_LOCATED and self.reads >= READS_BEFORE_LOCATING:
            self.locate(chunk, (stop - 1) // self.chunk_rows + 1)
        return self.addresses[chunk] + row % self.chunk_rows * self.row_bytes if self.addresses[chunk] > 0 else 0

    cdef int read_bytes(self, int64_t at, int64_t size, char* out) except -1:
        cdef int error
        if size < LONG_READ_BYTES:
            error = read_snapshot(&self.overlay.state.snapshot, at, out, size)
        else:
            with nogil:
                error = read_snapshot(&self.overlay.state.snapshot, at, out, size)
        raise_errno(error)
        return 0

    cdef int read_through_hdf5(self, int64_t start, int64_t count, char* out) except -1:
        cdef hsize_t offset[H5S_MAX_RANK]
        cdef hsize_t size[H5S_MAX_RANK]
        cdef hid_t dataset = self.dataset.id, memory_type = self.memory_type.id
        cdef hid_t file_space = self.file_space.id, memory_space = self.memory_space.id
        cdef herr_t status
        cdef int axis
        for axis in range(self.rank):
            offset[axis], size[axis] = 0, self.shape[axis]
        offset[0], size[0] = start, count
        self.reads += 1
        lock()
        try:
            with nogil:
                status = (
                    h5.H5Sset_extent_simple(memory_space, self.rank, size, NULL) < 0
                    or h5.H5Sselect_hyperslab(file_space, H5S_SELECT_SET, offset, NULL, size, NULL) < 0
                    or h5.H5Dread(dataset, memory_type, memory_space, file_space, H5P_DEFAULT, out) < 0
                )
            if status:
                raise_error(None)
        finally:
            unlock()
        return 0
