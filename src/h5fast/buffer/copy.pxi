# Copies the rows of a batch into the buffer's own blocks.

cdef extern from "numpy/arrayobject.h":
    void PyArray_Item_INCREF(char*, cnp.dtype)
    void PyArray_Item_XDECREF(char*, cnp.dtype)


cdef Block empty_block(Buffer buffer):
    cdef Codec codec
    cdef Block block = new_block([None] * buffer.columns, 0)
    block.pooled = not buffer.has_objects
    for i, codec in enumerate(buffer.codecs):
        if type(codec) is RaggedCodec and buffer.cursors:  # any allocation can let another thread close
            room = buffer.cursors[i].value_room
            block.make_ragged()
            block.arrays[i], block.values[i] = np.empty(buffer.block_rows, np.int64), codec.blank(room)
        else:
            block.arrays[i] = codec.blank(buffer.block_rows)
    return block


cdef Block block_with_row(Buffer buffer, Block batch):
    """A spare block with a copy of one large row. Nobody else has it yet, so workers may have the GIL meanwhile."""
    cdef Block block = buffer.spare.pop()
    cdef Py_ssize_t i, size
    cdef char* source
    cdef char* out
    for i, size in enumerate(buffer.row_bytes):
        source, out = cnp.PyArray_BYTES(batch.arrays[i]), cnp.PyArray_BYTES(block.arrays[i])
        with nogil:
            memcpy(out, source, size)
    block.rows, block.done, block.weight = 1, 0, 0
    block.nbytes, block.charge = buffer.row_total, buffer.block_charge
    return block


cdef Py_ssize_t rows_with_room(
    Buffer buffer, Block batch, Py_ssize_t start, Py_ssize_t count, Py_ssize_t fill, int blocks
) noexcept:
    """Of `count` rows from `start`, how many have values that fit `blocks` blocks after `fill` open rows."""
    cdef Py_ssize_t i, last, low, middle
    for i in range(buffer.columns if buffer.has_ragged else 0):
        if buffer.cursors[i].ragged:
            last = batch.values_before(i, start) + blocks * buffer.cursors[i].value_room
            last -= end_before(buffer.cursors[i].rows, fill)
            low = 0
            while low < count:
                middle = (low + count + 1) // 2
                if batch.values_before(i, start + middle) <= last:
                    low = middle
                else:
                    count = middle - 1
    return count


cdef int copy_rows(Buffer buffer, Block batch, Py_ssize_t start, Py_ssize_t count) except -1:
    """Copy rows into the open block, and into spare ones, of which there are enough."""
    cdef Py_ssize_t i, item, size, step, weight, stop = start + count
    cdef cnp.ndarray array
    cdef Block block
    cdef char* out
    while start < stop:
        if buffer.open_block is None:
            block = buffer.spare.pop()
            block.rows, block.done, block.weight = buffer.span(buffer.next_position()), 0, 0
            block.charge = buffer.block_charge
            buffer.charged += block.charge
            for i in range(buffer.columns):
                buffer.cursors[i].rows = cnp.PyArray_BYTES(block.arrays[i])
                if buffer.cursors[i].ragged:
                    buffer.cursors[i].values = cnp.PyArray_BYTES(block.values[i])
            buffer.open_block = block
        block = buffer.open_block
        step = min(stop - start, block.rows - buffer.fill)
        for i in range(buffer.columns):
            if buffer.cursors[i].ragged:
                copy_values(buffer, batch, i, start, step)
                continue
            array, size = batch.arrays[i], buffer.cursors[i].row_bytes
            out = buffer.cursors[i].rows + buffer.fill * size
            if (<Codec>buffer.codecs[i]).has_objects:
                for item in range(step * size // cnp.PyArray_ITEMSIZE(array)):
                    item *= cnp.PyArray_ITEMSIZE(array)
                    PyArray_Item_INCREF(cnp.PyArray_BYTES(array) + start * size + item, array.descr)
                    PyArray_Item_XDECREF(out + item, array.descr)
            memcpy(out, cnp.PyArray_BYTES(array) + start * size, step * size)
        weight = batch.weight // batch.rows * step
        block.weight += weight
        block.charge += weight
        buffer.charged += weight
        buffer.fill += step
        start += step
        if buffer.fill == block.rows or (start == stop and block.weight > buffer.block_charge):
            buffer.seal()
    buffer.set_limit()
    return 0


cdef void copy_values(Buffer buffer, Block batch, Py_ssize_t column, Py_ssize_t start, Py_ssize_t count) noexcept:
    cdef ColumnCursor* cursor = &buffer.cursors[column]
    cdef Py_ssize_t i, first = batch.values_before(column, start), used = end_before(cursor.rows, buffer.fill)
    for i in range(count):
        (<int64_t*>cursor.rows)[buffer.fill + i] = used + batch.values_before(column, start + i + 1) - first
    memcpy(
        cursor.values + used * cursor.value_bytes,
        cnp.PyArray_BYTES(<cnp.ndarray>batch.values[column]) + first * cursor.value_bytes,
        (batch.values_before(column, start + count) - first) * cursor.value_bytes,
    )
