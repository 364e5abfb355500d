/* Preloaded, makes one write to a file fail with ENOSPC, as it may on btrfs although its space was reserved. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <unistd.h>

static int countdown = -1;

/* Lets `passing` writes through, and fails the next; none, if it is negative. Returns what was left of the last count. */
int fail_after(int passing) {
    int left = countdown;
    countdown = passing;
    return left;
}

ssize_t pwrite64(int fd, const void *data, size_t size, off64_t at) {
    if (countdown >= 0 && countdown-- == 0) return errno = ENOSPC, -1;
    return ((__typeof__(&pwrite64))dlsym(RTLD_NEXT, "pwrite64"))(fd, data, size, at);
}
ssize_t pwrite(int fd, const void *data, size_t size, off_t at) { return pwrite64(fd, data, size, at); }
