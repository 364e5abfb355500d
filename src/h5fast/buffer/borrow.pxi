# Writes large rows straight from the caller's memory, and copies whatever is still unwritten when the call returns.


cdef int write_through(Buffer buffer, list borrowed, Py_ssize_t target, Py_ssize_t first, Py_ssize_t stop) except -1:
    """Write blocks from the caller's own memory, which end at the accepted row `target`.

    The call's rows, `first` to `stop`, are accepted: a failure to write them is for the next call.
    """
    cdef Py_ssize_t if_copied = buffer.charged
    cdef Block block
    for block in borrowed:
        if_copied += block.nbytes
    try:
        buffer.drain(target, wait=if_copied > buffer.budget)
    except Exception as error:
        # Without workers the next call tries again itself, but a signal handler's error would not recur.
        if buffer.turns.threads or not getattr(error, "errno", None):
            buffer.report(error)
    finally:
        if buffer.blocks and buffer.sink.written < target:
            keep_unwritten(buffer, borrowed, first, stop)
        if buffer.blocks:  # the workers may have gone to sleep while this thread did their work
            buffer.turns.wake()
    return 0


cdef int keep_unwritten(Buffer buffer, list borrowed, Py_ssize_t first, Py_ssize_t stop) except -1:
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
            if block.done < block.rows and buffer.blocks:
                block.own(copied and copied[i])
                buffer.charged += block.charge
                buffer.queued_bytes += block.nbytes
    except MemoryError as error:
        taken = stop - first - withdraw_rows(buffer, first, stop)
        raise MemoryError(
            f"{buffer.where}: the rows could be neither written nor copied, so only the first {taken} "
            f"of these {stop - first} were taken"
        ) from error
    finally:
        unlock()
    return 0


cdef Py_ssize_t withdraw_rows(Buffer buffer, Py_ssize_t first, Py_ssize_t stop) except -1:
    """Take a call's unwritten rows out of the queue. Other calls' rows may share its first and last block."""
    cdef Py_ssize_t i = 0, at, end, count, total = 0
    cdef Block block
    buffer.seal(False)
    while i < len(buffer.blocks):
        block = buffer.blocks[i]
        at, end = block.number + block.done, block.number + block.rows
        count = max(0, min(end, stop) - max(at, first))
        if count == end - at:
            del buffer.blocks[i]
            buffer.retire(block)
            i -= 1
        elif at < first:
            buffer.count_values(block, -1)
            block.rows -= count
            buffer.count_values(block, 1)
        else:
            block.done += count
        i, total = i + 1, total + count
    buffer.queued_rows -= total
    buffer.withdrawn += total
    return total
