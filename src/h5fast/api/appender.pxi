# The compiled methods of appenders: from a call's arguments to the buffer, with no Python frame.

cdef extern from "Python.h":
    ctypedef void* PyCFunction
    ctypedef struct PyMethodDef:
        const char* ml_name
        PyCFunction ml_meth
        int ml_flags
        const char* ml_doc
    int METH_FASTCALL, METH_KEYWORDS
    object PyDescr_NewMethod(PyTypeObject*, PyMethodDef*)


cdef inline bint place(Buffer buffer, PyObject** values, const Py_ssize_t* order) noexcept:
    """Pack a row into the open block, the i-th value into column `order[i]`, or i. `advance` accepts it."""
    cdef Py_ssize_t i, fill = buffer.fill
    cdef ColumnCursor* cursor
    if fill >= buffer.limit:
        return False
    for i in range(buffer.columns):
        cursor = &buffer.cursors[order[i] if order else i]
        if not pack(cursor.form, values[i], cursor.rows + fill * cursor.row_bytes):
            return False
    return not buffer.has_objects or buffer.weigh()


cdef inline int advance(Buffer buffer) except -1:
    buffer.fill += 1
    return buffer.seal() if buffer.fill == buffer.limit else 0


cdef class AppendMethods:
    """The base of appenders. `names` are its columns, or None for a lone dataset."""

    cdef readonly Buffer _buffer
    cdef tuple names
    cdef tuple keywords  # of the last call, whose i-th argument was for column `order[i]`
    cdef Py_ssize_t* order

    def __init__(self, Buffer buffer not None, tuple names):
        if self._buffer is not None:
            raise TypeError("an appender cannot be initialised twice")
        self.order = <Py_ssize_t*>calloc(buffer.columns, sizeof(Py_ssize_t))
        if not self.order:
            raise MemoryError
        for i in range(buffer.columns):
            self.order[i] = i
        self._buffer, self.names, self.keywords = buffer, names, ()

    def __dealloc__(self):
        free(self.order)

    cdef int take(self, list values, bint many) except -1:
        cdef Buffer buffer = self._buffer
        buffer.check()
        if not many and place(buffer, PySequence_Fast_ITEMS(values), NULL):
            return advance(buffer)
        return buffer.accept(make_batch(buffer.codecs, values, many))

    cdef list arrange(self, tuple positional, dict named):
        """One value for each column, in their order."""
        names = self.names or ("row",)
        if self.names and len(positional) == 1 and not named:
            lone = positional[0]
            if len(names) > 1 and isinstance(lone, tuple) and hasattr(lone, "_asdict"):
                lone = lone._asdict()
            keys = field_names(lone)
            if keys is not None and (len(names) > 1 or keys == list(names)):
                if len(keys) != len(names) or set(keys) != set(names):
                    raise ValueError(f"expected the columns {list(names)}, got {keys}")
                return [lone[name] for name in names]
        rest = names[len(positional):]
        if len(positional) + len(named) != len(names) or not all([name in named for name in rest]):
            raise TypeError(
                f"expected one value for each of {list(names)}, got {len(positional)} by position "
                f"and {list(named)} by name; give each column as an argument of its own, as in append(*row) "
                "or extend(*zip(*rows))"
            )
        return [*positional, *[named[name] for name in rest]]

    cdef object append_slowly(self, PyObject** args, Py_ssize_t given, PyObject* named):
        cdef tuple keywords = <tuple>named if named else ()
        cdef Py_ssize_t i
        if self._buffer is None:
            raise ValueError("the appender is not initialised")
        if given == 1 and not named and self.names is None:
            self.take([<object>args[0]], False)
            return
        positional = tuple([<object>args[i] for i in range(given)])
        values = self.arrange(positional, {name: <object>args[given + i] for i, name in enumerate(keywords)})
        if self.names and given + len(keywords) == len(self.names):
            order = [*range(given), *[self.names.index(name) for name in keywords]]
            for i in range(len(order)):
                self.order[i] = order[i]
            self.keywords = keywords
        self.take(values, False)

    def _extend(self, tuple positional not None, dict named not None):
        if self._buffer is None:
            raise ValueError("the appender is not initialised")
        self._buffer.check()
        lone = positional[0] if len(positional) == 1 and not named else None
        if isinstance(lone, Iterator):
            for row in lone:
                self.take(self.arrange((row,), {}) if self.names else [row], False)
            return
        if type(lone) in (list, tuple) and self._buffer.columns > 1:  # rows, each of which names its columns
            rows = [self.arrange((row,), {}) for row in lone]
            values = [[row[i] for row in rows] for i in range(self._buffer.columns)]
        else:
            values = self.arrange(positional, named)
        if not any([isinstance(value, Iterator) for value in values]):
            self.take(values, True)
            return
        for row in zip(*values, strict=True):
            self.take(list(row), False)


cdef object append_row(AppendMethods self, PyObject** args, Py_ssize_t given, PyObject* keywords):
    cdef Py_ssize_t fill
    cdef ColumnCursor* cursor
    if given == 1 and not keywords and self._buffer is not None and not self._buffer.has_objects:
        cursor, fill = self._buffer.cursors, self._buffer.fill
        if fill + 1 < self._buffer.limit and pack(cursor.form, args[0], cursor.rows + fill * cursor.row_bytes):
            self._buffer.fill = fill + 1
            return None
    return self.append_slowly(args, given, keywords)


cdef inline bint same_keywords(PyObject* keywords, PyObject* last) noexcept:
    """Whether a call, whose `keywords` may be NULL, names what the last one did."""
    cdef Py_ssize_t i, count = PyTuple_GET_SIZE(keywords) if keywords else 0
    if keywords == last:
        return True
    if count != PyTuple_GET_SIZE(last):
        return False
    for i in range(count):
        if PyTuple_GET_ITEM(keywords, i) != PyTuple_GET_ITEM(last, i):
            return False
    return True


cdef object append_columns(AppendMethods self, PyObject** args, Py_ssize_t given, PyObject* keywords):
    cdef PyObject* buffer = <PyObject*>self._buffer  # never replaced, so no reference need be counted
    if (
        <object>buffer is None or not same_keywords(keywords, <PyObject*>self.keywords)
        or given + PyTuple_GET_SIZE(<PyObject*>self.keywords) != (<Buffer>buffer).columns
        or not place(<Buffer>buffer, args, self.order)
    ):
        return self.append_slowly(args, given, keywords)
    advance(<Buffer>buffer)


cdef PyMethodDef row_method = PyMethodDef(
    b"append",
    <PyCFunction>append_row,
    METH_FASTCALL | METH_KEYWORDS,
    b"append($self, row)\n--\n\nAdd one row, or a Chunk. Its memory is yours again when the call returns.",
)
cdef PyMethodDef columns_method = PyMethodDef(
    b"append",
    <PyCFunction>append_columns,
    METH_FASTCALL | METH_KEYWORDS,
    b"append($self, /, *values, **columns)\n--\n\nAdd one row to every column, or to none.",
)


def append_method(type owner not None, bint table):
    """`append` as a method of `owner` itself.

    A `def` with `**columns` would build a dict for each row, and CPython takes its quickest path
    to a C method only if that belongs to the object's exact type.
    """
    if not issubclass(owner, AppendMethods):
        raise TypeError(f"{owner} is not an appender")
    return PyDescr_NewMethod(<PyTypeObject*>owner, &columns_method if table else &row_method)
