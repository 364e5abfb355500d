# How the threads of one pipeline take turns and wake each other.
#
# There is no mutex besides h5py's. Simple queues carry the signals: unlike conditions, they are safe
# in a finalizer or a signal handler, and Ctrl-C cannot leave one locked.


cdef class WorkerSignals:
    cdef readonly int threads
    cdef readonly bint busy
    cdef readonly object jobs
    cdef readonly set workers
    cdef object timeout
    cdef object news
    cdef int waiting
    cdef bint missed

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
        if self.busy:  # h5py's lock is reentrant, so the one in the way is this very thread
            unlock()
            raise RuntimeError("reentrant call: this thread is in the middle of a write to the same file")
        self.busy = True
        return 0

    cdef int leave(self) except -1:
        self.busy = False
        unlock()
        if self.missed:
            self.missed = False
            self.wake()
        return 0

    def run(self, function):
        """Call `function` in a turn at the file."""
        self.enter()
        try:
            return function()
        finally:
            self.leave()

    cdef int wait(self, double seconds) except -1:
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
