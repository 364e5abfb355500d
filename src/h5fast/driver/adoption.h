/* Adopted files: sec2 opens and locks the file as ever, and its reads and writes go through a Writer.
 *
 * HDF5 takes two openings for one file only if they have the same driver class. With a class of our own, plain h5py in
 * the same process would get a lock error, or with mode "w" wipe the file. So these callbacks go into sec2's own class,
 * when the first file needs them, and pass every other file on. */

typedef struct {
    void *file, *handle; /* the handle is what H5Fget_vfd_handle gives for it */
    int fd;
    char *name;
    uint64_t number;    /* no other adopted file has had it */
    Id id;              /* one of the file's ids, which may have been closed since */
    Writer writer;
    bool replaces, is_started;
    bool is_armed;      /* nothing is committed before Python has accepted the opening */
    bool is_plain;      /* sec2 does the I/O: SWMR readers depend on its order of writes */
    bool ignores_locks; /* h5fast holds its own lock on the file, whatever HDF5_USE_FILE_LOCKING says */
    bool is_locked;
    bool is_inherited;  /* this process is a forked child of the one that opened it */
    bool has_timer;     /* h5fast may commit of its own accord */
    bool in_full_flush, closes_whole;
    CommitKind next_commit;
} Adopted;

static struct {
    const char *name; /* of the file that is to be adopted as it opens; else NULL */
    bool is_plain, ignores_locks;
} wanted;

static Adopted **adopted; /* by descriptor */
static int adopted_slots;
static bool any_may_fail;   /* false if no writer has an error */
static bool hides_failures; /* a flush whose commit fails succeeds, so that HDF5 goes on to close an id */

static Adopted *adopted_at(int fd) { return 0 <= fd && fd < adopted_slots ? adopted[fd] : NULL; }

static Adopted *adopted_as(const void *file) {
    Adopted *found = adopted_at(descriptor_of(file));
    return found && found->file == file ? found : NULL;
}

/* NULL if sec2 does this file's I/O. The Writer starts at the first call, which comes after HDF5 has taken its lock. */
static Adopted *with_writer(const void *file) {
    Adopted *found = adopted_as(file);
    if (!found || found->is_plain) return NULL;
    if (!found->is_started) {
        Writer *writer = &found->writer;
        writer->is_ruined = (writer->error = start_writer(writer, found->fd, found->replaces)) != 0;
        writer->start.image.folder = os_folder_of(found->name);
        found->is_started = true;
    }
    return found;
}

static void *open_adopted(const char *name, unsigned flags, Id access, Address most_address) {
    Adopted *entry, **table = adopted;
    void *file;
    int fd;
    if (!wanted.name || strcmp(name, wanted.name)) return hdf5.sec2.open(name, flags, access, most_address);
    /* sec2 would truncate the file now, before its lock can fail. The first commit replaces the content instead. */
    if (!(file = hdf5.sec2.open(name, flags & ~(wanted.is_plain ? 0u : ACCESS_TRUNCATE), access, most_address))) return NULL;
    if ((fd = descriptor_of(file)) >= adopted_slots && (table = realloc(adopted, (2 * fd + 1) * sizeof *table))) {
        memset(table + adopted_slots, 0, (2 * fd + 1 - adopted_slots) * sizeof *table);
        adopted = table, adopted_slots = 2 * fd + 1;
    }
    if (!table || !(entry = calloc(1, sizeof *entry + strlen(name) + 1)))
        return hdf5.sec2.close(file), report("open", ENOMEM), NULL;
    entry->file = file, entry->fd = fd, entry->name = strcpy((char *)(entry + 1), name);
    hdf5.sec2.get_handle(file, 0, &entry->handle);
    entry->replaces = flags & ACCESS_TRUNCATE;
    entry->is_plain = wanted.is_plain, entry->ignores_locks = wanted.ignores_locks;
    return adopted[fd] = entry, file;
}

static int commit_adopted(Adopted *entry, CommitKind kind) {
    int error = commit(&entry->writer, (int64_t)hdf5.sec2.get_eoa(entry->file, 0), kind);
    any_may_fail |= error != 0;
    return error;
}

static int unlock_adopted(void *file);

static int close_adopted(void *file) {
    Adopted *entry = adopted_as(file);
    if (!entry) return hdf5.sec2.close(file);
    if (entry->is_armed && !entry->is_plain && !entry->is_inherited) {
        /* A failure of this callback would crash HDF5. File.close has committed already, and raised what it met. */
        int error = entry->closes_whole ? commit_adopted(entry, CLOSING) : EIO;
        if (error && entry->next_commit != CLOSING)
            fprintf(stderr, "h5fast: the changes to %s since its last commit are lost: %s\n", entry->name, strerror(error));
    }
    if (entry->is_locked) unlock_adopted(file); /* closing is not enough, as a forked child shares the lock */
    if (entry->is_started) free_snapshot(&entry->writer.start), free(entry->writer.no_free_space.bytes);
    adopted[entry->fd] = NULL, free(entry);
    return hdf5.sec2.close(file);
}

static Address get_adopted_eof(const void *file, int kind) {
    Adopted *entry = with_writer(file);
    return entry ? (Address)entry->writer.start.image.size : hdf5.sec2.get_eof(file, kind);
}

static int read_adopted(void *file, int kind, Id transfer, Address at, size_t size, void *out) {
    Adopted *entry = with_writer(file);
    int error;
    if (!entry) return hdf5.sec2.read(file, kind, transfer, at, size, out);
    error = is_in_range(at, size) ? read_image(&entry->writer.start.image, at, out, size) : EOVERFLOW;
    if (error) return report("read", error);
    return apply_covers(&entry->writer.start.image, at, out, size), 0;
}

static bool starts_swmr(const Writer *writer, Address at, size_t size, const void *bytes) {
    Superblock block = writer->committed;
    if (!block.size || (int64_t)at != block.at || size < (size_t)block.size) return false;
    return memcpy(block.bytes, bytes, block.size), is_in_swmr(&block);
}

static int write_adopted(void *file, int kind, Id transfer, Address at, size_t size, const void *bytes) {
    Adopted *entry = with_writer(file);
    int error;
    if (entry && entry->is_armed && starts_swmr(&entry->writer, at, size, bytes)) { /* just after a full flush */
        if ((error = commit_adopted(entry, CLOSING))) return report("write", error);
        if (hdf5.sec2_later.truncate(file, transfer, false) < 0) return -1; /* which tells sec2 where the file ends */
        entry->is_plain = true, entry = NULL;
    }
    if (!entry) return hdf5.sec2.write(file, kind, transfer, at, size, bytes);
    error = is_in_range(at, size) ? accept_write(&entry->writer, at, bytes, size, kind == MEMORY_RAW) : EOVERFLOW;
    any_may_fail |= entry->writer.error != 0;
    return error ? report("write", error) : 0;
}

/* H5Dflush calls `flush` too, with half a state. Only H5Fflush, and closing, call `truncate` before it. */
static int truncate_adopted(void *file, Id transfer, unsigned char closing) {
    Adopted *entry = with_writer(file);
    if (!entry) return hdf5.sec2_later.truncate(file, transfer, closing);
    return entry->in_full_flush = true, 0;
}

static int flush_adopted(void *file, Id transfer, unsigned char closing) {
    Adopted *entry = with_writer(file);
    int error = 0;
    if (!entry) return hdf5.sec2_later.flush ? hdf5.sec2_later.flush(file, transfer, closing) : 0;
    if (entry->in_full_flush && entry->is_armed && !entry->is_inherited) {
        /* HDF5 goes on with a flush after a step of it has failed, and then what it has written is not whole. */
        bool is_whole = !has_step_failed();
        if (closing) entry->closes_whole = is_whole; /* it writes its last metadata after this */
        else error = is_whole ? commit_adopted(entry, entry->next_commit == IN_TAIL ? IN_TAIL : EXACT) : EIO;
    }
    entry->in_full_flush = false;
    return error && !hides_failures ? report("commit", error) : 0;
}

static int lock_adopted(void *file, unsigned to_write) {
    Adopted *entry = adopted_as(file);
    int error = ENOSYS;
    to_write &= 0xff;
    if (entry && (entry->ignores_locks || entry->is_inherited)) return 0;
    if (entry && to_write) error = os_lock_for_writer(entry->fd, true);
    if (error && error != ENOSYS) return report("lock", error);
    if (error && hdf5.sec2_later.lock(file, to_write) < 0) return -1;
    if (entry) entry->is_locked = to_write;
    return 0;
}

static int unlock_adopted(void *file) {
    Adopted *entry = adopted_as(file);
    if (!entry) return hdf5.sec2_later.unlock(file);
    if (!entry->is_locked || entry->is_inherited) return 0;
    entry->is_locked = false;
    return os_lock_for_writer(entry->fd, false) == ENOSYS ? hdf5.sec2_later.unlock(file) : 0;
}

/* A child has a copy of HDF5's cache, and writes it out as it ends. That must stay in its memory. */
static void disown_in_child(void) {
    for (int fd = 0; fd < adopted_slots; fd++) {
        Adopted *entry = adopted[fd];
        if (!entry) continue;
        entry->is_inherited = entry->writer.is_ruined = any_may_fail = true;
        entry->writer.error = EPERM, entry->writer.start.image.may_spill = false;
    }
}

static void want(const char *name, bool is_plain, bool ignores_locks) {
    FirstMembers *first = &MEMBER(hdf5.sec2_class, first);
    LaterMembers later = {flush_adopted, truncate_adopted, lock_adopted, unlock_adopted};
    if (first->open != open_adopted) {
        first->open = open_adopted, first->close = close_adopted, first->get_eof = get_adopted_eof;
        first->read = read_adopted, first->write = write_adopted;
        MEMBER(hdf5.sec2_class, later) = later;
        os_after_fork(disown_in_child);
    }
    wanted.name = name, wanted.is_plain = is_plain, wanted.ignores_locks = ignores_locks;
}
