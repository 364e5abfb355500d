# How the threads of one pipeline take turns and wake each other.
#
# There is no mutex besides h5py's. Simple queues carry the signals: unlike conditions, they are safe
# in a finalizer or a signal handler, and Ctrl-C cannot leave one locked.


cdef class Turns:
    """A *turn* is h5py's lock, held for one step of work on the pipeline's files.

    A *pause* keeps other threads from their turns without holding that lock, for work that runs
    the user's code or waits for the device. Rows wait in their buffers meanwhile.
    """

    cdef readonly int threads
    cdef readonly bint busy  # some thread is in a turn
    cdef readonly object paused_by  # a thread's ident, or None
    cdef readonly object jobs
    cdef readonly set workers
    cdef unsigned long busy_thread
    cdef object timeout
    cdef object news
    cdef int waiting
    cdef bint missed  # a worker found the turn taken, so wake one after it

    def __init__(self, int threads, timeout):
        self.threads, self.timeout = threads, timeout
        self.workers = set()  # their thread idents
        self.jobs, self.news = SimpleQueue(), SimpleQueue()

    cpdef int wake(self) except -1:
        """Have a worker look for work."""
        if self.threads and self.jobs.qsize() < self.threads:
            self.jobs.put(True)
        return 0

    cdef int enter(self) except -1:
        """Take the turn at the file."""
        lock()
        while self.busy:
            unlock()
            if self.busy_thread == PyThread_get_thread_ident():  # h5py's lock is reentrant
                raise RuntimeError("reentrant call: this thread is in the middle of a write to the same file")
            with h5py_unlocked():  # a signal handler has interrupted that turn, and waits for the device
                sleep(0.001)
            lock()
        self.busy, self.busy_thread = True, PyThread_get_thread_ident()
        return 0

    cdef int leave(self) except -1:
        self.busy = False
        unlock()
        if self.missed:
            self.missed = False
            self.wake()
        return 0

    def run(self, function):
        """Call `function` in a turn, once no other thread has paused the pipeline."""
        while True:
            self.enter()
            try:
                if self.paused_by is None or self.paused_by == get_ident():
                    return function()
            finally:
                self.leave()
            self.await_resume()

    def pause(self):
        """Call this in a turn."""
        self.refuse_own_pause()
        self.paused_by = get_ident()

    def resume(self, bint anyones=False):
        """End this thread's pause, if it has one."""
        if anyones or self.paused_by == get_ident():
            self.paused_by = None
            self.notify()
            for _ in range(self.threads):
                self.wake()

    cpdef int refuse_own_pause(self) except -1:
        if self.paused_by == get_ident():
            raise RuntimeError("this thread is inside an edit of the run, which must end before anything is written")
        return 0

    cpdef int await_resume(self) except -1:
        """Wait a moment for another thread's pause to end."""
        self.refuse_own_pause()
        if self.paused_by is not None:
            with h5py_unlocked():
                self.wait(0.1)
        return 0

    cpdef int wait(self, double seconds) except -1:
        """Sleep until some block moves on, or for `seconds`. May return early."""
        PyErr_CheckSignals()  # one that came between two waits, or to another thread, interrupts none
        self.waiting += 1
        try:
            self.news.get(True, seconds)
        except Empty:
            pass
        finally:
            self.waiting -= 1
        return 0

    cdef int notify(self) except -1:
        while self.waiting and self.news.qsize() < self.waiting:
            self.news.put(True)
        return 0
