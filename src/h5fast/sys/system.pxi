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
    # Sets the file's size.
    int os_resize(int fd, int64_t size) nogil
    # Returns once the file's bytes and size are on the device, and past its cache.
    int os_sync(int fd) nogil
    # The file's size, and a number that changes with its time of modification.
    int os_status(int fd, int64_t* size, int64_t* modified) nogil
    # A new string for `os_open_scratch` that names the folder of a path; NULL where that takes none.
    char* os_folder_of(const char* path) nogil
    # Opens a sparse file with no name: in `folder` where the system can, or else in its own folder for those.
    int os_open_scratch(const char* folder, int* fd) nogil
    void os_close(int fd) nogil
    # Takes or drops a lock that keeps HDF5 out of the file, but not our readers. ENOSYS: HDF5's own lock does that.
    int os_lock_for_writer(int fd, bint take) nogil
    void os_after_fork(void (*in_child)() noexcept nogil) nogil
    # A clock, as a source of noise.
    uint64_t os_nanoseconds() nogil
    # Whether the kernel caches this file in pieces as large as the write that makes them.
    bint os_caches_large_pieces(int fd) nogil
    # Lets another thread have this processor, if one is waiting for it.
    void os_yield() nogil
    # How many times this thread, which holds it, has taken the mutex of a thread-safe HDF5 before 1.14.
    unsigned os_hdf5_mutex_depth(const void* mutex) nogil
    # `name` in a shared library or in one that it depends on, else NULL. The library stays loaded.
    void* os_find_symbol(const char* library, const char* name) nogil
