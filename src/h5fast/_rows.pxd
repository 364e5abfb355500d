cimport numpy as cnp

from h5fast._pack cimport Packer


cdef class Codec:
    cdef Packer packer
    cdef object layout, rule
    cdef str where
    cdef bint strict, takes_bytes, has_objects
    cdef Py_ssize_t row_bytes

    cdef cnp.ndarray blank(self, Py_ssize_t count)
    cdef cnp.ndarray row(self, object value)
    cdef cnp.ndarray rows(self, object values)
    cdef cnp.ndarray gather(self, object items)
    cdef int refuse_mix_up(self, object value, int axis) except -1
    cdef cnp.ndarray from_bytes(self, object raw, Py_ssize_t count)
    cdef cnp.ndarray checked(self, object value, tuple shape)


cdef Py_ssize_t variable_bytes(object rows) except -1
