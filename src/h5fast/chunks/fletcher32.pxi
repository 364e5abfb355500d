# HDF5's filter "fletcher32", which appends a checksum.

cdef enum:
    FLETCHER_RUN = 1 << 20  # the second sum of this many words still fits 64 bits


cdef inline uint64_t fold(uint64_t total) noexcept nogil:
    """`total` modulo 65535, as HDF5's end-around carry leaves it: 0 only for 0, and otherwise from 1 to 65535."""
    return (total - 1) % 65535 + 1 if total else 0


cdef uint32_t fletcher32(const uint8_t* data, size_t size) noexcept nogil:
    """Of big-endian words of 16 bits, with a zero after an odd last byte."""
    cdef uint64_t first = 0, second = 0
    cdef size_t word = 0, stop, words = size // 2
    while word < words:
        stop = min(words, word + FLETCHER_RUN)
        while word < stop:
            first += data[2 * word] << 8 | data[2 * word + 1]
            second += first
            word += 1
        first, second = fold(first), fold(second)
    if size % 2:
        first += data[size - 1] << 8
        second += first
    return fold(second) << 16 | fold(first)


cdef class Fletcher32(Stage):
    cdef size_t bound(self, size_t size) noexcept nogil:
        return size + 4

    cdef size_t run(self, const char* data, size_t size, char* out, char* work) noexcept nogil:
        cdef uint32_t total = fletcher32(<const uint8_t*>data, size)
        cdef size_t byte
        memcpy(out, data, size)
        for byte in range(4):
            out[size + byte] = <char>(total >> 8 * byte)
        return size + 4
