/* Preloaded into a writer, logs each change to the files of one folder, and each sync. For 64-bit Linux.
 *
 * A change and its record are made under one lock, so the log has the order that the kernel saw. No sync reaches the
 * real device: that is slow, and would prove nothing. A call that is missing here shows as a log that does not replay.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { CREATE, WRITE, RESIZE, NAMES, SYNC_START, SYNC_END, PROMISE }; /* as in device.py */
enum { OUTSIDE = 0, FOLDER = -1 };                                    /* in place of an inode */
enum { SYNC_MICROSECONDS = 2000 };                                    /* for other threads to write meanwhile */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int log_fd = -1;
static char *folder, *attic;
static struct stat folder_status;
static __thread char site[PATH_MAX];

static void put(const void *data, size_t size) {
    if (size && syscall(SYS_write, log_fd, data, size) != (long)size) abort();
}

/* The caller holds the lock. */
static void record(int64_t kind, int64_t inode, int64_t a, int64_t b, const void *data, int64_t size) {
    put((int64_t[]){kind, inode, a, b, size}, 5 * sizeof(int64_t));
    put(data, size);
}

static void record_text(int64_t kind, int64_t inode, const char *text) {
    pthread_mutex_lock(&lock);
    record(kind, inode, syscall(SYS_gettid), 0, text, strlen(text));
    pthread_mutex_unlock(&lock);
}

/* ---- What the writer calls ---- */

void log_folder(const char *watched, const char *log, const char *removed) {
    folder = strdup(watched), attic = strdup(removed);
    log_fd = syscall(SYS_openat, AT_FDCWD, log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (log_fd < 0 || stat(folder, &folder_status)) abort();
}

void log_promise(const char *text) { record_text(PROMISE, OUTSIDE, text); }

/* Names the line of source that this thread's next sync comes from. */
void log_site(const char *text) { snprintf(site, sizeof site, "%s", text); }

/* Dies as if killed, but not between a change and its record. */
void log_exit(void) {
    pthread_mutex_lock(&lock);
    _exit(0);
}

/* ---- Which files are watched ---- */

static int64_t inode_of(int fd) {
    char link[32], path[PATH_MAX] = "";
    struct stat status;
    if (!folder || fstat(fd, &status) || status.st_dev != folder_status.st_dev) return OUTSIDE;
    if (status.st_ino == folder_status.st_ino) return FOLDER;
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (!S_ISREG(status.st_mode) || readlink(link, path, sizeof path - 1) < 0) return OUTSIDE;
    return !strncmp(path, folder, strlen(folder)) && path[strlen(folder)] == '/' ? (int64_t)status.st_ino : OUTSIDE;
}

static int64_t inode_at(const char *path) {
    struct stat status;
    return lstat(path, &status) ? 0 : status.st_ino;
}

/* The name that `path` has in the watched folder, or "". */
static const char *name_of(const char *path) {
    char parent[PATH_MAX];
    struct stat status;
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    snprintf(parent, sizeof parent, "%.*s.", (int)(name - path), path);
    if (!folder || stat(parent, &status)) return "";
    return status.st_dev == folder_status.st_dev && status.st_ino == folder_status.st_ino ? name : "";
}

/* ---- Contents ---- */

ssize_t pwrite(int fd, const void *data, size_t size, off_t offset) {
    int64_t inode = inode_of(fd);
    if (!inode) return syscall(SYS_pwrite64, fd, data, size, offset);
    pthread_mutex_lock(&lock);
    ssize_t done = syscall(SYS_pwrite64, fd, data, size, offset);
    if (done > 0) record(WRITE, inode, offset, 0, data, done);
    pthread_mutex_unlock(&lock);
    return done;
}

int ftruncate(int fd, off_t size) {
    int64_t inode = inode_of(fd);
    pthread_mutex_lock(&lock);
    int failed = syscall(SYS_ftruncate, fd, size);
    if (inode && !failed) record(RESIZE, inode, size, 0, "", 0);
    pthread_mutex_unlock(&lock);
    return failed;
}

int fsync(int fd) {
    int64_t inode = inode_of(fd);
    if (inode) {
        record_text(SYNC_START, inode, site);
        usleep(SYNC_MICROSECONDS);
        record_text(SYNC_END, inode, site);
    }
    return 0;
}

int fdatasync(int fd) { return fsync(fd); }

/* ---- Names ---- */

/* One operation on the folder: the inodes that up to two names now have, 0 for none. */
static void record_names(const char *path, const char *other) {
    char text[2 * PATH_MAX];
    int size = snprintf(text, sizeof text, "%s/%s", name_of(path), name_of(other));
    if (size > 1) record(NAMES, FOLDER, inode_at(path), inode_at(other), text, size);
}

/* Keeps a file that may be about to lose its name, so that its inode is not reused, and it can be compared too. */
static void preserve(const char *path) {
    char kept[PATH_MAX];
    if (!*name_of(path)) return;
    snprintf(kept, sizeof kept, "%s/%ld", attic, (long)inode_at(path));
    syscall(SYS_linkat, AT_FDCWD, path, AT_FDCWD, kept, 0);
}

int open(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    if (!(flags & O_CREAT && *name_of(path))) return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
    pthread_mutex_lock(&lock);
    int is_new = !inode_at(path), fd = syscall(SYS_openat, AT_FDCWD, path, flags, mode);
    if (fd >= 0 && is_new) record(CREATE, inode_of(fd), 0, 0, "", 0), record_names(path, "");
    pthread_mutex_unlock(&lock);
    return fd;
}

int renameat2(int from_at, const char *from, int to_at, const char *to, unsigned flags) {
    pthread_mutex_lock(&lock);
    preserve(from), preserve(to);
    int failed = syscall(SYS_renameat2, from_at, from, to_at, to, flags);
    if (!failed) record_names(from, to);
    pthread_mutex_unlock(&lock);
    return failed;
}

int rename(const char *from, const char *to) { return renameat2(AT_FDCWD, from, AT_FDCWD, to, 0); }

int unlink(const char *path) {
    pthread_mutex_lock(&lock);
    preserve(path);
    int failed = syscall(SYS_unlinkat, AT_FDCWD, path, 0);
    if (!failed) record_names(path, "");
    pthread_mutex_unlock(&lock);
    return failed;
}

#define ALIAS(name, target) extern __typeof__(name) name __attribute__((alias(#target)))
ALIAS(pwrite64, pwrite);
ALIAS(ftruncate64, ftruncate);
ALIAS(open64, open);
