# The values of a ragged column back into its rows.


def split_rows(cnp.ndarray values not None, const int64_t[:] ends not None, str form not None):
    """An object array of arrays, `str` or `bytes`, as `form` is "array", "text" or "bytes".

    `ends` says where in `values` each row ends.
    """
    cdef cnp.ndarray rows = np.empty(ends.shape[0], object)
    cdef PyObject** slots = <PyObject**>cnp.PyArray_DATA(rows)
    cdef bint is_array = form == "array", is_text = form == "text"
    cdef int64_t start = 0, stop, length = len(values)
    cdef Py_ssize_t i
    if not is_array:
        values = np.ascontiguousarray(values)
        length = min(length, cnp.PyArray_NBYTES(values))
    cdef const char* data = cnp.PyArray_BYTES(values)
    for i in range(ends.shape[0]):
        stop = ends[i]
        if not start <= stop <= length:
            raise ValueError(f"expected an index that rises to {length}, found {stop} after {start}")
        if is_array:
            row = values[start:stop]
        elif is_text:
            row = PyUnicode_DecodeUTF8(data + start, stop - start, NULL)
        else:
            row = data[start:stop]
        Py_INCREF(row)
        Py_XDECREF(slots[i])
        slots[i], start = <PyObject*>row, stop
    return rows
