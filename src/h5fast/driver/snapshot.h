/* A snapshot: an image that shows a file as one commit left it, whatever the writer does meanwhile. It takes no lock.
 *
 * If the superblock names a journal, the snapshot starts with that applied. If the file has a tail, each read is followed
 * by a look at the trailer, which a commit advances before it changes a byte in place. The old bytes of all later
 * commits are then taken from the ring, and laid over what was read. A snapshot that has missed a journal is *stale*,
 * and its reads fail with EAGAIN. One of a file with no tail is stale once the file has changed in any way, which is
 * checked only when its owner asks. */

enum { MOST_UNDO_BYTES = 32 << 20 };

typedef struct Undo {
    struct Undo *older;
    int64_t at, size;
    char bytes[];
} Undo;

typedef struct {
    Image image;
    Superblock superblock;    /* with no mark */
    Superblock found;         /* as the file had it */
    int64_t length, modified; /* of the file, at the start */
    Trailer trailer;          /* as of the last commit that was seen */
    Undo *undo;               /* the newest first */
    int64_t undo_bytes;
    bool is_interrupted;      /* the file has a commit that is not complete */
    bool is_stale;
} Snapshot;

static void free_snapshot(Snapshot *snapshot) {
    for (Undo *undo = snapshot->undo, *older; undo; undo = older) older = undo->older, free(undo);
    free_image(&snapshot->image);
}

static int hold_entry(void *image, const Entry *entry) {
    return change_image(image, entry->at, entry->bytes, entry->length, NULL);
}

static bool has_changed(const Snapshot *snapshot) {
    Superblock now = snapshot->found;
    Trailer trailer;
    int64_t length, modified;
    int fd = snapshot->image.fd;
    if (os_status(fd, &length, &modified) || length != snapshot->length || modified != snapshot->modified) return true;
    /* The clock of a file's times may tick only every few milliseconds. */
    if (!snapshot->trailer.at && read_trailer(fd, length - TRAILER_BYTES, &trailer)) return true;
    return read_padded(fd, INT64_MAX, now.at, (char *)now.bytes, now.size) || !same_superblock(&now, &snapshot->found);
}

static int load_journal(Snapshot *snapshot) {
    Reading journal = reading_of(snapshot->image.fd, &snapshot->found);
    Trailer *trailer = &snapshot->trailer;
    int error = read_journal(&journal, hold_entry, &snapshot->image);
    if (error) return error;
    snapshot->superblock = journal.superblock, snapshot->image.size = journal.file_size;
    if (journal.at >= trailer->at) trailer->at = 0; /* an exact commit */
    if (trailer->at) trailer->serial = journal.serial, advance_ring(trailer, journal.stop);
    return 0;
}

/* A file that is not HDF5, or whose journal is damaged, is shown as it is, for the caller to refuse. */
static int take_snapshot(Snapshot *snapshot, int fd) {
    Image *image = &snapshot->image;
    Superblock *superblock = &snapshot->superblock;
    int error = 0;
    memset(snapshot, 0, sizeof *snapshot);
    *image = image_over(fd, 0);
    for (int tries = 0; fd >= 0 && tries < 1000; tries++) {
        /* The trailer is read first. If the superblock then has no mark, the trailer's commit is complete. */
        drop_changes(image);
        if ((error = os_status(fd, &snapshot->length, &snapshot->modified))) return error;
        if (!read_trailer(fd, snapshot->length - TRAILER_BYTES, &snapshot->trailer)) snapshot->trailer.at = 0;
        image->size = snapshot->length;
        if ((error = find_superblock(image, &snapshot->found))) return error;
        *superblock = snapshot->found;
        image->may_spill = true;
        error = has_journal(superblock) ? load_journal(snapshot) : 0;
        image->may_spill = false;
        if (error && error != EBADMSG) return error;
        if (!error && superblock->size && recorded_end(superblock) <= snapshot->length) break;
        if (!has_changed(snapshot)) break; /* or else what was read is torn, or the writer has moved on */
    }
    if (error || !superblock->size) {
        drop_changes(image);
        superblock->size = 0, snapshot->trailer.at = 0;
        return 0;
    }
    snapshot->is_interrupted = has_journal(&snapshot->found) || has_cut_mark(&snapshot->found);
    if (has_cut_mark(superblock)) {
        *superblock = with_cut_mark(*superblock, false);
        image->size = GREATER(0, LESSER(image->size, recorded_end(superblock)));
    }
    if (is_in_swmr(superblock)) snapshot->trailer.at = 0;
    if (!snapshot->is_interrupted && !snapshot->trailer.at) return 0;
    return change_image(image, superblock->at, (char *)superblock->bytes, superblock->size, NULL);
}

static int keep_old_bytes(void *argument, const Entry *entry) {
    Snapshot *snapshot = argument;
    Undo *undo;
    snapshot->undo_bytes += (int64_t)sizeof *undo + entry->length;
    if (entry->kind != NEW_AND_OLD_BYTES || snapshot->undo_bytes > MOST_UNDO_BYTES) return EAGAIN;
    if (!(undo = malloc(sizeof *undo + (size_t)entry->length))) return ENOMEM;
    undo->older = snapshot->undo, undo->at = entry->at, undo->size = entry->length;
    memcpy(undo->bytes, entry->bytes + entry->length, (size_t)entry->length);
    snapshot->undo = undo;
    return 0;
}

/* Takes in the old bytes of the commits that have begun since the last call. False if that cannot be done. */
static bool follow_commits(Snapshot *snapshot) {
    Trailer *seen = &snapshot->trailer, now;
    int64_t length, modified;
    int fd = snapshot->image.fd, tries = 0;
    /* The trailer may be halfway through a write, or have moved on with the end of the file. */
    for (int64_t at = seen->at; !read_trailer(fd, at, &now); at = length - TRAILER_BYTES)
        if (++tries > 3 || os_status(fd, &length, &modified)) return false;
    seen->at = now.at;
    if (now.serial + 1 == seen->serial && snapshot->is_interrupted) return true; /* we had the journal before it did */
    while (seen->serial != now.serial) {
        Reading journal = {.fd = fd, .at = next_journal_at(seen), .serial = ++seen->serial};
        journal.superblock.at = snapshot->superblock.at;
        if (read_journal(&journal, keep_old_bytes, snapshot)) return false;
        advance_ring(seen, journal.stop);
    }
    return true;
}

static int read_snapshot(Snapshot *snapshot, int64_t at, char *out, int64_t size) {
    int error = read_image(&snapshot->image, at, out, size);
    if (snapshot->trailer.at && !snapshot->is_stale) snapshot->is_stale = !follow_commits(snapshot);
    for (const Undo *undo = snapshot->undo; undo; undo = undo->older)
        copy_overlap(out, at, size, undo->bytes, undo->at, undo->size);
    apply_covers(&snapshot->image, at, out, size);
    return snapshot->is_stale ? EAGAIN : error ? error : snapshot->image.read_error;
}

/* Whether what was read so far may be a mix of two states. SWMR has its own order of writes that keeps readers right. */
static bool is_torn(Snapshot *snapshot) {
    bool is_checked = snapshot->superblock.size && !snapshot->trailer.at && !is_in_swmr(&snapshot->superblock);
    return snapshot->is_stale |= is_checked && has_changed(snapshot);
}
