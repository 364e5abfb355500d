# Work that a `File` has put off, and the one place where it is caught up: h5py's lock.
#
# Every call of h5py enters that lock, also through a low-level id, another handle or a finalizer. So does `lock()`.
# Such an entry is a *look*. Before a look goes on, all rows are written and all pooled objects dropped, in every file,
# and a new *epoch* begins. What was learnt of a file in the present epoch still holds, and needs no call of HDF5.
#
# The drop-in's own statements take the lock without a look, if they cannot see what is put off. They do so only where
# their thread does not hold the lock already. So nothing is ever put off while h5py is in the middle of a call.

from cpython.object cimport PyCFunction

cdef extern from "Python.h":
    ctypedef struct PyMethodDef:
        const char* ml_name
        PyCFunction ml_meth
        int ml_flags
    int METH_NOARGS
    object PyDescr_NewMethod(PyTypeObject*, PyMethodDef*)
    void PyType_Modified(PyTypeObject*)
    int PyGC_Enable()
    int PyGC_Disable()

cdef extern from *:
    """
    #define SET_ON_TYPE(type, name, value) PyDict_SetItem((type)->tp_dict, name, value)
    """
    int SET_ON_TYPE(PyTypeObject*, object name, object value) except -1

cdef size_t epoch = 1
cdef size_t looks = 0  # as `epoch`, but only a hint: it leaves out the looks that h5fast takes once, to get ready
cdef list unwritten = []  # each `Backlog` that holds anything
cdef list pools = []  # each `Pool` that holds anything
cdef list held_until_a_look = []  # each `HeldDataset` that must not stay open past one
cdef bint exiting = False
cdef bint next_entry_is_ours = False
cdef bint collects_garbage = False

cdef object is_owned = phil._is_owned
cdef object h5py_enter = None
cdef PyMethodDef enter_method


cdef inline int catch_up() except -1:
    """Call it with the lock."""
    global epoch, looks
    epoch += 1
    looks += 1
    return finish_put_off_work() if unwritten or pools or held_until_a_look or open_attributes else 0


cdef int finish_put_off_work() except -1:
    """A finalizer may enter here again at any allocation, so a backlog stays listed until it is written."""
    cdef Py_ssize_t i = len(unwritten)
    cdef Backlog backlog
    h5.H5Eset_auto2(H5E_DEFAULT, NULL, NULL)
    close_attributes()
    while (i := min(i, len(unwritten)) - 1) >= 0:
        backlog = unwritten[i]
        if not backlog.writing:  # if it is, its own write has caused this look, to record a failure
            backlog.write_all()
            if i < len(unwritten) and unwritten[i] is backlog:
                del unwritten[i]
                backlog.free_memory()
    while pools:
        (<Pool>pools.pop()).empty()
    while held_until_a_look:
        (<HeldDataset>held_until_a_look.pop()).let_go()
    return 0


cdef bint enter(bint own) except -1:
    """Take the lock: without a look if `own`, and if that is safe. Returns whether it did so."""
    if own and not exiting and not is_owned():
        acquire()
        h5.H5Eset_auto2(H5E_DEFAULT, NULL, NULL)
        return True
    lock()
    return False


cdef object enter_with_a_look(object self, object unused):
    entered = h5py_enter(self)
    if next_entry_is_ours:
        end_own_entry()
    elif self is phil:
        try:
            catch_up()
        except BaseException:
            release()
            raise
    return entered


cdef void end_own_entry() noexcept:
    global next_entry_is_ours
    if next_entry_is_ours and collects_garbage:
        PyGC_Enable()
    next_entry_is_ours = False


cdef inline void begin_own_entry() noexcept:
    """The next entry into the lock sees nothing. The collector waits until then, so that no finalizer comes first."""
    global next_entry_is_ours, collects_garbage
    end_own_entry()
    if h5py_enter is not None:
        collects_garbage, next_entry_is_ours = PyGC_Disable(), True


cdef object wrap_id(object kind, hid_t number):
    """h5py's object of the class `kind` for an id, which it takes over. Call it with the lock. It is no look."""
    try:
        begin_own_entry()
        made = kind.__new__(kind, number)
        if kind is h5g.GroupID:
            begin_own_entry()
            made.__init__(number)
        return made
    finally:
        end_own_entry()


cdef int replace_method(type owner, str name, object method) except -1:
    """Python refuses to set an attribute of a compiled class."""
    SET_ON_TYPE(<PyTypeObject*>owner, name, method)
    PyType_Modified(<PyTypeObject*>owner)
    return 0


cdef object under_the_lock(method):
    @functools.wraps(method)
    def locked(*args, **options):
        with phil:
            return method(*args, **options)
    return locked


cdef int watch_the_lock() except -1:
    """From now on, `with phil` is a look. h5py is left as it is until a `File` needs this."""
    global h5py_enter
    if h5py_enter is None:
        h5py_enter = type(phil).__enter__
        enter_method.ml_name, enter_method.ml_flags = b"__enter__", METH_NOARGS
        enter_method.ml_meth = <PyCFunction>enter_with_a_look
        replace_method(type(phil), "__enter__", PyDescr_NewMethod(Py_TYPE(phil), &enter_method))
        for name in ("read_direct_chunk", "write_direct_chunk"):  # some releases of h5py take no lock in these
            replace_method(h5d.DatasetID, name, under_the_lock(getattr(h5d.DatasetID, name)))
    return 0


def stop_putting_off():
    """For the end of the process: write everything, and from now on at once."""
    global exiting
    exiting = True
    lock()
    unlock()
    stop_encoders()
