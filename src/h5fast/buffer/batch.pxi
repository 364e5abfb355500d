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
    cdef cnp.ndarray array
    cdef Encoded encoded
    cdef Codec codec
    for value in values:
        many = many or (isinstance(value, Chunk) and value.rows != 1)
    for i, codec in enumerate(codecs):
        chunks = chunks_in(values[i], many)
        if chunks is None:
            array = batch.arrays[i] = codec.rows(values[i]) if many else codec.row(values[i])
            count = cnp.PyArray_NBYTES(array) // codec.row_bytes
            if codec.has_objects:
                batch.weight += variable_bytes(array)
        else:
            stored = payloads(chunks, codec.layout)
            count = len(chunks) * codec.layout.chunks[0]
            batch.boundary = math.lcm(batch.boundary, codec.layout.chunks[0])
            if codec.layout.filters and codec.layout.by_chunk:
                encoded = batch.encoded[i] = Encoded(len(stored))
                for data, mask in stored:
                    encoded.hold(data, mask)
                batch.precompressed = True
            else:
                batch.arrays[i] = unfiltered_rows(stored, codec.layout)
        if i and count != batch.rows:
            raise ValueError(
                f"expected as many rows for every column, got {batch.rows} for {(<Codec>codecs[0]).where} "
                f"and {count} for {codec.where}"
            )
        batch.rows = count
        batch.nbytes += count * codec.row_bytes if batch.arrays[i] is not None else encoded.nbytes
    batch.nbytes += batch.weight
    # Converting one column runs the caller's code, which may have resized an array of another.
    for i, codec in enumerate(codecs):
        array = batch.arrays[i]
        if array is not None and cnp.PyArray_NBYTES(array) != batch.rows * codec.row_bytes:
            raise ValueError(f"{codec.where}: its rows changed size during the call")
    return batch
