# `Dataset.append` and `Dataset.extend`: each call goes straight to HDF5.


cdef class RowWriter:
    """`append` and `extend` with no buffer."""

    cdef Slab slab
    cdef Sink sink
    cdef Codec codec

    def __init__(self, Slab slab not None, bint strict):
        self.slab = slab
        self.codec = Codec(slab.layout, strict)
        self.sink = Sink(ahead=False)  # nothing closes a Dataset, so no one would give the extra back
        self.sink.bind([slab])

    cdef bint is_current(self) except -1:
        lock()
        try:
            return self.slab.dataset.id and self.slab.measure() >= 0
        finally:
            unlock()

    def add(self, value, bint many):
        """Append a row, or rows. Returns false, having done nothing, if the id is closed or rows have another shape."""
        cdef cnp.ndarray array
        cdef Block block
        cdef Slab slab = self.slab
        if many and not self.is_current():  # rows may be readable only once
            return False
        try:
            array = self.codec.rows(value) if many else self.codec.row(value)
            block = new_block([array], cnp.PyArray_NBYTES(array) // self.codec.row_bytes)
            if self.codec.has_objects:
                block.weight = variable_bytes(array)
            lock()
            try:
                self.sink.write(block)
                if slab.filtered or slab.has_objects:
                    slab.release_space(1 << 20)  # space was held for the worst case
            finally:
                unlock()
        except ValueError:  # looking only now spares `append` a trip into HDF5
            if many or self.is_current():
                raise
            return False
        return True
