# Accepts a whole batch, or none of it: divides it into blocks, and waits until the buffer has room for them.
#
# As in buffer.pxi, state is read anew after any wait or allocation, since other threads may have run.


cdef int accept_batch(Buffer buffer, Block batch) except -1:
    """Take all of `batch`, or raise and take none."""
    cdef Py_ssize_t count = batch.rows, head, tail, position, blocks, need, first, charge = 0
    cdef double since = 0
    cdef bint borrows, is_full
    cdef Block block
    buffer.check()
    if not count:
        return 0
    if not buffer.turns.threads:
        buffer.drain(buffer.queued_rows, wait=False)
        buffer.check()
    if len(buffer.blocks) < buffer.turns.threads:
        buffer.pace.withheld = 0
    pieces = divide_batch(buffer, batch, &head, &tail)
    borrows = pieces and (<Block>pieces[0]).borrowed
    for block in pieces:
        charge += block.charge
    while True:
        buffer.check()
        if not has_place_for(buffer, count, batch.boundary):
            continue
        if head and buffer.fill and rows_with_room(buffer, batch, 0, head, buffer.fill, 1) < head:
            buffer.seal()
        position = buffer.next_position()
        blocks = buffer.blocks_for(position, head, buffer.free_rows())
        blocks += buffer.blocks_for(position + count - tail, tail, 0)
        need = blocks * buffer.block_charge + (charge if pieces else batch.weight)
        is_full = buffer.charged + need > buffer.budget - buffer.pace.withheld
        # A call that must not wait long may go past the buffer only when nothing is ahead of it.
        if buffer.blocks and (is_full or borrows and buffer.turns.timeout is not None):
            since = since or monotonic()
            wait_for_room(buffer, count, since)
        elif len(buffer.spare) < blocks:
            block = empty_block(buffer)
            buffer.spare.append(block)
        elif head == count == 1 and buffer.copies_without_gil and buffer.open_block is None:
            pieces, head, charge = [block_with_row(buffer, batch)], 0, buffer.block_charge
        else:
            break
    if since and buffer.turns.threads and buffer.turns.timeout is None:
        buffer.pace.withhold_a_block()
    first = buffer.queued_rows + buffer.withdrawn + buffer.fill
    copy_rows(buffer, batch, 0, head)
    for block in pieces:
        buffer.seal()
        buffer.charged += block.charge
        buffer.queue(block, buffer.encodes or not borrows)
    position = buffer.queued_rows
    copy_rows(buffer, batch, count - tail, tail)
    while buffer.spare and buffer.charged + len(buffer.spare) * buffer.block_charge > buffer.budget:
        buffer.spare.pop()
    if borrows:
        write_through(buffer, pieces, position, first, first + count)
    buffer.pace.note_return()
    return 0


cdef list divide_batch(Buffer buffer, Block batch, Py_ssize_t* head, Py_ssize_t* tail):
    """Split `batch` into `head` rows to copy, blocks to queue as they are, and `tail` rows to copy."""
    cdef Py_ssize_t room = buffer.budget - buffer.block_charge, position = buffer.next_position(), at, span
    cdef list pieces = []
    head[0] = tail[0] = 0
    if batch.precompressed or batch.weight > room // 2:
        if buffer.turns.threads and batch.nbytes <= room:
            batch.own()
        else:
            batch.borrowed = True
        return [batch]
    if rows_with_room(buffer, batch, 0, batch.rows, 0, 1) < batch.rows:
        return divide_by_values(buffer, batch, room)
    at = min(batch.rows, buffer.free_rows())
    caller_writes = (not buffer.turns.threads or buffer.pace.skips_copy()) and buffer.turns.paused_by is None
    if caller_writes or buffer.blocks_for(position, batch.rows, at) * buffer.block_charge > room:
        span = buffer.span(position + at)
        head[0] = at
        while at + span <= batch.rows:
            pieces.append(batch.piece(at, span, buffer.row_bytes))
            at += span
            span = buffer.span(position + at)
        tail[0] = batch.rows - at
    if not pieces:
        head[0], tail[0] = batch.rows, 0
    return pieces


cdef list divide_by_values(Buffer buffer, Block batch, Py_ssize_t room):
    """A batch with more values than a block holds, as blocks to queue."""
    cdef Py_ssize_t count, at = 0, position = buffer.next_position()
    cdef list pieces = []
    cdef Block piece
    while at < batch.rows:
        count = min(batch.rows - at, buffer.span(position + at))
        count = max(1, rows_with_room(buffer, batch, at, count, 0, PIECE_BLOCKS))
        piece = batch.piece(at, count, buffer.row_bytes)
        if (buffer.turns.threads or buffer.turns.paused_by is not None) and batch.nbytes <= room:
            piece.own()
        pieces.append(piece)
        at += count
    return pieces


cdef bint has_place_for(Buffer buffer, Py_ssize_t count, Py_ssize_t boundary) except -1:
    """Raises if the rows would pass `maxshape`, or start a Chunk off a chunk boundary.

    Returns False if it had to ask HDF5 for the length. Other threads may have run then, so the caller must start over.
    """
    cdef Py_ssize_t position = buffer.next_position()
    if count <= buffer.sink.max_rows - position and (buffer.sink.earlier + position) % boundary == 0:
        return True
    position = buffer.length()
    buffer.sink.refuse_overfill(position, count)
    if position % boundary:
        raise ValueError(
            f"{buffer.where}: expected a Chunk to start on a chunk boundary "
            f"(every {boundary} rows), but there are {position} rows before it"
        )
    return False


cdef int wait_for_room(Buffer buffer, Py_ssize_t count, double since) except -1:
    cdef double waited = monotonic() - since
    timeout = buffer.turns.timeout
    if buffer.pace.withheld and (waited >= STALL_SECONDS or buffer.turns.paused_by is not None):
        buffer.pace.withheld = 0
        return 0
    buffer.turns.refuse_own_pause()
    # No worker can commit while this thread holds h5py's lock, or is the worker, in a finalizer.
    if not buffer.turns.threads or phil._is_owned() or get_ident() in buffer.turns.workers:
        return buffer.drain(buffer.sink.written + 1)
    if timeout is not None and waited >= timeout:
        buffer.refused += count
        raise BufferFullError(
            f"{buffer.where}: no room in a buffer of {buffer.budget} bytes within {timeout} s"
        )
    buffer.turns.wake()  # an interrupt may have kept an earlier call from doing so
    if timeout is None and not buffer.encodes and buffer.sink.slabs:
        if buffer.block_rows == 1:
            buffer.pace.stop_copying()
        elif buffer.pace.await_write(buffer.sink.slabs[0]):
            return PyErr_CheckSignals()
    if timeout is not None:
        return buffer.turns.wait(min(0.1, timeout - waited))
    return buffer.turns.wait(STALL_SECONDS if buffer.pace.withheld else 0.1)
