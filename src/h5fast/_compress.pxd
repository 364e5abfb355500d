cdef class Compressor:
    cdef Py_ssize_t work_bytes

    cdef char* compress(self, const char* data, size_t* size, char* work) noexcept nogil


cdef Compressor find_compressor(int filter_id, tuple parameters)
