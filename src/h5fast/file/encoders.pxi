# The threads that run filters for all backlogs of the process. They only encode: they never enter HDF5.
#
# They start with the first full block of a filtered dataset, and end when they have had no work for a while.

from _thread import start_new_thread

from cpython.pythread cimport PyThread_allocate_lock, PyThread_release_lock, PyThread_type_lock

cdef extern from "Python.h":
    int PyThread_acquire_lock_timed(PyThread_type_lock, long long microseconds, int interruptible) nogil

cdef double ENCODER_IDLE_SECONDS = 1.0
cdef int most_encoders = 0
cdef int encoder_count = 0
cdef object encoder_jobs = SimpleQueue()  # queues that have a block to encode; None ends a thread
cdef PyThread_type_lock block_encoded = PyThread_allocate_lock()  # released once for a writer that waits
cdef bint writer_waits = False
PyThread_acquire_lock_timed(block_encoded, 0, 0)


def reset_encoders(int most):
    """Allow `most` threads, and forget the present ones, which a forked child does not have."""
    global most_encoders, encoder_count, encoder_jobs
    most_encoders, encoder_count, encoder_jobs = most, 0, SimpleQueue()


cdef int encode_soon(Queue queue) except -1:
    """If no thread gets to it, whoever writes the block encodes it."""
    global encoder_count
    if encoder_count < min(most_encoders, len(queue.blocks) + 1):
        try:
            start_new_thread(_encode_jobs, ())  # a `Thread` would wait for its start, and we hold h5py's lock
            encoder_count += 1
        except RuntimeError:
            pass
    if encoder_jobs.qsize() < 4 * encoder_count:
        encoder_jobs.put(queue)
    return 0


cdef int await_encoded(Block block) except -1:
    """Wait for the thread that is encoding `block`, with h5py's lock, and deaf to signals.

    That thread may be stuck in a finalizer that needs the lock. So this gives up after more than the work should take.
    """
    global writer_waits
    cdef double patience = 0.002 + cnp.PyArray_NBYTES(block.arrays[0]) / 20e6, deadline = monotonic() + patience
    cdef bint woken
    while block.encoders and not block.ready and patience > 0:
        writer_waits = True
        with nogil:
            woken = PyThread_acquire_lock_timed(block_encoded, <long long>(patience * 1e6), 0)
        if not woken and not writer_waits:  # it was released just too late
            PyThread_acquire_lock_timed(block_encoded, 0, 0)
        writer_waits, patience = False, deadline - monotonic()
    return 0


def _encode_jobs():
    global encoder_count, writer_waits
    try:
        while (queue := encoder_jobs.get(True, ENCODER_IDLE_SECONDS)) is not None:
            while (<Queue>queue).encode_next():
                if writer_waits:
                    writer_waits = False
                    PyThread_release_lock(block_encoded)
    except (Empty, MemoryError):  # the writer will encode that block again, and report it
        pass
    finally:
        queue = None
        encoder_count -= 1


cdef int stop_encoders() except -1:
    """The exit must not freeze one in a finalizer that holds h5py's lock."""
    while encoder_count:
        encoder_jobs.put(None)
        sleep(0.001)
    return 0
