# New datasets of numbers or text with the usual options. h5py makes the first of a kind, and its property list is kept.

cdef enum:
    MOST_KINDS = 256
    SMALLEST_ENCODED_DATASET = 256 << 10  # from here on, the encoders gain more than a backlog costs

cdef frozenset USUAL_OPTIONS = frozenset("chunks maxshape compression compression_opts shuffle fletcher32".split())
cdef dict kinds_of_dataset = {}  # by type, shape and options, a creation property list that h5py has filled in


cdef bint is_plain_option(value) except -1:
    """Whether its `repr` says all about it."""
    if type(value) is tuple:
        return all([item is None or type(item) is int for item in value])
    return value is None or type(value) in (int, bool) or (type(value) is str and value in ("gzip", "lzf"))


cdef object dtype_to_store(shape, dtype, data):
    """None if `data` needs a change, or if the arguments are of other kinds than the usual ones."""
    if data is not None:
        return data.dtype if type(data) is cnp.ndarray and is_as_given(data, shape, dtype) else None
    if type(shape) is not tuple or not is_plain_option(shape):
        return None
    try:
        return np.dtype(dtype) if type(dtype) in (str, type) or isinstance(dtype, cnp.dtype) else None
    except TypeError:
        return None


cdef object create_with_options(GroupMethods parent, name, shape, dtype, data, dict options):
    """None to leave it to h5py."""
    cdef Origin origin = parent.get_origin()
    cdef bytes encoded = encoded_name(name)
    cdef cnp.ndarray array
    cdef DatasetMethods dataset
    cdef bint own, encodes
    dtype = dtype_to_store(shape, dtype, data)
    stored = None if dtype is None or encoded is None else number_type(dtype)
    if stored is None and encoded is not None and data is None and dtype is not None and dtype.kind == "O":
        text = (dtype.metadata or {}).get("vlen")
        stored = UTF8_TEXT if text is str else ASCII_TEXT if text is bytes else None
    if stored is None or not USUAL_OPTIONS.issuperset(options):
        return None
    if not all([is_plain_option(value) for value in options.values()]):
        return None
    array = None if data is None else asarray(data, None, "C")
    shape = shape if array is None else (<object>array).shape
    key = repr((stored.id, shape, options, h5py_config.track_order))
    own = enter(is_crash_safe(origin.commits))  # and kept, so that no commit finds the dataset empty
    try:
        catch_up()
        encodes = own and array is not None and array.nbytes >= SMALLEST_ENCODED_DATASET and options.get("compression")
        dataset, creation = None, kinds_of_dataset.get(key)
        if creation is not None:
            dataset = create_as_before(parent, encoded, stored.id, shape, options.get("maxshape"), creation)
        if dataset is None:
            creation = h5p.create(h5p.DATASET_CREATE)
            dataset = origin.dataset(h5py_group.create_dataset(parent, name, shape, dtype, dcpl=creation, **options))
            if len(kinds_of_dataset) >= MOST_KINDS:
                kinds_of_dataset.clear()
            kinds_of_dataset[key] = creation
        if encodes:
            dataset.fill_new(array)
        elif array is not None:
            write_whole(dataset.number(), stored.id, cnp.PyArray_DATA(array))
        return dataset
    finally:
        unlock()


cdef object create_as_before(GroupMethods parent, bytes name, hid_t stored, tuple shape, maxshape, creation):
    """h5py has accepted these arguments. None if HDF5 refuses them this time."""
    cdef hsize_t dims[H5S_MAX_RANK]
    cdef hsize_t limits[H5S_MAX_RANK]
    cdef hid_t space, made
    cdef int axis
    maxshape = shape if maxshape is None else maxshape if type(maxshape) is tuple else (maxshape,)
    for axis in range(len(shape)):
        dims[axis], limits[axis] = shape[axis], h5s.UNLIMITED if maxshape[axis] is None else maxshape[axis]
    parent, name = parent_of(parent, name)
    space = h5.H5Screate_simple(len(shape), dims, limits)
    made = h5.H5Dcreate2(parent._id.id, name, stored, space, H5P_DEFAULT, creation.id, H5P_DEFAULT)
    h5.H5Sclose(space)
    pending_exception()
    return None if made < 0 else new_dataset(made, False, parent.get_origin())
