# HDF5's C interface, as far as h5fast uses it. These declarations hold from 1.10.3 to 2.x.

ctypedef int64_t hid_t
ctypedef uint64_t hsize_t
ctypedef int herr_t

cdef enum:
    H5S_MAX_RANK = 32
    H5P_DEFAULT = 0
    H5E_DEFAULT = 0
    H5S_ALL = 0
    H5S_SELECT_SET = 0
    H5F_SCOPE_LOCAL = 0
    H5Z_FLAG_OPTIONAL = 1
    H5E_WALK_UPWARD = 0
    H5D_CHUNK_DONT_FILTER_PARTIAL_CHUNKS = 2
    H5D_CONTIGUOUS = 1
    H5D_CHUNKED = 2
    H5D_VIRTUAL = 3
    H5D_CHUNK_IDX_EARRAY = 4
    H5F_ACC_RDWR = 1
    H5I_GROUP = 2
    H5I_DATASET = 5
    H5T_INTEGER = 0
    H5T_FLOAT = 1
    H5T_ENUM = 8

ctypedef struct H5E_error2_t:
    hid_t cls_id
    hid_t maj_num
    hid_t min_num
    unsigned line
    const char* func_name
    const char* file_name
    const char* desc

ctypedef herr_t (*H5E_auto2_t)(hid_t, void*) noexcept nogil
ctypedef herr_t (*H5E_walk2_t)(unsigned, const H5E_error2_t*, void*) noexcept nogil

ctypedef size_t (*H5Z_func_t)(unsigned, size_t, const unsigned*, size_t, size_t*, void**) noexcept nogil

ctypedef struct H5Z_class2_t:
    int version
    int id
    unsigned encoder_present
    unsigned decoder_present
    const char* name
    void* can_apply
    void* set_local
    H5Z_func_t filter

ctypedef struct Functions:
    herr_t (*H5Dflush)(hid_t) noexcept nogil
    herr_t (*H5Dget_chunk_index_type)(hid_t, int*) noexcept nogil
    herr_t (*H5Dget_chunk_storage_size)(hid_t, const hsize_t*, hsize_t*) noexcept nogil
    hid_t (*H5Dget_space)(hid_t) noexcept nogil
    herr_t (*H5Dset_extent)(hid_t, const hsize_t*) noexcept nogil
    herr_t (*H5Dwrite)(hid_t, hid_t, hid_t, hid_t, hid_t, const void*) noexcept nogil
    herr_t (*H5Dwrite_chunk)(hid_t, hid_t, uint32_t, const hsize_t*, size_t, const void*) noexcept nogil
    herr_t (*H5Eset_auto2)(hid_t, H5E_auto2_t, void*) noexcept nogil
    herr_t (*H5Ewalk2)(hid_t, int, H5E_walk2_t, void*) noexcept nogil
    herr_t (*H5Fflush)(hid_t, int) noexcept nogil
    herr_t (*H5Fget_filesize)(hid_t, hsize_t*) noexcept nogil
    Py_ssize_t (*H5Fget_obj_count)(hid_t, unsigned) noexcept nogil
    Py_ssize_t (*H5Fget_obj_ids)(hid_t, unsigned, size_t, hid_t*) noexcept nogil
    herr_t (*H5Fget_vfd_handle)(hid_t, hid_t, void**) noexcept nogil
    herr_t (*H5Fincrement_filesize)(hid_t, hsize_t) noexcept nogil
    int (*H5Idec_ref)(hid_t) noexcept nogil
    hid_t (*H5Iget_file_id)(hid_t) noexcept nogil
    Py_ssize_t (*H5Iget_name)(hid_t, char*, size_t) noexcept nogil
    int (*H5Iinc_ref)(hid_t) noexcept nogil
    int (*H5Iis_valid)(hid_t) noexcept nogil
    herr_t (*H5Oget_info_by_name)(hid_t, const char*, void*, unsigned, hid_t) noexcept nogil
    herr_t (*H5Pget_chunk_opts)(hid_t, unsigned*) noexcept nogil
    const void* (*H5Pget_driver_info)(hid_t) noexcept nogil
    herr_t (*H5Pget_fill_value)(hid_t, hid_t, void*) noexcept nogil
    int (*H5Pget_filter2)(hid_t, unsigned, unsigned*, size_t*, unsigned*, size_t, char*, unsigned*) noexcept nogil
    herr_t (*H5Pset)(hid_t, const char*, const void*) noexcept nogil
    herr_t (*H5Sclose)(hid_t) noexcept nogil
    int (*H5Sget_simple_extent_dims)(hid_t, hsize_t*, hsize_t*) noexcept nogil
    herr_t (*H5Sselect_hyperslab)(
        hid_t, int, const hsize_t*, const hsize_t*, const hsize_t*, const hsize_t*) noexcept nogil
    herr_t (*H5Sset_extent_simple)(hid_t, int, const hsize_t*, const hsize_t*) noexcept nogil

    # For the drop-in
    herr_t (*H5Aclose)(hid_t) noexcept nogil
    hid_t (*H5Acreate2)(hid_t, const char*, hid_t, hid_t, hid_t, hid_t) noexcept nogil
    herr_t (*H5Adelete)(hid_t, const char*) noexcept nogil
    int (*H5Aexists)(hid_t, const char*) noexcept nogil
    herr_t (*H5Aget_info)(hid_t, void*) noexcept nogil
    hid_t (*H5Aget_space)(hid_t) noexcept nogil
    hid_t (*H5Aget_type)(hid_t) noexcept nogil
    hid_t (*H5Aopen)(hid_t, const char*, hid_t) noexcept nogil
    herr_t (*H5Aread)(hid_t, hid_t, void*) noexcept nogil
    herr_t (*H5Awrite)(hid_t, hid_t, const void*) noexcept nogil
    hid_t (*H5Dcreate2)(hid_t, const char*, hid_t, hid_t, hid_t, hid_t, hid_t) noexcept nogil
    hid_t (*H5Dcreate_anon)(hid_t, hid_t, hid_t, hid_t, hid_t) noexcept nogil
    hid_t (*H5Dget_create_plist)(hid_t) noexcept nogil
    hid_t (*H5Dget_type)(hid_t) noexcept nogil
    herr_t (*H5Dread)(hid_t, hid_t, hid_t, hid_t, hid_t, void*) noexcept nogil
    herr_t (*H5Fget_intent)(hid_t, unsigned*) noexcept nogil
    hid_t (*H5Gcreate2)(hid_t, const char*, hid_t, hid_t, hid_t) noexcept nogil
    int (*H5Iget_type)(hid_t) noexcept nogil
    herr_t (*H5Oclose)(hid_t) noexcept nogil
    herr_t (*H5Olink)(hid_t, hid_t, const char*, hid_t, hid_t) noexcept nogil
    hid_t (*H5Oopen)(hid_t, const char*, hid_t) noexcept nogil
    herr_t (*H5Pclose)(hid_t) noexcept nogil
    int (*H5Pget_chunk)(hid_t, int, hsize_t*) noexcept nogil
    int (*H5Pget_external_count)(hid_t) noexcept nogil
    int (*H5Pget_layout)(hid_t) noexcept nogil
    int (*H5Pget_nfilters)(hid_t) noexcept nogil
    hid_t (*H5Screate_simple)(int, const hsize_t*, const hsize_t*) noexcept nogil
    int64_t (*H5Sget_simple_extent_npoints)(hid_t) noexcept nogil
    herr_t (*H5Tclose)(hid_t) noexcept nogil
    int (*H5Tequal)(hid_t, hid_t) noexcept nogil
    int (*H5Tget_class)(hid_t) noexcept nogil
    size_t (*H5Tget_size)(hid_t) noexcept nogil
    int (*H5Tis_variable_str)(hid_t) noexcept nogil
    herr_t (*H5free_memory)(void*) noexcept nogil

cdef Functions h5
