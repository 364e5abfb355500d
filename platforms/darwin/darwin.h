/* The numbers and layouts of macOS that h5fast relies on. Compiled for macOS, this checks them against Apple's headers. */

#include <stddef.h>
#include <stdint.h>

enum {
    DARWIN_F_PREALLOCATE = 42,
    DARWIN_F_FULLFSYNC = 51,
    DARWIN_F_OFD_SETLK = 90,
    DARWIN_F_OFD_GETLK = 92,
    DARWIN_F_RDLCK = 1,
    DARWIN_F_UNLCK = 2,
    DARWIN_F_WRLCK = 3,
    DARWIN_F_ALLOCATEALL = 4,
    DARWIN_F_PEOFPOSMODE = 3,
    DARWIN_RENAME_EXCL = 4,
};

struct darwin_flock {
    int64_t l_start, l_len;
    int32_t l_pid;
    int16_t l_type, l_whence;
};

struct darwin_fstore {
    uint32_t fst_flags;
    int32_t fst_posmode;
    int64_t fst_offset, fst_length, fst_bytesalloc;
};

#ifdef __APPLE__
#include <fcntl.h>
#include <stdio.h>

#define SAME(name) _Static_assert(DARWIN_##name == name, #name);
#define SAME_PLACE(type, field) _Static_assert(offsetof(struct darwin_##type, field) == offsetof(struct type, field), #field);
SAME(F_PREALLOCATE) SAME(F_FULLFSYNC) SAME(F_OFD_SETLK) SAME(F_OFD_GETLK) SAME(F_RDLCK) SAME(F_UNLCK) SAME(F_WRLCK)
SAME(F_ALLOCATEALL) SAME(F_PEOFPOSMODE) SAME(RENAME_EXCL)
SAME_PLACE(flock, l_start) SAME_PLACE(flock, l_len) SAME_PLACE(flock, l_type) SAME_PLACE(flock, l_whence)
SAME_PLACE(fstore, fst_posmode) SAME_PLACE(fstore, fst_length)
_Static_assert(sizeof(struct darwin_flock) == sizeof(struct flock), "flock");
#else
/* With these, sys/posix.h takes its branch for macOS. */
#define F_PREALLOCATE DARWIN_F_PREALLOCATE
#define F_FULLFSYNC DARWIN_F_FULLFSYNC
#define F_ALLOCATEALL DARWIN_F_ALLOCATEALL
#define F_PEOFPOSMODE DARWIN_F_PEOFPOSMODE
typedef struct darwin_fstore fstore_t;
#endif
