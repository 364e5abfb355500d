# The libhdf5 that h5py has loaded: its functions, its lock and its errors.
#
# An HDF5 id means nothing to a second copy of the library, so h5fast links none.

cdef object acquire = phil.acquire
cdef object release = phil.release


cdef void* find_symbol(str library, str name) except? NULL:
    """`name` in a shared library or in one that it depends on; NULL if it is in neither."""
    return os_find_symbol(os.fsencode(library), name.encode())


cdef int bind(void* slot, str name) except -1:
    cdef void* address = find_symbol(LIBRARY, name)
    if not address:
        raise ImportError(f"h5fast needs {name}, which h5py's HDF5 {h5py.version.hdf5_version} lacks")
    (<void**>slot)[0] = address
    return 0


bind(&h5.H5Dflush, "H5Dflush")
bind(&h5.H5Dget_chunk_index_type, "H5Dget_chunk_index_type")
bind(&h5.H5Dget_chunk_storage_size, "H5Dget_chunk_storage_size")
bind(&h5.H5Dget_space, "H5Dget_space")
bind(&h5.H5Dset_extent, "H5Dset_extent")
bind(&h5.H5Dwrite, "H5Dwrite")
bind(&h5.H5Dwrite_chunk, "H5Dwrite_chunk")
bind(&h5.H5Eset_auto2, "H5Eset_auto2")
bind(&h5.H5Ewalk2, "H5Ewalk2")
bind(&h5.H5Fflush, "H5Fflush")
bind(&h5.H5Fget_filesize, "H5Fget_filesize")
bind(&h5.H5Fget_obj_count, "H5Fget_obj_count")
bind(&h5.H5Fget_obj_ids, "H5Fget_obj_ids")
bind(&h5.H5Fget_vfd_handle, "H5Fget_vfd_handle")
bind(&h5.H5Fincrement_filesize, "H5Fincrement_filesize")
bind(&h5.H5Idec_ref, "H5Idec_ref")
bind(&h5.H5Iget_file_id, "H5Iget_file_id")
bind(&h5.H5Iget_name, "H5Iget_name")
bind(&h5.H5Iinc_ref, "H5Iinc_ref")
bind(&h5.H5Iis_valid, "H5Iis_valid")
bind(&h5.H5Oget_info_by_name, f"H5Oget_info_by_name{2 if h5py.version.hdf5_version_tuple < (1, 12) else 3}")
bind(&h5.H5Pget_chunk_opts, "H5Pget_chunk_opts")
bind(&h5.H5Pget_driver_info, "H5Pget_driver_info")
bind(&h5.H5Pget_fill_value, "H5Pget_fill_value")
bind(&h5.H5Pget_filter2, "H5Pget_filter2")
bind(&h5.H5Pset, "H5Pset")
bind(&h5.H5Sclose, "H5Sclose")
bind(&h5.H5Sget_simple_extent_dims, "H5Sget_simple_extent_dims")
bind(&h5.H5Sselect_hyperslab, "H5Sselect_hyperslab")
bind(&h5.H5Sset_extent_simple, "H5Sset_extent_simple")

# For the drop-in
bind(&h5.H5Aclose, "H5Aclose")
bind(&h5.H5Acreate2, "H5Acreate2")
bind(&h5.H5Adelete, "H5Adelete")
bind(&h5.H5Aexists, "H5Aexists")
bind(&h5.H5Aget_info, "H5Aget_info")
bind(&h5.H5Aget_space, "H5Aget_space")
bind(&h5.H5Aget_type, "H5Aget_type")
bind(&h5.H5Aopen, "H5Aopen")
bind(&h5.H5Aread, "H5Aread")
bind(&h5.H5Awrite, "H5Awrite")
bind(&h5.H5Dcreate2, "H5Dcreate2")
bind(&h5.H5Dcreate_anon, "H5Dcreate_anon")
bind(&h5.H5Dget_create_plist, "H5Dget_create_plist")
bind(&h5.H5Dget_type, "H5Dget_type")
bind(&h5.H5Dread, "H5Dread")
bind(&h5.H5Fget_intent, "H5Fget_intent")
bind(&h5.H5Gcreate2, "H5Gcreate2")
bind(&h5.H5Iget_type, "H5Iget_type")
bind(&h5.H5Oclose, "H5Oclose")
bind(&h5.H5Olink, "H5Olink")
bind(&h5.H5Oopen, "H5Oopen")
bind(&h5.H5Pclose, "H5Pclose")
bind(&h5.H5Pget_chunk, "H5Pget_chunk")
bind(&h5.H5Pget_external_count, "H5Pget_external_count")
bind(&h5.H5Pget_layout, "H5Pget_layout")
bind(&h5.H5Pget_nfilters, "H5Pget_nfilters")
bind(&h5.H5Screate_simple, "H5Screate_simple")
bind(&h5.H5Sget_simple_extent_npoints, "H5Sget_simple_extent_npoints")
bind(&h5.H5Tclose, "H5Tclose")
bind(&h5.H5Tequal, "H5Tequal")
bind(&h5.H5Tget_class, "H5Tget_class")
bind(&h5.H5Tget_size, "H5Tget_size")
bind(&h5.H5Tis_variable_str, "H5Tis_variable_str")
bind(&h5.H5free_memory, "H5free_memory")


cdef int lock() except -1:
    """Take h5py's lock. Every HDF5 call needs it: most builds of HDF5 are not thread-safe."""
    acquire()
    # A thread-safe build prints its errors on each thread that has not turned that off.
    h5.H5Eset_auto2(H5E_DEFAULT, NULL, NULL)
    try:
        return catch_up()
    except BaseException:
        release()
        raise


cdef int unlock() except -1:
    release()
    return 0


cdef herr_t collect(unsigned depth, const H5E_error2_t* entry, void* causes) noexcept with gil:
    if entry.desc:
        (<list>causes).append(entry.desc.decode("utf-8", "replace"))
    return 0


cdef int errno_in(str message) except -1:
    """The errno of the system call that a message of HDF5's reports, or 0."""
    found = re.search(r"errno\s*=\s*(\d+)", message)
    return int(found[1]) if found else 0


cdef int pending_exception() except -1:
    return -1 if PyErr_Occurred() else 0


cdef list error_causes():
    """What HDF5's last call reported, from the innermost cause outwards."""
    cdef list causes = []
    h5.H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, <H5E_walk2_t>collect, <void*>causes)
    return causes


cdef object hdf5_error(str where):
    """What HDF5's last call reported. The next call would clear it, so nothing may come between.

    With no `where`, it is worded as h5py words a failed write.
    """
    try:
        pending_exception()
    except BaseException as error:  # from a Python file object, under h5py's driver for those
        return error
    causes = error_causes()
    number, causes = errno_in(" ".join(causes)), causes or ["HDF5 gave no reason"]
    if where is not None:
        return OSError(number or EIO, f"{where}: {causes[-1]} ({causes[0]})")
    message = f"{causes[-1].capitalize()} ({causes[0]})"
    return OSError(number, message) if number else OSError(message)


cdef bint is_failed_io(error) except -1:
    """Whether `hdf5_error(None)` tells of a system call or a Python file object that failed, and not of a refusal."""
    return error.__traceback__ is not None or error.errno is not None


cdef int raise_error(str where) except -1:
    raise hdf5_error(where)


def file_object(file):
    """The Python file object that the file id `file` is open on, if any."""
    cdef const void* found
    access = file.get_access_plist()
    if access.get_driver() != h5py.h5fd.fileobj_driver:
        return None
    lock()
    try:
        found = h5.H5Pget_driver_info(access.id)  # h5py's driver keeps just the object there
        if not found:
            raise_error("finding a file object")
        return <object>found
    finally:
        unlock()


def filters_edge_chunks(hid_t creation):
    """Whether a dataset's filters also apply to chunks that its extent cuts. h5py cannot tell."""
    cdef unsigned options = 0
    lock()
    try:
        if h5.H5Pget_chunk_opts(creation, &options) < 0:
            raise_error("reading chunk options")
    finally:
        unlock()
    return not options & H5D_CHUNK_DONT_FILTER_PARTIAL_CHUNKS


def read_filters(creation):
    """For each filter in a creation property list: its id, parameters and name, and whether it is optional.

    In older h5py, `get_filter` reads past its room for 16 parameters. HDF5 gives out at most 256.
    """
    cdef unsigned parameters[256]
    cdef char name[257]
    cdef unsigned flags
    cdef size_t count
    cdef int number
    found = []
    lock()
    try:
        for index in range(creation.get_nfilters()):
            count, name[0], name[256] = 256, 0, 0
            number = h5.H5Pget_filter2(creation.id, index, &flags, &count, parameters, 256, name, NULL)
            if number < 0:
                raise_error("reading a filter")
            values = tuple([parameters[i] for i in range(min(count, <size_t>256))])
            found.append((number, values, name.decode("utf-8", "replace"), bool(flags & H5Z_FLAG_OPTIONAL)))
    finally:
        unlock()
    return found


def fill_bytes(creation, memory_type):
    """The fill value in a creation property list, as one element of a type of fixed size. Zeros if it has none."""
    cdef bytearray value = bytearray(memory_type.get_size())
    lock()
    try:
        if creation.fill_value_defined() == h5py.h5d.FILL_VALUE_USER_DEFINED:
            if h5.H5Pget_fill_value(creation.id, memory_type.id, <char*>value) < 0:
                raise_error("reading a fill value")
    finally:
        unlock()
    return bytes(value)


def open_in_swmr(bytes path, access):
    """Open a file to write in SWMR mode, although its superblock says that it is open already.

    What lies past its recorded end stays as it is: HDF5 allocates from the real end on. Both calls are h5clear's.
    """
    cdef uint32_t true = 1  # HDF5's bool has one byte or four
    lock()
    try:
        if h5.H5Pset(access.id, "clear_status_flags", &true) < 0:
            raise_error(os.fsdecode(path))
        with adopting(path, plain=True, unlocked=True):
            file = h5py.h5f.open(path, h5py.h5f.ACC_RDWR | h5py.h5f.ACC_SWMR_WRITE, access)
        if h5.H5Fincrement_filesize(file.id, 0) < 0:
            raise_error(os.fsdecode(path))
        return file
    finally:
        unlock()
