# Remembers the writes that failed inside HDF5.
#
# HDF5 drops a cached chunk that it could not write, and reports that once. A retry then succeeds, and
# leaves the fill value in place of rows that were accepted long before. So such a failure is final: for
# its dataset, or for the whole file if it came from flushing that.

# By the number that HDF5 gives each opening of a file, then by dataset (None for all): an errno and a message.
cdef dict failures = {}


cdef object note_failure(object owner, object error, bint lost_rows=False):
    """Record `error` against the id of a dataset or a file, and return it."""
    if owner.valid and (lost_rows or not Commits.of(owner)):  # a crash-safe file loses nothing that it was given
        number = getattr(error, "errno", None) or errno_in(str(error)) or EIO
        key = None if isinstance(owner, h5py.h5f.FileID) else hash(owner)
        failures.setdefault(owner.fileno, {}).setdefault(key, (number, getattr(error, "strerror", None) or repr(error)))
    return error


cdef bint only_the_chunk_failed() except -1:
    """Whether H5Dwrite_chunk has just failed on the bytes that it was given, which loses nothing else.

    It may also fail while a cache makes room, by writing what was accepted earlier.
    """
    causes = " ".join(error_causes())
    return "unable to write raw data" in causes and "make space" not in causes


cdef tuple failure_of(object owner):
    """The errno and message of a failure that bears on a dataset, or on any dataset of a file; or None."""
    if failures and owner.valid:
        for key, failure in list(failures.get(owner.fileno, {}).items()):
            if key is None or isinstance(owner, h5py.h5f.FileID) or key == hash(owner):
                return failure
    return None


cpdef int refuse_after_failure(object owner) except -1:
    failure = failure_of(owner)
    if failure:
        raise OSError(
            failure[0],
            f"rows written since the last flush may be gone, because a write failed inside HDF5; "
            f"close the file, and check its last rows: {failure[1]}",
        )
    return 0


def flush_checked(owner, flush):
    """Call `flush`, h5py's own for the id `owner`. It saves what it can, but must not succeed over lost rows."""
    try:
        flush()
    except Exception as error:
        refuse_after_failure(owner)
        if errno_in(str(error)) or getattr(error, "errno", None):
            note_failure(owner, error)
        raise
    refuse_after_failure(owner)


def flush_file(file, str where):
    """Flush the file behind an id, and raise a failure as an OSError with its errno, which h5py does not."""
    cdef hid_t file_id
    cdef int status
    lock()
    try:
        file_id = file.id
        if writer_of(file_id):
            flush_adopted_file(writer_of(file_id), file_id)
            return
        with nogil:
            status = h5.H5Fflush(file_id, H5F_SCOPE_LOCAL)
        if status < 0:
            raise note_failure(file, hdf5_error(where))
    finally:
        unlock()
