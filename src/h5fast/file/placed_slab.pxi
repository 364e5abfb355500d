# Writes a block at a given row of a dataset, where an appender's slab writes at the end.

ctypedef struct hvl_t:
    size_t length
    void* values

cdef extern from "Python.h":
    const char* PyUnicode_AsUTF8(object) except NULL


@cython.final
cdef class PlacedSlab(Slab):
    """Its owner sets the extent. It reserves no space, as HDF5 never sees a write to a crash-safe file fail.

    A write runs no Python code and makes no container, so nothing can look while it is half done.
    """

    cdef bint overwrites  # a block has met chunks that were stored already

    def __init__(self, layout, dataset):
        super().__init__(layout, dataset, h5i.get_file_id(dataset), None)
        self.file = self.encoder = None  # blocks come encoded
        if self.has_objects:
            self.memory_type = layout.file_type.id  # as HDF5 hands it out, it describes C's strings and sequences

    cdef int write(self, Block block, Py_ssize_t length) except -1:
        """`length` is that of the dataset."""
        self.dims[0] = length
        try:
            self.stage(block, 0, block.position, block.rows)
            if self.chunks and not self.takes_encoded_chunks():
                self.head, self.bands = self.count, 0
            if not self.bands:
                self.chunks = NULL
            with nogil:
                self.put()
        finally:
            self.unstage()
        return 0

    cdef bint takes_encoded_chunks(self) except -1:
        """After H5Dwrite_chunk, HDF5 misreads a chunk whose filter mask has changed. So such go through its filters."""
        cdef hsize_t origin[H5S_MAX_RANK]
        cdef hsize_t in_file[H5S_MAX_RANK]
        cdef hsize_t size
        cdef Py_ssize_t i, tiles = self.tiling.tiles
        for i in range(self.bands * tiles):
            if self.chunks[i].mask:
                return False
            origin[0] = self.start + self.head + i // tiles * self.tiling.chunk_rows
            self.tiling.locate(i % tiles, origin)
            self.locate_chunk(origin, in_file)
            size = 0
            if h5.H5Dget_chunk_storage_size(self.id, in_file, &size) >= 0 and size:
                self.overwrites = True
                return False
        return True

    cdef int refuse_if_failed(self) except -1:
        """These rows were accepted long ago, so it is for the flush to raise. Asking would also be a look."""
        return 0

    cdef int resize(self, Py_ssize_t length) except -1 nogil:
        return 0

    cdef int write_objects(self, Py_ssize_t start, Py_ssize_t count, const char* rows) except -1:
        """Text, or arrays of the dataset's own item type, as `Backlog` has checked."""
        cdef Py_ssize_t i, total = count * self.tiling.row_bytes // sizeof(PyObject*)
        cdef PyObject** items = <PyObject**>rows
        cdef hvl_t* arrays = <hvl_t*>malloc(total * sizeof(hvl_t))
        cdef const char** strings = <const char**>arrays
        if not arrays:
            raise MemoryError
        try:
            for i in range(total):
                item = <object>items[i]
                if type(item) is cnp.ndarray:
                    arrays[i] = hvl_t(cnp.PyArray_SIZE(item), cnp.PyArray_DATA(item))
                elif type(item) is bytes:
                    strings[i] = PyBytes_AS_STRING(item)
                else:
                    strings[i] = PyUnicode_AsUTF8(item)
            with nogil:
                self.write_in_file_order(start, count, <const char*>arrays)
        finally:
            free(arrays)
        return 0
