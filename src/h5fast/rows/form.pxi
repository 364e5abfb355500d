# The inline part of packing: the commonest rows go from a Python object to bytes with no function call.

# These take plain pointers, as Cython would count a reference to each object that it passes on.
cdef extern from *:
    """
    #define ARRAY_DESCR(array) ((void*)PyArray_DESCR((PyArrayObject*)(array)))
    #define IS_VECTOR_OF(value, descr, count) ( \\
        PyArray_CheckExact(value) && ARRAY_DESCR(value) == (descr) && PyArray_NDIM((PyArrayObject*)(value)) == 1 \\
        && PyArray_DIM((PyArrayObject*)(value), 0) == (count) && PyArray_IS_C_CONTIGUOUS((PyArrayObject*)(value)))
    #define ARRAY_BYTES(array) PyArray_BYTES((PyArrayObject*)(array))
    #if PY_VERSION_HEX >= 0x030C0000
    #define IS_ONE_DIGIT(number) PyUnstable_Long_IsCompact((PyLongObject*)(number))
    #define ONE_DIGIT(number) PyUnstable_Long_CompactValue((PyLongObject*)(number))
    #else
    #define IS_ONE_DIGIT(number) ((size_t)(Py_SIZE(number) + 1) < 3)
    #define ONE_DIGIT(number) (Py_SIZE(number) ? Py_SIZE(number) * ((PyLongObject*)(number))->ob_digit[0] : 0)
    #endif
    """
    void* ARRAY_DESCR(PyObject* array)
    bint IS_VECTOR_OF(PyObject* value, void* descr, Py_ssize_t count)
    char* ARRAY_BYTES(PyObject* array)
    bint IS_ONE_DIGIT(PyObject* number)
    Py_ssize_t ONE_DIGIT(PyObject* number)
    bint PyTuple_CheckExact(PyObject*)
    Py_ssize_t PyTuple_GET_SIZE(PyObject*)
    PyObject* PyTuple_GET_ITEM(PyObject*, Py_ssize_t) nogil
    bint PyFloat_CheckExact(PyObject*)
    bint PyLong_CheckExact(PyObject*)
    double PyFloat_AS_DOUBLE(PyObject*)
    long long PyLong_AsLongLongAndOverflow(PyObject*, int* overflow)

cdef enum Kind:
    OTHER, INTEGER, FLOAT, COMPLEX, TEXT, VARIABLE_TEXT, RECORD, TIME

cdef enum Native:
    NOT_NATIVE, DOUBLE, SINGLE, WHOLE

# The part of a packer that the inline functions below read.
cdef struct Form:
    Native element, lone  # `lone` is set where the row is one element
    Py_ssize_t item_bytes, nbytes
    Py_ssize_t vector  # the length of a row that has one axis, or -1
    int64_t low, high
    void* known
    Py_ssize_t fields, offset  # how many a record has, and where this one lies in its own
    const Form* first_field
    const Form* next_field
    bint is_one_record
    PyObject* packer


cdef inline bint store_whole(const Form* form, int64_t value, char* out) noexcept:
    cdef uint32_t four = <uint32_t>value
    cdef uint16_t two = <uint16_t>value
    if not form.low <= value <= form.high:
        return False
    if form.item_bytes == 4:
        memcpy(out, &four, 4)
    elif form.item_bytes == 8:
        memcpy(out, &value, 8)
    elif form.item_bytes == 2:
        memcpy(out, &two, 2)
    else:
        out[0] = <char>value
    return True


cdef inline bint pack_native(const Form* form, Native native, PyObject* value, char* out) noexcept:
    """A Python float or int into a type of its own kind."""
    cdef double number
    cdef float single
    cdef int64_t integer
    cdef int overflow
    if native == DOUBLE and PyFloat_CheckExact(value):
        number = PyFloat_AS_DOUBLE(value)
        memcpy(out, &number, 8)
        return True
    if native == SINGLE and PyFloat_CheckExact(value) and fabs(PyFloat_AS_DOUBLE(value)) <= FLT_MAX:
        single = <float>PyFloat_AS_DOUBLE(value)
        memcpy(out, &single, 4)
        return True
    if native == WHOLE and PyLong_CheckExact(value):
        if IS_ONE_DIGIT(value):
            return store_whole(form, ONE_DIGIT(value), out)
        integer = PyLong_AsLongLongAndOverflow(value, &overflow)
        return not overflow and store_whole(form, integer, out)
    return False


cdef inline bint pack_tuple(const Form* form, PyObject* value, char* out) noexcept:
    """One record, by position."""
    cdef const Form* field = form.first_field
    cdef Py_ssize_t i
    if PyTuple_GET_SIZE(value) != form.fields:
        return False
    for i in range(form.fields):
        if not pack_native(field, field.lone, PyTuple_GET_ITEM(value, i), out + field.offset):
            if not (<Packer>field.packer).pack_any(<object>PyTuple_GET_ITEM(value, i), out + field.offset):
                return False
        field = field.next_field
    return True


cdef inline bint pack(const Form* form, PyObject* value, char* out) noexcept:
    """Write `value` to `out`, or return false to leave it to the checked cast. Runs no Python code."""
    if form.lone:
        if pack_native(form, form.lone, value, out):
            return True
    elif IS_VECTOR_OF(value, form.known, form.vector):
        memcpy(out, ARRAY_BYTES(value), form.nbytes)
        return True
    elif form.is_one_record and PyTuple_CheckExact(value):
        return pack_tuple(form, value, out)
    return (<Packer>form.packer).pack_any(<object>value, out)
