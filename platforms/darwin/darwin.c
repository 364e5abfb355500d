/* Preloaded on Linux, this answers the system calls of macOS that h5fast makes, by their nearest relatives. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "darwin.h"

static int real_fcntl(int fd, int command, void *argument) {
    return ((int (*)(int, int, ...))dlsym(RTLD_NEXT, "fcntl64"))(fd, command, argument);
}

static int lock_range(int fd, int command, struct darwin_flock *range) {
    const short kinds[] = {[DARWIN_F_RDLCK] = F_RDLCK, [DARWIN_F_UNLCK] = F_UNLCK, [DARWIN_F_WRLCK] = F_WRLCK};
    if (range->l_type < DARWIN_F_RDLCK || range->l_type > DARWIN_F_WRLCK) return errno = EINVAL, -1;
    struct flock ours = {kinds[range->l_type], range->l_whence, range->l_start, range->l_len, 0};
    if (real_fcntl(fd, command, &ours)) return -1;
    for (short kind = DARWIN_F_RDLCK; kind <= DARWIN_F_WRLCK; kind++)
        if (kinds[kind] == ours.l_type) *range = (struct darwin_flock){ours.l_start, ours.l_len, -1, kind, SEEK_SET};
    return 0;
}

static int preallocate(int fd, fstore_t *request) {
    struct stat status;
    if (request->fst_posmode != F_PEOFPOSMODE || request->fst_offset) return errno = EINVAL, -1;
    if (fstat(fd, &status)) return -1;
    return fallocate64(fd, FALLOC_FL_KEEP_SIZE, 0, status.st_blocks * 512 + request->fst_length);
}

int fcntl64(int fd, int command, ...) {
    va_list rest;
    va_start(rest, command);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    switch (command) {
    case DARWIN_F_PREALLOCATE: return preallocate(fd, argument);
    case DARWIN_F_FULLFSYNC: return fdatasync(fd);
    case DARWIN_F_OFD_SETLK: return lock_range(fd, F_OFD_SETLK, argument);
    case DARWIN_F_OFD_GETLK: return lock_range(fd, F_OFD_GETLK, argument);
    default: return real_fcntl(fd, command, argument);
    }
}

int fcntl(int fd, int command, ...) __attribute__((alias("fcntl64")));

/* On macOS this lock covers every byte, and conflicts with locks on ranges. */
int flock(int fd, int operation) {
    struct flock whole = {operation & LOCK_UN ? F_UNLCK : operation & LOCK_EX ? F_WRLCK : F_RDLCK, SEEK_SET, 0, 0, 0};
    return real_fcntl(fd, operation & LOCK_NB ? F_OFD_SETLK : F_OFD_SETLKW, &whole);
}

int renamex_np(const char *source, const char *target, unsigned flags) {
    if (flags != DARWIN_RENAME_EXCL) return errno = EINVAL, -1;
    return renameat2(AT_FDCWD, source, AT_FDCWD, target, RENAME_NOREPLACE);
}
