# Blocks on their way to the file: encoded by any thread, in any order, and committed in order.

# A thread that has claimed a block may itself be stuck, in a finalizer that needs a lock which we
# hold. So no one waits for ever on a claim: after this many seconds they do the work again.
cdef double CLAIM_SECONDS = 1.0


cdef class Queue:
    cdef readonly Sink sink
    cdef Turns turns
    cdef list blocks, encoders
    cdef bint encodes
    cdef Py_ssize_t depth
    cdef object error
    cdef public object store  # the owner of the files, which says how many rows fit

    def __init__(self, layouts, Sink sink not None, Turns turns not None, store):
        self.sink, self.turns, self.store = sink, turns, store
        self.blocks = []
        self.encoders = [find_encoder(layout) for layout in layouts]
        self.encodes = any([encoder is not None for encoder in self.encoders])

    cdef int push(self, Block block, bint wake) except -1:
        block.ready = not self.encodes
        self.blocks.append(block)
        return self.turns.wake() if wake else 0

    cdef int retire(self, Block block) except -1:
        """`block` has left the queue."""
        return 0

    cdef int set_error(self, object error) except -1:
        self.error = error
        return 0

    def report(self, error):
        """Keep a failure in the background for the caller's next call. Workers rest until then."""
        self.set_error(error)
        self.turns.notify()

    cdef int encode(self, Block block) except -1:
        cdef list arrays = block.arrays, encoded = block.encoded, values = block.values
        cdef int generation = block.generation
        cdef Py_ssize_t i, band, first, rows, position, block_rows = block.rows, block_position = block.position
        cdef Encoder encoder
        block.encoders += 1  # before any allocation: a collection there can let other threads move the block on
        try:
            arrays, encoded = list(arrays), list(encoded)
            for i, encoder in enumerate(self.encoders):
                if encoder is not None and arrays[i] is not None:
                    array, rows, position = arrays[i], block_rows, block_position
                    if block.is_ragged(i):
                        rows, position = end_before(cnp.PyArray_DATA(array), rows), block.value_positions[i]
                        array = values[i]
                    band = encoder.tiling.chunk_rows
                    first = (band - position % band) % band
                    if rows - first >= band:
                        encoded[i] = encoder.encode(cnp.PyArray_BYTES(array), first, (rows - first) // band)
        finally:
            block.encoders -= 1
        if block.generation == generation and not block.ready:
            block.encoded, block.ready = encoded, True
        return self.turns.notify()

    cdef bint encode_next(self) except -1:
        """Encode a block that no one has claimed. Going no deeper than `depth` bounds the memory."""
        cdef Block block
        cdef Py_ssize_t i
        for i in range(min(len(self.blocks), self.depth) if self.encodes else 0):
            block = self.blocks[i]
            if not block.ready and not block.encoders:
                self.encode(block)
                return True
        return False

    cdef bint commit(self, bint wait=True) except -1:
        """Write the blocks at the head that are ready. If the file takes no more, have its owner make room.

        Returns false if that would wait for the device, and the caller need not `wait`.
        """
        cdef Block block
        cdef bint is_full = False
        self.turns.enter()
        store = self.store
        try:
            for _ in range(len(self.blocks) if self.turns.paused_by is None else 0):
                if not self.blocks or not (<Block>self.blocks[0]).ready:
                    break
                block = self.blocks[0]
                is_full = not self.write_what_fits(block)
                if is_full:
                    break
                del self.blocks[0]
                self.retire(block)
                self.set_error(None)
                self.turns.notify()
        finally:
            self.turns.leave()
        if is_full and not store.make_room(self, wait):  # outside the turn
            return False
        if self.blocks:
            self.turns.wake()
        return True

    cdef bint write_what_fits(self, Block block) except -1:
        """Returns whether that was all of `block`."""
        cdef Sink sink = self.sink
        cdef Py_ssize_t count, room
        while block.done < block.rows:
            count = block.rows - block.done
            if sink.room < count or block.values is not None:  # ragged rows may be far larger than the last
                size = stored_bytes(block, sink.slabs) if sink.slabs else block.nbytes
                sink.room = self.store.room(sink, count, <double>size / block.rows)
            if not sink.room:
                return False
            count, room, sink.room = min(count, sink.room), sink.room, 0  # after a failure, it is asked anew
            sink.write(block, block.done + count)
            sink.room = room - count
        return True

    cdef int drain(self, Py_ssize_t target, bint wait=True) except -1:
        """Work until the sink has written `target` rows; or, unless it must `wait`, until the file is not to be had."""
        cdef Block head, awaited = None
        cdef double since = 0
        while self.blocks and self.sink.written < target:
            head = self.blocks[0]
            if self.turns.paused_by is not None:
                if not wait:
                    break
                self.turns.await_resume()
            elif head.ready:
                if not self.commit(wait):
                    break
            elif not self.encode_next():
                if head is not awaited:
                    awaited, since = head, monotonic()
                if monotonic() - since < CLAIM_SECONDS:
                    self.turns.wait(CLAIM_SECONDS / 10)
                else:
                    self.encode(head)
        return 0

    def work(self, bint retry=False):
        """One step of a worker. Returns whether there was anything to do. Only `retry` goes on after an error."""
        if (self.error is not None and not retry) or not self.blocks:
            return False
        try:
            if (<Block>self.blocks[0]).ready and self.turns.paused_by is None:
                if not self.turns.busy:
                    self.commit()
                    return True
                self.turns.missed = True
            return self.encode_next()
        except Exception as error:
            self.report(error)
            return False

    @property
    def has_rows(self):
        """Whether any block waits to be written."""
        return bool(self.blocks)

    @property
    def failed(self):
        """Whether an error waits for the caller's next call."""
        return self.error is not None
