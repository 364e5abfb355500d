# Writes blocks to the datasets of all their columns, in lock step. Needs h5py's lock.
#
# This is compiled so that Ctrl-C cannot land between a write and the record of it.


cdef Py_ssize_t stored_bytes(Block block, tuple slabs) except -1:
    """About how much of a file the whole block takes."""
    cdef Py_ssize_t total = 0
    cdef Encoded encoded
    cdef Slab slab
    for slab, encoded in zip(slabs, block.encoded):
        total += block.rows * slab.tiling.row_bytes
        if encoded is not None:
            total += encoded.nbytes - encoded.count * slab.tiling.chunk_bytes
    return total


cdef class Sink:
    """The end of a buffer. Its slabs may change between writes, when a run goes on in a new file.

    `length` is the rows in the present slabs when last seen, `earlier` the rows in those before, and
    `written` the rows that went through here.
    """

    cdef readonly tuple slabs
    cdef tuple files
    cdef bint ahead, live, writing
    cdef readonly Py_ssize_t length, earlier, written, max_rows
    cdef public Py_ssize_t period  # the rows in each file of a run that rolls over by rows; else 0
    cdef public Py_ssize_t room  # rows that the owner of the files has said will fit in the present one

    def __init__(self, Py_ssize_t earlier=0, bint ahead=True):
        self.earlier, self.ahead = earlier, ahead
        self.slabs = self.files = ()
        self.max_rows = sys.maxsize

    def leave_file(self):
        """Count the present slabs' rows as earlier ones, and wait with no slabs for those of the next file."""
        self.earlier += self.length
        self.length = 0
        self.bind(())

    def bind(self, slabs):
        """Go on in `slabs`. With none, the lengths stay, for a file that will be opened again."""
        cdef Slab slab
        self.room = 0
        self.slabs = tuple(slabs)
        self.files = tuple({id(slab.space): slab for slab in self.slabs}.values())
        self.live = False
        for slab in self.slabs:
            self.max_rows = min(self.max_rows, slab.max_rows)
        self.measure()
        self.live = all([slab.live for slab in self.slabs])

    cpdef Py_ssize_t measure(self) except -1:
        """Look up the length of the columns, which the user may have changed."""
        cdef Py_ssize_t length, first = -1
        cdef Slab slab
        if self.live or not self.slabs:
            return self.length
        for slab in self.slabs:
            length = slab.measure()
            if length < 0:
                raise ValueError(f"{slab.where}: expected rows of shape {slab.layout.dims}, but it was resized")
            if first >= 0 and length != first:
                raise ValueError(
                    f"expected columns of equal length, but {self.slabs[0].layout.where} has {first} rows "
                    f"and {slab.where} has {length}"
                )
            first = length
        self.length = first
        return first

    cdef int refuse_overfill(self, Py_ssize_t held, Py_ssize_t count) except -1:
        cdef Slab slab
        for slab in self.slabs:
            if count > slab.max_rows - held:
                raise DatasetFullError(
                    f"{slab.where} is full: maxshape allows {slab.max_rows} rows, and it has {held}, "
                    f"so {count} more do not fit"
                )
        return 0

    cdef int write(self, Block block, Py_ssize_t stop=-1) except -1:
        """Write `block` up to row `stop`, or all of it. After an error, `block.done` says where to go on."""
        if self.writing:
            raise RuntimeError("reentrant call: this thread is in the middle of a write to the same dataset")
        self.writing = True
        stop = block.rows if stop < 0 else stop
        try:
            while block.done < stop:
                self.write_some(block, stop - block.done)
        finally:
            self.writing = False
        return 0

    cdef int64_t prepare(self, Block block, Py_ssize_t start, Py_ssize_t count) except -1:
        """Stage the write and reserve its space. Returns how many bytes of the file to prefault."""
        cdef int64_t end, cost = 2 * block.weight, medium = 0
        cdef Py_ssize_t i
        cdef Slab slab
        for i, slab in enumerate(self.slabs):
            cost += slab.stage(block, i, start, count)
            medium += slab.medium_chunk_bytes()
        for slab in self.files:
            end = slab.end_of_file()  # also finds a closed Python file object, before a write does
            if slab.space is not None:
                slab.space.reserve(end, cost, self.ahead)
        return medium if self.ahead and len(self.files) == 1 and 2 * medium >= cost else 0

    cdef int write_some(self, Block block, Py_ssize_t count) except -1:
        """Write `count` rows, or none if the datasets turn out to have changed."""
        cdef tuple slabs = self.slabs
        cdef Py_ssize_t i, begun = 0, columns = len(slabs), start = self.length
        cdef int64_t prefaulted
        cdef Slab slab
        if columns != len(block.arrays):
            raise ValueError("the file is closed")
        try:
            try:
                self.refuse_overfill(start, count)
                prefaulted = self.prepare(block, start, count)
            except (OSError, ValueError):
                if self.measure() == start:
                    raise
                return 0
            # Measured last: preparing can run a finalizer or a signal handler, which may write here too.
            if self.measure() != start:
                return 0
            with nogil:
                if prefaulted:
                    (<Slab>PyTuple_GET_ITEM(<PyObject*>slabs, 0)).prefault_cache(prefaulted)
                while begun < columns:
                    begun += 1
                    (<Slab>PyTuple_GET_ITEM(<PyObject*>slabs, begun - 1)).put()
                for i in range(columns):
                    (<Slab>PyTuple_GET_ITEM(<PyObject*>slabs, i)).publish()
        except BaseException:
            for slab in slabs[:begun]:
                try:
                    slab.undo()
                except Exception:  # the first error is the one that explains
                    pass
            raise
        finally:
            for slab in slabs:
                slab.unstage()
        block.done += count
        self.written += count
        self.length = start + count
        return 0
