# The rows and the growth of one dataset that HDF5 has not been given yet.
#
# Rows are copied into an open block. A full one is written at once, or, under filters, queued for the encoders.
# All methods but `pack` need h5py's lock. Any allocation may run a finalizer that looks, and so writes everything.

cdef enum:
    MOST_PUT_OFF_BYTES = 92 << 20  # for all backlogs of the process; with the 34 MiB of a driver it stays under 128
    SMALLEST_BLOCK = 4 << 10
    LARGEST_BLOCK = 256 << 10  # unless a filtered band is larger
    VALUES_FOR_EACH_BYTE = 8  # the room that a block has for variable-length values, by its own size

cdef Py_ssize_t put_off_bytes = 0


@cython.final
cdef class Backlog:
    """The open block takes the rows from `start + fill` on, while `fill < room`."""

    cdef PlacedSlab slab
    cdef Queue queue
    cdef Packer packer  # for the types in which it converts exactly as h5py does; or None
    cdef object dtype, item_dtype  # the second is that of a variable-length array's items, or None
    cdef Codec codec  # of the `append` that was last put off
    cdef int axis
    cdef bint has_objects, filtered, nests, listed, writing
    cdef Py_ssize_t row_bytes, row_items, band, most_rows
    cdef Py_ssize_t length, stored_length  # of the dataset: as the program sees it, and as HDF5 has it
    cdef Block block
    cdef list spare
    cdef char* rows
    cdef Py_ssize_t start, fill, room
    cdef Py_ssize_t weight, most_weight  # of its variable-length values
    cdef Py_ssize_t block_bytes  # grows while blocks fill, and shrinks while looks find them nearly empty
    cdef Py_ssize_t charged  # its part of `put_off_bytes`
    cdef Py_ssize_t cached_band, cached_bytes  # an estimate of what it has left in HDF5's chunk cache

    def __init__(self, layout, dataset):
        rule = layout.rule
        self.slab = PlacedSlab(layout, dataset)
        self.queue = Queue([layout], Sink(), Turns(0, None), None)
        self.queue.depth = most_encoders + 2
        self.axis, self.dtype, self.has_objects = layout.axis, rule.dtype, rule.dtype.hasobject
        self.row_bytes, self.row_items, self.band = layout.row_bytes, math.prod(layout.dims), layout.chunks[0]
        self.most_rows = min(2**48 // layout.row_bytes, 2**31 * layout.chunks[0] // self.slab.tiling.tiles)
        self.filtered = self.queue.encodes
        self.nests = 1 not in layout.dims  # a packer ignores axes of length 1, which h5py does not
        if rule.kind == "vtext" or number_type(rule.dtype) is not None:
            self.packer = Packer(rule)
        elif rule.kind == "vlen":
            self.item_dtype = rule.item.dtype
        self.block_bytes, self.spare, self.cached_band = SMALLEST_BLOCK, [], -1

    cdef inline bint has_room(self, Py_ssize_t first, Py_ssize_t count) noexcept:
        return first == self.start + self.fill and count <= self.room - self.fill

    cdef inline char* next_row(self) noexcept:
        return self.rows + self.fill * self.row_bytes

    cdef inline bint accept(self, Packer packer, Py_ssize_t count) noexcept:
        """Count rows that `packer` has just packed at `next_row`, if their text has room."""
        cdef Py_ssize_t i, weight = self.weight
        for i in range(count if self.has_objects else 0):
            weight += packer.weigh(self.next_row() + i * self.row_bytes)
        if weight > self.most_weight:
            return False
        self.weight, self.fill = weight, self.fill + count
        return True

    cdef bint pack_array(self, cnp.ndarray array, Py_ssize_t count, char* out) noexcept:
        """Convert an array of `count` rows, if the result is sure to be HDF5's."""
        cdef Py_ssize_t i, items = count * self.row_items
        if self.packer is None or self.has_objects or cnp.PyArray_TYPE(array) == cnp.NPY_BOOL:
            return False
        if not self.packer.pack_array(array, items, out):
            return False
        if cnp.PyArray_TYPE(array) == cnp.NPY_FLOAT64 and (<cnp.dtype>self.dtype).type_num == cnp.NPY_FLOAT32:
            for i in range(items):  # HDF5 overflows to infinity where C still rounds down
                if fabs((<float*>out)[i]) == FLT_MAX:
                    return False
        return True

    cdef bint pack_sequence(self, object value, Py_ssize_t count, bint keeps_axis, char* out) noexcept:
        """Convert Python's numbers, text or lists of them, if the result is sure to be numpy's."""
        if self.packer is None or not self.nests:
            return False
        if keeps_axis:
            return not self.axis and self.packer.pack_rows(value, out, count) == count and self.is_flat(value)
        return self.packer.pack(value, out)

    cdef bint is_flat(self, object rows) noexcept:
        """Whether a list has no array among its rows. numpy converts those otherwise than a packer."""
        cdef PyObject** items = PySequence_Fast_ITEMS(rows)
        cdef Py_ssize_t i
        for i in range(PySequence_Fast_GET_SIZE(rows)):
            if type(<object>items[i]) is cnp.ndarray:
                return False
        return True

    cdef cnp.ndarray blank(self, Py_ssize_t count):
        return np.empty(count * self.row_items, self.dtype)

    cdef inline int enlist(self) except -1:
        if not self.listed:
            unwritten.append(self)
            self.listed = True
        return 0

    cdef bint add(self, cnp.ndarray array, Py_ssize_t first, Py_ssize_t count, Py_ssize_t weight) except -1:
        """Take contiguous rows of the dataset's type. False if a look came between, after which some may be written."""
        cdef size_t began = epoch
        cdef const char* source = cnp.PyArray_BYTES(array)
        cdef char* out
        cdef Py_ssize_t i, step, size, stop = first + count
        while first < stop:
            if not self.has_room(first, 1):
                self.seal()
                if epoch == began:
                    self.open_block(first)
            if epoch != began:
                return False
            step = min(stop - first, self.room - self.fill)
            out, size = self.next_row(), step * self.row_bytes
            for i in range(step * self.row_items if self.has_objects else 0):
                Py_INCREF(<object>(<PyObject**>source)[i])
                Py_XDECREF((<PyObject**>out)[i])
            if size < LONG_COPY_BYTES or self.has_objects:
                memcpy(out, source, size)
            else:
                with nogil:
                    memcpy(out, source, size)
            self.fill += step
            self.weight += weight // count * step
            first, source = first + step, source + size
        if self.fill == self.room or self.weight > self.most_weight:
            self.seal()
        return True

    cdef int open_block(self, Py_ssize_t first) except -1:
        """Begin a block at the row `first`. If the process has no room for one, look, which frees all blocks."""
        cdef size_t began = epoch
        cdef Py_ssize_t size = max(1, self.block_bytes // self.row_bytes), charge
        cdef Py_ssize_t most_weight = self.has_objects * VALUES_FOR_EACH_BYTE * self.block_bytes
        cdef bint aligned = self.filtered or size >= self.band
        cdef Block block
        if aligned:
            size = max(1, size // self.band) * self.band
        charge = size * self.row_bytes * (2 if self.filtered else 1) + most_weight
        while not self.spare and self.queue.blocks and put_off_bytes + charge > MOST_PUT_OFF_BYTES:
            self.write_head()
        while self.spare and (<Block>self.spare[-1]).charge != charge:
            self.charge(-(<Block>self.spare.pop()).charge)
        if self.spare:
            block = self.spare.pop()
        elif put_off_bytes + charge > MOST_PUT_OFF_BYTES:
            return catch_up()
        else:
            block = new_block([self.blank(size)], 0)
            block.charge = charge
            if epoch == began:
                self.enlist()
                self.charge(charge + (0 if self.charged else self.working_bytes()))
        if epoch == began:
            self.block, self.rows = block, cnp.PyArray_BYTES(block.arrays[0])
            self.start, self.fill, self.weight, self.most_weight = first, 0, 0, most_weight
            self.room = size - (first % self.band if aligned else 0)
        return 0

    cdef Py_ssize_t working_bytes(self) except -1:
        """What an encoder keeps between blocks."""
        cdef Encoder encoder = self.queue.encoders[0]
        return 0 if encoder is None else min(encoder.work_bytes + 2 * encoder.tiling.chunk_bytes, 8 << 20)

    cdef void charge(self, Py_ssize_t size) noexcept:
        global put_off_bytes
        self.charged += size
        put_off_bytes += size

    cdef int queue_block(self) except -1:
        cdef Block block = self.block
        if block is None:
            return 0
        if self.fill == self.room or self.weight > self.most_weight:
            self.block_bytes = min(2 * self.block_bytes, LARGEST_BLOCK)
        elif 4 * self.fill < self.room:
            self.block_bytes = max(self.block_bytes // 2, SMALLEST_BLOCK)
        block.rows, block.position = self.fill, self.start
        self.block, self.start, self.fill, self.room = None, self.start + self.fill, 0, 0
        self.queue.push(block, False)
        block.ready |= self.slab.overwrites
        return 0

    cdef int seal(self) except -1:
        """Queue the open block, and write what is ready. The caller encodes too, if the threads fall behind."""
        cdef list blocks = self.queue.blocks
        self.queue_block()
        if blocks and not (<Block>blocks[-1]).ready:
            encode_soon(self.queue)
        while blocks and ((<Block>blocks[0]).ready or len(blocks) > self.queue.depth):
            self.write_head()
        return 0

    cdef int write_head(self) except -1:
        """One step towards writing the oldest block. It runs no Python code, so no signal can interrupt it."""
        cdef Block block = self.queue.blocks[0]
        cdef Py_ssize_t end = block.position + block.rows
        try:
            if not block.ready:
                if self.queue.encode_next():
                    return 0
                await_encoded(block)
                return 0 if block.ready else self.queue.encode(block)
            self.write(block)
        except Exception as error:
            return self.give_up(error)
        if block.rows > self.slab.bands * self.band and end // self.band != self.cached_band:
            self.cached_band = end // self.band
            self.cached_bytes += self.slab.tiling.tiles * self.slab.tiling.chunk_bytes
        del self.queue.blocks[0]
        block.generation += 1
        block.encoded[0] = None
        if block.encoders or self.has_objects:
            self.charge(-block.charge)
        else:
            self.spare.append(block)
        return 0

    cdef int write(self, Block block) except -1:
        """Write the growth, and then `block`, unless it is None."""
        self.writing = True
        try:
            if self.stored_length != self.length:
                with nogil:
                    Slab.resize(self.slab, self.length)
                self.stored_length = self.length
            return self.slab.write(block, self.length) if block is not None and block.rows else 0
        finally:
            self.writing = False

    cdef int write_all(self) except -1:
        self.queue_block()
        while self.queue.blocks:
            self.write_head()
        try:
            return self.write(None)
        except Exception as error:
            return self.give_up(error)

    cdef int give_up(self, error) except -1:
        """HDF5 has refused rows of an earlier statement. The present caller is not to blame, so a flush raises."""
        del self.queue.blocks[:]
        self.block, self.fill, self.room, self.length = None, 0, 0, self.stored_length
        note_failure(self.slab.dataset, error, True)  # also a look, after which no one trusts `length`
        return 0

    cdef int free_memory(self) except -1:
        """Call it once all is written."""
        cdef Encoder encoder = self.queue.encoders[0]
        self.listed, self.slab.scratch = False, None
        self.charge(-self.charged)
        del self.spare[:]
        if encoder is not None:
            del encoder.spare[:]
        return 0
