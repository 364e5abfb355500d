# Finds the value for each column in keywords and nested dicts. Like a packer, it declines what it is not sure of.

from cpython.dict cimport PyDict_GetItem

from h5fast._values.naming import ColumnNames, is_nested


cdef inline bint is_name(PyObject* key, PyObject* name) noexcept:
    """Whether `key` is surely that `str`. A key that was parsed or computed is equal, but another object."""
    return key == name or (
        type(<object>key) is str
        and PyUnicode_IS_COMPACT_ASCII(<object>key) and PyUnicode_IS_COMPACT_ASCII(<object>name)
        and PyUnicode_GET_LENGTH(<object>key) == PyUnicode_GET_LENGTH(<object>name)
        and not memcmp(PyUnicode_DATA(<object>key), PyUnicode_DATA(<object>name), PyUnicode_GET_LENGTH(<object>key))
    )


@cython.final
cdef class NameMatcher:
    """Each `match` fills `found`, which is good until any Python code runs. A column that is left out gets None."""

    cdef object checked  # the `ColumnNames`, which takes every form of row, and raises
    cdef tuple names
    cdef dict tree
    cdef PyObject** found
    cdef Py_ssize_t* expected  # the column of each value in the last row, as most rows keep their order
    cdef Py_ssize_t columns, matched

    def __init__(self, tuple names, optional):
        self.names, self.columns = tuple([sys.intern(str.__str__(name)) for name in names]), len(names)
        self.checked = ColumnNames(self.names, optional)
        self.tree = self.checked.tree
        self.found = <PyObject**>calloc(self.columns, sizeof(PyObject*))
        self.expected = <Py_ssize_t*>calloc(self.columns + 1, sizeof(Py_ssize_t))
        if not self.found or not self.expected:
            raise MemoryError

    def __dealloc__(self):
        free(self.found)
        free(self.expected)

    cdef bint match_call(self, PyObject** args, Py_ssize_t given, PyObject* keywords) noexcept:
        cdef Py_ssize_t i
        if given == 1 and not keywords:
            return self.match_row(<object>args[0])
        if given > self.columns:
            return False
        self.start()
        memcpy(self.found, args, given * sizeof(PyObject*))
        self.matched = given
        for i in range(PyTuple_GET_SIZE(keywords) if keywords else 0):
            if not self.note(self.tree, PyTuple_GET_ITEM(keywords, i), args[given + i]):
                return False
        return self.finish()

    cdef inline bint match_row(self, object row) noexcept:
        if type(row) is not dict:
            return False
        self.start()
        return self.note_all(self.tree, <PyObject*>row) and self.finish()

    cdef inline void start(self) noexcept:
        memset(self.found, 0, self.columns * sizeof(PyObject*))
        self.matched = 0

    cdef inline bint finish(self) noexcept:
        cdef Py_ssize_t i
        for i in range(self.columns if self.matched < self.columns else 0):
            if not self.found[i]:
                self.found[i] = <PyObject*>None
        return True

    cdef bint note_all(self, dict tree, PyObject* row) noexcept:
        cdef Py_ssize_t position = 0
        cdef PyObject* key
        cdef PyObject* value
        while PyDict_Next(<object>row, &position, &key, &value):
            if not self.note(tree, key, value):
                return False
        return True

    cdef inline bint note(self, dict tree, PyObject* key, PyObject* value) noexcept:
        cdef Py_ssize_t column = self.expected[self.matched]
        cdef PyObject* target
        if tree is not self.tree or not is_name(key, PyTuple_GET_ITEM(<PyObject*>self.names, column)):
            target = PyDict_GetItem(tree, <object>key) if type(<object>key) is str else NULL
            if not target:
                return False
            if not PyLong_CheckExact(target):
                return type(<object>value) is dict and self.note_all(<dict>target, value)
            column = self.expected[self.matched] = ONE_DIGIT(target)
        if self.found[column]:
            return False
        self.found[column] = value
        self.matched += 1
        return True

    cdef list arrange(self, tuple positional, dict named):
        """One value for each column, in their order, or an error that says what is wrong."""
        cdef list values = [None] * self.columns
        cdef Py_ssize_t i
        cdef bint matched = False
        if not positional:
            matched = self.match_row(named)
        elif len(positional) == 1 and not named:
            matched = self.match_row(positional[0])
        elif len(positional) == self.columns and not named:
            return list(positional)
        if not matched or self.matched < self.columns:
            return self.checked.arrange(positional, named)
        for i in range(self.columns):
            values[i] = <object>self.found[i]
        return values
