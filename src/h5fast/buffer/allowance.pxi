# How much of its buffer a caller may fill before it waits.
#
# A long backlog is of no use to a caller that is always faster than the workers, and it has left the processor's cache
# by the time it is written. So each wait shortens it, down to what keeps the workers busy. The whole buffer is there
# again as soon as the workers have caught up, or have stalled.

cdef double STALL_SECONDS = 0.005


@cython.final
cdef class Allowance:
    cdef Py_ssize_t size, most, least, step

    def __init__(self, Py_ssize_t budget, Py_ssize_t block_charge, int threads):
        self.size = self.most = budget
        self.least, self.step = min(budget, (threads + 3) * block_charge), block_charge

    cdef void shorten(self) noexcept:
        self.size = max(self.least, self.size - self.step)

    cdef void restore(self) noexcept:
        self.size = self.most
