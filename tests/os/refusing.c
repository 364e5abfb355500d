/* Preloaded, makes system calls fail as their manuals say they may. The environment says which. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

int fallocate64(int fd, int mode, off64_t at, off64_t size) {
    if (getenv("NO_FALLOCATE")) return errno = EOPNOTSUPP, -1;
    if (getenv("QUOTA") && at + size > atol(getenv("QUOTA"))) {
        REAL(fallocate64)(fd, mode, at, atol(getenv("QUOTA")) - at); /* as ext4 does, it keeps what it got */
        return errno = EDQUOT, -1;
    }
    return REAL(fallocate64)(fd, mode, at, size);
}

/* Whether a file was written to since its last sync. Files are told apart by the end of their inode number. */
static char unsynced[1 << 20];

static char *flag_of(int fd) {
    struct stat status = {0};
    fstat(fd, &status);
    return &unsynced[status.st_ino % sizeof unsynced];
}

int is_unsynced(long inode) { return unsynced[inode % sizeof unsynced]; }

ssize_t pwrite64(int fd, const void *data, size_t size, off64_t at) {
    return *flag_of(fd) = 1, REAL(pwrite64)(fd, data, size, at);
}
ssize_t pwrite(int fd, const void *data, size_t size, off_t at) { return pwrite64(fd, data, size, at); }

static int sync_with(int (*real)(int), int fd) {
    if (getenv("FAIL_ONE_SYNC")) return unsetenv("FAIL_ONE_SYNC"), errno = EIO, -1;
    return *flag_of(fd) = 0, real(fd);
}
int fdatasync(int fd) { return sync_with(REAL(fdatasync), fd); }
int fsync(int fd) { return sync_with(REAL(fsync), fd); }

int flock(int fd, int operation) {
    if (getenv("NO_LOCKS")) return errno = ENOSYS, -1;
    return REAL(flock)(fd, operation);
}

int fcntl64(int fd, int command, ...) {
    va_list rest;
    va_start(rest, command);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    if (getenv("NO_LOCKS") && (command == F_OFD_SETLK || command == F_OFD_GETLK)) return errno = ENOLCK, -1;
    return REAL(fcntl64)(fd, command, argument);
}

ssize_t pread64(int fd, void *data, size_t size, off64_t at) {
    static int calls;
    if (getenv("SHORT_READS") && ++calls % 2) return errno = EINTR, -1;
    return REAL(pread64)(fd, data, getenv("SHORT_READS") && size > 100 ? 100 : size, at);
}
