# Writes blocks to the datasets of all their columns, in lock step. Needs h5py's lock.
#
# This is compiled so that Ctrl-C cannot land between a write and the record of it.


cdef Py_ssize_t stored_bytes(Block block, tuple slabs) except -1:
    """About how much of a file the whole block takes."""
    cdef Py_ssize_t i, total = 8 * block.rows * (len(slabs) - len(block.arrays))
    cdef Encoded encoded
    cdef Slab slab
    for i, encoded in enumerate(block.encoded):
        slab = slabs[i]
        total += (block.values_before(i, block.rows) if block.is_ragged(i) else block.rows) * slab.tiling.row_bytes
        if encoded is not None:
            total += encoded.nbytes - encoded.count * slab.tiling.chunk_bytes
    return total


cdef inline Py_ssize_t values_in(Block block, Py_ssize_t column, Py_ssize_t count) noexcept:
    """How many values a ragged column has in the block's next `count` rows."""
    return block.values_before(column, block.done + count) - block.values_before(column, block.done)


cdef Block block_of_values(Block block, Py_ssize_t column):
    """A ragged column as its dataset has it, with a row for each value."""
    cdef Block values = new_block([block.values[column]], block.values_before(column, block.rows))
    values.encoded[0], values.done = block.encoded[column], block.values_before(column, block.done)
    return values


cdef class Sink:
    """The end of a buffer. Its slabs may change between writes, when a run goes on in a new file.

    `length` is the rows in the present slabs when last seen, `earlier` the rows in those before, and
    `written` the rows that went through here.

    There is a slab for each column, then one for each index of the ragged ones. An index counts through
    the whole run, so `earlier_lengths` says how long each of these datasets is in the files before.
    """

    cdef readonly tuple slabs
    cdef tuple files
    cdef tuple row_slabs  # those that have an entry for each row
    cdef dict indexed  # for the place of each index among the slabs, a column that has it
    cdef dict values_in_file, earlier_values  # by ragged column
    cdef bint ahead, live, writing
    cdef readonly Py_ssize_t length, earlier, written, max_rows
    cdef public Py_ssize_t period  # the rows in each file of a run that rolls over by rows; else 0
    cdef public Py_ssize_t room  # rows that the owner of the files has said will fit in the present one

    def __init__(self, Py_ssize_t earlier=0, bint ahead=True, earlier_lengths=()):
        self.earlier, self.ahead = earlier, ahead
        self.slabs = self.files = self.row_slabs = ()
        self.indexed, self.values_in_file = {}, {}
        self.earlier_values = {i: int(length) for i, length in enumerate(earlier_lengths) if length}
        self.max_rows = sys.maxsize

    def leave_file(self):
        """Count the present slabs' rows as earlier ones, and wait with no slabs for those of the next file."""
        self.earlier += self.length
        self.length = 0
        for column, count in self.values_in_file.items():
            self.earlier_values[column] = self.earlier_values.get(column, 0) + count
        self.values_in_file = {}
        self.bind(())

    def bind(self, slabs):
        """Go on in `slabs`. With none, the lengths stay, for a file that will be opened again."""
        cdef Slab slab
        self.room = 0
        self.slabs = tuple(slabs)
        self.files = tuple({id(slab.space): slab for slab in self.slabs}.values())
        self.row_slabs = tuple([slab for slab in self.slabs if not slab.layout.rule.ragged])
        self.live, self.indexed = False, {}
        for column, slab in enumerate(self.slabs):
            if slab.layout.rule.ragged:
                self.indexed[slab.layout.rule.ragged.index] = column
                self.values_in_file[column] = slab.measure()
        for slab in self.row_slabs:
            self.max_rows = min(self.max_rows, slab.max_rows)
        self.measure()
        self.live = all([slab.live for slab in self.slabs])

    cpdef Py_ssize_t measure(self) except -1:
        """Look up the length of the columns, which the user may have changed."""
        cdef Py_ssize_t length, first = -1
        cdef Slab slab
        if self.live or not self.slabs:
            return self.length
        for slab in self.row_slabs:
            length = slab.measure()
            if length < 0:
                raise ValueError(f"{slab.where}: expected rows of shape {slab.layout.dims}, but it was resized")
            if first >= 0 and length != first:
                raise ValueError(
                    f"expected columns of equal length, but {self.row_slabs[0].layout.where} has {first} rows "
                    f"and {slab.where} has {length}"
                )
            first = length
        self.length = first
        return first

    cdef int refuse_overfill(self, Py_ssize_t held, Py_ssize_t count) except -1:
        cdef Slab slab
        for slab in self.row_slabs:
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

    cdef int64_t prepare(self, Block block, Py_ssize_t start, Py_ssize_t count, list staged) except -1:
        """Stage the write, in the slabs that it adds to `staged`, and reserve its space.

        Returns how many bytes of the file to prefault.
        """
        cdef int64_t end, cost = 2 * block.weight, medium = 0
        cdef Py_ssize_t i
        cdef Slab slab
        for i, slab in enumerate(self.slabs):
            if i >= len(block.arrays):
                staged.append(slab)
                cost += slab.stage(self.index_entries(block, self.indexed[i], count), 0, start, count)
            elif not block.is_ragged(i):
                staged.append(slab)
                cost += slab.stage(block, i, start, count)
            elif values_in(block, i, count):
                staged.append(slab)
                cost += slab.stage(block_of_values(block, i), 0, self.values_in_file[i], values_in(block, i, count))
            else:
                continue
            medium += slab.medium_chunk_bytes()
        for slab in self.files:
            end = slab.end_of_file()  # also finds a closed Python file object, before a write does
            if slab.space is not None:
                slab.space.reserve(end, cost, self.ahead)
        return medium if self.ahead and len(self.files) == 1 and 2 * medium >= cost else 0

    cdef Block index_entries(self, Block block, Py_ssize_t column, Py_ssize_t count):
        """Where the block's next `count` rows will end among all the values of a ragged column."""
        before = self.earlier_values.get(column, 0) + self.values_in_file[column]
        ends = block.arrays[column][block.done:block.done + count]
        return new_block([ends + (before - block.values_before(column, block.done))], count)

    cdef int write_some(self, Block block, Py_ssize_t count) except -1:
        """Write `count` rows, or none if the datasets turn out to have changed."""
        cdef list staged = []
        cdef tuple slabs = ()
        cdef Py_ssize_t i, columns, begun = 0, start = self.length
        cdef int64_t prefaulted
        cdef Slab slab
        if len(self.slabs) != len(block.arrays) + len(self.indexed):
            raise ValueError("the file is closed")
        try:
            try:
                self.refuse_overfill(start, count)
                prefaulted = self.prepare(block, start, count, staged)
                slabs, columns = tuple(staged), len(staged)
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
                if columns and (<Slab>PyTuple_GET_ITEM(<PyObject*>slabs, 0)).has_marks():
                    with gil:  # once for all columns, as it may take 5 ms to get
                        for i in range(columns):
                            (<Slab>slabs[i]).mark(i + 1 == columns)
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
            for slab in staged:
                slab.unstage()
        for i in range(len(block.arrays) if block.values is not None else 0):
            if block.is_ragged(i):
                self.values_in_file[i] += values_in(block, i, count)
        block.done += count
        self.written += count
        self.length = start + count
        return 0
