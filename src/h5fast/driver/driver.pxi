# The driver's C code, and its one-time look at HDF5.

cdef extern from "driver/driver.h" nogil:
    enum:
        PAGE_BYTES
        FREE_SPACE_COVER
    ctypedef enum CommitKind:
        IN_TAIL, CLOSING

    ctypedef struct Superblock:
        int64_t at
        int size
    ctypedef struct Cover:
        int64_t at, size
        char* bytes
    ctypedef struct Image:
        int fd
        int64_t size
        Cover covers[2]
    ctypedef struct Pieces:
        int64_t at, size
    ctypedef struct Trailer:
        int64_t at
        bint is_overwriting
    ctypedef struct Syncer:
        int (*call)(void*) noexcept
        void* argument
        bint has_failed
    ctypedef struct Snapshot:
        Image image
        Superblock superblock
        Trailer trailer
        bint is_interrupted
    ctypedef struct OverlayState "Overlay":
        Snapshot snapshot
        size_t references, open_views
        bint wrote_elsewhere
    ctypedef struct Writer:
        Snapshot start
        Superblock committed
        Cover no_free_space
        Syncer syncer
        int64_t end_multiple
        bint is_replacing, needs_exact, is_marked
        int error
    ctypedef struct Adopted:
        int fd
        void* handle
        char* name
        uint64_t number
        hid_t id
        Writer writer
        bint is_started, is_armed, is_plain, is_inherited, has_timer
        CommitKind next_commit
    ctypedef struct DriverFunctions:
        void* H5FDopen
        void* H5FDclose
        void* H5FDregister
        void* H5Pget_driver_info
        void* H5Pset_driver
        void* H5Ewalk2
        void* H5Epush2
        void* H5E_ERR_CLS_g
        void* H5E_IO_g
        void* H5E_WRITEERROR_g
        void* sec2_class

    uint32_t lookup3(const unsigned char*, size_t, uint32_t)
    bint has_extension(const Superblock*)
    int set_cover(Cover*, int64_t at, const void* bytes, int64_t size)
    int change_image(Image*, int64_t at, const char* bytes, int64_t size, int* spill_error)
    Pieces pieces_within(Image*, int64_t start, int64_t stop)
    bint next_piece(const Image*, Pieces*)
    int commit_image(Image*, Syncer*)
    int complete_commit(int fd, Syncer*)
    int take_snapshot(Snapshot*, int fd)
    int read_snapshot(Snapshot*, int64_t at, char* out, int64_t size)
    bint is_torn(Snapshot*)
    int sync_descriptor(void*) noexcept
    bint is_spare(const Writer*, int64_t at, int64_t size)
    int retry_writes(Writer*)
    bint should_pass(const Writer*, int64_t size, int64_t item)
    void begin_passing(Writer*, int64_t item)
    void end_passing(Writer*)

    DriverFunctions hdf5
    bint find_sec2(int version, const char* any_file, hid_t sec2_access)
    void release_overlay(OverlayState*)
    int select_view(hid_t access, OverlayState*)
    void want(const char* name, bint is_plain, bint ignores_locks)
    Adopted* adopted_at(int fd)
    int adopted_slots
    bint any_may_fail, hides_failures
    const int64_t LARGE_BYTES

PAGE = PAGE_BYTES


def checksum(const unsigned char[::1] data not None, uint32_t seed=0):
    """The four bytes that HDF5 stores after `data`."""
    return int(lookup3(&data[0] if data.shape[0] else NULL, data.shape[0], seed)).to_bytes(4, "little")


cdef int raise_errno(int error, name=None) except -1:
    if error:
        raise OSError(error, os.strerror(error), name) if name else OSError(error, os.strerror(error))
    return 0


def find_driver_interface(version=h5py.version.hdf5_version_tuple):
    """Raise unless HDF5's interface for drivers is one that we know. This changes nothing in HDF5."""
    if hdf5.sec2_class:
        return
    bind(&hdf5.H5FDopen, "H5FDopen")
    bind(&hdf5.H5FDclose, "H5FDclose")
    bind(&hdf5.H5FDregister, "H5FDregister")
    bind(&hdf5.H5Pget_driver_info, "H5Pget_driver_info")
    bind(&hdf5.H5Pset_driver, "H5Pset_driver")
    bind(&hdf5.H5Ewalk2, "H5Ewalk2")
    bind(&hdf5.H5Epush2, "H5Epush2")
    bind(&hdf5.H5E_ERR_CLS_g, "H5E_ERR_CLS_g")
    bind(&hdf5.H5E_IO_g, "H5E_IO_g")
    bind(&hdf5.H5E_WRITEERROR_g, "H5E_WRITEERROR_g")
    with phil:
        access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
        access.set_fapl_sec2()
        if not (hdf5.sec2_class or find_sec2(100 * version[0] + version[1], os.fsencode(LIBRARY), access.id)):
            raise RuntimeError(
                f"h5fast does not know the file driver interface of HDF5 {'.'.join(map(str, version))}, so it cannot "
                'make a file crash-safe; pass driver="sec2" to open a File without that, or update h5fast'
            )
        h5.H5Iinc_ref(access.id)  # the driver keeps it
        guard_teardown()


include "overlay.pxi"
include "commits.pxi"
