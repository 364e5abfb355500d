cimport cython

from h5fast._block cimport Block
from h5fast._pack cimport Form
from h5fast._queue cimport Queue

ctypedef struct Lane:
    const Form* form
    char* rows
    Py_ssize_t row_bytes


@cython.final
cdef class Buffer(Queue):
    cdef Lane* lanes
    cdef Py_ssize_t columns, fill, limit
    cdef bint has_objects
    cdef Block open_block
    cdef list codecs, layouts, row_bytes, spare
    cdef Py_ssize_t unit, block_rows, block_charge, row_total, budget
    cdef Py_ssize_t charged, queued_rows, queued_bytes, discarded
    cdef Py_ssize_t peak
    cdef readonly Py_ssize_t refused
    cdef readonly bint closed

    cdef int check(self) except -1
    cdef bint weigh(self) noexcept
    cdef int seal(self, bint wake=*) except -1
    cdef int accept(self, Block batch) except -1
    cdef Py_ssize_t waiting_rows(self) noexcept
    cdef Py_ssize_t next_position(self) noexcept
    cdef Py_ssize_t span(self, Py_ssize_t position) noexcept
    cdef Py_ssize_t blocks_for(self, Py_ssize_t position, Py_ssize_t count, Py_ssize_t vacant) noexcept
    cdef Py_ssize_t free_rows(self) noexcept
    cdef void set_limit(self) noexcept
    cdef int queue(self, Block block, bint wake) except -1
    cdef list divide(self, Block batch, Py_ssize_t* head, Py_ssize_t* tail)
    cdef bint placeable(self, Py_ssize_t count, Py_ssize_t boundary) except -1
    cdef int wait_for_room(self, Py_ssize_t count, double since) except -1
    cdef int copy(self, Block batch, Py_ssize_t start, Py_ssize_t count) except -1
    cdef int write_through(self, list borrowed, Py_ssize_t target) except -1
