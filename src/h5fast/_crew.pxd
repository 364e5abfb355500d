cdef class Crew:
    cdef readonly int threads
    cdef readonly bint busy
    cdef readonly object jobs
    cdef readonly set workers
    cdef object timeout
    cdef object news
    cdef int waiting
    cdef bint missed

    cpdef int wake(self) except -1
    cdef int enter(self) except -1
    cdef int leave(self) except -1
    cdef int wait(self, double seconds) except -1
    cdef int notify(self) except -1
