# Accepts rows for N columns, all or none, within a bound on memory.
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


cdef extern from "numpy/arrayobject.h":
    void PyArray_Item_INCREF(char*, cnp.dtype)
    void PyArray_Item_XDECREF(char*, cnp.dtype)


@cython.final
cdef class Buffer(Queue):
    """The open block takes rows in place while `fill < limit`; everything else goes through `accept`."""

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

    def __init__(self, layouts, strict, sizes, sink, signals, store):
        """`layouts` and `strict` are for each dataset: one for each column, then the indexes of ragged ones."""
        cdef Codec codec
        layouts = layouts[:len(layouts) - len({each.rule.ragged.index for each in layouts if each.rule.ragged})]
        Queue.__init__(self, layouts, sink, signals, store)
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
            self.signals.threads and self.block_rows == 1 and self.row_total >= LONG_COPY_BYTES and not self.rows_vary
        )
        self.depth = self.budget // self.block_charge
        self.pace = Pace(self.budget, self.block_charge, self.row_total, self.signals.threads)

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
                self.signals.wake()

    def set_closed(self, bint closed):
        """Refuse new rows, or take them again."""
        self.closed = closed or not self.columns
        self.set_limit()
        self.signals.notify()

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
            self.signals.wake()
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

    cdef int accept(self, Block batch) except -1:
        """Take all of `batch`, or raise and take none."""
        cdef Py_ssize_t count = batch.rows, head, tail, position, blocks, need, first, charge = 0
        cdef double since = 0
        cdef bint borrows, is_full
        cdef Block block
        self.check()
        if not count:
            return 0
        if not self.signals.threads:
            self.drain(self.queued_rows, wait=False)
            self.check()
        if len(self.blocks) < self.signals.threads:
            self.pace.withheld = 0
        pieces = self.divide(batch, &head, &tail)
        borrows = pieces and (<Block>pieces[0]).borrowed
        for block in pieces:
            charge += block.charge
        while True:
            self.check()
            if not self.placeable(count, batch.boundary):
                continue
            if head and self.fill and self.rows_with_room(batch, 0, head, self.fill, 1) < head:
                self.seal()
            position = self.next_position()
            blocks = self.blocks_for(position, head, self.free_rows())
            blocks += self.blocks_for(position + count - tail, tail, 0)
            need = blocks * self.block_charge + (charge if pieces else batch.weight)
            is_full = self.charged + need > self.budget - self.pace.withheld
            # A call that must not wait long may go past the buffer only when nothing is ahead of it.
            if self.blocks and (is_full or borrows and self.signals.timeout is not None):
                since = since or monotonic()
                self.wait_for_room(count, since)
            elif len(self.spare) < blocks:
                block = self.empty_block()
                self.spare.append(block)
            elif head == count == 1 and self.copies_without_gil and self.open_block is None:
                pieces, head, charge = [self.block_with_row(batch)], 0, self.block_charge
            else:
                break
        if since and self.signals.threads and self.signals.timeout is None:
            self.pace.withhold_a_block()
        first = self.queued_rows + self.withdrawn + self.fill
        self.copy(batch, 0, head)
        for block in pieces:
            self.seal()
            self.charged += block.charge
            self.queue(block, self.encodes or not borrows)
        position = self.queued_rows
        self.copy(batch, count - tail, tail)
        while self.spare and self.charged + len(self.spare) * self.block_charge > self.budget:
            self.spare.pop()
        if borrows:
            self.write_through(pieces, position, first, first + count)
        self.pace.note_return()
        return 0

    cdef Block empty_block(self):
        cdef Codec codec
        cdef Block block = new_block([None] * self.columns, 0)
        block.pooled = not self.has_objects
        for i, codec in enumerate(self.codecs):
            if type(codec) is RaggedCodec and self.cursors:  # any allocation can let another thread close
                room = self.cursors[i].value_room
                block.make_ragged()
                block.arrays[i], block.values[i] = np.empty(self.block_rows, np.int64), codec.blank(room)
            else:
                block.arrays[i] = codec.blank(self.block_rows)
        return block

    cdef Block block_with_row(self, Block batch):
        """A spare block with a copy of one large row. Nobody else has it yet, so workers may have the GIL meanwhile."""
        cdef Block block = self.spare.pop()
        cdef Py_ssize_t i, size
        cdef char* source
        cdef char* out
        for i, size in enumerate(self.row_bytes):
            source, out = cnp.PyArray_BYTES(batch.arrays[i]), cnp.PyArray_BYTES(block.arrays[i])
            with nogil:
                memcpy(out, source, size)
        block.rows, block.done, block.weight = 1, 0, 0
        block.nbytes, block.charge = self.row_total, self.block_charge
        return block

    cdef Py_ssize_t rows_with_room(
        self, Block batch, Py_ssize_t start, Py_ssize_t count, Py_ssize_t fill, int blocks
    ) noexcept:
        """Of `count` rows from `start`, how many have values that fit `blocks` blocks after `fill` open rows."""
        cdef Py_ssize_t i, last, low, middle
        for i in range(self.columns if self.has_ragged else 0):
            if self.cursors[i].ragged:
                last = batch.values_before(i, start) + blocks * self.cursors[i].value_room
                last -= end_before(self.cursors[i].rows, fill)
                low = 0
                while low < count:
                    middle = (low + count + 1) // 2
                    if batch.values_before(i, start + middle) <= last:
                        low = middle
                    else:
                        count = middle - 1
        return count

    cdef list divide(self, Block batch, Py_ssize_t* head, Py_ssize_t* tail):
        """Split `batch` into `head` rows to copy, blocks to queue as they are, and `tail` rows to copy."""
        cdef Py_ssize_t room = self.budget - self.block_charge, position = self.next_position(), at, span
        cdef list pieces = []
        head[0] = tail[0] = 0
        if batch.precompressed or batch.weight > room // 2:
            if self.signals.threads and batch.nbytes <= room:
                batch.own()
            else:
                batch.borrowed = True
            return [batch]
        if self.rows_with_room(batch, 0, batch.rows, 0, 1) < batch.rows:
            return self.divide_by_values(batch, room)
        at = min(batch.rows, self.free_rows())
        caller_writes = (not self.signals.threads or self.pace.skips_copy()) and self.signals.paused_by is None
        if caller_writes or self.blocks_for(position, batch.rows, at) * self.block_charge > room:
            span = self.span(position + at)
            head[0] = at
            while at + span <= batch.rows:
                pieces.append(batch.piece(at, span, self.row_bytes))
                at += span
                span = self.span(position + at)
            tail[0] = batch.rows - at
        if not pieces:
            head[0], tail[0] = batch.rows, 0
        return pieces

    cdef list divide_by_values(self, Block batch, Py_ssize_t room):
        """A batch with more values than a block holds, as blocks to queue."""
        cdef Py_ssize_t count, at = 0, position = self.next_position()
        cdef list pieces = []
        cdef Block piece
        while at < batch.rows:
            count = min(batch.rows - at, self.span(position + at))
            count = max(1, self.rows_with_room(batch, at, count, 0, PIECE_BLOCKS))
            piece = batch.piece(at, count, self.row_bytes)
            if (self.signals.threads or self.signals.paused_by is not None) and batch.nbytes <= room:
                piece.own()
            pieces.append(piece)
            at += count
        return pieces

    cdef bint placeable(self, Py_ssize_t count, Py_ssize_t boundary) except -1:
        """True if the datasets have a place for the rows. False if they have after all, on a new look."""
        cdef Py_ssize_t position = self.next_position()
        if count <= self.sink.max_rows - position and (self.sink.earlier + position) % boundary == 0:
            return True
        position = self.length()
        self.sink.refuse_overfill(position, count)
        if position % boundary:
            raise ValueError(
                f"{self.where}: expected a Chunk to start on a chunk boundary "
                f"(every {boundary} rows), but there are {position} rows before it"
            )
        return False

    cdef int wait_for_room(self, Py_ssize_t count, double since) except -1:
        cdef double waited = monotonic() - since
        timeout = self.signals.timeout
        if self.pace.withheld and (waited >= STALL_SECONDS or self.signals.paused_by is not None):
            self.pace.withheld = 0
            return 0
        self.signals.refuse_own_pause()
        # No worker can commit while this thread holds h5py's lock, or is the worker, in a finalizer.
        if not self.signals.threads or phil._is_owned() or get_ident() in self.signals.workers:
            return self.drain(self.sink.written + 1)
        if timeout is not None and waited >= timeout:
            self.refused += count
            raise BufferFullError(
                f"{self.where}: no room in a buffer of {self.budget} bytes within {timeout} s"
            )
        self.signals.wake()  # an interrupt may have kept an earlier call from doing so
        if timeout is None and not self.encodes and self.sink.slabs:
            if self.block_rows == 1:
                self.pace.stop_copying()
            elif self.pace.await_write(self.sink.slabs[0]):
                return PyErr_CheckSignals()
        if timeout is not None:
            return self.signals.wait(min(0.1, timeout - waited))
        return self.signals.wait(STALL_SECONDS if self.pace.withheld else 0.1)

    cdef int copy(self, Block batch, Py_ssize_t start, Py_ssize_t count) except -1:
        """Copy rows into the open block, and into spare ones, of which there are enough."""
        cdef Py_ssize_t i, item, size, step, weight, stop = start + count
        cdef cnp.ndarray array
        cdef Block block
        cdef char* out
        while start < stop:
            if self.open_block is None:
                block = self.spare.pop()
                block.rows, block.done, block.weight = self.span(self.next_position()), 0, 0
                block.charge = self.block_charge
                self.charged += block.charge
                for i in range(self.columns):
                    self.cursors[i].rows = cnp.PyArray_BYTES(block.arrays[i])
                    if self.cursors[i].ragged:
                        self.cursors[i].values = cnp.PyArray_BYTES(block.values[i])
                self.open_block = block
            block = self.open_block
            step = min(stop - start, block.rows - self.fill)
            for i in range(self.columns):
                if self.cursors[i].ragged:
                    self.copy_values(batch, i, start, step)
                    continue
                array, size = batch.arrays[i], self.cursors[i].row_bytes
                out = self.cursors[i].rows + self.fill * size
                if (<Codec>self.codecs[i]).has_objects:
                    for item in range(step * size // cnp.PyArray_ITEMSIZE(array)):
                        item *= cnp.PyArray_ITEMSIZE(array)
                        PyArray_Item_INCREF(cnp.PyArray_BYTES(array) + start * size + item, array.descr)
                        PyArray_Item_XDECREF(out + item, array.descr)
                memcpy(out, cnp.PyArray_BYTES(array) + start * size, step * size)
            weight = batch.weight // batch.rows * step
            block.weight += weight
            block.charge += weight
            self.charged += weight
            self.fill += step
            start += step
            if self.fill == block.rows or (start == stop and block.weight > self.block_charge):
                self.seal()
        self.set_limit()
        return 0

    cdef void copy_values(self, Block batch, Py_ssize_t column, Py_ssize_t start, Py_ssize_t count) noexcept:
        cdef ColumnCursor* cursor = &self.cursors[column]
        cdef Py_ssize_t i, first = batch.values_before(column, start), used = end_before(cursor.rows, self.fill)
        for i in range(count):
            (<int64_t*>cursor.rows)[self.fill + i] = used + batch.values_before(column, start + i + 1) - first
        memcpy(
            cursor.values + used * cursor.value_bytes,
            cnp.PyArray_BYTES(<cnp.ndarray>batch.values[column]) + first * cursor.value_bytes,
            (batch.values_before(column, start + count) - first) * cursor.value_bytes,
        )

    cdef int write_through(self, list borrowed, Py_ssize_t target, Py_ssize_t first, Py_ssize_t stop) except -1:
        """Write blocks from the caller's own memory, which end at the accepted row `target`.

        The call's rows, `first` to `stop`, are accepted: a failure to write them is for the next call.
        """
        cdef Py_ssize_t if_copied = self.charged
        cdef Block block
        for block in borrowed:
            if_copied += block.nbytes
        try:
            self.drain(target, wait=if_copied > self.budget)
        except Exception as error:
            # Without workers the next call tries again itself, but a signal handler's error would not recur.
            if self.signals.threads or not getattr(error, "errno", None):
                self.report(error)
        finally:
            if self.blocks and self.sink.written < target:
                self.keep_unwritten(borrowed, first, stop)
            if self.blocks:  # the workers may have gone to sleep while this thread did their work
                self.signals.wake()
        return 0

    cdef int keep_unwritten(self, list borrowed, Py_ssize_t first, Py_ssize_t stop) except -1:
        """Copy the borrowed blocks that are still queued. If that fails, the call's unwritten rows are not taken."""
        cdef Block block
        cdef Py_ssize_t taken
        try:  # before the lock, which a rollover in the background needs meanwhile
            copied = [copies(block.arrays) if block.done < block.rows else None for block in borrowed]
        except MemoryError:
            copied = None
        lock()  # no write is reading the memory while we hold this
        try:
            for i, block in enumerate(borrowed):
                if block.done < block.rows and self.blocks:
                    block.own(copied and copied[i])
                    self.charged += block.charge
                    self.queued_bytes += block.nbytes
        except MemoryError as error:
            taken = stop - first - self.withdraw(first, stop)
            raise MemoryError(
                f"{self.where}: the rows could be neither written nor copied, so only the first {taken} "
                f"of these {stop - first} were taken"
            ) from error
        finally:
            unlock()
        return 0

    cdef Py_ssize_t withdraw(self, Py_ssize_t first, Py_ssize_t stop) except -1:
        """Take a call's unwritten rows out of the queue. Other calls' rows may share its first and last block."""
        cdef Py_ssize_t i = 0, at, end, count, total = 0
        cdef Block block
        self.seal(False)
        while i < len(self.blocks):
            block = self.blocks[i]
            at, end = block.number + block.done, block.number + block.rows
            count = max(0, min(end, stop) - max(at, first))
            if count == end - at:
                del self.blocks[i]
                self.retire(block)
                i -= 1
            elif at < first:
                self.count_values(block, -1)
                block.rows -= count
                self.count_values(block, 1)
            else:
                block.done += count
            i, total = i + 1, total + count
        self.queued_rows -= total
        self.withdrawn += total
        return total
