/* A file that HDF5 has open to write, and that stays at its last commit meanwhile. commit.h has the argument.
 *
 * HDF5 does not survive a write that fails, so it never sees one: the image keeps the bytes, and `error` the cause. */

enum {
    MOST_HELD_WITHOUT_TAIL = 64,    /* pages; a file that is opened for a few small changes never gets a tail */
    LEAST_ROOM = 64 << 10,
    MOST_ROOM = 64 << 20,
    LARGE_BYTES = 64 << 10,         /* an assignment from this size on may go straight to the file ... */
    OVERWRITE_BYTES = 8 << 20,      /* ... if it has this size, or comes after this much of overwriting */
    MOST_ITEM_BYTES = 64,           /* and values of at most this size */
    GUARDED_BYTES = 4 << 20,        /* so that the values across its pages fit a small journal */
    SUPERBLOCK_COVER = 0,           /* HDF5 sees its own flags and end, and the file has others */
    FREE_SPACE_COVER = 1,           /* HDF5 sees its saved lists of free space, and the file names none */
};

typedef struct {
    Snapshot start;       /* its image is the one that HDF5 reads and writes */
    Superblock committed; /* with the committed end, and no flags; of size 0 before a new file's first commit */
    int64_t committed_end, attempted_end;
    Trailer trailer;
    int64_t ring_low, ring_high; /* the part of the ring that has been written */
    int64_t end_multiple;        /* a paged file must end with a whole page */
    Cover no_free_space;         /* what the file has in place of FREE_SPACE_COVER until it is closed */
    Syncer syncer;
    bool is_replacing;    /* the file has other content, which the first commit replaces */
    bool needs_exact;     /* the next commit must be an exact one */
    bool is_marked;       /* a commit may have stopped halfway, so the file may be changed only to complete it */
    bool is_unsynced;
    bool has_no_room;     /* the tail could not be moved, and that is not tried again before the next commit */
    bool is_ruined;       /* a sync or a read has failed, so nothing can be committed any more */
    int error;            /* why changes are waiting that should be in the file */
    int64_t overwritten;  /* how much of the latest raw data has gone before the committed end */
    int64_t passing_item; /* the size of a value while a large assignment goes straight to the file; else 0 */
} Writer;

static Journal shared_journal; /* commits happen inside HDF5, which runs on one thread at a time */

static int sync_descriptor(void *fd) { return os_sync(*(int *)fd); }

static int cover_superblock(Writer *writer, const Superblock *block) {
    return set_cover(writer->start.image.covers + SUPERBLOCK_COVER, block->at, block->bytes, block->size);
}

/* This changes nothing in the file. With `replace`, HDF5 sees an empty one. */
static int start_writer(Writer *writer, int fd, bool replace) {
    Snapshot *start = &writer->start;
    Image *image = &start->image;
    int error = take_snapshot(start, fd);
    writer->committed = start->superblock, writer->end_multiple = 1;
    writer->is_marked = start->is_interrupted, writer->is_replacing = replace && start->length;
    image->may_spill = true;
    if (error) return error;
    if (!start->is_interrupted || replace) drop_changes(image);
    if (start->trailer.at && !has_journal(&start->found) && ends_at(&start->superblock, image->size))
        set_end(&start->superblock, image->size = start->trailer.data_end); /* the tail of a writer that died */
    writer->needs_exact = image->size != start->length;
    writer->committed_end = image->size;
    if (replace) image->size = 0;
    image->shown = image->size;
    if (replace || !start->superblock.size) return 0;
    return cover_superblock(writer, &start->superblock);
}

/* ---- The tail ---- */

static int write_zeros(int fd, int64_t start, int64_t stop) {
    static char zeros[PIECE_BYTES];
    int error = 0;
    for (; start < stop && !error; start += PIECE_BYTES)
        error = os_write_at(fd, zeros, LESSER(stop - start, PIECE_BYTES), start);
    return error;
}

/* Zeros a trailer, and as much of its ring as lies before `stop`, since HDF5 is going to take that space. */
static int wipe_tail(Writer *writer, int64_t trailer_at, int64_t stop) {
    int fd = writer->start.image.fd, error = write_zeros(fd, trailer_at, trailer_at + TRAILER_BYTES);
    return error ? error : write_zeros(fd, writer->ring_low, LESSER(writer->ring_high, stop));
}

/* Large writes go faster into space that the disk has allocated. This takes it for a file that will grow to `length`, and
 * a little more for the journal of an exact commit. It must not take the last of a disk or a quota, which a commit needs. */
static void allocate_ahead(Writer *writer, int64_t length) {
    int64_t now = writer->trailer.at + TRAILER_BYTES;
    int fd = writer->start.image.fd;
    if (length - now < os_free_bytes(fd) / 8 && length <= os_size_limit() - TAIL_BYTES &&
        os_allocate(fd, now, length + TAIL_BYTES))
        os_truncate(fd, now); /* a call that fails keeps what it got */
}

/* Makes sure that the file has a tail whose ring starts after `end`. `hint` is the size of a typical write. */
static int make_room(Writer *writer, int64_t end, int64_t hint) {
    Superblock block = writer->committed;
    Trailer *trailer = &writer->trailer;
    int64_t old_trailer = trailer->at, length = GREATER(end, writer->start.image.size) + TAIL_BYTES;
    int fd = writer->start.image.fd, error;
    if (trailer->at && end <= trailer->at - RING_BYTES) return 0;
    if (writer->has_no_room) return EFBIG;
    length = GREATER(length, writer->committed_end + TAIL_BYTES);
    length += LESSER(GREATER(LEAST_ROOM, GREATER(end / 16, 4 * hint)), MOST_ROOM);
    length = GREATER(length, old_trailer + TRAILER_BYTES + TRAILER_BYTES);
    length += (writer->end_multiple - (length - block.at) % writer->end_multiple) % writer->end_multiple;
    /* A write that skips ahead may be one of few in a sparse file. */
    if (old_trailer && hint >= LARGE_BYTES && end - hint < writer->start.image.size + LARGE_BYTES)
        allocate_ahead(writer, length);
    /* HDF5 refuses a file that is shorter than its recorded end, so the size comes first. */
    error = set_end(&block, length) ? os_resize(fd, length) : EFBIG;
    if (error) return writer->has_no_room = true, error;
    if (!(error = sync_with(&writer->syncer))) error = put_superblock(fd, &block, &writer->syncer);
    if (!old_trailer) trailer->serial = new_serial(writer), trailer->ring_offset = 0;
    trailer->at = length - TRAILER_BYTES, trailer->data_end = writer->committed_end;
    if (!error) error = write_trailer(fd, trailer);
    if (!error && old_trailer) error = wipe_tail(writer, old_trailer, INT64_MAX);
    if (error) return trailer->at = old_trailer, writer->needs_exact = true, error;
    writer->ring_low = writer->ring_high = 0;
    return 0;
}

static bool may_use_tail(const Writer *writer) {
    return writer->committed.size && !writer->is_replacing && !writer->needs_exact && !writer->is_marked;
}

/* Whether a range lies in the tail's room to grow, where the file has zeros that nothing uses. */
static bool is_spare(const Writer *writer, int64_t at, int64_t size) {
    return may_use_tail(writer) && !writer->error && at >= GREATER(writer->committed_end, writer->start.image.size) &&
           at + size <= writer->trailer.at - RING_BYTES;
}

/* ---- Writes ---- */

static int write_through(Writer *writer, int64_t at, const char *bytes, int64_t size) {
    Image *image = &writer->start.image;
    bool is_wanted = writer->trailer.at || image->count + (size_t)(size / PAGE_BYTES) > MOST_HELD_WITHOUT_TAIL;
    if (is_wanted && may_use_tail(writer) && !writer->error) {
        int error = make_room(writer, at + size, size);
        if (!error) error = os_write_at(image->fd, bytes, size, at);
        if (!error) return writer->is_unsynced = true, refresh_image(image, at, bytes, size, &writer->error);
        /* Near a limit on its size, a file may have room for the data although it has none for a tail. */
        if (!writer->has_no_room || at + size > os_size_limit()) writer->error = error;
    }
    return change_image(image, at, bytes, size, &writer->error);
}

static int write_values(Writer *writer, int64_t at, const char *bytes, int64_t size);

/* Fails only if there is no memory for a page. */
static int accept_write(Writer *writer, int64_t at, const char *bytes, int64_t size, bool is_raw_data) {
    Image *image = &writer->start.image;
    int64_t held = GREATER(0, LESSER(size, writer->committed_end - at));
    bool is_passed = false;
    int error = 0;
    for (Cover *cover = image->covers; cover < image->covers + COVERS; cover++)
        copy_overlap(cover->bytes, cover->at, cover->size, bytes, at, size);
    if (size == image->covers[SUPERBLOCK_COVER].size && at == image->covers[SUPERBLOCK_COVER].at) return 0;
    if (is_raw_data) {
        writer->overwritten = GREATER(0, LESSER(writer->overwritten + 2 * held - size, 2 * OVERWRITE_BYTES));
        is_passed = held && writer->passing_item && !writer->error && !write_values(writer, at, bytes, held);
    }
    if (is_passed) error = refresh_image(image, at, bytes, held, &writer->error);
    else if (held) error = change_image(image, at, bytes, held, &writer->error);
    if (held < size && !error) error = write_through(writer, at + held, bytes + held, size - held);
    if (error || image->read_error) writer->error = error ? error : image->read_error, writer->is_ruined = true;
    return error;
}

/* ---- Commits ---- */

/* The end of step a, and step b, for a journal in the ring. */
static int mark_journal(Writer *writer, Journal *journal, uint32_t serial) {
    Superblock mark = journal_mark(&writer->committed, journal->at, serial);
    int error;
    writer->ring_low = writer->ring_high ? LESSER(writer->ring_low, journal->at) : journal->at;
    writer->ring_high = GREATER(writer->ring_high, journal->at + (int64_t)journal->size);
    if ((error = write_entries(journal)) || (error = sync_with(&writer->syncer))) return error;
    writer->is_marked = true;
    return put_superblock(journal->fd, &mark, &writer->syncer);
}

/* The end of step c, and step d. */
static int clear_mark(Writer *writer, Superblock next) {
    int error = sync_with(&writer->syncer);
    set_end(&next, writer->trailer.at + TRAILER_BYTES);
    if (!error) error = put_superblock(writer->start.image.fd, &next, &writer->syncer);
    writer->is_marked = error != 0;
    return error;
}

/* Gives TOO_LARGE, with the file still at its last commit, if this commit has to be an exact one. */
static int commit_in_tail(Writer *writer, int64_t end, const Superblock *next) {
    Image *image = &writer->start.image;
    Journal *journal = &shared_journal;
    Trailer trailer;
    int fd = image->fd, error;
    if (make_room(writer, end, 0)) return TOO_LARGE;
    trailer = writer->trailer;
    begin_journal(journal, fd, next_journal_at(&trailer), ++trailer.serial, true);
    if ((error = journal_changes(journal, image, next->at + next->size, writer->committed_end))) return error;
    if ((error = add_entry(journal, LAST_ENTRY, end, next->bytes, NULL, (size_t)next->size))) return error;
    if ((error = write_changes(image, writer->committed_end, end, fd, journal->new_piece))) return error;
    if (journal->entries == 1 && same_superblock(next, &writer->committed))
        return writer->is_unsynced ? sync_with(&writer->syncer) : 0;
    if ((error = mark_journal(writer, journal, trailer.serial))) return error;
    trailer.data_end = end, advance_ring(&trailer, journal->at + (int64_t)journal->size);
    if ((error = write_trailer(fd, &trailer)) || (error = apply_entries(journal))) return error;
    if ((error = clear_mark(writer, *next))) return error;
    writer->trailer = trailer;
    return 0;
}

/* The first commit of a file that has nothing to keep. Until it is done, the file is not HDF5. */
static int commit_first(Writer *writer, int64_t end, const Superblock *next) {
    Image *image = &writer->start.image;
    int error = change_image(image, next->at, (const char *)next->bytes, next->size, NULL);
    if (!error && writer->is_replacing) error = os_resize(image->fd, 0);
    if (!error) error = write_changes(image, 0, end, image->fd, shared_journal.new_piece);
    if (!error && !(find_page(image, (end - 1) / PAGE_BYTES))) error = os_resize(image->fd, end);
    return error ? error : sync_with(&writer->syncer);
}

static int commit_whole(Writer *writer, int64_t end, const Superblock *next) {
    Image *image = &writer->start.image;
    int error = writer->trailer.at ? wipe_tail(writer, writer->trailer.at, end) : 0;
    writer->needs_exact = true;
    if (error) return error;
    /* The rest of the ring may come to lie before a later end, so it is remembered until the file has been cut. */
    error = commit_exactly(image, writer->committed_end, end, next, &writer->syncer, &shared_journal);
    writer->is_marked = error != 0;
    if (!error) writer->trailer.at = writer->ring_low = writer->ring_high = 0;
    return error;
}

/* Replaces old content in one commit where that can be done, so that a kill leaves the old file or the new. */
static int commit_replacement(Writer *writer, int64_t end, const Superblock *next) {
    Image *image = &writer->start.image;
    char zero = 0;
    int error = 0;
    if (!writer->committed.size || writer->committed.at || next->at || writer->is_marked) return commit_first(writer, end, next);
    for (int64_t at = 0; at < end && !error; at += PAGE_BYTES) /* pages that HDF5 has not written must become zeros */
        if (!find_page(image, at / PAGE_BYTES)) error = change_image(image, at, &zero, 1, NULL);
    if (!error) error = commit_exactly(image, writer->start.length, end, next, &writer->syncer, &shared_journal);
    return error ? commit_first(writer, end, next) : 0; /* a full disk has room once the old content is gone */
}

/* A commit that failed may have got as far as its mark. The image still has its changes, and any later ones. */
static int resume_commit(Writer *writer) {
    int64_t length;
    int fd = writer->start.image.fd, error = complete_commit(fd, &writer->syncer);
    if (error || (error = examine_file(fd, &writer->committed, &length))) return error;
    if (length < writer->trailer.at + TRAILER_BYTES || length <= writer->attempted_end) { /* it has no tail now */
        writer->committed_end = GREATER(writer->committed_end, length);
        writer->trailer.at = writer->ring_low = writer->ring_high = 0;
    }
    writer->is_marked = false, writer->needs_exact = true;
    return 0;
}

static int try_commit(Writer *writer, int64_t end, bool is_exact) {
    Image *image = &writer->start.image;
    Superblock next;
    int error = 0;
    if (image->covers[SUPERBLOCK_COVER].size) {
        const Cover *cover = image->covers + SUPERBLOCK_COVER;
        next = writer->committed;
        memcpy(next.bytes, cover->bytes, (size_t)cover->size);
    } else if ((error = find_superblock(image, &next)) || (error = next.size ? cover_superblock(writer, &next) : EBADMSG)) {
        return error;
    }
    clear_flags(&next), set_end(&next, end);
    is_exact |= writer->needs_exact || image->size > end;
    writer->has_no_room = false;
    if (writer->is_replacing) {
        error = commit_replacement(writer, end, &next);
    } else if (!writer->committed.size) {
        error = commit_first(writer, end, &next);
    } else if (!holds_changes(image) && same_superblock(&next, &writer->committed) && !writer->is_marked &&
               !(is_exact && (writer->trailer.at || writer->needs_exact || image->size > end))) {
        error = writer->is_unsynced ? sync_with(&writer->syncer) : 0;
    } else if (!writer->is_marked || !(error = resume_commit(writer))) {
        error = is_exact || writer->needs_exact ? TOO_LARGE : commit_in_tail(writer, end, &next);
        if (error == TOO_LARGE) error = commit_whole(writer, end, &next);
    }
    if (error) return writer->attempted_end = GREATER(writer->attempted_end, end), error;
    if (writer->trailer.at) keep_as_unchanged(image);
    else drop_changes(image); /* the file may have been cut through one of the pages */
    writer->attempted_end = 0;
    image->size = image->shown = writer->committed_end = end, writer->committed = next;
    writer->is_replacing = writer->needs_exact = writer->is_marked = writer->is_unsynced = writer->has_no_room = false;
    return 0;
}

typedef enum { IN_TAIL, EXACT, CLOSING } CommitKind;

/* HDF5 has written all that it had cached, and uses the file up to `end`. */
static int commit(Writer *writer, int64_t end, CommitKind kind) {
    /* HDF5 saves its lists of free space only as it closes. After a crash they would name space that is in use. */
    const Cover *lists = kind == CLOSING ? writer->start.image.covers + FREE_SPACE_COVER : &writer->no_free_space;
    if (!writer->is_ruined && !writer->syncer.has_failed) {
        writer->error = change_image(&writer->start.image, lists->at, lists->bytes, lists->size, NULL);
        if (!writer->error) writer->error = writer->start.image.read_error;
        if (!writer->error) writer->error = try_commit(writer, end, kind != IN_TAIL);
    }
    /* Linux reports a failed write-back once and drops the pages, so a second sync would succeed falsely. */
    if (writer->syncer.has_failed && !writer->error) writer->error = EIO;
    return writer->error;
}

/* After a write has failed, and where no commit may be made: is there room now? Clears `error` if so. */
static int retry_writes(Writer *writer) {
    Image *image = &writer->start.image;
    if (writer->is_ruined || writer->syncer.has_failed) return writer->error;
    if (image->cached >= MOST_PAGES && spill(image)) return writer->error;
    if (image->size > os_size_limit() || os_free_bytes(image->fd) < image->size - image->shown + PIECE_BYTES)
        return writer->error;
    writer->has_no_room = false;
    return writer->error = 0;
}

/* ---- A large assignment ----
 *
 * Through the journal, it would be written three times. So just after a commit, when the space that HDF5 takes for free
 * is free in the file too, the raw data of one assignment that frees nothing may go straight to its place. This is the
 * exception to invariant 1. A crash then leaves the last commit with some of those values new. */

static bool should_pass(const Writer *writer, int64_t size, int64_t item) {
    return size >= LARGE_BYTES && item <= MOST_ITEM_BYTES && GREATER(size, writer->overwritten) >= OVERWRITE_BYTES;
}

/* A kill tears a write only between pages. The values that lie across two are journalled first, so none stays torn. */
static int write_guarded(Writer *writer, int64_t at, const char *bytes, int64_t size) {
    Journal *journal = &shared_journal;
    const Superblock *block = &writer->committed;
    int64_t item = writer->passing_item;
    int error = 0;
    begin_journal(journal, writer->start.image.fd, next_journal_at(&writer->trailer), writer->trailer.serial + 1, true);
    for (int64_t edge = PAGE_BYTES - at % PAGE_BYTES; edge < size && !error; edge += PAGE_BYTES) {
        int64_t value = edge - edge % item;
        error = add_entry(journal, NEW_BYTES, at + value, bytes + value, NULL, (size_t)LESSER(item, size - value));
    }
    if (!error) error = add_entry(journal, LAST_ENTRY, writer->committed_end, block->bytes, NULL, (size_t)block->size);
    if (!error) error = mark_journal(writer, journal, writer->trailer.serial + 1);
    if (!error) error = os_write_at(journal->fd, bytes, size, at);
    return error ? error : clear_mark(writer, *block);
}

/* Writes whole values in place, so that a crash leaves each one old or new. Non-zero: they must be held instead. */
static int write_values(Writer *writer, int64_t at, const char *bytes, int64_t size) {
    int64_t item = writer->passing_item, step = GUARDED_BYTES / item * item;
    bool is_aligned = 512 % item == 0 && at % item == 0; /* no value lies across two sectors */
    if (!is_aligned && (writer->syncer.call || size % item)) return TOO_LARGE; /* a power cut tears at any sector */
    writer->is_unsynced = true;
    if (is_aligned) return writer->error = os_write_at(writer->start.image.fd, bytes, size, at);
    for (int64_t done = 0; done < size && !writer->error; done += step)
        writer->error = write_guarded(writer, at + done, bytes + done, LESSER(step, size - done));
    return writer->error;
}

/* Each skips a serial number, for which no journal will be found. So snapshots from before it are stale. */
static void announce_passing(Writer *writer, int64_t item) {
    writer->trailer.serial += 2, writer->trailer.is_overwriting = item != 0;
    writer->passing_item = writer->is_marked || write_trailer(writer->start.image.fd, &writer->trailer) ? 0 : item;
}

static void begin_passing(Writer *writer, int64_t item) {
    if (!writer->error && may_use_tail(writer) && !make_room(writer, writer->committed_end, 0)) announce_passing(writer, item);
}

static void end_passing(Writer *writer) {
    if (writer->trailer.is_overwriting) announce_passing(writer, 0);
}
