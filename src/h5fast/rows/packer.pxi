# The fast way from a Python object to row bytes, for the forms that rows commonly take.
#
# A packer declines whatever it is not sure of. It never raises, calls Python code, allocates or lets
# go of the GIL, so it can write straight into a buffer that threads share.

include "times.pxi"

cdef extern from "Python.h":
    bint PyUnicode_IS_COMPACT(object)
    bint PyUnicode_IS_COMPACT_ASCII(object)
    unsigned PyUnicode_READ_CHAR(object, Py_ssize_t)
    void* PyUnicode_DATA(object)
    Py_ssize_t PyUnicode_GET_LENGTH(object)
    int PyUnicode_Compare(object, object)

cdef extern from "numpy/arrayscalars.h":
    ctypedef struct PyLongLongScalarObject:
        long long obval
    ctypedef struct PyVoidScalarObject:
        char* obval
        void* descr

cdef extern from *:
    """
    #if PY_VERSION_HEX < 0x030B0000
    #define pack_half(value, out) _PyFloat_Pack2(value, (unsigned char*)(out), PY_LITTLE_ENDIAN)
    #else
    #define pack_half(value, out) PyFloat_Pack2(value, out, PY_LITTLE_ENDIAN)
    #endif
    """
    int pack_half(double value, char* out)

cdef extern from *:
    """
    /* numpy's default types into narrower ones, in loops that vectorise. The floats fail on any
       value that does not come out finite, and leave it to the slower way. */
    static int narrow_doubles(const char* restrict in, char* restrict out, Py_ssize_t n) {
        uint32_t special = 0;
        for (Py_ssize_t i = 0; i < n; i++) {
            double value; uint32_t bits;
            memcpy(&value, in + 8 * i, 8);
            float single = (float)value;
            memcpy(&bits, &single, 4);
            memcpy(out + 4 * i, &bits, 4);
            special |= (bits & 0x7f800000) == 0x7f800000;
        }
        return !special;
    }
    #define NARROW(type) \\
        for (Py_ssize_t i = 0; i < n; i++) { \\
            uint64_t value; \\
            memcpy(&value, in + 8 * i, 8); \\
            type small = (type)value; \\
            memcpy(out + sizeof small * i, &small, sizeof small); \\
            outside |= value - (uint64_t)low; \\
        }
    static int narrow_longs(const char* restrict in, char* restrict out, Py_ssize_t n, int size, int64_t low) {
        uint64_t outside = 0;
        if (size == 1) NARROW(uint8_t) else if (size == 2) NARROW(uint16_t) else NARROW(uint32_t)
        return !(outside >> 8 * size);
    }
    """
    bint narrow_doubles(const char* source, char* out, Py_ssize_t count)
    bint narrow_longs(const char* source, char* out, Py_ssize_t count, int size, int64_t low)

cdef enum:
    MOST_CONVERTED = 1024  # past this many elements, numpy's vector loops convert faster
    SCALAR_TYPES = 11
    STRING_HEAD = 56  # about what Python takes for a string, besides its text

cdef int NULL_PADDED = h5t.STR_NULLPAD
cdef int SPACE_PADDED = h5t.STR_SPACEPAD
cdef object VOID = np.void

cdef void* scalar_types[SCALAR_TYPES]
cdef int scalar_numbers[SCALAR_TYPES]
for _i, _code in enumerate("dflihHBIL?b"):
    _type = np.dtype(_code).type
    scalar_types[_i] = <void*>_type
    scalar_numbers[_i] = np.dtype(_code).num

ctypedef union Number:
    int8_t i1
    int16_t i2
    int32_t i4
    int64_t i8
    uint8_t u1
    uint16_t u2
    uint32_t u4
    uint64_t u8
    float f4
    double f8


cdef inline void reverse(char* data, Py_ssize_t size) noexcept:
    cdef Py_ssize_t i
    for i in range(size // 2):
        data[i], data[size - 1 - i] = data[size - 1 - i], data[i]


cdef inline Py_ssize_t text_bytes(object text) noexcept:
    """An upper bound on the string's size, both in memory and as UTF-8."""
    if type(text) is bytes:
        return PyBytes_GET_SIZE(text)
    return PyUnicode_GET_LENGTH(text) * (1 if PyUnicode_IS_COMPACT_ASCII(text) else 4)


@cython.final
@cython.boundscheck(False)
@cython.wraparound(False)
cdef class Packer:
    """Packs the values of one rule."""

    cdef Form form
    cdef Kind kind
    cdef Py_ssize_t count
    cdef int ndim
    cdef cnp.npy_intp dims[64]
    cdef bint swapped, plain, finite, takes_bytes, utf8
    cdef double largest
    cdef int pad
    cdef object dtype
    cdef object known, known_tuple, scalar_type
    cdef tuple names
    cdef tuple members
    cdef bytes missing  # the element to store for None
    cdef TimeUnit unit

    def __init__(self, rule):
        cdef Packer member
        shape = [n for n in rule.shape if n != 1]
        self.ndim = len(shape)
        self.form.packer = <PyObject*>self
        self.form.vector = shape[0] if self.ndim == 1 else -1
        for axis in range(self.ndim):
            self.dims[axis] = shape[axis]
        self.dtype = rule.given_dtype
        self.missing = rule.missing
        self.count = math.prod(shape)
        self.form.item_bytes = rule.dtype.itemsize
        self.form.nbytes = self.count * self.form.item_bytes
        self.swapped = not rule.dtype.isnative
        self.plain = not rule.narrowed and not rule.dtype.hasobject
        if self.plain and not self.swapped and rule.dtype.kind in "fc" and rule.dtype.alignment <= 8:
            self.scalar_type = rule.dtype.type
        self.kind = OTHER
        if self.dtype.kind in "mM":
            if self.plain and not self.swapped:
                self.kind, self.unit = TIME, time_unit(self.dtype)
        elif rule.kind in ("int", "bool"):
            self.kind = INTEGER
            self.form.low, self.form.high = rule.low, min(rule.high, INT64_MAX)
        elif rule.kind == "float" and 2 <= self.form.item_bytes <= 8:
            self.kind = FLOAT
            self.largest, self.finite = rule.high, rule.finite
        elif rule.kind == "complex" and self.form.item_bytes in (8, 16):
            self.kind = COMPLEX
            self.largest = rule.high
        elif rule.kind == "text":
            self.kind = TEXT
            self.pad = rule.pad
        elif rule.kind == "vtext":
            self.kind = VARIABLE_TEXT
            self.utf8 = rule.encoding == "utf-8"
        elif rule.kind == "record":
            self.kind = RECORD
            self.names = tuple([sys.intern(str(name)) for name in rule.fields])
            self.members = tuple([Packer(field) for field in rule.fields.values()])
            self.form.fields, self.form.is_one_record = len(self.members), not self.ndim
            for name, member in zip(self.names[::-1], self.members[::-1]):
                member.form.offset = rule.dtype.fields[name][1]
                member.form.next_field, self.form.first_field = self.form.first_field, &member.form
        if self.kind == INTEGER and not self.swapped:
            self.form.element = WHOLE
        elif self.kind == FLOAT and self.plain and not self.swapped:
            self.form.element = {8: DOUBLE, 4: SINGLE}.get(self.form.item_bytes, NOT_NATIVE)
        self.form.lone = NOT_NATIVE if self.ndim else self.form.element

    cdef int learn(self, object value) except -1:
        """Remember a dtype or a named tuple that matches, to know it by identity from now on."""
        if self.kind == RECORD and isinstance(value, tuple):
            if getattr(type(value), "_fields", None) == self.names:
                self.known_tuple = type(value)
        if self.plain and (type(value) is cnp.ndarray or type(value) is VOID):
            if value.dtype is not self.known and value.dtype == self.dtype:
                dtype = value.dtype
                self.form.known = <void*>dtype
                self.known = dtype
        return 0

    cdef bint same_type(self, cnp.ndarray array) noexcept:
        if ARRAY_DESCR(<PyObject*>array) == self.form.known:
            return True
        return (
            self.plain and cnp.PyArray_ISNUMBER(array) and (not cnp.PyArray_ISNOTSWAPPED(array)) == self.swapped
            and cnp.PyArray_TYPE(array) == (<cnp.dtype>self.dtype).type_num
        )

    cdef bint is_ready(self, cnp.ndarray array, int first_axis) noexcept:
        """Whether the memory of `array` is row bytes already: one row, or with `first_axis` 1, rows."""
        return self.same_type(array) and cnp.PyArray_IS_C_CONTIGUOUS(array) and self.fits(array, first_axis)

    cdef bint fits(self, cnp.ndarray array, int first_axis) noexcept:
        cdef cnp.npy_intp* dims = cnp.PyArray_DIMS(array)
        cdef int axis, matched = 0
        for axis in range(first_axis, cnp.PyArray_NDIM(array)):
            if matched < self.ndim and dims[axis] == self.dims[matched]:
                matched += 1
            elif dims[axis] != 1:
                return False
        return matched == self.ndim

    cdef bint pack(self, object value, char* out) noexcept:
        return pack(&self.form, <PyObject*>value, out)

    cdef bint pack_any(self, object value, char* out) noexcept:
        if type(value) is cnp.ndarray:
            return self.fits(<cnp.ndarray>value, 0) and self.pack_array(<cnp.ndarray>value, self.count, out)
        if self.takes_bytes and type(value) is bytes:
            if PyBytes_GET_SIZE(value) != self.form.nbytes:
                return False
            memcpy(out, PyBytes_AS_STRING(value), self.form.nbytes)
            return True
        if value is None:
            return self.pack_missing(self.count, out)
        if self.ndim:
            return self.pack_nested(value, 0, out)
        return self.pack_element(value, out)

    cdef Py_ssize_t pack_rows(self, object rows, char* out, Py_ssize_t room) noexcept:
        """Write an array, list or tuple of at most `room` rows. Returns how many there are, or -1 to decline."""
        cdef Py_ssize_t i, count
        cdef PyObject** items
        if type(rows) is cnp.ndarray:
            if not cnp.PyArray_NDIM(rows) or not self.fits(<cnp.ndarray>rows, 1):
                return -1
            count = cnp.PyArray_DIM(rows, 0)
            return count if count <= room and self.pack_array(<cnp.ndarray>rows, count * self.count, out) else -1
        if not (type(rows) is list or type(rows) is tuple) or PySequence_Fast_GET_SIZE(rows) > room:
            return -1
        count, items = PySequence_Fast_GET_SIZE(rows), PySequence_Fast_ITEMS(rows)
        for i in range(count):
            if not pack(&self.form, items[i], out + i * self.form.nbytes):
                return -1
        return count

    cdef bint pack_missing(self, Py_ssize_t count, char* out) noexcept:
        cdef Py_ssize_t i
        if self.missing is None:
            return False
        for i in range(count):
            memcpy(out + i * self.form.item_bytes, PyBytes_AS_STRING(self.missing), self.form.item_bytes)
        return True

    cdef bint pack_array(self, cnp.ndarray array, Py_ssize_t count, char* out) noexcept:
        """Write all `count` elements of `array`."""
        cdef const char* source = cnp.PyArray_BYTES(array)
        cdef Py_ssize_t i, stride
        cdef bint same = self.same_type(array)
        if cnp.PyArray_IS_C_CONTIGUOUS(array):
            if same:
                memcpy(out, source, count * self.form.item_bytes)
                return True
            if self.narrow(array, count, out):
                return True
            stride = cnp.PyArray_ITEMSIZE(array)
        elif cnp.PyArray_NDIM(array) == 1:
            stride = cnp.PyArray_STRIDE(array, 0)
        else:
            return False
        if count > MOST_CONVERTED or not (same or cnp.PyArray_ISNOTSWAPPED(array)):
            return False
        for i in range(count):
            if same:
                memcpy(out + i * self.form.item_bytes, source + i * stride, self.form.item_bytes)
            elif not self.load(cnp.PyArray_TYPE(array), source + i * stride, out + i * self.form.item_bytes):
                return False
        return True

    cdef bint narrow(self, cnp.ndarray array, Py_ssize_t count, char* out) noexcept:
        cdef int type_num = cnp.PyArray_TYPE(array), size = <int>self.form.item_bytes
        if not self.plain or self.swapped or not cnp.PyArray_ISNOTSWAPPED(array):
            return False
        if type_num == cnp.NPY_FLOAT64 and self.kind == FLOAT and size == 4:
            return narrow_doubles(cnp.PyArray_BYTES(array), out, count)
        if type_num == cnp.NPY_INT64 and self.kind == INTEGER and size < 8 and self.form.high > 1:  # not bool
            return narrow_longs(cnp.PyArray_BYTES(array), out, count, size, self.form.low)
        return False

    cdef bint pack_nested(self, object value, int axis, char* out) noexcept:
        cdef Py_ssize_t i, step = self.form.item_bytes
        cdef PyObject** items
        if not (type(value) is list or type(value) is tuple) or self.kind == RECORD and type(value) is tuple:
            return False
        if PySequence_Fast_GET_SIZE(value) != self.dims[axis]:
            return False
        items = PySequence_Fast_ITEMS(value)
        if axis + 1 == self.ndim:
            for i in range(self.dims[axis]):
                if not pack_native(&self.form, self.form.element, items[i], out + i * step):
                    if not self.pack_element(<object>items[i], out + i * step):
                        return False
            return True
        for i in range(axis + 1, self.ndim):
            step *= self.dims[i]
        for i in range(self.dims[axis]):
            if not self.pack_nested(<object>items[i], axis + 1, out + i * step):
                return False
        return True

    cdef inline bint pack_element(self, object value, char* out) noexcept:
        cdef int i, overflow = 0
        cdef int64_t integer
        if value is None:
            return self.pack_missing(1, out)
        if self.kind == RECORD:
            return self.pack_record(value, out)
        if self.kind == TIME:
            return pack_time(&self.unit, value, out)
        if self.kind == TEXT:
            return self.pack_text(value, out)
        if self.kind == VARIABLE_TEXT:
            return self.hold_text(value, out)
        if type(value) is int or type(value) is bool:
            integer = PyLong_AsLongLongAndOverflow(<PyObject*>value, &overflow)
            return not overflow and self.store_integer(integer, out)
        if type(value) is float:
            return self.store_float(PyFloat_AS_DOUBLE(<PyObject*>value), out)
        if <void*>Py_TYPE(value) == <void*>self.scalar_type:
            memcpy(out, &(<PyLongLongScalarObject*><void*>value).obval, self.form.item_bytes)
            return True
        if type(value) is complex and self.kind == COMPLEX:
            return self.store_complex(PyComplex_RealAsDouble(value), PyComplex_ImagAsDouble(value), out)
        for i in range(SCALAR_TYPES):
            if <void*>Py_TYPE(value) == scalar_types[i]:  # each keeps its value at the same offset
                return self.load(scalar_numbers[i], <char*>&(<PyLongLongScalarObject*><void*>value).obval, out)
        return False

    cdef bint pack_text(self, object value, char* out) noexcept:
        cdef const char* text
        cdef Py_ssize_t size
        if type(value) is bytes:
            text, size = PyBytes_AS_STRING(value), PyBytes_GET_SIZE(value)
        elif type(value) is str and PyUnicode_IS_COMPACT_ASCII(value):
            text, size = <const char*>PyUnicode_DATA(value), PyUnicode_GET_LENGTH(value)
        else:
            return False
        if size > self.form.item_bytes or (self.pad != NULL_PADDED and memchr(text, 0, size)):
            return False
        if self.pad == SPACE_PADDED and size and text[size - 1] == b" ":
            return False
        memcpy(out, text, size)
        memset(out + size, 0, self.form.item_bytes - size)
        return True

    cdef bint hold_text(self, object value, char* out) noexcept:
        """Refer to a string that h5py is sure to encode whole. `out` refers to 0, or to a declined row's string."""
        cdef PyObject* old
        cdef PyObject* new = <PyObject*>value
        cdef Py_ssize_t i
        cdef unsigned point
        if type(value) is bytes:
            if memchr(PyBytes_AS_STRING(value), 0, PyBytes_GET_SIZE(value)):
                return False
        elif type(value) is str and PyUnicode_IS_COMPACT_ASCII(value):
            if memchr(PyUnicode_DATA(value), 0, PyUnicode_GET_LENGTH(value)):
                return False
        elif type(value) is str and PyUnicode_IS_COMPACT(value) and self.utf8:
            for i in range(PyUnicode_GET_LENGTH(value)):
                point = PyUnicode_READ_CHAR(value, i)
                if not point or 0xd800 <= point <= 0xdfff:
                    return False
        else:
            return False
        memcpy(&old, out, sizeof(old))
        memcpy(out, &new, sizeof(new))
        Py_INCREF(value)
        Py_XDECREF(old)
        return True

    cdef Py_ssize_t weigh(self, const char* row) noexcept:
        """The memory of the strings that a row refers to, once `pack` has written it."""
        cdef Py_ssize_t _, field, weight = 0
        cdef PyObject* text
        cdef Packer member
        for _ in range(self.count if self.kind in (VARIABLE_TEXT, RECORD) else 0):
            if self.kind == RECORD:
                for field in range(len(self.members)):
                    member = <Packer>self.members[field]
                    weight += member.weigh(row + member.form.offset)
            else:
                memcpy(&text, row, sizeof(text))
                weight += STRING_HEAD + text_bytes(<object>text)
            row += self.form.item_bytes
        return weight

    cdef bint pack_record(self, object value, char* out) noexcept:
        cdef Py_ssize_t i, position = 0
        cdef PyObject* key
        cdef PyObject* item
        cdef const Form* field = self.form.first_field
        if type(value) is tuple or <void*>Py_TYPE(value) == <void*>self.known_tuple:
            return pack_tuple(&self.form, <PyObject*>value, out)
        if type(value) is VOID:
            if (<PyVoidScalarObject*><void*>value).descr != self.form.known:
                return False
            memcpy(out, (<PyVoidScalarObject*><void*>value).obval, self.form.item_bytes)
            return True
        if type(value) is not dict or len(<dict>value) != self.form.fields:
            return False
        for i in range(self.form.fields):
            PyDict_Next(value, &position, &key, &item)
            if key != PyTuple_GET_ITEM(<PyObject*>self.names, i):
                if type(<object>key) is not str or PyUnicode_Compare(<object>key, self.names[i]):
                    return False
            if not pack(field, item, out + field.offset):
                return False
            field = field.next_field
        return True

    cdef bint load(self, int type_num, const char* source, char* out) noexcept:
        """Convert one native number, which need not be aligned."""
        cdef Number number
        if type_num == cnp.NPY_FLOAT64:
            memcpy(&number, source, 8)
            return self.store_float(number.f8, out)
        if type_num == cnp.NPY_FLOAT32:
            memcpy(&number, source, 4)
            return self.store_float(number.f4, out)
        if type_num == cnp.NPY_INT64 or type_num == cnp.NPY_UINT64:
            memcpy(&number, source, 8)
            return (type_num == cnp.NPY_INT64 or number.i8 >= 0) and self.store_integer(number.i8, out)
        if type_num == cnp.NPY_INT32 or type_num == cnp.NPY_UINT32:
            memcpy(&number, source, 4)
            return self.store_integer(number.i4 if type_num == cnp.NPY_INT32 else <int64_t>number.u4, out)
        if type_num == cnp.NPY_INT16 or type_num == cnp.NPY_UINT16:
            memcpy(&number, source, 2)
            return self.store_integer(number.i2 if type_num == cnp.NPY_INT16 else <int64_t>number.u2, out)
        if type_num == cnp.NPY_INT8 or type_num == cnp.NPY_UINT8:
            memcpy(&number, source, 1)
            return self.store_integer(number.i1 if type_num == cnp.NPY_INT8 else <int64_t>number.u1, out)
        return type_num == cnp.NPY_BOOL and self.store_integer(source[0] != 0, out)

    cdef inline bint store_integer(self, int64_t value, char* out) noexcept:
        if self.kind != INTEGER:
            # A double holds these exactly, so a 4-byte float is rounded only once.
            return -(<int64_t>1 << 53) <= value <= (<int64_t>1 << 53) and self.store_float(<double>value, out)
        if not store_whole(&self.form, value, out):
            return False
        if self.swapped:
            reverse(out, self.form.item_bytes)
        return True

    cdef inline bint store_float(self, double value, char* out) noexcept:
        if self.kind == COMPLEX:
            return self.store_complex(value, 0, out)
        if self.kind != FLOAT:
            if self.kind != INTEGER or not fabs(value) < 9e18 or <double><int64_t>value != value:
                return False
            return self.store_integer(<int64_t>value, out)
        return self.store_real(value, self.form.item_bytes, out)

    cdef inline bint store_complex(self, double real, double imaginary, char* out) noexcept:
        cdef Py_ssize_t size = self.form.item_bytes // 2
        return self.store_real(real, size, out) and self.store_real(imaginary, size, out + size)

    cdef inline bint store_real(self, double value, Py_ssize_t size, char* out) noexcept:
        cdef float single
        if not fabs(value) <= self.largest and (self.finite or isfinite(value)):
            return False
        if size == 8:
            memcpy(out, &value, 8)
        elif size == 4:
            single = <float>value
            memcpy(out, &single, 4)
        else:
            pack_half(value, out)  # within range, so it cannot fail
        if self.swapped:
            reverse(out, size)
        return True
