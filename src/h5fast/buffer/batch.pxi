# The arguments of one call, a value for each column, into a checked block.


cdef object chunks_in(object value, bint many):
    """The Chunks that `value` is or lists; None if it is rows."""
    if isinstance(value, Chunk):
        return (value,)
    if many and isinstance(value, (list, tuple)) and len(value) and isinstance(value[0], Chunk):
        return tuple(value)
    return None


cdef Block make_batch(list codecs, list values, bint many):
    """`many` says that each value is rows, not a row. So are the values beside a Chunk of several rows."""
    cdef Block batch = new_block([None] * len(codecs), -1)
    cdef Py_ssize_t i, count
    cdef Codec codec, first = None
    for value in values:
        many = many or (isinstance(value, Chunk) and value.rows != 1)
    for i, codec in enumerate(codecs):
        if many and values[i] is None and codec.optional:
            continue
        count = add_column(batch, i, codec, values[i], many)
        if first is None:
            first, batch.rows = codec, count
        elif count != batch.rows:
            raise ValueError(
                f"expected as many rows for every column, got {batch.rows} for {first.where} "
                f"and {count} for {codec.where}"
            )
    if first is None:
        raise TypeError(f"{codec.where}: expected rows for at least one column; skip appends rows that are all gaps")
    return completed(batch, codecs)


cdef Block batch_of_gaps(list codecs, Py_ssize_t count):
    return completed(new_block([None] * len(codecs), count), codecs)


cdef Py_ssize_t add_column(Block batch, Py_ssize_t i, Codec codec, object value, bint many) except -1:
    """Returns the number of its rows."""
    cdef cnp.ndarray array
    cdef Encoded encoded
    if type(codec) is RaggedCodec:
        if many:
            ends, array = (<RaggedCodec>codec).ends_and_values(value)
        else:
            array = (<RaggedCodec>codec).values_of(value)
            ends = np.array([cnp.PyArray_NBYTES(array) // codec.row_bytes], np.int64)
        batch.make_ragged()
        batch.arrays[i], batch.values[i] = ends, array
        return len(ends)
    chunks = chunks_in(value, many)
    if chunks is None:
        array = batch.arrays[i] = codec.rows(value) if many else codec.row(value)
        if codec.has_objects:
            batch.weight += variable_bytes(array)
        return cnp.PyArray_NBYTES(array) // codec.row_bytes
    stored = payloads(chunks, codec.layout)
    batch.boundary = math.lcm(batch.boundary, codec.layout.chunks[0])
    if codec.layout.filters and codec.layout.by_chunk:
        encoded = batch.encoded[i] = Encoded(len(stored))
        for data, mask in stored:
            encoded.hold(data, mask)
        batch.precompressed = True
    else:
        batch.arrays[i] = unfiltered_rows(stored, codec.layout)
    return len(chunks) * codec.layout.chunks[0]


cdef Block completed(Block batch, list codecs):
    """Fill the columns that were left out, check the ragged ones against each other, and add up the size."""
    cdef Py_ssize_t i, expected
    cdef Codec codec
    for i, codec in enumerate(codecs):
        if batch.arrays[i] is None and batch.encoded[i] is None:
            if type(codec) is RaggedCodec:
                batch.make_ragged()
                batch.arrays[i], batch.values[i] = np.zeros(batch.rows, np.int64), codec.blank(0)
            else:
                batch.arrays[i] = codec.gaps(batch.rows)
    if batch.values is not None:
        refuse_unequal_lengths(batch, codecs)
    batch.nbytes = batch.weight
    for i, codec in enumerate(codecs):
        if batch.arrays[i] is None:
            batch.nbytes += (<Encoded>batch.encoded[i]).nbytes
            continue
        array, expected = batch.arrays[i], batch.rows * codec.row_bytes
        if batch.is_ragged(i):
            batch.nbytes += 8 * batch.rows
            array, expected = batch.values[i], batch.values_before(i, batch.rows) * codec.row_bytes
        # Converting one column runs the caller's code, which may have resized an array of another.
        if cnp.PyArray_NBYTES(array) != expected:
            raise ValueError(f"{codec.where}: its rows changed size during the call")
        batch.nbytes += expected
    return batch


cdef int refuse_unequal_lengths(Block batch, list codecs) except -1:
    cdef dict first_with_index = {}
    cdef Py_ssize_t i, other
    for i in range(len(codecs)):
        other = first_with_index.setdefault((<RaggedCodec>codecs[i]).index, i) if batch.is_ragged(i) else i
        if other != i and batch.arrays[i].tobytes() != batch.arrays[other].tobytes():
            theirs, ours = np.diff(batch.arrays[other], prepend=0), np.diff(batch.arrays[i], prepend=0)
            row = np.argmax(ours != theirs)
            raise ValueError(
                f"expected rows of equal length in columns that share an index, got {theirs[row]} values for "
                f"{(<Codec>codecs[other]).where} and {ours[row]} for {(<Codec>codecs[i]).where}"
                + (f", at row {row} of those given" if batch.rows > 1 else "")
            )
    return 0
