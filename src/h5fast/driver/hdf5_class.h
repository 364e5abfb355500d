/* HDF5's interface for file drivers, H5FD_class_t, without its headers. It has one layout up to release 1.12, and
 * another from 1.14 on. The layout is chosen by version, and then checked against the live class of sec2, HDF5's
 * default driver. A `void *file` is HDF5's H5FD_t. Its booleans have one byte or four, so only the first is read. */

typedef int64_t Id;
typedef uint64_t Address;

enum { ACCESS_WRITE = 1, ACCESS_TRUNCATE = 2, MEMORY_RAW = 3, MEMORY_KINDS = 7, FEATURE_DATA_SIEVE = 8 };
#define NO_ADDRESS UINT64_MAX

typedef struct {
    const char *name;
    Address most_address;
    int close_degree;
    void *terminate, *superblock_size, *superblock_encode, *superblock_decode;
    size_t settings_size;
    void *(*get_settings)(void *file);
    void *(*copy_settings)(const void *settings);
    int (*free_settings)(void *settings);
    size_t transfer_size;
    void *copy_transfer, *free_transfer;
    void *(*open)(const char *name, unsigned flags, Id access, Address most_address);
    int (*close)(void *file);
    int (*compare)(const void *a, const void *b);
    int (*query)(const void *file, unsigned long *features);
    void *get_type_map, *allocate, *deallocate;
    Address (*get_eoa)(const void *file, int kind); /* the end of the space that HDF5 has allocated */
    int (*set_eoa)(void *file, int kind, Address end);
    Address (*get_eof)(const void *file, int kind);
    int (*get_handle)(void *file, Id access, void **handle);
    int (*read)(void *file, int kind, Id transfer, Address at, size_t size, void *out);
    int (*write)(void *file, int kind, Id transfer, Address at, size_t size, const void *bytes);
} FirstMembers;

typedef struct {
    int (*flush)(void *file, Id transfer, unsigned char closing);
    int (*truncate)(void *file, Id transfer, unsigned char closing);
    int (*lock)(void *file, unsigned to_write);
    int (*unlock)(void *file);
} LaterMembers;

typedef union {
    struct {
        FirstMembers first;
        LaterMembers later;
        int free_lists[MEMORY_KINDS];
    } old;
    struct {
        unsigned version;
        int number;
        FirstMembers first;
        void *vector_and_selection_calls[4];
        LaterMembers later;
        void *remove, *control;
        int free_lists[MEMORY_KINDS];
    } since_114;
} DriverClass;

#define MEMBER(driver, name) (*(hdf5.is_since_114 ? &(driver)->since_114.name : &(driver)->old.name))

typedef struct { /* H5E_error2_t */
    Id library, major, minor;
    unsigned line;
    const char *function, *file, *description;
} ErrorEntry;

/* driver.pxi binds the functions. */
static struct {
    void *(*H5FDopen)(const char *name, unsigned flags, Id access, Address most_address);
    int (*H5FDclose)(void *file);
    Id (*H5FDregister)(const DriverClass *driver);
    const void *(*H5Pget_driver_info)(Id access);
    int (*H5Pset_driver)(Id access, Id driver, const void *settings);
    int (*H5Ewalk2)(Id stack, int direction, int (*visit)(unsigned, const ErrorEntry *, void *), void *argument);
    int (*H5Epush2)(Id stack, const char *file, const char *function, unsigned line, Id library, Id major, Id minor,
                    const char *format, ...);
    Id *H5E_ERR_CLS_g, *H5E_IO_g, *H5E_WRITEERROR_g;

    bool is_since_114;
    Id sec2_access;          /* an access list that selects sec2 */
    DriverClass *sec2_class; /* the one that HDF5 calls through */
    FirstMembers sec2;       /* its own functions */
    LaterMembers sec2_later;
} hdf5;

/* Fails a callback. h5py finds the errno in the message, which is worded as sec2's are. */
static int report(const char *action, int error) {
    hdf5.H5Epush2(0, "h5fast", action, 0, *hdf5.H5E_ERR_CLS_g, *hdf5.H5E_IO_g, *hdf5.H5E_WRITEERROR_g,
                  "file %s failed: errno = %d, error message = '%s'", action, error, strerror(error));
    return -1;
}

/* Older releases look up a filter's name as they write a dataset's header. If the filter is not installed they go on, and
 * leave H5Z_find's error behind. Where that is a real failure, its callers add errors of their own. */
static int note_real_error(unsigned depth, const ErrorEntry *entry, void *found) {
    *(bool *)found |= !entry->function || strcmp(entry->function, "H5Z_find");
    return (void)depth, 0;
}

/* Whether a step of the present call of HDF5 has failed. */
static bool has_step_failed(void) {
    bool found = false;
    return hdf5.H5Ewalk2(0, 0, note_real_error, &found) < 0 || found;
}

static int descriptor_of(const void *sec2_file) {
    void *handle = NULL;
    hdf5.sec2.get_handle((void *)sec2_file, 0, &handle);
    return *(int *)handle;
}

/* `version` is 100 times HDF5's major number, plus its minor. `any_file` is opened for a moment. */
static bool find_sec2(int version, const char *any_file, Id sec2_access) {
    static const int free_lists[MEMORY_KINDS] = {1, 1, 1, 3, 3, 1, 1};
    struct { Id driver; DriverClass *driver_class; } *file;
    DriverClass *found;
    if (version != 110 && version != 112 && version != 114 && version / 100 != 2) return false;
    if (!(file = hdf5.H5FDopen(any_file, 0, sec2_access, NO_ADDRESS))) return false;
    found = file->driver_class;
    hdf5.H5FDclose(file);
    hdf5.is_since_114 = version >= 114;
    /* Numbers are compared first, so that a wrong layout is never taken for a pointer. */
    if (hdf5.is_since_114 && (found->since_114.version != 1 || found->since_114.number != 0)) return false;
    if (MEMBER(found, first).most_address != INT64_MAX || strcmp(MEMBER(found, first).name, "sec2")) return false;
    if (memcmp(MEMBER(found, free_lists), free_lists, sizeof free_lists)) return false;
    hdf5.sec2_access = sec2_access, hdf5.sec2_class = found;
    hdf5.sec2 = MEMBER(found, first), hdf5.sec2_later = MEMBER(found, later);
    return true;
}
