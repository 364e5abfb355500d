# Keeps a caller and one worker running side by side when the caller is the faster of the two.
#
# A caller that sleeps until there is room must be woken for each block. That costs the worker a system
# call, and on a virtual machine the caller wakes so late that it still holds the GIL when the worker
# needs it again. The two then take turns, and are slower than one thread. So the caller first waits
# awake, without the GIL, until the worker has begun its next write, and fills a block during that.

from cpython.time cimport perf_counter

cdef double AWAKE_SECONDS = 0.002  # a write that takes longer is waiting for the device

cdef enum:
    SLEEPS_AFTER_A_MISS = 32


@cython.final
cdef class Overlap:
    cdef int sleeps  # how many more waits are left to sleep

    cdef bint await_write(self, Slab slab) noexcept:
        """Wait awake, for a moment, until a write to `slab` begins. False if that has lately been in vain."""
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
