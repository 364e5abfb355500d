# The compiled methods of appenders: from a call's arguments to the buffer, with no Python frame.

from collections import deque

from h5fast._arguments import whole_number
from h5fast._values.frames import is_frame, joined_batches

include "names.pxi"

cdef extern from "Python.h":
    ctypedef void* PyCFunction
    ctypedef struct PyMethodDef:
        const char* ml_name
        PyCFunction ml_meth
        int ml_flags
        const char* ml_doc
    int METH_FASTCALL, METH_KEYWORDS
    object PyDescr_NewMethod(PyTypeObject*, PyMethodDef*)

cdef enum:
    MOST_SKIPPED_BYTES = 16 << 20  # in one batch


cdef inline bint place(Buffer buffer, PyObject** values, const Py_ssize_t* order) noexcept:
    """Pack a row into the open block, the i-th value into column `order[i]`, or i. `advance` accepts it."""
    cdef Py_ssize_t i, fill = buffer.fill
    cdef ColumnCursor* cursor
    cdef char* out
    if fill >= buffer.limit:
        return False
    if buffer.rows_vary:
        return place_varying(buffer, values, order)
    for i in range(buffer.columns):
        cursor = &buffer.cursors[order[i] if order else i]
        out = cursor.rows + fill * cursor.row_bytes
        # Numbers are tried here first, as compilers find `pack` too large to inline in this loop.
        if not pack_native(cursor.form, cursor.form.lone, values[i], out) and not pack(cursor.form, values[i], out):
            return False
    return True


cdef bint place_varying(Buffer buffer, PyObject** values, const Py_ssize_t* order) noexcept:
    """`place`, for a row with ragged or variable-length values."""
    cdef Py_ssize_t i, start, length, fill = buffer.fill
    cdef ColumnCursor* cursor
    for i in range(buffer.columns):
        cursor = &buffer.cursors[order[i] if order else i]
        if cursor.ragged:
            start = end_before(cursor.rows, fill)
            length = (<RaggedCodec>cursor.ragged).pack_values(
                <object>values[i], cursor.values + start * cursor.value_bytes, cursor.value_room - start
            )
            if length < 0:
                return False
            (<int64_t*>cursor.rows)[fill] = start + length
        elif not pack(cursor.form, values[i], cursor.rows + fill * cursor.row_bytes):
            return False
    for i in range(buffer.columns):
        cursor = &buffer.cursors[i]
        if cursor.same_index and (<int64_t*>cursor.rows)[fill] != (<int64_t*>cursor.same_index.rows)[fill]:
            return False
    return not buffer.has_objects or buffer.weigh()


cdef Py_ssize_t place_rows(Buffer buffer, PyObject** values) noexcept:
    """Pack as many rows of each column into the open block. Returns how many; 0 declines."""
    cdef Py_ssize_t i, count, first = 0, fill = buffer.fill
    cdef ColumnCursor* cursor
    if fill >= buffer.limit or buffer.rows_vary:
        return 0
    for i in range(buffer.columns):
        cursor = &buffer.cursors[i]
        count = (<Packer>cursor.form.packer).pack_rows(
            <object>values[i], cursor.rows + fill * cursor.row_bytes, buffer.limit - fill
        )
        if count <= 0 or (i and count != first):
            return 0
        first = count
    return first


cdef inline int advance(Buffer buffer, Py_ssize_t rows) except -1:
    buffer.fill += rows
    return buffer.seal() if buffer.fill == buffer.limit else 0


cdef dict keyword_arguments(PyObject** values, PyObject* keywords):
    return {name: <object>values[i] for i, name in enumerate(<tuple>keywords)} if keywords else {}


cdef class AppendMethods:
    """The base of appenders. `names` are its columns, or None for a lone dataset."""

    cdef readonly Buffer _buffer
    cdef bint is_table
    cdef tuple keywords  # of the last call that named every column, whose i-th argument was for column `order[i]`
    cdef Py_ssize_t* order

    def __init__(self, Buffer buffer not None, tuple names):
        cdef Codec codec
        if self._buffer is not None:
            raise TypeError("an appender cannot be initialised twice")
        self.order = <Py_ssize_t*>calloc(buffer.columns, sizeof(Py_ssize_t))
        if not self.order:
            raise MemoryError
        for i in range(buffer.columns):
            self.order[i] = i
        if names is not None and buffer.codecs:
            if len(names) != buffer.columns:
                raise ValueError(f"expected {buffer.columns} names, got {names}")
            buffer.matcher = NameMatcher(names, [codec.optional for codec in buffer.codecs])
        self._buffer, self.is_table, self.keywords = buffer, names is not None, ()

    def __dealloc__(self):
        free(self.order)

    cdef Buffer open_buffer(self):
        """The buffer, if it is open and has no failure to report."""
        if self._buffer is None:
            raise ValueError("the appender is not initialised")
        self._buffer.check()
        return self._buffer

    cdef int take(self, list values, bint many) except -1:
        cdef Buffer buffer = self.open_buffer()
        if not many and place(buffer, PySequence_Fast_ITEMS(values), NULL):
            return advance(buffer, 1)
        return accept_batch(buffer, make_batch(buffer.codecs, values, many))

    cdef list arrange(self, tuple positional, dict named, str parameter):
        """One value for each column, in their order. `parameter` is the name of a lone dataset's argument."""
        cdef NameMatcher matcher = self.open_buffer().matcher
        if self.is_table:
            return matcher.arrange(positional, named)
        if len(positional) + len(named) != 1 or (named and parameter not in named):
            raise TypeError(
                f"expected one value for {parameter!r}, got {len(positional)} by position and {list(named)} by name"
            )
        return [*positional, *named.values()]

    cdef object append_slowly(self, PyObject** args, Py_ssize_t given, PyObject* keywords):
        cdef Buffer buffer = self.open_buffer()
        cdef NameMatcher matcher = buffer.matcher
        cdef Py_ssize_t i
        if given == 1 and not keywords and not self.is_table:
            if place(buffer, args, NULL):
                advance(buffer, 1)
            else:
                accept_batch(buffer, make_batch(buffer.codecs, [<object>args[0]], False))
            return
        if self.is_table and matcher.match_call(args, given, keywords):
            if matcher.matched == buffer.columns and (keywords or given > 1):
                self.learn_order(matcher, given, <tuple>keywords if keywords else ())
            if place(buffer, matcher.found, NULL):
                advance(buffer, 1)
                return
        positional = tuple([<object>args[i] for i in range(given)])
        self.take(self.arrange(positional, keyword_arguments(args + given, keywords), "row"), False)

    cdef void learn_order(self, NameMatcher matcher, Py_ssize_t given, tuple keywords) noexcept:
        """Let the next call with these keywords, which have matched, do without the matcher."""
        cdef Py_ssize_t i
        for i in range(len(keywords)):
            if not PyLong_CheckExact(PyDict_GetItem(matcher.tree, keywords[i])):  # a group of columns
                return
        for i in range(matcher.columns):
            self.order[i] = i if i < given else ONE_DIGIT(PyDict_GetItem(matcher.tree, keywords[i - given]))
        self.keywords = keywords

    def _extend(self, tuple positional not None, dict named not None):
        cdef list codecs = self.open_buffer().codecs
        lone = positional[0] if len(positional) == 1 and not named else None
        if isinstance(lone, Iterator):
            for row in lone:
                is_rows = self.is_table and type(row) is not dict and is_frame(row)
                self.take(self.arrange((row,), {}, "row"), is_rows)
            return
        if self.is_table and type(lone) in (list, tuple, deque):
            lone = joined_batches(lone)
            positional = (lone,)
        if self.is_table and are_named_rows(lone, codecs):
            rows = [self.arrange((row,), {}, "row") for row in lone]
            values = [[row[i] for row in rows] for i in range(len(codecs))]
        else:
            values = self.arrange(positional, named, "rows")
        if any([isinstance(value, Iterator) for value in values]):
            self.take_in_turn(codecs, values)
        else:
            self.take(values, True)

    cdef int take_in_turn(self, list codecs, list values) except -1:
        """A loop of `append`. Beside an iterator, a column means what it would beside a list."""
        cdef Codec codec
        given = {}
        for i, codec in enumerate(codecs):
            if isinstance(values[i], Iterator) or chunks_in(values[i], True):
                given[i] = [values[i]] if isinstance(values[i], Chunk) else values[i]
            elif not (values[i] is None and codec.optional):
                given[i] = codec.each_row(values[i])
        for parts in zip(*given.values(), strict=True):
            row = [None] * len(codecs)
            for i, part in zip(given, parts):
                row[i] = part
            self.take(row, False)
        return 0

    def skip(self, n):
        """Add `n` rows that are missing in every column, as for frames that were dropped."""
        cdef Buffer buffer = self.open_buffer()
        cdef list codecs = buffer.codecs
        cdef Py_ssize_t left = whole_number("the rows to skip", n, 0), count
        cdef Codec codec
        for codec in codecs:
            if not codec.optional:
                raise ValueError(f"{codec.where}: cannot skip rows, as the column was made without missing=")
        has_place_for(buffer, left, 1)
        while left:
            count = min(left, max(1, MOST_SKIPPED_BYTES // buffer.row_total))
            accept_batch(buffer, batch_of_gaps(codecs, count))
            left -= count
            PyErr_CheckSignals()


cdef bint are_named_rows(object rows, list codecs) except -1:
    """Whether a table's lone argument lists its rows. With one column, it may list that column's values instead."""
    if type(rows) not in (list, tuple, deque):
        return False
    if len(codecs) > 1:
        return True
    if not rows or isinstance(rows[0], tuple) or (<Codec>codecs[0]).rule.kind in ("record", "vlen"):
        return False
    return is_nested(rows[0])


cdef object append_row(AppendMethods self, PyObject** args, Py_ssize_t given, PyObject* keywords):
    cdef Py_ssize_t fill
    cdef ColumnCursor* cursor
    if given == 1 and not keywords and self._buffer is not None and not self._buffer.rows_vary:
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


cdef inline bint place_dict(Buffer buffer, object row) noexcept:
    cdef PyObject* matcher = <PyObject*>buffer.matcher
    return (
        <object>matcher is not None and (<NameMatcher>matcher).match_row(row)
        and place(buffer, (<NameMatcher>matcher).found, NULL)
    )


cdef object append_columns(AppendMethods self, PyObject** args, Py_ssize_t given, PyObject* keywords):
    cdef PyObject* buffer = <PyObject*>self._buffer  # never replaced, so no reference need be counted
    if given == 1 and not keywords and type(<object>args[0]) is dict and <object>buffer is not None:
        if place_dict(<Buffer>buffer, <object>args[0]):
            advance(<Buffer>buffer, 1)
            return
    if (
        <object>buffer is None or not same_keywords(keywords, <PyObject*>self.keywords)
        or given + PyTuple_GET_SIZE(<PyObject*>self.keywords) != (<Buffer>buffer).columns
        or not place(<Buffer>buffer, args, self.order)
    ):
        return self.append_slowly(args, given, keywords)
    advance(<Buffer>buffer, 1)


cdef object extend_columns(AppendMethods self, PyObject** args, Py_ssize_t given, PyObject* keywords):
    cdef Buffer buffer = self.open_buffer()
    cdef NameMatcher matcher = buffer.matcher
    cdef Py_ssize_t i, count = 0
    if not self.is_table:
        count = place_rows(buffer, args) if given == 1 and not keywords else 0
    elif matcher.match_call(args, given, keywords):
        count = place_rows(buffer, matcher.found)
    if count:
        advance(buffer, count)
    else:
        self._extend(tuple([<object>args[i] for i in range(given)]), keyword_arguments(args + given, keywords))


cdef PyMethodDef row_method = PyMethodDef(
    b"append",
    <PyCFunction>append_row,
    METH_FASTCALL | METH_KEYWORDS,
    b"append($self, row)\n--\n\nAdd one `row`, or a Chunk. Its memory is yours again when the call returns.",
)
cdef PyMethodDef rows_method = PyMethodDef(
    b"extend",
    <PyCFunction>extend_columns,
    METH_FASTCALL | METH_KEYWORDS,
    b"extend($self, rows)\n--\n\nAdd an array or sequence of `rows`, all or none. An iterator is a loop of `append`.",
)
cdef PyMethodDef table_row_method = PyMethodDef(
    b"append",
    <PyCFunction>append_columns,
    METH_FASTCALL | METH_KEYWORDS,
    b"append($self, /, *values, **columns)\n--\n\n"
    b"Add one row to every column, or to none. Give `values` in the order of the columns, or `columns` by name.",
)
cdef PyMethodDef table_rows_method = PyMethodDef(
    b"extend",
    <PyCFunction>extend_columns,
    METH_FASTCALL | METH_KEYWORDS,
    b"extend($self, /, *values, **columns)\n--\n\n"
    b"Add as many rows to every column, all or none: `values` by position, or `columns` by name. "
    b"Iterators are a loop of `append`.",
)


def compiled_methods(type owner not None, bint table):
    """`append` and `extend` as methods of `owner` itself.

    A `def` with `**columns` would build a dict for each call, and CPython takes its quickest path
    to a C method only if that belongs to the object's exact type.
    """
    if not issubclass(owner, AppendMethods):
        raise TypeError(f"{owner} is not an appender")
    return (
        PyDescr_NewMethod(<PyTypeObject*>owner, &table_row_method if table else &row_method),
        PyDescr_NewMethod(<PyTypeObject*>owner, &table_rows_method if table else &rows_method),
    )
