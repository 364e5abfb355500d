/* Preloaded into a writer, kills it at a chosen change to a file, as SIGKILL can: before the
   change, or partway through a write, at a page boundary. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static long remaining = -1, changes, tear_at;

/* Die at change number `change`, counting from 1, after `pages` page boundaries of it. */
void die_at(long change, long pages) { remaining = change, tear_at = pages, changes = 0; }
long changes_made(void) { return changes; }

/* Memory shared with the parent. Once it sets the first number, the next write stops at its first page boundary,
   sets the second, and waits there to be killed. */
static volatile long *hold;
void hold_writes_on(long *shared) { hold = shared; }

static int is_last(void) { return changes++, remaining > 0 && --remaining == 0; }

ssize_t pwrite64(int fd, const void *data, size_t size, off64_t at) {
    ssize_t (*real)(int, const void *, size_t, off64_t) = dlsym(RTLD_NEXT, "pwrite64");
    if (hold && hold[0]) {
        size_t part = 4096 - at % 4096;
        real(fd, data, part < size ? part : size, at);
        for (hold[1] = 1;;) pause();
    }
    if (is_last()) {
        size_t part = tear_at ? tear_at * 4096 - at % 4096 : 0;
        real(fd, data, part < size ? part : size, at);
        raise(SIGKILL);
    }
    return real(fd, data, size, at);
}
ssize_t pwrite(int fd, const void *data, size_t size, off_t at) { return pwrite64(fd, data, size, at); }

#define WRAP(name, parameters, arguments)                   \
    int name parameters {                                   \
        int (*real) parameters = dlsym(RTLD_NEXT, #name);   \
        if (is_last()) raise(SIGKILL);                      \
        return real arguments;                              \
    }
WRAP(ftruncate, (int fd, off_t size), (fd, size))
WRAP(ftruncate64, (int fd, off64_t size), (fd, size))
WRAP(rename, (const char *from, const char *to), (from, to))
WRAP(renameat2, (int at, const char *from, int to_at, const char *to, unsigned flags), (at, from, to_at, to, flags))
WRAP(unlink, (const char *path), (path))
