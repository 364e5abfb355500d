# The C path of `Dataset`: each call goes straight to HDF5.


cdef inline bint is_index(value) noexcept:
    return type(value) is int or isinstance(value, cnp.integer)


cdef class DatasetMethods:
    """Stands in for h5py where the result is certain to be the same.

    Methods that return false, or -1, have done nothing: the dataset is closed, its rows have changed
    shape, or the case is one for h5py.
    """

    cdef Slab slab
    cdef Sink sink
    cdef Codec codec
    cdef Packer packer
    cdef bint raw
    cdef readonly tuple dims

    def __init__(self, Slab slab not None, bint strict):
        self.slab, self.raw, self.dims = slab, slab.layout.raw, slab.layout.dims
        self.codec = Codec(slab.layout, strict)
        self.packer = Packer(slab.layout.rule, exact=True)
        self.sink = Sink(ahead=False)  # nothing closes a Dataset, so no one would give the extra back
        self.sink.bind([slab])

    cdef Py_ssize_t measure(self) except -2:
        return self.slab.measure() if self.slab.dataset.id else -1

    cpdef Py_ssize_t length(self) except -2:
        lock()
        try:
            return self.measure()
        finally:
            unlock()

    def grow(self, size, axis):
        cdef Py_ssize_t length
        if axis is None and type(size) is tuple and size and all([is_index(n) for n in size]):
            if size[1:] != self.dims:
                return False
            size = size[0]
        elif type(axis) is not int or axis != 0 or not is_index(size):
            return False
        lock()
        try:
            length = self.measure()
            if length < 0 or not length <= size <= self.slab.max_rows:
                return False
            self.slab.resize(size)
            return True
        finally:
            unlock()

    def assign(self, index, value):
        cdef Py_ssize_t length, start, stop, step, count = 1
        cdef cnp.ndarray array
        if type(index) is tuple and index and self.selects_whole_rows(index[1:]):
            index = index[0]
        if not self.raw:
            return False
        self.packer.learn(value)
        if is_index(index):
            array = self.exact_row(value)
        elif type(index) is slice and type(value) is cnp.ndarray and self.packer.is_ready(value, 1):
            array = value
        else:
            return False
        if array is None:
            return False
        lock()
        try:
            length = self.measure()
            if length < 0:
                return False
            if type(index) is slice:
                if not all([n is None or is_index(n) for n in (index.start, index.stop)]) or index.step is not None:
                    return False
                PySlice_GetIndicesEx(index, length, &start, &stop, &step, &count)
                if not count or value.shape != (count, *self.codec.rule.shape):
                    return False
            elif -length <= index < length:
                start = index
                start += length if start < 0 else 0
            else:
                return False
            with nogil:
                self.slab.write_rows(start, count, cnp.PyArray_BYTES(array))
            return True
        finally:
            unlock()

    cdef bint selects_whole_rows(self, tuple rest) except -1:
        if len(rest) == 1 and rest[0] is Ellipsis:
            return True
        return len(rest) <= len(self.dims) and all(
            [type(s) is slice and s.start is None and s.stop is None and s.step is None for s in rest]
        )

    cdef cnp.ndarray exact_row(self, value):
        cdef cnp.ndarray array
        if type(value) is cnp.ndarray and self.packer.is_ready(value, 0):
            return value
        array = np.zeros(self.packer.form.nbytes, np.uint8)
        return array if self.packer.pack(value, cnp.PyArray_BYTES(array)) else None

    def add(self, value, bint many):
        """Append a row, or rows."""
        cdef cnp.ndarray array
        cdef Block block
        cdef Slab slab = self.slab
        if many and self.length() < 0:  # rows may be readable only once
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
            if many or self.length() >= 0:
                raise
            return False
        return True
