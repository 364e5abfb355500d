# HDF5's filter "shuffle".

cdef extern from *:
    """
    #include <string.h>
    /* HDF5's shuffle: byte 0 of every element, then byte 1, and so on. With a constant width and
       count the compiler turns the inner loops into vector code. Returns how many elements it did. */
    #define DEFINE_SHUFFLE(width) \\
        static size_t shuffle##width(const char* CYTHON_RESTRICT in, char* CYTHON_RESTRICT out, size_t n) { \\
            char planes[width][256]; \\
            size_t done = 0; \\
            for (; done + 256 <= n; done += 256) { \\
                for (int i = 0; i < 256; i++) \\
                    for (int b = 0; b < width; b++) planes[b][i] = in[(done + i) * width + b]; \\
                for (int b = 0; b < width; b++) memcpy(out + b * n + done, planes[b], 256); \\
            } \\
            return done; \\
        }
    DEFINE_SHUFFLE(2)
    DEFINE_SHUFFLE(4)
    DEFINE_SHUFFLE(8)
    """
    size_t shuffle2(const char*, char*, size_t) nogil
    size_t shuffle4(const char*, char*, size_t) nogil
    size_t shuffle8(const char*, char*, size_t) nogil


cdef void shuffle(const char* data, char* out, size_t count, size_t width) noexcept nogil:
    cdef size_t i, byte, done = 0
    if width == 2:
        done = shuffle2(data, out, count)
    elif width == 4:
        done = shuffle4(data, out, count)
    elif width == 8:
        done = shuffle8(data, out, count)
    for byte in range(width):
        for i in range(done, count):
            out[byte * count + i] = data[i * width + byte]


cdef class Shuffle(Stage):
    cdef size_t width

    def __init__(self, size_t width):
        self.width = width

    cdef size_t run(self, const char* data, size_t size, char* out, char* work) noexcept nogil:
        cdef size_t whole = size - size % self.width if self.width > 1 else 0
        shuffle(data, out, whole // self.width, self.width if whole else 0)
        memcpy(out + whole, data + whole, size - whole)  # bytes past the last element stay in place
        return size
