# Tells when a caller with large, unfiltered rows is simply faster than the file.
#
# The buffer of such a caller stays full, so it waits for each write anyway, and the copy that was to spare it that
# wait only doubles the work. Once it has found the buffer full, it therefore writes its rows itself, from its own
# memory, for as long as it keeps coming back sooner than a copy would take.

from cpython.time cimport perf_counter

cdef double COPY_SECONDS_PER_BYTE = 5e-11  # on a fast machine
cdef double MOST_CREDIT = 16  # in copies, so that one hiccup of the caller does not count as a pause


@cython.final
cdef class Haste:
    cdef double copy_seconds, credit, returned

    def __init__(self, Py_ssize_t row_bytes):
        self.copy_seconds = row_bytes * COPY_SECONDS_PER_BYTE

    cdef void begin(self) noexcept:
        self.credit = MOST_CREDIT * self.copy_seconds

    cdef bint goes_on(self) noexcept:
        """Ask this once, at the start of a call."""
        if self.credit > 0:
            self.credit += self.copy_seconds - (perf_counter() - self.returned)
            self.credit = min(self.credit, MOST_CREDIT * self.copy_seconds)
        return self.credit > 0

    cdef void note_return(self) noexcept:
        if self.credit > 0:
            self.returned = perf_counter()
