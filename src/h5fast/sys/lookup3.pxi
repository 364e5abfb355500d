# The checksum of HDF5's metadata: Bob Jenkins's lookup3 hash, little-endian, with seed 0.


cdef int[6] MIX_TURNS = [4, 6, 8, 16, 19, 4]
cdef int[7] FINAL_TURNS = [14, 11, 25, 16, 4, 14, 24]


cdef inline uint32_t rotate(uint32_t word, int turns) noexcept:
    return (word << turns) | (word >> (32 - turns))


@cython.boundscheck(False)
@cython.wraparound(False)
def checksum(const unsigned char[::1] data not None):
    """The four bytes that HDF5 stores after `data`."""
    cdef Py_ssize_t size = data.shape[0], at = 0, i
    cdef uint32_t state[3]
    cdef int step
    state[0] = state[1] = state[2] = <uint32_t>0xdeadbeefU + <uint32_t>size
    while at < size:
        for i in range(min(12, size - at)):
            state[i // 4] += <uint32_t>data[at + i] << 8 * (i % 4)
        at += 12
        if at < size:
            for step in range(6):
                state[step % 3] -= state[(step + 2) % 3]
                state[step % 3] ^= rotate(state[(step + 2) % 3], MIX_TURNS[step])
                state[(step + 2) % 3] += state[(step + 1) % 3]
        else:
            for step in range(7):
                state[(step + 2) % 3] ^= state[(step + 1) % 3]
                state[(step + 2) % 3] -= rotate(state[(step + 1) % 3], FINAL_TURNS[step])
    return int(state[2]).to_bytes(4, "little")
