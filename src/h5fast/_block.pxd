cdef class Block:
    cdef list arrays
    cdef list encoded
    cdef Py_ssize_t rows, done, position, boundary
    cdef Py_ssize_t nbytes, weight, charge
    cdef bint pooled, borrowed, ready, precompressed
    cdef int encoders, generation

    cdef Block piece(self, Py_ssize_t start, Py_ssize_t count, list row_bytes)
    cdef int own(self) except -1


cdef Block new_block(list arrays, Py_ssize_t rows)
