# The unit in which rows travel from a buffer to the file.


cdef inline Py_ssize_t end_before(const void* ends, Py_ssize_t row) noexcept:
    """Where the values of `row` start, given where those of each row end."""
    return (<const int64_t*>ends)[row - 1] if row else 0


cdef class Block:
    """The same rows of every column.

    Each column has a C-contiguous array, its `Encoded` chunks, or both. For a ragged column the array
    says where each row ends in `values`, and the chunks are of those values.
    """

    cdef list arrays
    cdef list encoded
    cdef list values  # for each column, an array or None; itself None where no column is ragged
    cdef list value_positions  # as `position`, for `values`
    cdef Py_ssize_t rows
    cdef Py_ssize_t done  # rows that are in the file
    cdef Py_ssize_t number  # of the first row, among all that its buffer has queued
    cdef Py_ssize_t position  # where the first row is expected to land
    cdef Py_ssize_t boundary  # of which that must be a multiple
    cdef Py_ssize_t nbytes
    cdef Py_ssize_t weight  # the part of `nbytes` that is in HDF5's variable-length values
    cdef Py_ssize_t charge  # what the block costs its buffer
    cdef bint pooled  # its buffer will fill it again
    cdef bint borrowed  # its memory is the caller's
    cdef bint ready  # it needs no more encoding
    cdef bint precompressed  # it holds the caller's Chunks
    cdef int encoders  # threads that are encoding it
    cdef int generation  # changes whenever an encoding that is under way stops being valid

    cdef int make_ragged(self) except -1:
        if self.values is None:
            self.values, self.value_positions = [None] * len(self.arrays), [0] * len(self.arrays)
        return 0

    cdef inline bint is_ragged(self, Py_ssize_t column) noexcept:
        return self.values is not None and self.values[column] is not None

    cdef inline Py_ssize_t values_before(self, Py_ssize_t column, Py_ssize_t row) noexcept:
        return end_before(cnp.PyArray_DATA(<cnp.ndarray>self.arrays[column]), row)

    cdef Block piece(self, Py_ssize_t start, Py_ssize_t count, list row_bytes):
        """A borrowed block of some of these rows."""
        cdef Block piece = self
        cdef Py_ssize_t i, first
        if count < self.rows:
            arrays = []
            for array, size in zip(self.arrays, row_bytes):
                step = size // array.itemsize
                arrays.append(array.reshape(-1)[start * step:(start + count) * step])
            piece = new_block(arrays, count)
            piece.weight = self.weight // self.rows * count
            piece.nbytes = sum(row_bytes) * count + piece.weight
            for i in range(len(arrays)):
                if self.is_ragged(i):
                    piece.make_ragged()
                    first = self.values_before(i, start)
                    piece.arrays[i] = arrays[i] - first
                    piece.values[i] = self.values[i][first:self.values_before(i, start + count)]
                    piece.nbytes += piece.values[i].nbytes
        piece.borrowed = True
        return piece

    cdef int own(self, list copied=None) except -1:
        """Copy whatever the caller could still change. `copied` may have the copies of `arrays`."""
        cdef Encoded encoded
        for encoded in self.encoded:
            if encoded is not None:
                encoded.own()
        if self.values is not None:
            self.values = copies(self.values)
        self.arrays = copied or copies(self.arrays)
        self.generation += 1
        self.borrowed = False
        self.charge = self.nbytes
        return 0


cdef list copies(list arrays):
    return [None if array is None else np.array(array) for array in arrays]


cdef Block new_block(list arrays, Py_ssize_t rows):
    cdef Block block = Block.__new__(Block)
    block.arrays = arrays
    block.encoded = [None] * len(arrays)
    block.rows, block.boundary = rows, 1
    return block
