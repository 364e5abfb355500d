# Whatever a caller gives as a row, or as rows, into a checked array in the column's own type.

from h5fast._values.cast import cast, missing_values
from h5fast._values.refusals import SHORT
from h5fast._values.rules import with_missing
from h5fast._values.wrappers import byte_view, exact_array, field_names, is_array_like, unwrap


cdef bint has_strings(rule) except -1:
    return rule.kind == "text" or any([has_strings(member) for member in rule.fields.values()])


cdef Py_ssize_t variable_bytes(object rows) except -1:
    """About how much memory, or file, the variable-length values in an array take."""
    cdef Py_ssize_t total = 0
    for name in rows.dtype.names or ():
        total += variable_bytes(rows[name])
    for value in rows.flat if rows.dtype.kind == "O" else ():
        total += sys.getsizeof(value) + (variable_bytes(value) if isinstance(value, np.ndarray) else 0)
    return total


cdef class Codec:
    """Checks and converts the rows of one column. Its results are C-contiguous, and may share memory."""

    cdef Packer packer
    cdef object layout, rule
    cdef str where
    cdef bint strict, takes_bytes, has_objects
    cdef bint is_one_number  # of more than one byte, so that bytes are more likely its text than its memory
    cdef bint optional  # a row may be left out
    cdef Py_ssize_t row_bytes

    def __init__(self, layout, bint strict):
        rule = layout.rule
        if rule.missing is not None and not (strict or rule.missing_is_declared):
            rule = with_missing(rule, None)
        self.layout, self.rule = layout, rule
        self.where = layout.where
        self.strict = strict
        self.row_bytes = layout.row_bytes
        self.has_objects = rule.dtype.hasobject
        self.optional = rule.missing is not None
        self.takes_bytes = not self.has_objects and not has_strings(rule)
        self.is_one_number = rule.dtype.kind in "iufcmM" and self.row_bytes == rule.dtype.itemsize > 1
        self.packer = Packer(rule)
        self.packer.takes_bytes = self.takes_bytes and not rule.narrowed and not self.is_one_number

    cdef cnp.ndarray blank(self, Py_ssize_t count):
        """Room for `count` rows; zeros, so that the padding in a record holds no stray memory."""
        return np.zeros((count, *self.rule.shape), self.rule.dtype)

    cdef cnp.ndarray gaps(self, Py_ssize_t count):
        return missing_values(self.rule, (count, *self.rule.shape), self.where)

    cdef cnp.ndarray row(self, object value):
        cdef cnp.ndarray array
        self.packer.learn(value)
        if type(value) is cnp.ndarray:
            if self.packer.is_ready(value, 0):
                return value
            self.refuse_mix_up(value, 0)
        elif self.takes_bytes and isinstance(value, (bytes, bytearray)):
            self.refuse_text_of_number(value)
            return self.from_bytes(value, 1)
        elif self.rule.kind != "vlen":
            array = self.blank(1)
            if self.packer.pack(value, cnp.PyArray_BYTES(array)):
                return array
            view = byte_view(value) if self.takes_bytes else None
            if view is not None and (view is value or view.nbytes == self.row_bytes):
                return self.from_bytes(view, 1)
        return self.checked(value, self.rule.shape)

    cdef cnp.ndarray rows(self, object values):
        """Any number of rows, which the size of the result tells."""
        checked, items = self.whole_or_items(values)
        return self.gather(items) if checked is None else checked

    cdef object each_row(self, object values):
        """What `rows` takes, as an iterable of what `row` takes."""
        checked, items = self.whole_or_items(values)
        if checked is None:
            return items
        checked = checked.reshape(-1, *self.rule.shape)
        return checked.view(self.rule.given_dtype) if self.rule.clock else checked

    cdef tuple whole_or_items(self, object values):
        """A checked array and None, if `values` is converted whole. Else None, and its rows to convert in turn."""
        self.packer.learn(values)
        if type(values) is cnp.ndarray and cnp.PyArray_NDIM(values) and self.packer.is_ready(values, 1):
            return values, None
        if type(values) is list or type(values) is tuple:
            return None, tuple(values)  # a row's own code may change a list
        view = byte_view(values) if self.takes_bytes else None
        if view is not None:
            if self.rule.ragged is None:
                self.refuse_text_of_number(values)
            return self.from_bytes(view, view.nbytes // self.row_bytes), None
        values = unwrap(values, self.rule, self.strict, self.where)
        names = field_names(values) if self.rule.kind == "record" else None
        if names:
            first = values[names[0]]
            while isinstance(first, dict) and first:  # the columns of a nested record
                first = next(iter(first.values()))
            if isinstance(first, (list, tuple)) or np.ndim(first):
                return self.checked(values, (len(first), *self.rule.shape)), None
        elif is_array_like(values):
            given, values = values, exact_array(values, self.rule)
            self.refuse_mix_up(values, 1)
            if values.ndim and len(values) and values.dtype.kind != "O" and self.rule.kind != "vlen":
                # h5py converts an ndarray in one way, and all else in another.
                return self.checked(values if self.strict else given, (len(values), *self.rule.shape)), None
        if names:
            raise self.not_rows(values)
        return None, self.iterable(values)

    cdef object iterable(self, object values):
        """`values`, if to iterate over it gives rows, and not letters or keys."""
        if (
            not isinstance(values, Iterable) or isinstance(values, (str, bytes, bytearray))
            or hasattr(values, "keys") or getattr(values, "ndim", 1) == 0
        ):
            raise self.not_rows(values)
        return values

    cdef object not_rows(self, object values):
        return TypeError(f"{self.where}: expected an array or a sequence of rows, got {type(values).__name__}")

    cdef cnp.ndarray gather(self, object items):
        """Copy each row as it comes, since the next may be in the same memory."""
        cdef cnp.ndarray one, array = self.blank(length_hint(items))
        cdef Py_ssize_t count = 0
        cdef char* out
        for item in items:
            if count == cnp.PyArray_DIM(array, 0):
                full, array = array, self.blank(2 * count + 1)
                array[:count] = full
            out = cnp.PyArray_BYTES(array) + count * self.row_bytes
            count += 1
            if self.packer.pack(item, out):
                continue
            one = self.row(item)
            if self.has_objects:
                array[count - 1:count] = one.reshape(1, *self.rule.shape)
            else:
                memcpy(out, cnp.PyArray_BYTES(one), self.row_bytes)
        return array[:count]

    cdef int refuse_mix_up(self, object value, int axis) except -1:
        """Name the mistake of giving numeric rows to `append` (`axis` 0), or one row to `extend` (1)."""
        if self.rule.kind in ("int", "bool", "float", "complex") and cnp.PyArray_NDIM(value) and value.size:
            if not self.packer.fits(value, axis) and self.packer.fits(value, 1 - axis):
                raise ValueError(
                    f"{self.where}: expected {'rows of ' if axis else ''}shape {self.rule.shape}, got shape "
                    f"{value.shape}; append takes one row, and extend several"
                )
        return 0

    cdef int refuse_text_of_number(self, object value) except -1:
        if self.is_one_number and isinstance(value, (bytes, bytearray)):
            raise TypeError(
                f"{self.where}: expected numbers, got {type(value).__name__} {SHORT.repr(bytes(value[:80]))}; "
                "parse text yourself, as with float(), and pass raw bytes as a memoryview"
            )
        return 0

    cdef cnp.ndarray from_bytes(self, object raw, Py_ssize_t count):
        view = memoryview(raw)
        if view.nbytes != count * self.row_bytes:
            raise ValueError(f"{self.where}: expected raw rows of {self.row_bytes} bytes, got {view.nbytes} bytes")
        shape = (count, *self.rule.shape)
        array = np.ndarray(shape, self.rule.dtype, view if view.c_contiguous else view.tobytes())
        return self.checked(array, shape) if self.rule.narrowed else array

    cdef cnp.ndarray checked(self, object value, tuple shape):
        return cast(value, self.rule, shape, self.strict, self.where)


include "ragged.pxi"
