# HDF5's types for numpy's native integers and floats, as h5py makes them, so that no statement has to ask h5py again.

cdef object h5py_config = h5py.get_config()
cdef dict number_types = {np.dtype(code).num: h5t.py_create(np.dtype(code)) for code in "dlfiBbhHILqQ"}
cdef list stored_numbers = [(each.id, each.dtype) for each in number_types.values()]


cdef object number_type(cnp.dtype dtype):
    """None for any other dtype."""
    found = number_types.get(dtype.type_num)
    return found if found is not None and dtype.isnative and dtype.metadata is None else None


cdef tuple last_bool_type = (None, None)


cdef object bool_type():
    """The enumeration that h5py takes for bool, whose names a program may change."""
    global last_bool_type
    names = h5py_config.bool_names
    if names != last_bool_type[0]:
        last_bool_type = names, h5t.py_create(np.dtype(bool), logical=True)
    return last_bool_type[1]


cdef object number_dtype(hid_t stored):
    """The dtype that h5py gives for the type `stored`, if that is a native number. Call it with the lock."""
    cdef int kind = h5.H5Tget_class(stored)
    cdef tuple each
    if kind == H5T_INTEGER or kind == H5T_FLOAT:
        for each in stored_numbers:
            if h5.H5Tequal(stored, each[0]) > 0:
                return each[1]
    return None
