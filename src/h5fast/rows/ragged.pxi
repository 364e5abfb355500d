# The rows of a ragged column into its values, end to end, and the place where each row ends.

from h5fast._values.ragged import blob_values, is_missing_row, text_values
from h5fast._values.refusals import wrong_kind

cdef enum Content:
    ARRAYS, TEXTS, BLOBS


cdef Py_ssize_t copy_bytes(const void* source, Py_ssize_t size, char* out, Py_ssize_t room) noexcept:
    if size > room:
        return -1
    memcpy(out, source, size)
    return size


cdef Py_ssize_t pack_utf8(object text, char* out, Py_ssize_t room) noexcept:
    """Returns the size, or -1 for a surrogate or too little room. Python's own encoder would allocate."""
    cdef Py_ssize_t i, size = 0
    cdef unsigned point
    cdef int more
    if PyUnicode_IS_COMPACT_ASCII(text):
        return copy_bytes(PyUnicode_DATA(text), PyUnicode_GET_LENGTH(text), out, room)
    if not PyUnicode_IS_COMPACT(text):
        return -1
    for i in range(PyUnicode_GET_LENGTH(text)):
        point = PyUnicode_READ_CHAR(text, i)
        more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000)  # bytes after the first
        if size + more >= room or 0xd800 <= point <= 0xdfff:
            return -1
        out[size] = <char>(0xff80 >> more | point >> 6 * more if more else point)
        size += 1
        while more:
            more -= 1
            out[size] = <char>(0x80 | point >> 6 * more & 0x3f)
            size += 1
    return size


@cython.final
cdef class RaggedCodec(Codec):
    """To its base class, each value is a row, as it is to the dataset."""

    cdef Content content
    cdef Py_ssize_t index  # the place of its index among the stream's datasets

    def __init__(self, layout, bint strict):
        Codec.__init__(self, layout, strict)
        ragged = layout.rule.ragged
        self.content = {"array": ARRAYS, "text": TEXTS, "bytes": BLOBS}[ragged.form]
        self.index, self.optional = ragged.index, ragged.optional

    cdef Py_ssize_t pack_values(self, object row, char* out, Py_ssize_t room) noexcept:
        """As a packer does, write a row of at most `room` values. Returns how many it has, or -1 to decline."""
        if row is None:
            return 0 if self.optional else -1
        if self.content == ARRAYS:
            return self.packer.pack_rows(row, out, room)
        if self.content == TEXTS:
            return pack_utf8(row, out, room) if type(row) is str else -1
        return copy_bytes(PyBytes_AS_STRING(row), PyBytes_GET_SIZE(row), out, room) if type(row) is bytes else -1

    cdef cnp.ndarray values_of(self, object row):
        """The checked values of one row, which may share its memory."""
        if is_missing_row(row, self.rule.ragged.form):
            if not self.optional:
                raise wrong_kind(self.where, "a row", None)
            return self.blank(0)
        if self.content == ARRAYS:
            return self.rows(row)
        return text_values(row, self.where) if self.content == TEXTS else blob_values(row, self.rule, self.where)

    cdef tuple ends_and_values(self, object rows):
        """Where each of `rows` ends, and their values. Each row is copied as it comes, as in `gather`."""
        cdef cnp.ndarray one, values, ends
        cdef Py_ssize_t length, count = 0, used = 0
        rows = self.each_row(rows)
        ends, values = np.empty(length_hint(rows), np.int64), self.blank(4096 // self.row_bytes)
        for row in rows:
            length = self.pack_values(
                row, cnp.PyArray_BYTES(values) + used * self.row_bytes, cnp.PyArray_DIM(values, 0) - used
            )
            if length < 0:
                one = self.values_of(row)
                length = cnp.PyArray_NBYTES(one) // self.row_bytes
                if used + length > cnp.PyArray_DIM(values, 0):
                    full, values = values, self.blank(2 * used + length)
                    memcpy(cnp.PyArray_BYTES(values), cnp.PyArray_BYTES(full), used * self.row_bytes)
                if cnp.PyArray_NBYTES(one) != length * self.row_bytes:
                    raise ValueError(f"{self.where}: its rows changed size during the call")
                memcpy(cnp.PyArray_BYTES(values) + used * self.row_bytes, cnp.PyArray_BYTES(one), one.nbytes)
            if count == cnp.PyArray_DIM(ends, 0):
                ends = np.resize(ends, 2 * count + 1)
            used += length
            (<int64_t*>cnp.PyArray_DATA(ends))[count] = used
            count += 1
        return ends[:count], values[:used]

    cdef object each_row(self, object rows):
        if type(rows) is list or type(rows) is tuple:
            return tuple(rows)
        rows = unwrap(rows, self.rule, self.strict, self.where)
        if type(rows) is cnp.ndarray and rows.dtype.kind in "UT" and rows.ndim == 1:
            return rows.tolist()
        if isinstance(rows, memoryview):
            rows = np.asarray(rows)
        return self.iterable(rows)

    cdef object not_rows(self, object values):
        return TypeError(
            f"{self.where}: expected a sequence, got {type(values).__name__}; "
            "a ragged row is a sequence, and extend takes a sequence of rows"
        )

    cdef int refuse_mix_up(self, object value, int axis) except -1:
        if axis and value.ndim and value.size and value.dtype.kind != "O" and not self.packer.fits(value, 1):
            raise ValueError(f"{self.where}: expected shape {(None, *self.rule.shape)}, got shape {value.shape}")
        return 0
