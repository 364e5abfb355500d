# A compressor for h5py's filter "lzf". h5py's own needs a megabyte of stack, and is not exported everywhere.
#
# The stream is a sequence of two kinds of item, told apart by the top three bits of their first byte:
#
#     000nnnnn, bytes                      n + 1 bytes as they are
#     lllddddd, [llllllll,] dddddddd       l + 2 bytes from d + 1 back; where lll is 7, the second byte adds to l

cdef enum:
    LZF_LONGEST_LITERAL = 32
    LZF_LONGEST_MATCH = 2 + 7 + 255
    LZF_WINDOW = 1 << 13
    LZF_HASH_BITS = 14


cdef inline uint32_t three_bytes(const uint8_t* at) noexcept nogil:
    return at[0] | <uint32_t>at[1] << 8 | <uint32_t>at[2] << 16


cdef inline uint8_t* lzf_literals(uint8_t* out, const uint8_t* start, size_t count) noexcept nogil:
    cdef size_t run
    while count:
        run = min(count, <size_t>LZF_LONGEST_LITERAL)
        out[0] = run - 1
        memcpy(out + 1, start, run)
        out, start, count = out + 1 + run, start + run, count - run
    return out


cdef size_t lzf_encode(const uint8_t* data, size_t size, uint8_t* stream, uint32_t* seen) noexcept nogil:
    """Returns the size of the stream. `seen` is for where each hash of three bytes occurred last."""
    cdef uint8_t* out = stream
    cdef size_t at = 1, pending = 0, earlier, length, longest, back
    cdef uint32_t three, slot
    cdef int bits = LZF_HASH_BITS
    while bits > 4 and size < <size_t>1 << (bits - 1):  # a small chunk need not clear the whole table
        bits -= 1
    memset(seen, 0, sizeof(uint32_t) << bits)
    while at + 3 <= size:
        three = three_bytes(data + at)
        slot = <uint32_t>(three * 2654435761U) >> (32 - bits)
        earlier, seen[slot] = seen[slot], at
        back = at - earlier - 1
        if back >= LZF_WINDOW or three_bytes(data + earlier) != three:
            at += 1
            continue
        length, longest = 3, min(size - at, <size_t>LZF_LONGEST_MATCH)
        while length + 8 <= longest and not memcmp(data + at + length, data + earlier + length, 8):
            length += 8
        while length < longest and data[at + length] == data[earlier + length]:
            length += 1
        if at - pending <= 8 and pending + 8 <= size:  # the common case, as one move of a constant size
            out[0] = at - pending - 1
            memcpy(out + 1, data + pending, 8)
            out += at - pending + (at > pending)
        else:
            out = lzf_literals(out, data + pending, at - pending)
        out[0] = min(length - 2, <size_t>7) << 5 | back >> 8
        out[1] = length - 9
        out += 1 + (length >= 9)
        out[0] = back & 255
        out += 1
        at = pending = at + length
        if at + 2 <= size:
            seen[<uint32_t>(three_bytes(data + at - 1) * 2654435761U) >> (32 - bits)] = at - 1
    return lzf_literals(out, data + pending, size - pending) - stream


cdef class Lzf(Stage):
    def __init__(self):
        self.work_bytes = sizeof(uint32_t) << LZF_HASH_BITS

    cdef size_t bound(self, size_t size) noexcept nogil:
        return size + size // LZF_LONGEST_LITERAL + 16

    cdef size_t run(self, const char* data, size_t size, char* out, char* work) noexcept nogil:
        cdef size_t encoded = lzf_encode(<const uint8_t*>data, size, <uint8_t*>out, <uint32_t*>work)
        if encoded == size:  # see `Stage`
            return lzf_literals(<uint8_t*>out, <const uint8_t*>data, size) - <uint8_t*>out
        return encoded
