# The unit in which rows travel from a buffer to the file.


cdef class Block:
    """The same rows of every column.

    Each column has a C-contiguous array, its `Encoded` chunks, or both. `done` rows are in the file.
    `position` is where the first row is expected to land, which must be a multiple of `boundary`.
    `weight` is the size of variable-length values, and `charge` is what the block costs its buffer.
    The memory of a `borrowed` block is the caller's. `generation` changes whenever an encoding that
    is under way stops being valid.
    """

    cdef list arrays
    cdef list encoded
    cdef Py_ssize_t rows, done, position, boundary
    cdef Py_ssize_t nbytes, weight, charge
    cdef bint pooled, borrowed, ready, precompressed
    cdef int encoders, generation

    cdef Block piece(self, Py_ssize_t start, Py_ssize_t count, list row_bytes):
        """A borrowed block of some of these rows."""
        cdef Block piece = self
        if count < self.rows:
            arrays = []
            for array, size in zip(self.arrays, row_bytes):
                step = size // array.itemsize
                arrays.append(array.reshape(-1)[start * step:(start + count) * step])
            piece = new_block(arrays, count)
            piece.weight = self.weight // self.rows * count
            piece.nbytes = sum(row_bytes) * count + piece.weight
        piece.borrowed = True
        return piece

    cdef int own(self) except -1:
        """Copy whatever the caller could still change."""
        cdef Encoded encoded
        for encoded in self.encoded:
            if encoded is not None:
                encoded.own()
        self.arrays = [None if array is None else np.array(array) for array in self.arrays]
        self.generation += 1
        self.borrowed = False
        self.charge = self.nbytes
        return 0


cdef Block new_block(list arrays, Py_ssize_t rows):
    cdef Block block = Block.__new__(Block)
    block.arrays = arrays
    block.encoded = [None] * len(arrays)
    block.rows, block.boundary = rows, 1
    return block
