from h5fast._block cimport Block
from h5fast._crew cimport Crew
from h5fast._sink cimport Sink


cdef class Queue:
    cdef readonly Sink sink
    cdef Crew crew
    cdef list blocks, encoders
    cdef bint encodes
    cdef Py_ssize_t depth
    cdef object error

    cdef int push(self, Block block, bint wake) except -1
    cdef int retire(self, Block block) except -1
    cdef int set_error(self, object error) except -1
    cdef int encode(self, Block block) except -1
    cdef bint encode_next(self) except -1
    cdef int commit(self) except -1
    cdef int drain(self, Py_ssize_t target) except -1
