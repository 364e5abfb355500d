# HDF5's filter "deflate", by ISA-L for the low levels and by zlib for the rest.

from cpython.buffer cimport PyBUF_READ
from cpython.memoryview cimport PyMemoryView_FromMemory

ctypedef int (*ZlibCompress)(char*, unsigned long*, const char*, unsigned long, int) noexcept nogil

cdef ZlibCompress zlib_compress = <ZlibCompress>find_symbol(LIBRARY, "compress2")


cdef class Zlib(Stage):
    cdef int level

    def __init__(self, int level):
        self.level = level

    cdef size_t bound(self, size_t size) noexcept nogil:
        return size + size // 8 + 512

    cdef size_t run(self, const char* data, size_t size, char* out, char* work) noexcept nogil:
        cdef unsigned long room = self.bound(size)
        return 0 if zlib_compress(out, &room, data, size, self.level) else room


cdef class Isal(Zlib):
    """ISA-L through its Python function, which is all that its wheel for Windows offers.

    That function releases the GIL while it compresses, so a worker takes the GIL twice for each chunk.
    """

    cdef size_t run(self, const char* data, size_t size, char* out, char* work) noexcept nogil:
        with gil:
            try:
                return self.compress(PyMemoryView_FromMemory(<char*>data, size, PyBUF_READ), out)
            except MemoryError:
                return 0

    cdef size_t compress(self, view, char* out) except? 0:
        cdef bytes packed = isal_zlib.compress(view, self.level)
        if <size_t>len(packed) > self.bound(len(view)):
            return 0
        memcpy(out, <const char*>packed, len(packed))
        return len(packed)


cdef Stage deflate_stage(int level):
    if 1 <= level <= 4:
        return Isal(1 if level <= 2 else 2)
    return Zlib(level) if zlib_compress else None
