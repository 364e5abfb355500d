# New groups and datasets with h5py's default options, by the same calls of HDF5 as h5py.

cdef dict creation_lists = {}


cdef hid_t creation_list(kind, bint option) except -1:
    """A property list that is made once. `option` says that names are UTF-8, or that the order is tracked."""
    made = creation_lists.get((kind, option))
    if made is None:
        made = h5p.create({"link": h5p.LINK_CREATE, "group": h5p.GROUP_CREATE, "dataset": h5p.DATASET_CREATE}[kind])
        order = option * (h5p.CRT_ORDER_TRACKED | h5p.CRT_ORDER_INDEXED)
        if kind == "link":
            made.set_create_intermediate_group(True)
            made.set_char_encoding(h5t.CSET_UTF8 if option else h5t.CSET_ASCII)
        else:
            made.set_attr_creation_order(order)
            made.set_obj_track_times(kind == "group" and GROUPS_TRACK_TIMES)
        if kind == "group":
            made.set_link_creation_order(order)
        creation_lists[kind, option] = made
    return made.id


cdef hid_t link_list(name) except -1:
    return creation_list("link", type(name) is str and not name.isascii())


cdef object create_group(GroupMethods parent, name):
    cdef Origin origin = parent.get_origin()
    cdef bytes encoded = encoded_name(name)
    cdef hid_t links, creation, made
    if encoded is None:
        return None
    lock()
    try:
        links, creation = link_list(name), creation_list("group", bool(h5py_config.track_order))
        made = h5.H5Gcreate2(parent._id.id, encoded, links, creation, H5P_DEFAULT)
        pending_exception()
        return None if made < 0 else new_group(h5g.GroupID(made), origin)
    finally:
        unlock()


cdef tuple parent_of(GroupMethods group, bytes name):
    """The group for a new dataset, made if need be, and the dataset's name there."""
    if b"/" not in name.lstrip(b"/"):
        return group, name
    folder, name = name.rsplit(b"/", 1)
    return group.require_group(folder), name


cdef int write_whole(hid_t dataset, hid_t stored, const void* data) except -1:
    cdef int status
    with nogil:
        status = h5.H5Dwrite(dataset, stored, H5S_ALL, H5S_ALL, H5P_DEFAULT, data)
    if status < 0:
        raise hdf5_error(None)
    return 0


cdef bint is_as_given(data, shape, dtype) except -1:
    """Whether `shape` and `dtype` ask for no change to `data`."""
    if shape is None and dtype is None:
        return True
    if type(data) is not cnp.ndarray or not (shape is None or (type(shape) is tuple and shape == data.shape)):
        return False
    if type(dtype) is str or type(dtype) is type:
        try:
            dtype = np.dtype(dtype)
        except TypeError:
            return False
    return dtype is None or dtype is (<cnp.ndarray>data).descr


cdef object create_dataset(GroupMethods parent, name, data, bint links):
    """With `links`, as `parent[name] = data`: the dataset is written first, and then given its name."""
    cdef Origin origin = parent.get_origin()
    cdef bytes encoded = encoded_name(name)
    cdef NewValue new = None if encoded is None else new_value(data)
    cdef hid_t group, creation, space, stored, made
    order = h5py_config.track_order
    if new is None or type(order) is not bool:
        return None
    if not links:
        parent, encoded = parent_of(parent, encoded)
    lock()
    try:
        creation = creation_list("dataset", order)
        group, stored, space = parent._id.id, new.type_id, new.new_space()
        if links:
            made = h5.H5Dcreate_anon(group, stored, space, creation, H5P_DEFAULT)
        else:
            made = h5.H5Dcreate2(group, encoded, stored, space, H5P_DEFAULT, creation, H5P_DEFAULT)
        h5.H5Sclose(space)
        if made < 0:
            pending_exception()
            return None
        dataset = new_dataset(made, False, origin)
        write_whole(made, stored, new.data)
        if links and h5.H5Olink(made, group, encoded, link_list(name), H5P_DEFAULT) < 0:
            pending_exception()
            return None
        return dataset
    finally:
        unlock()
