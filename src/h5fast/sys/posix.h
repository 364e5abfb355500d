/* The calls that system.pxi declares, on Linux, macOS and other POSIX systems. */

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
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

static int os_truncate(int fd, int64_t size) {
    int done = 0;
    while (done < 2) { /* a truncation that lengthens the file frees nothing */
        if (!ftruncate(fd, size)) done++;
        else if (errno != EINTR) return errno;
    }
    return 0;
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
