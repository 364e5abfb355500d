from h5fast._block cimport Block


cdef Block make_batch(list codecs, list values, bint many)
