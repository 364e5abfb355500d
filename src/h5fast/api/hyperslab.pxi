# Assignment by integers, slices and `...`, and resizing, with the results of h5py's own.
#
# A value becomes an array by the same call to numpy as in h5py, and HDF5 converts that array from the
# same memory type. What is saved is h5py's Python objects for the dataspaces and the selection.

from cpython.pyport cimport PY_SSIZE_T_MAX

cdef extern from "Python.h":
    Py_ssize_t PyNumber_AsSsize_t(object, PyObject* overflow) except? -1  # clamps, with no exception to raise

cdef extern from "numpy/arrayobject.h":
    bint PyDataType_REFCHK(cnp.dtype)  # whether it holds Python objects

cdef enum:
    BROADCAST_BYTES = 16 << 20  # a broadcast value is repeated in memory to at most this size, or that of a chunk

cdef struct Selection:
    int rank
    hsize_t start[H5S_MAX_RANK]
    hsize_t step[H5S_MAX_RANK]
    hsize_t count[H5S_MAX_RANK]
    bint dropped[H5S_MAX_RANK]  # the axis has an integer index, so the value has no such axis

cdef object asarray = np.asarray


cdef inline bint is_integer(value) noexcept:
    return type(value) is int or (isinstance(value, cnp.integer) and not cnp.is_timedelta64_object(value))


cdef inline bint is_bound(value) noexcept:
    return value is None or is_integer(value)


cdef bint is_simple(tuple index) except -1:
    cdef int ellipses = 0
    for item in index:
        if type(item) is slice:
            if not (is_bound(item.start) and is_bound(item.stop) and is_bound(item.step)):
                return False
            if item.step is not None and not 1 <= item.step <= PY_SSIZE_T_MAX:
                return False
        elif item is Ellipsis:
            ellipses += 1
        elif not is_integer(item):
            return False
    return ellipses <= 1


cdef bint select_simple(Selection* selection, tuple index, const hsize_t* dims) except -1:
    """Apply a simple index to `dims`. False if it is out of range, or selects nothing."""
    cdef Py_ssize_t start, stop, step, count, length
    cdef int axis
    for axis in range(selection.rank):
        if not 0 < dims[axis] <= <hsize_t>PY_SSIZE_T_MAX:
            return False
        selection.start[axis], selection.step[axis], selection.count[axis] = 0, 1, dims[axis]
        selection.dropped[axis] = False
    axis = 0
    for item in index:
        if item is Ellipsis:
            if len(index) - 1 > selection.rank:
                return False
            axis += selection.rank - (len(index) - 1)
            continue
        if axis == selection.rank:
            return False
        length = dims[axis]
        if type(item) is slice:
            PySlice_GetIndicesEx(item, length, &start, &stop, &step, &count)
        else:
            start, step, count = PyNumber_AsSsize_t(item, NULL), 1, 1
            start += length if start < 0 else 0
            selection.dropped[axis] = True
        if count < 1 or not 0 <= start < length:
            return False
        selection.start[axis], selection.step[axis], selection.count[axis] = start, step if count > 1 else 1, count
        axis += 1
    return True


cdef bint align(const Selection* selection, cnp.ndarray array, int axes, hsize_t* shape) noexcept:
    """Set `shape` to the first `axes` of `array`, at the selection's rank. False if they cannot be broadcast."""
    cdef int axis
    for axis in range(selection.rank - 1, -1, -1):
        shape[axis] = 1
        if axes and not selection.dropped[axis]:
            axes -= 1
            shape[axis] = cnp.PyArray_DIM(array, axes)
            if shape[axis] != 1 and shape[axis] != selection.count[axis]:
                return False
    for axis in range(axes):
        if cnp.PyArray_DIM(array, axis) != 1:
            return False
    return True


def family_of(dtype):
    """Within a family, h5py leaves conversion to HDF5. Between two, its errors and its matching of fields vary."""
    if dtype.names is not None:
        return {name: family_of(dtype[name].base) for name in dtype.names}
    return "real" if dtype.kind in "biuf" else dtype.kind


cdef int read_extent(hid_t dataset, hsize_t* dims, hsize_t* limits) noexcept:
    """Returns the rank, or -1 if the dataset is closed."""
    cdef hid_t space = h5.H5Dget_space(dataset)
    cdef int rank = -1
    if space >= 0:
        rank = h5.H5Sget_simple_extent_dims(space, dims, limits)
        h5.H5Sclose(space)
    return rank


def shape_of(dataset):
    """The shape behind a dataset id; empty if it has no axes, or is closed."""
    cdef hsize_t dims[H5S_MAX_RANK]
    cdef int rank
    lock()
    try:
        rank = read_extent(dataset.id, dims, NULL)
    finally:
        unlock()
    return tuple([dims[axis] for axis in range(rank)])


@cython.final
cdef class HyperslabWriter:
    """Writes to any id of one dataset. A method that returns false has done nothing, and leaves the call to h5py.

    With no `dtype` it assigns nothing. `chunk_items` is 0 unless the dataset is chunked. `rows` is its owner's,
    for a `RowWriter` that lasts as long.
    """

    cdef object dtype, base
    cdef tuple element_shape  # of an array type
    cdef bint is_record, is_utf8
    cdef Py_ssize_t chunk_items
    cdef readonly bint lossless
    cdef public object rows
    cdef object memory_space
    cdef tuple last  # the last value's dtype, the names that it had then, and its memory type

    def __init__(self, dtype=None, Py_ssize_t chunk_items=0, bint lossless=False):
        self.chunk_items, self.lossless = chunk_items, lossless
        if dtype is not None and not dtype.hasobject:  # only h5py converts variable lengths and references
            self.dtype, self.base, self.element_shape = dtype, dtype.base, dtype.shape
            self.is_record = dtype.kind == "V" and not dtype.shape
            self.is_utf8 = dtype.kind == "S" and h5t.check_string_dtype(dtype).encoding == "utf-8"
            self.memory_space = h5s.create_simple((1,))
            self.last = (None, None, None)

    def resize(self, dataset, size, axis):
        cdef hsize_t dims[H5S_MAX_RANK]
        cdef hsize_t limits[H5S_MAX_RANK]
        cdef hid_t dataset_id
        cdef int rank, first = 0, status
        cdef Py_ssize_t length
        cdef tuple sizes
        if not self.chunk_items:
            return False
        if axis is None and (type(size) is tuple or type(size) is list):
            sizes = tuple(size)
        elif is_integer(axis) and 0 <= axis < H5S_MAX_RANK:
            sizes, first = (size,), axis
        else:
            return False
        lock()
        try:
            dataset_id = dataset.id
            rank = read_extent(dataset_id, dims, limits)
            if len(sizes) != rank if axis is None else first >= rank:
                return False
            for size in sizes:
                length = PyNumber_AsSsize_t(size, NULL) if is_integer(size) else -1
                if not 0 <= length < PY_SSIZE_T_MAX or <hsize_t>length > limits[first]:
                    return False
                dims[first] = length
                first += 1
            with nogil:
                status = h5.H5Dset_extent(dataset_id, dims)
            if status >= 0:
                return True
            error = hdf5_error(None)
            if not is_failed_io(error):  # HDF5 will refuse again, and h5py knows the exception for that
                return False
            raise note_failure(dataset, error)
        finally:
            unlock()

    def assign(self, dataset, index, value):
        cdef tuple items = index if type(index) is tuple else (index,)
        cdef Selection selection
        cdef hsize_t dims[H5S_MAX_RANK]
        cdef hsize_t shape[H5S_MAX_RANK]
        cdef cnp.ndarray array
        cdef hid_t space
        cdef int axes
        if self.dtype is None or not is_simple(items):
            return False
        array = self.as_array(value)
        memory_type = None if array is None else self.memory_type(array.descr)
        if memory_type is None:
            return False
        axes = cnp.PyArray_NDIM(array) - len(self.element_shape)
        if self.element_shape and (axes < 0 or (<object>array).shape[axes:] != self.element_shape):
            return False
        lock()
        space = h5.H5Dget_space(dataset.id)
        try:
            selection.rank = -1 if space < 0 else h5.H5Sget_simple_extent_dims(space, dims, NULL)
            if selection.rank < 0 or not select_simple(&selection, items, dims):
                return False
            if not align(&selection, array, axes, shape):
                return False
            if self.element_shape and not axes and keeps_axes(&selection):
                return False
            if not memcmp(shape, selection.count, selection.rank * sizeof(hsize_t)):
                self.write(dataset, space, &selection, array, memory_type)
            elif self.lossless:  # what a lossy filter stores can depend on the pieces in which it was written
                array = array.reshape(tuple([shape[axis] for axis in range(selection.rank)]) + self.element_shape)
                self.broadcast(dataset, space, selection, array, memory_type)
            else:
                return False
            return True
        finally:
            if space >= 0:
                h5.H5Sclose(space)
            unlock()

    cdef cnp.ndarray as_array(self, value):
        """`value` as h5py would hand it to HDF5; None where h5py encodes text itself."""
        if not cnp.PyArray_Check(value):
            return None if self.is_utf8 and type(value) is not bytes else asarray(value, self.base, "C")
        if PyDataType_REFCHK((<cnp.ndarray>value).descr):
            return None
        if self.is_record and (<cnp.ndarray>value).descr.kind != b"V":
            return asarray(value, self.base, "C")
        return value if type(value) is cnp.ndarray and cnp.PyArray_IS_C_CONTIGUOUS(value) else asarray(value, None, "C")

    cdef object memory_type(self, dtype):
        """HDF5's type for an array of `dtype`, or None to leave it to h5py."""
        cdef tuple last = self.last
        names = dtype.names  # these can be changed in place
        if names is last[1] and (
            dtype is last[0]
            or (last[0] is not None and dtype.metadata is None and last[0].metadata is None and dtype == last[0])
        ):
            return last[2]
        if dtype is not self.base and family_of(dtype) != family_of(self.base):
            return None
        try:
            found = h5t.py_create(np.dtype((dtype, self.element_shape)) if self.element_shape else dtype)
        except (TypeError, ValueError):
            return None
        self.last = (dtype, names, found)
        return found

    cdef int write(self, dataset, hid_t space, const Selection* selection, cnp.ndarray array, memory_type) except -1:
        cdef hid_t dataset_id = dataset.id, type_id = memory_type.id, memory = H5S_ALL
        cdef int status = 0
        if selection.rank:  # HDF5 is much quicker where both selections have the same shape
            memory = self.memory_space.id
            status = h5.H5Sset_extent_simple(memory, selection.rank, selection.count, NULL)
        if selection.rank and status >= 0:
            status = h5.H5Sselect_hyperslab(
                space, H5S_SELECT_SET, selection.start, selection.step, selection.count, NULL
            )
        if status >= 0:
            with nogil:
                status = h5.H5Dwrite(dataset_id, type_id, memory, space, H5P_DEFAULT, cnp.PyArray_DATA(array))
        if status < 0:
            error = hdf5_error(None)
            raise note_failure(dataset, error) if is_failed_io(error) else error
        return 0

    cdef int broadcast(self, dataset, hid_t space, Selection selection, array, memory_type) except -1:
        """Write `array`, which has the selection's rank, repeated along its axes of length 1."""
        cdef int axis = 0
        cdef hsize_t half
        shape = tuple([selection.count[i] for i in range(selection.rank)]) + self.element_shape
        if math.prod(shape) <= max(BROADCAST_BYTES // array.itemsize, array.size, self.chunk_items):
            if array.dtype.names is not None:  # numpy would not copy a record's padding
                array = array.view(f"V{array.itemsize}")
            repeated = np.empty(shape, array.dtype)
            repeated[...] = array
            return self.write(dataset, space, &selection, repeated, memory_type)
        PyErr_CheckSignals()
        while selection.count[axis] == 1:
            axis += 1
        half = selection.count[axis] // 2
        first, second = np.split(array, [half], axis) if array.shape[axis] > 1 else (array, array)
        selection.count[axis] = half
        self.broadcast(dataset, space, selection, first, memory_type)
        selection.start[axis] += half * selection.step[axis]
        selection.count[axis] = shape[axis] - half
        return self.broadcast(dataset, space, selection, second, memory_type)


cdef bint keeps_axes(const Selection* selection) noexcept:
    """Whether the selection is more than one element picked by integers. h5py repeats no array element over those."""
    for axis in range(selection.rank):
        if not selection.dropped[axis]:
            return True
    return False
