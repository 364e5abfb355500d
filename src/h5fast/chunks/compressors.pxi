# Compressors that run without the GIL and without HDF5.
#
# They call C functions, not the Python wrappers of those: a wrapper retakes the GIL several times a
# chunk, and a worker waits up to 5 ms for a busy caller each time.

# The public head of `struct isal_zstream` (igzip_lib.h). About 82 KB of private state follow it.
ctypedef struct IsalStream:
    const char* next_in
    uint32_t avail_in
    uint32_t total_in
    char* next_out
    uint32_t avail_out
    uint32_t total_out
    void* hufftables
    uint32_t level
    uint32_t level_buf_size
    uint8_t* level_buf
    uint16_t end_of_stream
    uint16_t flush
    uint16_t gzip_flag

cdef enum:
    ISAL_STREAM_BYTES = 256 << 10
    ISAL_DEF_LVL2_DEFAULT = 331776
    IGZIP_ZLIB = 3
    MOST_PARAMETERS = 16

ctypedef void (*IsalInit)(IsalStream*) noexcept nogil
ctypedef int (*IsalDeflate)(IsalStream*) noexcept nogil
ctypedef int (*ZlibCompress)(char*, unsigned long*, const char*, unsigned long, int) noexcept nogil
ctypedef const H5Z_class2_t* (*PluginInfo)() noexcept nogil

cdef IsalInit isal_init = <IsalInit>find_symbol(isal_zlib.__file__, "isal_deflate_stateless_init")
cdef IsalDeflate isal_deflate = <IsalDeflate>find_symbol(isal_zlib.__file__, "isal_deflate_stateless")
cdef ZlibCompress zlib_compress = <ZlibCompress>find_symbol(h5py.defs.__file__, "compress2")

# hdf5plugin's builds of these keep no state between calls, use malloc and free, and call HDF5 only
# to report bad parameters or a failed malloc.
PLUGINS = {32004: "lz4", 32008: "bshuf", 32015: "zstd"}


cdef inline size_t deflate_bound(size_t size) noexcept nogil:
    return size + size // 8 + 512


cdef inline char* shrink(char* memory, size_t size) noexcept nogil:
    cdef char* smaller = <char*>realloc(memory, size)
    return smaller if smaller else memory


cdef class Compressor:
    """Copies its input: the end of a pipeline that only shuffles."""

    cdef Py_ssize_t work_bytes

    cdef char* compress(self, const char* data, size_t* size, char* work) noexcept nogil:
        """Return memory from malloc and set `size`, or return NULL. `work` has `work_bytes`."""
        cdef char* out = <char*>malloc(size[0])
        if out:
            memcpy(out, data, size[0])
        return out


cdef class Isal(Compressor):
    cdef int level

    def __init__(self, int gzip_level):
        self.level = 1 if gzip_level <= 2 else 2
        self.work_bytes = ISAL_STREAM_BYTES + ISAL_DEF_LVL2_DEFAULT

    cdef char* compress(self, const char* data, size_t* size, char* work) noexcept nogil:
        cdef IsalStream* stream = <IsalStream*>work
        cdef char* out = <char*>malloc(deflate_bound(size[0]))
        if not out:
            return NULL
        isal_init(stream)
        stream.next_in, stream.avail_in = data, size[0]
        stream.next_out, stream.avail_out = out, deflate_bound(size[0])
        stream.level = self.level
        stream.level_buf, stream.level_buf_size = <uint8_t*>work + ISAL_STREAM_BYTES, ISAL_DEF_LVL2_DEFAULT
        stream.end_of_stream = 1
        stream.gzip_flag = IGZIP_ZLIB
        if isal_deflate(stream):
            free(out)
            return NULL
        size[0] = stream.total_out
        return shrink(out, size[0])


cdef class Zlib(Compressor):
    cdef int level

    def __init__(self, int level):
        self.level = level

    cdef char* compress(self, const char* data, size_t* size, char* work) noexcept nogil:
        cdef unsigned long room = deflate_bound(size[0])
        cdef char* out = <char*>malloc(room)
        if not out or zlib_compress(out, &room, data, size[0], self.level):
            free(out)
            return NULL
        size[0] = room
        return shrink(out, room)


cdef class Plugin(Compressor):
    cdef H5Z_func_t function
    cdef unsigned parameters[MOST_PARAMETERS]  # bitshuffle reads its sixth however few there are
    cdef size_t count

    cdef char* compress(self, const char* data, size_t* size, char* work) noexcept nogil:
        cdef size_t room = size[0]
        cdef void* memory = Compressor.compress(self, data, size, work)  # a filter frees its input
        if not memory:
            return NULL
        size[0] = self.function(0, self.count, self.parameters, room, &room, &memory)
        if not 0 < size[0] <= room:  # zstd may hand back an error code as the size
            free(memory)
            return NULL
        return shrink(<char*>memory, size[0])


cdef Compressor find_compressor(int filter_id, tuple parameters):
    """The compressor for one filter, or None if only HDF5 can run it."""
    cdef PluginInfo info
    cdef Plugin plugin
    if filter_id == h5z.FILTER_DEFLATE and len(parameters) == 1 and parameters[0] <= 9:
        if 1 <= parameters[0] <= 4 and isal_init and isal_deflate:
            return Isal(parameters[0])
        return Zlib(parameters[0]) if zlib_compress else None
    if filter_id not in PLUGINS or "hdf5plugin" not in sys.modules or len(parameters) > MOST_PARAMETERS:
        return None
    if PLUGINS[filter_id] == "bshuf" and len(parameters) < 3:  # made where the plugin was not loaded
        return None
    library = sys.modules["hdf5plugin"].get_config().registered_filters.get(PLUGINS[filter_id], "unknown")
    info = NULL if library == "unknown" else <PluginInfo>find_symbol(library, "H5PLget_plugin_info")
    if not info:
        return None
    plugin = Plugin()
    plugin.function = info().filter
    plugin.count = len(parameters)
    for i, value in enumerate(parameters):
        plugin.parameters[i] = value
    return plugin
