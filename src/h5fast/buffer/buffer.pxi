# Accepts rows for N columns, all or none, within a bound on memory.
#
# State changes only under the GIL, in stretches that call no Python code and create no container (that
# could start the garbage collector, and so anything). After any wait or allocation it is read anew.

ctypedef struct ColumnCursor:
    const Form* form
    char* rows
    Py_ssize_t row_bytes


cdef extern from "numpy/arrayobject.h":
    void PyArray_Item_INCREF(char*, cnp.dtype)
    void PyArray_Item_XDECREF(char*, cnp.dtype)


@cython.final
cdef class Buffer(Queue):
    """The open block takes rows in place while `fill < limit`; everything else goes through `accept`."""

    cdef ColumnCursor* cursors
    cdef Py_ssize_t columns, fill, limit
    cdef bint has_objects
    cdef Block open_block
    cdef list codecs, layouts, row_bytes, spare
    cdef Py_ssize_t unit, block_rows, block_charge, row_total, budget
    cdef Py_ssize_t charged, queued_rows, queued_bytes, discarded
    cdef Py_ssize_t peak
    cdef readonly Py_ssize_t refused
    cdef readonly bint closed

    def __init__(self, layouts, strict, sizes, sink, signals, store):
        cdef Codec codec
        Queue.__init__(self, layouts, sink, signals, store)
        self.layouts = list(layouts)
        self.codecs = [Codec(layout, checked) for layout, checked in zip(layouts, strict)]
        self.row_bytes = [layout.row_bytes for layout in layouts]
        self.row_total = sum(self.row_bytes)
        self.unit, self.block_rows, self.block_charge, self.budget = sizes
        self.depth = self.budget // self.block_charge
        self.spare = []
        self.cursors = <ColumnCursor*>calloc(len(layouts), sizeof(ColumnCursor))
        if not self.cursors:
            raise MemoryError
        self.columns = len(layouts)
        for i, codec in enumerate(self.codecs):
            self.cursors[i] = ColumnCursor(&codec.packer.form, NULL, codec.row_bytes)
            self.has_objects |= codec.has_objects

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
        cdef Py_ssize_t held = self.queued_bytes + self.fill * self.row_total
        if self.open_block is not None:
            held += self.open_block.weight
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
        self.closed = closed
        self.set_limit()
        self.signals.notify()

    def discard(self):
        """Drop every row that is not yet written, and free the memory."""
        self.seal()
        self.discarded += self.waiting_rows()
        self.blocks, self.spare, self.open_block = [], [], None
        self.queued_bytes = self.charged = self.limit = 0
        self.error = None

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
            raise ValueError(f"{self.layouts[0].where}: the appender is closed")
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
            block.rows, block.nbytes = self.fill, self.fill * self.row_total + block.weight
            self.open_block = None
            self.fill = self.limit = 0
            self.queue(block, wake)
        return 0

    cdef int queue(self, Block block, bint wake) except -1:
        block.position = self.next_position() % self.sink.period if self.sink.period else self.next_position()
        self.queued_rows += block.rows
        if not block.borrowed:
            self.queued_bytes += block.nbytes
            self.peak = max(self.peak, self.queued_bytes)
        return self.push(block, wake)

    cdef int retire(self, Block block) except -1:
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
        cdef Py_ssize_t count = batch.rows, head, tail, position, blocks, need
        cdef double since = 0
        cdef bint borrows
        cdef Block block
        cdef Codec codec
        self.check()
        if not count:
            return 0
        if not self.signals.threads and self.signals.paused_by is None:
            self.drain(self.queued_rows)
        pieces = self.divide(batch, &head, &tail)
        borrows = pieces and (<Block>pieces[0]).borrowed
        while True:
            self.check()
            if not self.placeable(count, batch.boundary):
                continue
            position = self.next_position()
            blocks = self.blocks_for(position, head, self.free_rows())
            blocks += self.blocks_for(position + count - tail, tail, 0)
            need = blocks * self.block_charge + (batch.charge if pieces else batch.weight)
            # A call that must not wait long may go past the buffer only when nothing is ahead of it.
            if self.blocks and (self.charged + need > self.budget or borrows and self.signals.timeout is not None):
                since = since or monotonic()
                self.wait_for_room(count, since)
            elif len(self.spare) < blocks:
                block = new_block([codec.blank(self.block_rows) for codec in self.codecs], 0)
                block.pooled = not self.has_objects
                self.spare.append(block)
            else:
                break
        self.copy(batch, 0, head)
        for block in pieces:
            self.seal()
            self.charged += block.charge
            self.queue(block, True)
        position = self.queued_rows
        self.copy(batch, count - tail, tail)
        while self.spare and self.charged + len(self.spare) * self.block_charge > self.budget:
            self.spare.pop()
        return self.write_through(pieces, position) if borrows else 0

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
        at = min(batch.rows, self.free_rows())
        caller_writes = not self.signals.threads and self.signals.paused_by is None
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

    cdef bint placeable(self, Py_ssize_t count, Py_ssize_t boundary) except -1:
        """True if the datasets have a place for the rows. False if they have after all, on a new look."""
        cdef Py_ssize_t position = self.next_position()
        if count <= self.sink.max_rows - position and (self.sink.earlier + position) % boundary == 0:
            return True
        position = self.length()
        self.sink.refuse_overfill(position, count)
        if position % boundary:
            raise ValueError(
                f"{self.layouts[0].where}: expected a Chunk to start on a chunk boundary "
                f"(every {boundary} rows), but there are {position} rows before it"
            )
        return False

    cdef int wait_for_room(self, Py_ssize_t count, double since) except -1:
        cdef double waited = monotonic() - since
        timeout = self.signals.timeout
        self.signals.refuse_own_pause()
        # No worker can commit while this thread holds h5py's lock, or is the worker, in a finalizer.
        if not self.signals.threads or phil._is_owned() or get_ident() in self.signals.workers:
            return self.drain(self.sink.written + 1)
        if timeout is not None and waited >= timeout:
            self.refused += count
            raise BufferFullError(
                f"{self.layouts[0].where}: no room in a buffer of {self.budget} bytes within {timeout} s"
            )
        return self.signals.wait(0.1 if timeout is None else min(0.1, timeout - waited))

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
                self.open_block = block
            block = self.open_block
            step = min(stop - start, block.rows - self.fill)
            for i in range(self.columns):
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

    cdef int write_through(self, list borrowed, Py_ssize_t target) except -1:
        """Write blocks from the caller's own memory. They are accepted: a failure is for the next call."""
        cdef Block block
        try:
            self.drain(target)
        except Exception as error:
            # Without workers the next call tries again itself, but a signal handler's error would not recur.
            if self.signals.threads or not getattr(error, "errno", None):
                self.report(error)
        finally:
            if self.blocks and self.sink.written < target:
                lock()  # no write is reading the memory while we hold this
                try:
                    for block in borrowed:
                        if block.done < block.rows and self.blocks:
                            block.own()
                            self.charged += block.charge
                            self.queued_bytes += block.nbytes
                finally:
                    unlock()
        return 0
