# Keeps attributes open that were just made, until the next look, so that the next value of their kind is one write.
#
# h5py deletes an attribute and makes it anew. The two differ only where the order of creation is tracked.

cdef enum:
    MOST_OPEN_ATTRIBUTES = 64

cdef dict open_attributes = {}  # by name; a name has one only, as two ids may be of the same object


@cython.final
cdef class OpenAttribute:
    cdef hid_t id, owner, type
    cdef int rank
    cdef hsize_t dims[H5S_MAX_RANK]


cdef bint rewrite_attribute(hid_t owner, bytes name, NewValue new) except -1:
    """If this returns false, no attribute of that name is kept open any more."""
    cdef OpenAttribute kept = open_attributes.get(name)
    if kept is None:
        return False
    if kept.owner == owner and kept.type == new.type_id and kept.rank == new.rank:
        if not memcmp(kept.dims, new.dims, new.rank * sizeof(hsize_t)):
            if h5.H5Awrite(kept.id, kept.type, new.data) >= 0:
                return True
    del open_attributes[name]
    h5.H5Aclose(kept.id)
    return False


cdef bint keep_attribute(hid_t attribute, hid_t owner, bytes name, NewValue new) except -1:
    """Returns whether it has taken over the id `attribute`. Call it in an entry that was no look."""
    cdef uint64_t info[8]  # more than an H5A_info_t, whose first byte says whether the order is tracked
    cdef OpenAttribute kept
    info[0] = 0
    if len(open_attributes) >= MOST_OPEN_ATTRIBUTES or not new.is_number:
        return False
    if h5.H5Aget_info(attribute, info) < 0 or (<char*>info)[0]:
        return False
    kept = OpenAttribute.__new__(OpenAttribute)
    kept.id, kept.owner, kept.type, kept.rank = attribute, owner, new.type_id, new.rank
    memcpy(kept.dims, new.dims, new.rank * sizeof(hsize_t))
    open_attributes[name] = kept
    return True


cdef int close_attributes() except -1:
    for kept in open_attributes.values():
        h5.H5Aclose((<OpenAttribute>kept).id)
    open_attributes.clear()
    return 0
