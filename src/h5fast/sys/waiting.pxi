# Waiting for the device, or for another thread, without holding h5py's lock or HDF5's.
#
# A thread-safe build of HDF5, such as Debian's or conda-forge's, has a recursive mutex of its own, and keeps it
# during a callback. A thread that got only h5py's lock would wait for that one with the GIL, and so stop them all.

ctypedef herr_t (*MutexAcquire)(unsigned, uint32_t*) noexcept nogil  # HDF5's bool has one byte or four
ctypedef herr_t (*MutexRelease)(unsigned*) noexcept nogil
ctypedef herr_t (*MutexStep)(void*) noexcept nogil

cdef MutexAcquire mutex_acquire = <MutexAcquire>find_symbol(LIBRARY, "H5TSmutex_acquire")
cdef MutexRelease mutex_release = <MutexRelease>find_symbol(LIBRARY, "H5TSmutex_release")
# Before 1.14 there are only these inner ones. The mutex is the first member of `H5_g`.
cdef MutexStep old_mutex_lock = <MutexStep>find_symbol(LIBRARY, "H5TS_mutex_lock")
cdef MutexStep old_mutex_unlock = <MutexStep>find_symbol(LIBRARY, "H5TS_mutex_unlock")
cdef void* old_mutex = find_symbol(LIBRARY, "H5_g")


cdef unsigned leave_hdf5_mutex() noexcept nogil:
    """Returns how many times this thread held it. HDF5 would release anyone's, so it is taken once more first."""
    cdef unsigned _, depth = 1
    cdef uint32_t acquired = 0
    if mutex_acquire:
        mutex_acquire(1, &acquired)
        if acquired:
            mutex_release(&depth)
    elif old_mutex and old_mutex_lock:
        old_mutex_lock(old_mutex)
        depth = os_hdf5_mutex_depth(old_mutex)
        for _ in range(depth):
            old_mutex_unlock(old_mutex)
    return depth - 1


cdef void enter_hdf5_mutex(unsigned depth) noexcept nogil:
    cdef unsigned _
    cdef uint32_t acquired = 0
    if mutex_acquire:
        while depth and mutex_acquire(depth, &acquired) >= 0 and not acquired:
            os_yield()
    else:
        for _ in range(depth):
            old_mutex_lock(old_mutex)


cdef int in_callbacks = 0  # threads that have let go of h5py's lock in the middle of one of its calls


def is_in_a_callback():
    """Whether some thread may be waiting inside a callback of HDF5's. A flush from there would break the file."""
    return in_callbacks > 0


@cython.final
cdef class h5py_unlocked:
    """Lets go of h5py's lock for the body, if this thread has it.

    A caller has it inside a callback of `visititems`, say. HDF5 allows other calls there, and the thread
    that we wait for may need the lock at any time, if only to collect garbage.
    """

    cdef unsigned h5py_depth, hdf5_depth

    def __enter__(self):
        global in_callbacks
        if phil._is_owned():
            with nogil:
                self.hdf5_depth = leave_hdf5_mutex()
        while phil._is_owned():
            release()
            self.h5py_depth += 1
        in_callbacks += self.h5py_depth > 0

    def __exit__(self, kind, error, traceback):
        global in_callbacks
        for _ in range(self.h5py_depth):
            lock()
        in_callbacks -= self.h5py_depth > 0
        if self.hdf5_depth:
            with nogil:
                enter_hdf5_mutex(self.hdf5_depth)
