# The rows of N columns that wait to be written: an open block, the queue behind it, and the count of their memory.
#
# State changes only under the GIL, in stretches that call no Python code and create no container (that
# could start the garbage collector, and so anything). After any wait or allocation it is read anew.

# Where one column's rows go in the open block.
cdef struct ColumnCursor:
    const Form* form
    char* rows  # for a ragged column, where each row ends in `values`
    Py_ssize_t row_bytes
    PyObject* ragged  # its RaggedCodec, or NULL; the rest is only for a ragged column
    char* values
    Py_ssize_t value_bytes, value_room  # the size of a value, and how many a block holds
    Py_ssize_t queued_values
    const ColumnCursor* same_index  # an earlier column whose index this one shares

cdef enum:
    BLOCK_VALUE_BYTES = 1 << 20  # for all ragged columns together; several chunks, as a block ends within one
    LONG_COPY_BYTES = 1 << 19
    PIECE_BLOCKS = 8  # a piece of a large batch has the values of at most this many blocks, or else one row


@cython.final
cdef class Buffer(Queue):
    """The open block takes rows in place while `fill < limit`; everything else goes through `accept_batch`."""

    cdef ColumnCursor* cursors
    cdef Py_ssize_t columns, fill, limit
    cdef bint has_objects, has_ragged
    cdef bint rows_vary  # in size, for either reason
    cdef bint copies_without_gil
    cdef Block open_block
    cdef Pace pace
    cdef str where
    cdef object matcher  # of a table's names; it is kept here, to be released with the rest
    cdef list codecs, row_bytes, spare
    cdef Py_ssize_t unit, block_rows, block_charge, row_total, budget
    cdef Py_ssize_t charged, queued_rows, queued_bytes, discarded, withdrawn
    cdef Py_ssize_t peak
    cdef readonly Py_ssize_t refused
    cdef readonly bint closed

    def __init__(self, layouts, strict, sizes, sink, turns, store):
        """`layouts` and `strict` are for each dataset: one for each column, then the indexes of ragged ones."""
        cdef Codec codec
        layouts = layouts[:len(layouts) - len({each.rule.ragged.index for each in layouts if each.rule.ragged})]
        Queue.__init__(self, layouts, sink, turns, store)
        self.where = layouts[0].where
        self.codecs = [
            (RaggedCodec if layout.rule.ragged else Codec)(layout, checked) for layout, checked in zip(layouts, strict)
        ]
        self.row_bytes = [8 if layout.rule.ragged else layout.row_bytes for layout in layouts]
        self.row_total = sum(self.row_bytes)
        self.unit, self.block_rows, self.block_charge, self.budget = sizes
        self.spare = []
        self.cursors = <ColumnCursor*>calloc(len(layouts), sizeof(ColumnCursor))
        if not self.cursors:
            raise MemoryError
        self.columns = len(layouts)
        for i, codec in enumerate(self.codecs):
            self.cursors[i].form, self.cursors[i].row_bytes = &codec.packer.form, self.row_bytes[i]
            self.has_objects |= codec.has_objects
            self.has_ragged |= type(codec) is RaggedCodec
        if self.has_ragged:
            self.make_room_for_values(layouts)
        self.rows_vary = self.has_objects or self.has_ragged
        self.copies_without_gil = (
            self.turns.threads and self.block_rows == 1 and self.row_total >= LONG_COPY_BYTES and not self.rows_vary
        )
        self.depth = self.budget // self.block_charge
        self.pace = Pace(self.budget, self.block_charge, self.row_total, self.turns.threads)

    cdef int make_room_for_values(self, layouts) except -1:
        """Size the blocks anew: a ragged column takes 8 bytes for each row, and a share of the room for values."""
        cdef ColumnCursor* cursor
        cdef RaggedCodec codec
        cdef Py_ssize_t i, row_charge = 0
        ragged = [i for i in range(self.columns) if layouts[i].rule.ragged]
        for layout, size in zip(layouts, self.row_bytes):
            row_charge += size * (2 if layout.filters and not layout.rule.ragged else 1)
        self.block_charge = self.block_rows * row_charge
        share, first_with_index = min(BLOCK_VALUE_BYTES, self.budget // 8) // len(ragged), {}
        for i in ragged:
            cursor, codec = &self.cursors[i], self.codecs[i]
            cursor.ragged, cursor.value_bytes = <PyObject*>codec, codec.row_bytes
            cursor.value_room = max(share, 1024) // codec.row_bytes
            self.block_charge += cursor.value_room * codec.row_bytes * (2 if layouts[i].filters else 1)
            if first_with_index.setdefault(codec.index, i) != i:
                cursor.same_index = &self.cursors[<Py_ssize_t>first_with_index[codec.index]]
        self.budget = max(self.budget, 2 * self.block_charge)
        return 0

    def __dealloc__(self):
        free(self.cursors)

    @property
    def accepted(self):
        return self.queued_rows + self.fill

    @property
    def pending(self):
        """Rows that are accepted and not yet written."""
        return self.waiting_rows()

    def stats(self):
        cdef Py_ssize_t held = self.queued_bytes + self.open_bytes()
        self.peak = max(self.peak, held)
        return self.accepted, self.sink.written, self.refused, held, self.peak

    def length(self):
        if not self.closed and not self.sink.live:
            lock()
            try:
                self.sink.measure()
            finally:
                unlock()
        return self.sink.earlier + self.next_position()

    def queue_all(self):
        """Queue every row accepted so far, and return what `write_until` needs to write just those."""
        self.seal(False)  # the caller will write them, so a worker would only get in the way
        return self.queued_rows

    def write_until(self, Py_ssize_t target):
        try:
            self.drain(target)
        finally:
            if self.blocks:
                self.turns.wake()

    def set_closed(self, bint closed):
        """Refuse new rows, or take them again."""
        self.closed = closed or not self.columns
        self.set_limit()
        self.turns.notify()

    def discard(self):
        """Drop every row that is not yet written, and free the memory."""
        self.seal()
        self.discarded += self.waiting_rows()
        self.blocks, self.spare, self.open_block = [], [], None
        self.queued_bytes = self.charged = self.limit = 0
        self.error = None
        for i in range(self.columns):
            self.cursors[i].queued_values = 0

    def release(self):
        """Close for good, and let go of all but the counts."""
        self.set_closed(True)
        self.discard()
        self.columns = self.has_ragged = 0
        free(self.cursors)
        self.cursors = NULL
        self.codecs, self.encoders, self.matcher = [], [], None

    cdef Py_ssize_t open_bytes(self) noexcept:
        cdef Py_ssize_t i, total = self.fill * self.row_total
        for i in range(self.columns if self.has_ragged else 0):
            if self.cursors[i].ragged:
                total += end_before(self.cursors[i].rows, self.fill) * self.cursors[i].value_bytes
        return total if self.open_block is None else total + self.open_block.weight

    cdef inline Py_ssize_t waiting_rows(self) noexcept:
        return self.queued_rows + self.fill - self.sink.written - self.discarded

    cdef inline Py_ssize_t next_position(self) noexcept:
        return self.sink.length + self.waiting_rows()

    cdef inline Py_ssize_t free_rows(self) noexcept:
        return 0 if self.open_block is None else self.open_block.rows - self.fill

    cdef Py_ssize_t span(self, Py_ssize_t position) noexcept:
        """The rows of a block that starts at `position`: it ends where a chunk or a file does."""
        cdef Py_ssize_t period = self.sink.period
        if period:
            position %= period
            return min(self.block_rows - position % self.unit, period - position)
        return self.block_rows - position % self.unit

    cdef Py_ssize_t blocks_for(self, Py_ssize_t position, Py_ssize_t count, Py_ssize_t vacant) noexcept:
        cdef Py_ssize_t blocks = 0, at = position + vacant
        while at < position + count:
            at += self.span(at)
            blocks += 1
        return blocks

    cdef void set_limit(self) noexcept:
        self.limit = 0
        if not self.closed and self.error is None:
            self.limit = self.fill + min(self.free_rows(), self.sink.max_rows - self.next_position())

    cdef int set_error(self, object error) except -1:
        self.error, error = error, self.error  # the old one is freed last: that can run any code
        self.set_limit()
        return 0

    cdef int check(self) except -1:
        if self.closed:
            raise ValueError(f"{self.where}: the appender is closed")
        error = self.error
        if error is not None:
            self.set_error(None)
            self.turns.wake()
            raise error
        return 0

    cdef bint weigh(self) noexcept:
        """Charge for the strings of a row that was just packed at `fill`. False if they have no room."""
        cdef Py_ssize_t i, weight = 0
        cdef ColumnCursor* cursor
        for i in range(self.columns):
            cursor = &self.cursors[i]
            weight += (<Packer>cursor.form.packer).weigh(cursor.rows + self.fill * cursor.row_bytes)
        if self.open_block.weight + weight > self.block_charge or self.charged + weight > self.budget:
            return False
        self.open_block.weight += weight
        self.open_block.charge += weight
        self.charged += weight
        return True

    cdef int seal(self, bint wake=True) except -1:
        """Queue the open block, if it holds any row."""
        cdef Block block = self.open_block
        if self.fill:
            block.rows, block.nbytes = self.fill, self.open_bytes()
            self.open_block = None
            self.fill = self.limit = 0
            self.queue(block, wake)
        return 0

    cdef int queue(self, Block block, bint wake) except -1:
        cdef Py_ssize_t i
        for i in range(self.columns if self.has_ragged else 0):
            if self.cursors[i].ragged:
                block.value_positions[i] = self.next_value_position(i)
        self.count_values(block, 1)
        block.position = self.next_position() % self.sink.period if self.sink.period else self.next_position()
        block.number = self.queued_rows + self.withdrawn
        self.queued_rows += block.rows
        if not block.borrowed:
            self.queued_bytes += block.nbytes
            self.peak = max(self.peak, self.queued_bytes)
        return self.push(block, wake)

    cdef Py_ssize_t next_value_position(self, Py_ssize_t column) except -1:
        cdef Block head = self.blocks[0] if self.blocks else None
        cdef Py_ssize_t written = 0 if head is None else head.values_before(column, head.done)
        if self.sink.period and not self.next_position() % self.sink.period:
            return 0
        return self.sink.values_in_file.get(column, 0) + self.cursors[column].queued_values - written

    cdef void count_values(self, Block block, int sign) noexcept:
        cdef Py_ssize_t i
        for i in range(self.columns if self.has_ragged else 0):
            if self.cursors[i].ragged:
                self.cursors[i].queued_values += sign * block.values_before(i, block.rows)

    cdef int retire(self, Block block) except -1:
        self.count_values(block, -1)
        self.charged -= block.charge
        if not block.borrowed:
            self.queued_bytes -= block.nbytes
        block.generation += 1
        if block.pooled and not block.encoders:
            for i in range(self.columns):
                block.encoded[i] = None
            self.spare.append(block)
        return 0
