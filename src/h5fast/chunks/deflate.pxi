# HDF5's filter "deflate", by ISA-L for the low levels and by zlib for the rest.

from cpython.buffer cimport PyBUF_READ
from cpython.memoryview cimport PyMemoryView_FromMemory

import zlib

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
    UNTOUCHED = 0xa5

ctypedef void (*IsalInit)(IsalStream*) noexcept nogil
ctypedef int (*IsalDeflate)(IsalStream*) noexcept nogil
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
    cdef IsalInit init
    cdef IsalDeflate deflate

    def __init__(self, str library, int level):
        self.init = <IsalInit>find_symbol(library, "isal_deflate_stateless_init")
        self.deflate = <IsalDeflate>find_symbol(library, "isal_deflate_stateless")
        self.level = level
        self.work_bytes = ISAL_STREAM_BYTES + ISAL_DEF_LVL2_DEFAULT

    cdef size_t run(self, const char* data, size_t size, char* out, char* work) noexcept nogil:
        cdef IsalStream* stream = <IsalStream*>work
        self.init(stream)
        stream.next_in, stream.avail_in = data, size
        stream.next_out, stream.avail_out = out, self.bound(size)
        stream.level = self.level
        stream.level_buf, stream.level_buf_size = <uint8_t*>work + ISAL_STREAM_BYTES, ISAL_DEF_LVL2_DEFAULT
        stream.end_of_stream = 1
        stream.gzip_flag = IGZIP_ZLIB
        return 0 if self.deflate(stream) else stream.total_out

    cdef bint initialises_as_declared(self) except -1:
        """Whether `init` sets the fields that it should, where `IsalStream` has them.

        This follows no pointer, so it is safe with a struct of any layout, as compressing is not.
        """
        cdef bytearray memory = bytearray([UNTOUCHED]) * (4 * ISAL_STREAM_BYTES)
        cdef IsalStream* stream = <IsalStream*><char*>memory
        cdef IsalStream before = stream[0]
        self.init(stream)
        return (
            stream.next_in == before.next_in and stream.avail_in == before.avail_in
            and stream.next_out == before.next_out and stream.avail_out == before.avail_out
            and stream.hufftables != NULL and stream.hufftables != before.hufftables
            and not (stream.total_in or stream.total_out or stream.level or stream.level_buf_size or stream.level_buf)
            and not (stream.end_of_stream or stream.flush or stream.gzip_flag)
            and memory.endswith(bytes([UNTOUCHED]) * (3 * ISAL_STREAM_BYTES + ISAL_STREAM_BYTES // 4))
        )

    cdef bint round_trips(self) except -1:
        cdef bytes sample = bytes(range(251)) * 16
        cdef bytearray out = bytearray(self.bound(len(sample))), work = bytearray(self.work_bytes)
        cdef size_t size = self.run(sample, len(sample), out, work)
        try:
            return 0 < size < <size_t>len(sample) and zlib.decompress(out[:size]) == sample
        except zlib.error:
            return False


def isal_stages(str library):
    """ISA-L's levels 1 and 2 from `library`; none, unless its stream is laid out as `IsalStream` says."""
    cdef Isal fast = Isal(library, 1), small = Isal(library, 2)
    if fast.init and fast.deflate and fast.initialises_as_declared() and fast.round_trips() and small.round_trips():
        return fast, small
    return ()


cdef class WrappedIsal(Zlib):
    """ISA-L through its Python function, which is all that its wheel for Windows offers.

    That function releases the GIL while it compresses. Even with the waits to retake it, it is faster than zlib.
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


cdef tuple ISAL_STAGES = isal_stages(isal_zlib.__file__) or (WrappedIsal(1), WrappedIsal(2))


cdef Stage deflate_stage(int level):
    if 1 <= level <= 4:
        return ISAL_STAGES[level > 2]
    return Zlib(level) if zlib_compress else None
