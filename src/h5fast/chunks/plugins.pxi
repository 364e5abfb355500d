# The compressors in hdf5plugin's libraries.

cdef enum:
    MOST_PARAMETERS = 16
    BLOSC_ID = 32001
    BLOSC_MAX_OVERHEAD = 16

ctypedef const H5Z_class2_t* (*PluginInfo)() noexcept nogil
ctypedef int (*BloscCompress)(
    int, int, size_t, size_t, const void*, void*, size_t, const char*, size_t, int) noexcept nogil
ctypedef int (*BloscCodecName)(int, const char**) noexcept nogil

# hdf5plugin's builds of these keep no state between calls, use malloc and free, and call HDF5 only
# to report bad parameters or a failed malloc.
STATELESS_PLUGINS = {32004: "lz4", 32008: "bshuf", 32015: "zstd"}


cdef void* plugin_symbol(str plugin, str name) except? NULL:
    """`name` in the library from which hdf5plugin has registered `plugin`, if it has."""
    if "hdf5plugin" not in sys.modules:
        return NULL
    library = sys.modules["hdf5plugin"].get_config().registered_filters.get(plugin, "unknown")
    return NULL if library == "unknown" else find_symbol(library, name)


cdef class Plugin(Stage):
    """Calls a plugin's filter function as HDF5 would."""

    cdef H5Z_func_t function
    cdef unsigned parameters[MOST_PARAMETERS]  # bitshuffle reads its sixth however few there are
    cdef size_t count

    cdef char* apply(self, const char* data, size_t* size, char* work) noexcept nogil:
        cdef size_t room = size[0]
        cdef void* memory = malloc(room)  # a filter frees its input
        if not memory:
            return NULL
        memcpy(memory, data, room)
        size[0] = self.function(0, self.count, self.parameters, room, &room, &memory)
        if not 0 < size[0] <= room:  # zstd may hand back an error code as the size
            free(memory)
            return NULL
        return shrink(<char*>memory, size[0])


cdef Stage plugin_stage(int filter_id, tuple parameters):
    cdef Plugin plugin = Plugin()
    cdef PluginInfo info = <PluginInfo>plugin_symbol(STATELESS_PLUGINS[filter_id], "H5PLget_plugin_info")
    if not info or len(parameters) > MOST_PARAMETERS:
        return None
    if STATELESS_PLUGINS[filter_id] == "bshuf" and len(parameters) < 3:  # made where the plugin was not loaded
        return None
    plugin.function, plugin.count = info().filter, len(parameters)
    for i, value in enumerate(parameters):
        plugin.parameters[i] = value
    return plugin


cdef class Blosc(Stage):
    """Blosc's filter function takes a global lock, so this calls the library's reentrant compressor."""

    cdef BloscCompress compress
    cdef const char* codec
    cdef int level, shuffle
    cdef size_t item_bytes

    cdef size_t bound(self, size_t size) noexcept nogil:
        return size + BLOSC_MAX_OVERHEAD  # with this much room, it stores what will not compress as it is

    cdef size_t run(self, const char* data, size_t size, char* out, char* work) noexcept nogil:
        cdef size_t encoded = self.run_at(self.level, data, size, out)
        return self.run_at(0, data, size, out) if encoded == size else encoded  # see `Stage`

    cdef size_t run_at(self, int level, const char* data, size_t size, char* out) noexcept nogil:
        return max(0, self.compress(
            level, self.shuffle, self.item_bytes, size, data, out, self.bound(size), self.codec, 0, 1
        ))


cdef Stage blosc_stage(tuple parameters):
    cdef Blosc blosc = Blosc()
    cdef BloscCodecName codec_name = <BloscCodecName>plugin_symbol("blosc", "blosc_compcode_to_compname")
    blosc.compress = <BloscCompress>plugin_symbol("blosc", "blosc_compress_ctx")
    if not blosc.compress or not codec_name or len(parameters) < 4:
        return None
    level, shuffle, codec = parameters[4:7] + (5, 1, 0)[len(parameters) - 4:]  # the filter's defaults
    if not (0 < parameters[2] < 256 and level <= 9 and shuffle <= 2 and codec < 256):
        return None
    if codec_name(codec, &blosc.codec) < 0:
        return None
    blosc.item_bytes, blosc.level, blosc.shuffle = parameters[2], level, shuffle
    return blosc
