from libc.stdint cimport int64_t


cdef class Space:
    cdef int fd
    cdef object name
    cdef bint primes
    cdef int64_t first_end, last_end, reserved, primed
    cdef int64_t asked  # a claim that fails may still take part of its range
    cdef int64_t owed
    cdef object __weakref__

    cpdef int reserve(self, int64_t end, int64_t more, bint ahead=*) except -1
    cdef void prime(self, int64_t end, int64_t more) noexcept nogil
    cpdef int release(self, int64_t end, int64_t keep=*) except -1
