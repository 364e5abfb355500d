from libc.stdint cimport int64_t

from h5fast._block cimport Block


cdef class Sink:
    cdef readonly tuple slabs
    cdef tuple files
    cdef bint ahead, live, writing
    cdef readonly Py_ssize_t length, earlier, written, max_rows
    cdef public Py_ssize_t period
    cdef Py_ssize_t granted
    cdef public object admit

    cpdef Py_ssize_t measure(self) except -1
    cdef int write(self, Block block) except -1
    cdef int write_some(self, Block block, Py_ssize_t count) except -1
    cdef int64_t prepare(self, Block block, Py_ssize_t start, Py_ssize_t count) except -1
    cdef int refuse_overfill(self, Py_ssize_t held, Py_ssize_t count) except -1
