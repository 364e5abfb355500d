# A value for a new attribute or dataset, with the types and the shape that h5py would give it.

cdef object UTF8_TEXT = h5t.py_create(h5py.string_dtype("utf-8"), logical=True)
cdef object ASCII_TEXT = h5t.py_create(h5py.string_dtype("ascii"), logical=True)


@cython.final
cdef class NewValue:
    cdef object owner, type  # of `data`; and the type, both in memory and in the file
    cdef hid_t type_id
    cdef bint is_number  # a native one
    cdef const char* text
    cdef const void* data
    cdef int rank
    cdef hsize_t dims[H5S_MAX_RANK]

    cdef hid_t new_space(self) noexcept:
        return h5.H5Screate_simple(self.rank, self.dims, NULL)


cdef NewValue new_value(value):
    """None for all but one string, or numbers. It runs no code of the program's, so h5py may convert `value` again."""
    cdef NewValue made = NewValue.__new__(NewValue)
    cdef cnp.ndarray array
    cdef int axis
    if type(value) is str or type(value) is bytes:
        made.owner = encoded_name(value) if value else b""
        if made.owner is None:
            return None
        made.type = UTF8_TEXT if type(value) is str else ASCII_TEXT
        made.type_id = made.type.id
        made.text = PyBytes_AS_STRING(made.owner)
        made.data = &made.text
        return made
    if type(value) is not cnp.ndarray and not are_numbers(value, 0):
        return None
    try:
        array = asarray(value, None, "C")
    except ValueError:
        return None
    made.type = number_type(array.descr)
    made.is_number = made.type is not None
    if array.descr.type_num == cnp.NPY_BOOL and array.descr.metadata is None:
        made.type = bool_type()
    if made.type is None or cnp.PyArray_NDIM(array) > H5S_MAX_RANK:
        return None
    made.type_id = made.type.id
    made.owner, made.data, made.rank = array, cnp.PyArray_DATA(array), cnp.PyArray_NDIM(array)
    for axis in range(made.rank):
        made.dims[axis] = cnp.PyArray_DIM(array, axis)
    return made


cdef bint are_numbers(value, int depth) except -1:
    """Whether it is a number, or nested lists of them that are not empty."""
    if type(value) is float or type(value) is int or type(value) is bool or isinstance(value, (cnp.number, np.bool_)):
        return True
    if not (type(value) is list or type(value) is tuple) or not value or depth == H5S_MAX_RANK:
        return False
    for item in value:
        if not are_numbers(item, depth + 1):
            return False
    return True
