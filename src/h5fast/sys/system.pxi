# The system calls of the compiled code. posix.h and windows.h each define all of them.
#
# A function that returns `int` gives 0 or an errno, also on Windows. None is cut short by a signal.

cdef extern from *:
    """
    #ifdef _WIN32
    #include "sys/windows.h"
    #else
    #include "sys/posix.h"
    #endif
    """
    # Holds disk space for a range, and leaves the file's size alone. ENOSYS: this file system cannot.
    int os_allocate(int fd, int64_t start, int64_t stop) nogil
    # Sets the file's size, and gives back the space held past it.
    int os_truncate(int fd, int64_t size) nogil
    # What this user may still write to the file's disk; INT64_MAX where it reports no sizes.
    int64_t os_free_bytes(int fd) nogil
    # The largest file that this process may write; INT64_MAX for no limit.
    int64_t os_size_limit() nogil
    # Reads until `size` bytes or the end of the file, and sets `done`. May move the file's position.
    int os_read_at(int fd, char* out, int64_t size, int64_t at, int64_t* done) nogil
    # Writes all of `data`. May move the file's position.
    int os_write_at(int fd, const char* data, int64_t size, int64_t at) nogil
    # Whether the kernel caches this file in pieces as large as the write that makes them.
    bint os_caches_large_pieces(int fd) nogil
    # Lets another thread have this processor, if one is waiting for it.
    void os_yield() nogil
    # How many times this thread, which holds it, has taken the mutex of a thread-safe HDF5 before 1.14.
    unsigned os_hdf5_mutex_depth(const void* mutex) nogil
    # `name` in a shared library or in one that it depends on, else NULL. The library stays loaded.
    void* os_find_symbol(const char* library, const char* name) nogil
