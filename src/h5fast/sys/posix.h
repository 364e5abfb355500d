/* The calls that system.pxi declares, on Linux, macOS and other POSIX systems. */

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#if defined(__APPLE__)
#include <sys/mount.h>
#include <sys/param.h>
#else
#include <sys/statvfs.h>
#endif
#if defined(__linux__)
#include <sys/utsname.h>
#include <sys/vfs.h>
#endif

static int allocate_once(int fd, int64_t start, int64_t stop) {
#if defined(F_PREALLOCATE)
    /* macOS counts from the end of what the file has allocated. Holes hide where that is. */
    struct stat status;
    fstore_t request = {F_ALLOCATEALL, F_PEOFPOSMODE, 0, 0, 0};
    (void)start;
    if (fstat(fd, &status)) return errno;
    if (status.st_blocks * 512 < status.st_size) return ENOSYS;
    request.fst_length = stop - status.st_blocks * 512;
    return request.fst_length > 0 && fcntl(fd, F_PREALLOCATE, &request) == -1 ? errno : 0;
#elif defined(__linux__)
    return fallocate(fd, FALLOC_FL_KEEP_SIZE, start, stop - start) ? errno : 0;
#else
    (void)fd, (void)start, (void)stop;
    return ENOSYS;
#endif
}

static int os_allocate(int fd, int64_t start, int64_t stop) {
    int error;
    while ((error = allocate_once(fd, start, stop)) == EINTR) {}
    return error == EOPNOTSUPP || error == ENOTSUP ? ENOSYS : error; /* two numbers on macOS */
}

static int os_resize(int fd, int64_t size) {
    while (ftruncate(fd, size))
        if (errno != EINTR) return errno;
    return 0;
}

static int os_truncate(int fd, int64_t size) {
    int error = os_resize(fd, size);
    return error ? error : os_resize(fd, size); /* a truncation that lengthens the file frees nothing */
}

static int sync_once(int fd) {
#if defined(F_FULLFSYNC)
    /* `fsync` alone leaves the data in the drive's cache. It is all that a network file system has. */
    if (fcntl(fd, F_FULLFSYNC) != -1) return 0;
    return (errno == ENOTSUP || errno == EINVAL || errno == ENOTTY) && !fsync(fd) ? 0 : errno;
#elif defined(__linux__)
    return fdatasync(fd) ? errno : 0;
#else
    return fsync(fd) ? errno : 0;
#endif
}

static int os_sync(int fd) {
    int error;
    while ((error = sync_once(fd)) == EINTR) {}
    return error;
}

static int os_status(int fd, int64_t* size, int64_t* modified) {
    struct stat status;
    *size = *modified = 0;
    if (fstat(fd, &status)) return errno;
#if defined(__APPLE__)
    *modified = status.st_mtimespec.tv_sec ^ (int64_t)status.st_mtimespec.tv_nsec << 32;
#else
    *modified = status.st_mtim.tv_sec ^ (int64_t)status.st_mtim.tv_nsec << 32;
#endif
    *size = status.st_size;
    return 0;
}

static char* os_folder_of(const char* path) {
    const char* slash = strrchr(path, '/');
    return slash ? strndup(path, slash - path + 1) : strdup(".");
}

static int os_open_scratch(const char* folder, int* fd) {
    FILE* stream;
    int error;
#if defined(O_TMPFILE)
    if (folder) return (*fd = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600)) < 0 ? errno : 0;
#endif
    (void)folder;
    if (!(stream = tmpfile())) return errno;
    error = (*fd = fcntl(fileno(stream), F_DUPFD_CLOEXEC, 0)) < 0 ? errno : 0;
    fclose(stream);
    return error;
}

static void os_close(int fd) { close(fd); }

static int os_lock_for_writer(int fd, int take) { return (void)fd, (void)take, ENOSYS; }

static void os_after_fork(void (*in_child)(void)) { pthread_atfork(NULL, NULL, in_child); }

static uint64_t os_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * 1000000000u + now.tv_nsec;
}

static int64_t os_free_bytes(int fd) {
#if defined(__APPLE__)
    struct statfs disk; /* the counts of statvfs have only 32 bits here */
    return fstatfs(fd, &disk) || !disk.f_blocks ? INT64_MAX : (int64_t)(disk.f_bavail * disk.f_bsize);
#else
    struct statvfs disk;
    return fstatvfs(fd, &disk) || !disk.f_blocks ? INT64_MAX : (int64_t)(disk.f_bavail * disk.f_frsize);
#endif
}

static int64_t os_size_limit(void) {
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) || limit.rlim_cur > INT64_MAX ? INT64_MAX : (int64_t)limit.rlim_cur;
}

/* macOS refuses a count over INT_MAX. */
static size_t one_transfer(int64_t size) { return size < 1 << 30 ? size : 1 << 30; }

static int os_read_at(int fd, char* out, int64_t size, int64_t at, int64_t* done) {
    for (*done = 0; *done < size;) {
        ssize_t count = pread(fd, out + *done, one_transfer(size - *done), at + *done);
        if (!count) break;
        if (count > 0) *done += count;
        else if (errno != EINTR) return errno;
    }
    return 0;
}

static int os_write_at(int fd, const char* data, int64_t size, int64_t at) {
    for (int64_t done = 0; done < size;) {
        ssize_t count = pwrite(fd, data + done, one_transfer(size - done), at + done);
        if (count >= 0) done += count;
        else if (errno != EINTR) return errno;
    }
    return 0;
}

static int os_caches_large_pieces(int fd) {
#if defined(__linux__)
    /* ext4 does, from Linux 6.16 on. */
    struct statfs disk;
    struct utsname system;
    int major, minor;
    if (fstatfs(fd, &disk) || disk.f_type != 0xef53 || uname(&system)) return 0;
    return sscanf(system.release, "%d.%d", &major, &minor) == 2 && (major > 6 || (major == 6 && minor >= 16));
#else
    (void)fd;
    return 0;
#endif
}

static void os_yield(void) { sched_yield(); }

static unsigned os_hdf5_mutex_depth(const void *mutex) {
    const struct { /* HDF5's H5TS_mutex_t */
        pthread_t owner;
        pthread_mutex_t guard;
        pthread_cond_t freed;
        unsigned depth;
    } *parts = mutex;
    return parts->depth;
}

static void* os_find_symbol(const char* library, const char* name) {
    void* handle = dlopen(library, RTLD_NOW);
    return handle ? dlsym(handle, name) : NULL;
}
