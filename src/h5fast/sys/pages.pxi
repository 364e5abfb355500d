# Changed pages in memory, over a file or over nothing.
#
# HDF5 calls these methods through h5py's driver for file objects, and cannot survive an exception
# from them. Being compiled, they never run a signal handler, so Ctrl-C raises none.

cdef enum:
    PAGE_BYTES = 4096

PAGE = PAGE_BYTES


cdef class Pages:
    """`pinned`, an offset and bytes, covers the file without freezing the rest of that page.

    HDF5 opens the targets of external links and virtual datasets with the same driver, and so would find this
    very file. It reads a superblock only as it opens a file, so once `superblock_at` is set, such a read gets
    zeros, and sets `strayed`. `writes` has the offset, the size and the first bytes of each write by HDF5.
    """

    cdef public int fd
    cdef public object size
    cdef readonly dict pages
    cdef public tuple pinned
    cdef public Py_ssize_t superblock_at
    cdef readonly bint strayed
    cdef readonly list writes
    cdef object position

    def __init__(self, fd=None):
        self.fd = -1 if fd is None else fd
        self.size = 0 if fd is None else os.fstat(fd).st_size
        self.pages, self.pinned, self.position = {}, (0, b""), 0
        self.superblock_at, self.writes = -1, []

    def get(self, start, Py_ssize_t size):
        """`size` bytes from `start`, with zeros past the end."""
        cdef bytearray data = bytearray(size)
        self.read(start, data, size)
        return data

    def put(self, Py_ssize_t start, const unsigned char[::1] data not None):
        cdef Py_ssize_t page, size = data.shape[0]
        cdef bytearray content
        for page in range(start // PAGE_BYTES, (start + size + PAGE_BYTES - 1) // PAGE_BYTES if size else 0):
            if page not in self.pages:
                self.pages[page] = self.get(page * PAGE_BYTES, PAGE_BYTES)
            content = self.pages[page]
            copy_overlap(content, page * PAGE_BYTES, len(content), <const char*>&data[0], start, size)
        self.size = max(self.size, start + size)

    cdef int read(self, Py_ssize_t start, char* out, Py_ssize_t size) except -1:
        cdef Py_ssize_t page
        cdef int64_t done = 0
        cdef bytearray content
        cdef bytes pinned
        cdef int error = 0
        if self.fd >= 0:
            with nogil:
                error = os_read_at(self.fd, out, size, start, &done)
        if error:
            raise OSError(error, os.strerror(error))
        memset(out + done, 0, size - done)
        for page in range(start // PAGE_BYTES, (start + size) // PAGE_BYTES + 1 if self.pages else 0):
            content = self.pages.get(page)
            if content is not None:
                copy_overlap(out, start, size, content, page * PAGE_BYTES, len(content))
        pinned = self.pinned[1]
        copy_overlap(out, start, size, pinned, self.pinned[0], len(pinned))
        return 0

    def seek(self, offset, whence=os.SEEK_SET):
        self.position = offset + (self.size if whence == os.SEEK_END else 0)

    def tell(self):
        return self.position

    def readinto(self, unsigned char[:] buffer not None):
        if self.position <= self.superblock_at:
            buffer[:], self.strayed = 0, True
        elif buffer.shape[0]:
            self.read(self.position, <char*>&buffer[0], buffer.shape[0])

    def write(self, data):
        view = memoryview(data)
        self.put(self.position, view)
        self.writes.append((self.position, len(view), bytes(view[:4])))

    def truncate(self, size):
        self.size = size

    def flush(self):
        pass


cdef inline void copy_overlap(
    char* out, Py_ssize_t out_at, Py_ssize_t out_size, const char* source, Py_ssize_t at, Py_ssize_t size
) noexcept:
    """Copy what two ranges of the file have in common."""
    cdef Py_ssize_t low = max(out_at, at), high = min(out_at + out_size, at + size)
    if low < high:
        memcpy(out + low - out_at, source + low - at, high - low)
