# HDF5 can crash as the process ends if a virtual dataset's creation list is still open: it frees the access list
# inside it twice. A forked child always has such lists of a run that rolls over, since it must not touch what it has
# inherited. So they are closed after Python has ended, and before HDF5 does.

ctypedef int (*IdVisitor)(void* member, hid_t number, void* found) noexcept nogil
ctypedef herr_t (*IterateIds)(int kind, IdVisitor, void* found, unsigned only_the_programs) noexcept nogil

cdef extern from "Python.h":
    int Py_AtExit(void (*)() noexcept nogil)

cdef IterateIds iterate_ids = NULL  # an inner function of HDF5's: the public ones refuse its own kinds of id
cdef int LIST_KIND


cdef int stop_at_virtual_list(void* member, hid_t number, void* found) noexcept nogil:
    (<hid_t*>found)[0] = number if h5.H5Pget_layout(number) == H5D_VIRTUAL else 0
    return (<hid_t*>found)[0] != 0


cdef void close_virtual_lists() noexcept nogil:
    cdef hid_t found = 0
    h5.H5Eset_auto2(H5E_DEFAULT, NULL, NULL)
    while iterate_ids(LIST_KIND, stop_at_virtual_list, &found, True) >= 0 and found and h5.H5Idec_ref(found) >= 0:
        found = 0


cdef int guard_teardown() except -1:
    global iterate_ids, LIST_KIND
    if not iterate_ids:
        iterate_ids, LIST_KIND = <IterateIds>find_symbol(LIBRARY, "H5I_iterate"), h5py.h5i.GENPROP_LST
        if iterate_ids:
            Py_AtExit(close_virtual_lists)
    return 0
