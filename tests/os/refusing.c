/* Preloaded, makes system calls fail as their manuals say they may. The environment says which. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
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

int fdatasync(int fd) {
    if (getenv("FAIL_ONE_SYNC")) return unsetenv("FAIL_ONE_SYNC"), errno = EIO, -1;
    return REAL(fdatasync)(fd);
}

int flock(int fd, int operation) {
    if (getenv("NO_LOCKS")) return errno = ENOSYS, -1;
    return REAL(flock)(fd, operation);
}

ssize_t pread64(int fd, void *data, size_t size, off64_t at) {
    static int calls;
    if (getenv("SHORT_READS") && ++calls % 2) return errno = EINTR, -1;
    return REAL(pread64)(fd, data, getenv("SHORT_READS") && size > 100 ? 100 : size, at);
}
