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


cpdef bint misplaces_chunks(hid_t dataset) except -1:
    """Whether HDF5 gives the chunks of a chunked dataset wrong coordinates when it walks their index.

    It does in an extensible array, the newer formats' index for one unlimited axis, unless that axis is the first.
    Reads and writes are right. `get_chunk_info` is not, nor is H5Ocopy while the dataset is open and has cached chunks.
    It needs h5py's lock.
    """
    cdef hsize_t dims[H5S_MAX_RANK]
    cdef hsize_t limits[H5S_MAX_RANK]
    cdef int index
    if h5.H5Dget_chunk_index_type(dataset, &index) < 0:
        raise_error(None)
    if index != H5D_CHUNK_IDX_EARRAY:
        return False
    if read_extent(dataset, dims, limits) < 0:
        raise_error(None)
    return limits[0] != h5s.UNLIMITED


cdef bint new_extent(size, axis, int rank, const hsize_t* dims, const hsize_t* limits, hsize_t* out) except -1:
    """Apply the arguments of `resize` to `dims`. False to leave them to h5py."""
    cdef int first = 0
    cdef Py_ssize_t length
    cdef tuple sizes
    if axis is None and type(size) is tuple and len(<tuple>size) == rank:
        sizes = size
    elif is_integer(axis) and 0 <= axis < rank:
        sizes, first = (size,), axis
    else:
        return False
    memcpy(out, dims, rank * sizeof(hsize_t))
    for size in sizes:
        length = PyNumber_AsSsize_t(size, NULL) if is_integer(size) else -1
        if not 0 <= length < PY_SSIZE_T_MAX or <hsize_t>length > limits[first]:
            return False
        out[first] = length
        first += 1
    return True


@cython.final
cdef class HyperslabWriter:
    """Converts values for one dataset as h5py does, and writes them at once.

    With no `dtype` it takes no value. `chunk_items` is 0 unless the dataset is chunked.
    """

    cdef object dtype, base
    cdef object item_dtype  # of a variable-length array of native numbers
    cdef object verbatim  # a dtype, not of records, whose arrays HDF5 would store as they are; or None
    cdef tuple element_shape  # of an array type
    cdef bint is_record, is_utf8, holds_numbers, lossless
    cdef Py_ssize_t chunk_items
    cdef object own_type
    cdef hid_t memory_space, file_space  # made by the first write, and shaped anew for each
    cdef tuple last  # the last value's dtype, the names that it had then, and its memory type

    def __init__(self, dtype, Py_ssize_t chunk_items, bint lossless):
        self.chunk_items, self.lossless = chunk_items, lossless
        if dtype is not None and not dtype.hasobject:
            self.dtype, self.base, self.element_shape = dtype, dtype.base, dtype.shape
            self.is_record, self.holds_numbers = dtype.kind == "V" and not dtype.shape, dtype.kind in "biufc"
            self.is_utf8 = dtype.kind == "S" and h5t.check_string_dtype(dtype).encoding == "utf-8"
            self.last = (None, None, None)
        elif dtype is not None:
            item = h5t.check_vlen_dtype(dtype)
            if isinstance(item, np.dtype) and number_type(item) is not None:
                self.item_dtype = item

    def __dealloc__(self):
        if self.file_space:
            lock()
            h5.H5Sclose(self.memory_space)
            h5.H5Sclose(self.file_space)
            unlock()

    cdef bint assign(
        self, dataset, const hsize_t* dims, const Selection* selection, cnp.ndarray array, memory_type
    ) except -1:
        """Call it with the lock. Returns false, having done nothing, to leave the assignment to h5py."""
        cdef hsize_t shape[H5S_MAX_RANK]
        cdef int axes = cnp.PyArray_NDIM(array) - len(self.element_shape)
        cdef bint fits
        if self.element_shape and (axes < 0 or (<object>array).shape[axes:] != self.element_shape):
            return False
        if not align(selection, array, axes, shape) or (self.element_shape and not axes and keeps_axes(selection)):
            return False
        fits = not memcmp(shape, selection.count, selection.rank * sizeof(hsize_t))
        if not (fits or self.lossless):  # what a lossy filter stores can depend on the pieces in which it was written
            return False
        if selection.rank and self.file_space:
            h5.H5Sset_extent_simple(self.file_space, selection.rank, dims, NULL)
        elif selection.rank:
            self.memory_space = h5.H5Screate_simple(selection.rank, dims, NULL)
            self.file_space = h5.H5Screate_simple(selection.rank, dims, NULL)
        if fits:
            self.write(dataset, selection, array, memory_type)
        else:
            array = array.reshape(tuple([shape[axis] for axis in range(selection.rank)]) + self.element_shape)
            self.broadcast(dataset, selection[0], array, memory_type)
        return True

    cdef bint is_verbatim(self, dtype) except -1:
        """Whether HDF5 would store an array of `dtype` as it is, given that it does so for the dataset's own."""
        if dtype is self.verbatim:
            return True
        if self.own_type is None:
            self.own_type = self.memory_type(self.base)
        given = self.memory_type(dtype)
        if given is None or self.own_type is None or h5.H5Tequal(given.id, self.own_type.id) <= 0:
            return False
        if dtype.names is None:  # those can be changed in place
            self.verbatim = dtype
        return True

    cdef cnp.ndarray as_array(self, value):
        """`value` as h5py would hand it to HDF5; None where h5py encodes text itself.

        For a dataset of variable-length arrays it is a copy of one such array.
        """
        if self.item_dtype is not None and type(value) is cnp.ndarray and cnp.PyArray_NDIM(value) == 1:
            return np.array(value, self.item_dtype) if number_type((<cnp.ndarray>value).descr) is not None else None
        if self.item_dtype is not None and type(value) is list and are_numbers(value, H5S_MAX_RANK - 1):
            try:
                return np.array(value, self.item_dtype)
            except (ValueError, TypeError):
                return None
        if self.dtype is None:
            return None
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
        found = number_type(dtype) if self.holds_numbers and self.base.kind != "c" else None
        if found is not None:
            self.last = (dtype, names, found)
            return found
        if dtype is not self.base and family_of(dtype) != family_of(self.base):
            return None
        try:
            found = h5t.py_create(np.dtype((dtype, self.element_shape)) if self.element_shape else dtype)
        except (TypeError, ValueError):
            return None
        self.last = (dtype, names, found)
        return found

    cdef int write(self, dataset, const Selection* selection, cnp.ndarray array, memory_type) except -1:
        cdef hid_t dataset_id = dataset.id, type_id = memory_type.id
        cdef hid_t memory = self.memory_space, space = self.file_space  # with no axes they stay 0, which is H5S_ALL
        cdef int status = 0
        if selection.rank:  # HDF5 is much quicker where both selections have the same shape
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

    cdef int broadcast(self, dataset, Selection selection, array, memory_type) except -1:
        """Write `array`, which has the selection's rank, repeated along its axes of length 1."""
        cdef int axis = 0
        cdef hsize_t half
        shape = tuple([selection.count[i] for i in range(selection.rank)]) + self.element_shape
        if math.prod(shape) <= max(BROADCAST_BYTES // array.itemsize, array.size, self.chunk_items):
            if array.dtype.names is not None:  # numpy would not copy a record's padding
                array = array.view(f"V{array.itemsize}")
            repeated = np.empty(shape, array.dtype)
            repeated[...] = array
            return self.write(dataset, &selection, repeated, memory_type)
        PyErr_CheckSignals()
        while selection.count[axis] == 1:
            axis += 1
        half = selection.count[axis] // 2
        first, second = np.split(array, [half], axis) if array.shape[axis] > 1 else (array, array)
        selection.count[axis] = half
        self.broadcast(dataset, selection, first, memory_type)
        selection.start[axis] += half * selection.step[axis]
        selection.count[axis] = shape[axis] - half
        return self.broadcast(dataset, selection, second, memory_type)


cdef bint keeps_axes(const Selection* selection) noexcept:
    """Whether the selection is more than one element picked by integers. h5py repeats no array element over those."""
    for axis in range(selection.rank):
        if not selection.dropped[axis]:
            return True
    return False
