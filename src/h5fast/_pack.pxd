cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t
from libc.string cimport memcpy

cdef extern from "Python.h":
    double PyFloat_AS_DOUBLE(object)

cdef extern from *:
    """
    #define ARRAY_DESCR(array) ((void*)PyArray_DESCR((PyArrayObject*)(array)))
    """
    void* ARRAY_DESCR(object array)

cdef enum Kind:
    OTHER, INTEGER, FLOAT, COMPLEX, TEXT, RECORD


@cython.final
cdef class Packer:
    cdef Kind kind
    cdef Py_ssize_t item_bytes, nbytes, count, offset
    cdef int ndim
    cdef cnp.npy_intp dims[64]
    cdef bint exact, swapped, plain, lone_double, finite, takes_bytes
    cdef int64_t low, high
    cdef double largest
    cdef int pad
    cdef object dtype
    cdef object known, known_tuple, scalar_type
    cdef tuple names
    cdef tuple members

    cdef bint pack_any(self, object value, char* out) noexcept
    cdef bint pack_array(self, cnp.ndarray array, char* out) noexcept
    cdef bint narrow(self, cnp.ndarray array, char* out) noexcept
    cdef bint pack_nested(self, object value, int axis, char* out) noexcept
    cdef bint pack_element(self, object value, char* out) noexcept
    cdef bint pack_text(self, object value, char* out) noexcept
    cdef bint pack_record(self, object value, char* out) noexcept
    cdef bint load(self, int type_num, const char* source, char* out) noexcept
    cdef bint store_integer(self, int64_t value, char* out) noexcept
    cdef bint store_float(self, double value, char* out) noexcept
    cdef bint store_complex(self, double real, double imaginary, char* out) noexcept
    cdef bint store_real(self, double value, Py_ssize_t size, char* out) noexcept
    cdef bint is_ready(self, cnp.ndarray array, int first_axis) noexcept
    cdef bint fits(self, cnp.ndarray array, int first_axis) noexcept
    cdef bint same_type(self, cnp.ndarray array) noexcept
    cdef int learn(self, object value) except -1


cdef inline bint pack(Packer packer, object value, char* out) noexcept:
    """Write `value` to `out`, or return false to leave it to the checked cast. Runs no Python code."""
    cdef double number
    if packer.lone_double and type(value) is float:
        number = PyFloat_AS_DOUBLE(value)
        memcpy(out, &number, 8)
        return True
    if (
        type(value) is cnp.ndarray and ARRAY_DESCR(value) == <void*>packer.known and packer.ndim == 1
        and cnp.PyArray_NDIM(<cnp.ndarray>value) == 1 and cnp.PyArray_DIM(<cnp.ndarray>value, 0) == packer.count
        and cnp.PyArray_IS_C_CONTIGUOUS(<cnp.ndarray>value)
    ):
        memcpy(out, cnp.PyArray_BYTES(<cnp.ndarray>value), packer.nbytes)
        return True
    return packer.pack_any(value, out)
