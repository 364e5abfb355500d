# `Dataset.append` and `Dataset.extend`: the checks of an appender, with no buffer.


@cython.final
cdef class RowWriter:
    cdef Slab slab
    cdef Sink sink
    cdef Codec codec

    def __init__(self, Slab slab not None, bint strict):
        self.slab = slab
        self.codec = Codec(slab.layout, strict)
        self.sink = Sink(ahead=False)  # nothing closes a Dataset, so no one would give the extra back
        self.sink.bind([slab])

    cdef Block convert(self, value, bint many):
        cdef cnp.ndarray array = self.codec.rows(value) if many else self.codec.row(value)
        cdef Block block = new_block([array], cnp.PyArray_NBYTES(array) // self.codec.row_bytes)
        if self.codec.has_objects:
            block.weight = variable_bytes(array)
        return block

    cdef int write(self, Block block) except -1:
        """Call it with the lock."""
        self.sink.write(block)
        if self.slab.filtered or self.slab.has_objects:
            self.slab.release_space(1 << 20)  # space was held for the worst case
        return 0
