# What a caller does when it is faster than the workers, and has no timeout.
#
# Its buffer stays full, so it goes at the file's speed whatever it does. Sleeping until there is room
# would make the file slower too, in three ways, and `Pace` has a remedy for each.

from cpython.time cimport perf_counter

cdef double STALL_SECONDS = 0.005
cdef double AWAKE_SECONDS = 0.002  # a write that takes longer is waiting for the device
cdef double COPY_SECONDS_PER_BYTE = 5e-11  # on a fast machine
cdef double MOST_CREDIT = 16  # in copies, so that one hiccup of the caller does not count as a pause

cdef enum:
    SLEEPS_AFTER_A_MISS = 32


@cython.final
cdef class Pace:
    cdef Py_ssize_t withheld, most_withheld, block_charge  # bytes of the buffer
    cdef int sleeps  # how many more waits are left to sleep
    cdef double copy_seconds, credit, returned

    def __init__(self, Py_ssize_t budget, Py_ssize_t block_charge, Py_ssize_t row_bytes, int threads):
        self.block_charge, self.most_withheld = block_charge, max(0, budget - (threads + 3) * block_charge)
        self.copy_seconds = row_bytes * COPY_SECONDS_PER_BYTE

    # 1. A long backlog has left the processor's cache by the time it is written. So each wait withholds one more
    # block of the buffer, down to what keeps the workers busy, until they have caught up or have stalled.

    cdef void withhold_a_block(self) noexcept:
        self.withheld = min(self.most_withheld, self.withheld + self.block_charge)

    # 2. A sleeper must be woken for each block. That costs the worker a system call, and on a virtual machine the
    # caller wakes so late that it still holds the GIL when the worker needs it again. The two then take turns. So a
    # caller with small rows waits awake, without the GIL, for the next write, and fills a block during that.

    cdef bint await_write(self, Slab slab) noexcept:
        """Wait awake, for a moment, until a write to `slab` begins. Does nothing, and returns False, if a
        recent wait of this kind timed out."""
        cdef size_t seen = slab.steps
        cdef double deadline
        if self.sleeps:
            self.sleeps -= 1
            return False
        with nogil:
            deadline = perf_counter() + AWAKE_SECONDS
            while slab.steps == seen and perf_counter() < deadline:
                os_yield()
        if slab.steps == seen:
            self.sleeps = SLEEPS_AFTER_A_MISS
        return True

    # 3. The copy of a large row, which was to spare the caller the wait, only doubles the work. So it writes such
    # rows itself, from its own memory, for as long as it keeps coming back sooner than a copy would take.

    cdef void stop_copying(self) noexcept:
        self.credit = MOST_CREDIT * self.copy_seconds

    cdef bint skips_copy(self) noexcept:
        """Ask this once, at the start of a call."""
        if self.credit > 0:
            self.credit += self.copy_seconds - (perf_counter() - self.returned)
            self.credit = min(self.credit, MOST_CREDIT * self.copy_seconds)
        return self.credit > 0

    cdef void note_return(self) noexcept:
        if self.credit > 0:
            self.returned = perf_counter()
