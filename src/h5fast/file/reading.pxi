# Reads numbers by integers, slices and `...`, with the result of h5py's own reader and none of its preparation.


cdef object read_numbers(hid_t dataset, hid_t space, tuple index, cnp.dtype dtype):
    """None to leave it to h5py. `space` is the dataset's, and its selection is changed. Call it with the lock."""
    cdef hsize_t dims[H5S_MAX_RANK]
    cdef cnp.npy_intp shape[H5S_MAX_RANK]
    cdef Selection selection
    cdef cnp.ndarray array
    cdef hid_t memory, memory_type = number_types[dtype.type_num].id
    cdef int axis, axes = 0, status
    selection.rank = h5.H5Sget_simple_extent_dims(space, dims, NULL)
    if selection.rank < 1 or not select_simple(&selection, index, dims):
        return None
    for axis in range(selection.rank):
        shape[axes] = selection.count[axis]
        axes += not selection.dropped[axis]
    array = cnp.PyArray_ZEROS(axes, shape, dtype.type_num, 0)  # HDF5 may leave out what was never written
    memory = h5.H5Screate_simple(selection.rank, selection.count, NULL)
    status = h5.H5Sselect_hyperslab(space, H5S_SELECT_SET, selection.start, selection.step, selection.count, NULL)
    if status >= 0:
        with nogil:
            status = h5.H5Dread(dataset, memory_type, memory, space, H5P_DEFAULT, cnp.PyArray_DATA(array))
    h5.H5Sclose(memory)
    if status < 0:
        pending_exception()
        return None
    return array if axes else array[()]


cdef object stored_number_dtype(hid_t dataset):
    """As `number_dtype`, of a dataset."""
    cdef hid_t stored = h5.H5Dget_type(dataset)
    if stored < 0:
        return None
    try:
        return number_dtype(stored)
    finally:
        h5.H5Tclose(stored)
