/* How changes reach a file all at once, or not at all, whenever a kill or a power cut comes.
 *
 * HDF5 changes its structures in place, in no safe order, and reuses freed space at once. So its writes go to an image
 * (image.h), and reach the file in a commit. The *committed end* is where the data of the last commit ends.
 *
 * Invariants.
 *
 * 1. No byte before the committed end changes, except by applying a journal while the superblock is marked.
 *    Bytes past it may be written at any time, since nothing that is committed points to them.
 * 2. While the superblock has JOURNAL_MARK, the journal that it names is whole, and is left alone. HDF5 refuses such a
 *    file. Applying a journal twice does no harm, so anyone who holds the file may complete the commit.
 * 3. While the superblock has no mark, the file is exactly its last commit, with no flag that says it is open.
 * 4. Plain HDF5 takes new space from the end that the superblock records, and takes it to be zeros. So nothing else
 *    lies past that end, unless the superblock is marked. CUT_MARK says only: cut the file there, and clear the mark.
 *
 * A commit has four steps. Each ends with a sync, if the file is to survive a power cut.
 *
 *   a. Write the new bytes past the committed end, and a journal of those before it that change. The file is still the
 *      old one, so a failure here, as on a full disk, loses nothing: the image keeps the changes for the next try.
 *   b. Mark the superblock. From here on the file is the new one.
 *   c. Apply the journal. This needs no disk space, as step a has filled any holes.
 *   d. Write the new superblock, which clears the mark.
 *
 * The superblock lies within one sector, so it is written whole or not at all. A crash before b leaves the old file, by
 * invariant 1; one after d leaves the new; and one in between leaves a journal that gives the new, by invariant 2.
 *
 * There are two places for the journal. An *exact* commit, in this file, puts it past the end and then cuts it off, so
 * that only HDF5's bytes remain. Changing a file's size is slow, so a file that stays open has a *tail*, which the
 * recorded end includes: room to grow, then a ring of recent journals, then a trailer. That is in writer.h, with the one
 * exception to invariant 1. The ring's journals hold the old bytes too, by which a reader in another process keeps its
 * view of one commit while later ones are made, with no lock (snapshot.h).
 *
 * A Recorder's file in SWMR mode keeps its rows past the recorded end, so invariants 3 and 4 do not apply to it. Its
 * appends do not come through here: h5fast/_format/checkpoint.py argues for those. */

/* `call` is NULL if the file need not survive a power cut. */
typedef struct {
    int (*call)(void *);
    void *argument;
    bool has_failed;
} Syncer;

static int sync_with(Syncer *syncer) {
    int error = syncer->call ? syncer->call(syncer->argument) : 0;
    syncer->has_failed |= error != 0;
    return error;
}

static int put_superblock(int fd, const Superblock *block, Syncer *syncer) {
    int error = write_superblock(fd, block);
    return error ? error : sync_with(syncer);
}

static Superblock with_cut_mark(Superblock block, bool is_set) {
    block.bytes[VERSION_AT] = (unsigned char)(version_of(&block) | (is_set ? CUT_MARK : 0));
    return block;
}

static bool ends_at(const Superblock *block, int64_t size) { return !is_in_swmr(block) && recorded_end(block) == size; }

/* Step d of an exact commit, in a file that is longer than `size`. */
static int end_commit(int fd, Superblock block, int64_t size, Syncer *syncer) {
    bool needs_mark = ends_at(&block, size);
    int error;
    block = with_cut_mark(block, needs_mark);
    if ((error = put_superblock(fd, &block, syncer)) || (error = os_resize(fd, size)) || !needs_mark) return error;
    block = with_cut_mark(block, false);
    return (error = sync_with(syncer)) ? error : put_superblock(fd, &block, syncer);
}

/* The superblock as the file itself has it, and the file's size. */
static int examine_file(int fd, Superblock *block, int64_t *size) {
    int64_t modified;
    int error = os_status(fd, size, &modified);
    Image file = image_over(fd, error ? 0 : *size);
    return error ? error : find_superblock(&file, block);
}

/* Completes a commit that was interrupted, if there is one. EBADMSG: its journal is damaged, and nothing was changed. */
static int complete_commit(int fd, Syncer *syncer) {
    Superblock block;
    Reading journal;
    int64_t size;
    int error = examine_file(fd, &block, &size);
    if (error || !(has_journal(&block) || has_cut_mark(&block))) return error;
    if ((error = sync_with(syncer))) return error; /* the writer may have left even the mark unsynced */
    if (has_cut_mark(&block))
        return recorded_end(&block) > size || recorded_end(&block) < block.at + block.size
            ? EBADMSG : end_commit(fd, block, recorded_end(&block), syncer);
    journal = reading_of(fd, &block);
    if ((error = read_journal(&journal, NULL, NULL)) || (error = read_journal(&journal, write_in_place, &fd))) return error;
    return (error = sync_with(syncer)) ? error : end_commit(fd, journal.superblock, journal.file_size, syncer);
}

/* A number that tells a journal from whatever else may lie in its place. */
static uint32_t new_serial(const void *owner) {
    uint64_t noise[] = {(uint64_t)(uintptr_t)owner, os_nanoseconds()};
    return lookup3((unsigned char *)noise, sizeof noise, 0);
}

/* Makes the image's file `size` bytes long, with the image's changes and the superblock `next`. Only the file's first
 * `committed` bytes are in use. What lies before the superblock belongs to the user, and is left alone.
 * After a failure the file is as it was, or else its superblock is marked. */
static int commit_exactly(Image *image, int64_t committed, int64_t size, const Superblock *next, Syncer *syncer,
                          Journal *journal) {
    Superblock old, mark;
    Reading written;
    int64_t length, journal_at;
    uint32_t serial = new_serial(image);
    bool is_marked;
    int fd = image->fd, error = image->read_error ? image->read_error : examine_file(fd, &old, &length);
    if (error) return error;
    if (!old.size || old.at != next->at || old.bytes[VERSION_AT] > 3) return EBADMSG;
    journal_at = GREATER(length, size);

    mark = with_cut_mark(old, true);
    is_marked = ends_at(&old, length) && ends_at(next, size);
    if (is_marked) error = put_superblock(fd, &mark, syncer);
    if (!error) error = write_changes(image, committed, size, fd, journal->new_piece);
    begin_journal(journal, fd, journal_at, serial, false);
    if (!error) error = journal_changes(journal, image, next->at + next->size, LESSER(committed, size));
    if (!error && journal->entries && !(error = add_entry(journal, LAST_ENTRY, size, next->bytes, NULL, next->size)))
        error = write_entries(journal);
    if (!error && !journal->entries && size > length) error = os_resize(fd, size);
    if (!error) error = sync_with(syncer);
    if (error) {
        if (!os_resize(fd, length) && is_marked) write_superblock(fd, &old);
        return error;
    }
    if (!journal->entries) return end_commit(fd, *next, size, syncer); /* the superblock alone is one step */

    mark = journal_mark(&old, journal_at, serial);
    written = reading_of(fd, &mark);
    if ((error = put_superblock(fd, &mark, syncer))) return error;
    error = journal->at == journal_at ? apply_entries(journal) : read_journal(&written, write_in_place, &fd);
    if (!error) error = sync_with(syncer);
    return error ? error : end_commit(fd, *next, size, syncer);
}

/* Commits all of an image that was opened as a view, over the file that it is an image of. */
static int commit_image(Image *image, Syncer *syncer) {
    Superblock next;
    int64_t length, modified;
    Journal *journal = malloc(sizeof *journal);
    int error = journal ? complete_commit(image->fd, syncer) : ENOMEM;
    if (!error) error = find_superblock(image, &next);
    if (!error) error = next.size ? os_status(image->fd, &length, &modified) : EBADMSG;
    if (!error) error = commit_exactly(image, length, image->size, &next, syncer, journal);
    free(journal);
    return error;
}
