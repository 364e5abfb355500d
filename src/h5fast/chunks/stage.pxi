# Filters that run without the GIL and without HDF5.
#
# Where a library offers C functions on every system, they call those: a Python wrapper retakes the GIL for each
# chunk, and a worker waits up to 5 ms for a busy caller each time.
#
# None is ever skipped for a chunk that will not compress, as HDF5 would skip it: such a chunk needs a
# filter mask, and HDF5 can damage a chunk that has one when part of it is assigned later.


cdef inline char* shrink(char* memory, size_t size) noexcept nogil:
    cdef char* smaller = <char*>realloc(memory, size)
    return smaller if smaller else memory


cdef class Stage:
    """One filter of a pipeline. Its methods may use the `work_bytes` at `work` as they like.

    If HDF5 skips the filter where it gains nothing, the output must never be exactly as long as the input. A later
    write of noise to that chunk would keep its size, and HDF5 would then not record that it skipped the filter.
    """

    cdef Py_ssize_t work_bytes

    cdef size_t bound(self, size_t size) noexcept nogil:
        """The most that `size` bytes can become."""
        return size

    cdef size_t run(self, const char* data, size_t size, char* out, char* work) noexcept nogil:
        """Filter `data` into `out`. Returns the new size, or 0 on failure."""
        return 0

    cdef char* apply(self, const char* data, size_t* size, char* work) noexcept nogil:
        """Filter `data` into memory from malloc, and set `size`. Returns NULL on failure."""
        cdef char* out = <char*>malloc(self.bound(size[0]))
        size[0] = self.run(data, size[0], out, work) if out else 0
        if not size[0]:
            free(out)
            return NULL
        return shrink(out, size[0])
