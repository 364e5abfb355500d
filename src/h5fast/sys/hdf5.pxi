# The libhdf5 that h5py has loaded: its functions, its lock and its errors.
#
# An HDF5 id means nothing to a second copy of the library, so h5fast links none.

cdef object acquire = phil.acquire
cdef object release = phil.release


cdef void* find_symbol(str library, str name) except? NULL:
    """`name` in a shared library or in one that it depends on; NULL if it is in neither."""
    cdef void* handle = dlopen(os.fsencode(library), RTLD_NOW)  # never closed: the pointer lives on
    return dlsym(handle, name.encode()) if handle else NULL


cdef int bind(void* slot, str name) except -1:
    cdef void* address = find_symbol(h5py.defs.__file__, name)
    if not address:
        raise ImportError(f"h5fast needs {name}, which h5py's HDF5 {h5py.version.hdf5_version} lacks")
    (<void**>slot)[0] = address
    return 0


bind(&h5.H5Dflush, "H5Dflush")
bind(&h5.H5Dget_chunk_storage_size, "H5Dget_chunk_storage_size")
bind(&h5.H5Dget_space, "H5Dget_space")
bind(&h5.H5Dset_extent, "H5Dset_extent")
bind(&h5.H5Dwrite, "H5Dwrite")
bind(&h5.H5Dwrite_chunk, "H5Dwrite_chunk")
bind(&h5.H5Eset_auto2, "H5Eset_auto2")
bind(&h5.H5Ewalk2, "H5Ewalk2")
bind(&h5.H5Fget_filesize, "H5Fget_filesize")
bind(&h5.H5Pget_chunk_opts, "H5Pget_chunk_opts")
bind(&h5.H5Pget_driver_info, "H5Pget_driver_info")
bind(&h5.H5Sclose, "H5Sclose")
bind(&h5.H5Sget_simple_extent_dims, "H5Sget_simple_extent_dims")
bind(&h5.H5Sselect_hyperslab, "H5Sselect_hyperslab")
bind(&h5.H5Sset_extent_simple, "H5Sset_extent_simple")


cdef int lock() except -1:
    """Take h5py's lock. Every HDF5 call needs it: most builds of HDF5 are not thread-safe."""
    acquire()
    # A thread-safe build prints its errors on each thread that has not turned that off.
    h5.H5Eset_auto2(H5E_DEFAULT, NULL, NULL)
    return 0


cdef int unlock() except -1:
    release()
    return 0


cdef herr_t collect(unsigned depth, const H5E_error2_t* entry, void* causes) noexcept with gil:
    if entry.desc:
        (<list>causes).append(entry.desc.decode("utf-8", "replace"))
    return 0


cdef int raise_error(str where) except -1:
    """Raise what HDF5's last call reported. The next call would clear it, so nothing may come between."""
    if PyErr_Occurred():  # from a Python file object, under h5py's driver for those
        return -1
    causes = []
    h5.H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, <H5E_walk2_t>collect, <void*>causes)
    found = re.search(r"errno\s*=\s*(\d+)", " ".join(causes))
    detail = f"{causes[-1]} ({causes[0]})" if causes else "HDF5 gave no reason"
    raise OSError(int(found[1]) if found else EIO, f"{where}: {detail}")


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
