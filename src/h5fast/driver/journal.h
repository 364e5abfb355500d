/* The journal of one commit, and the trailer of a live file. docs/format.md has their layouts; commit.h their use. */

enum {
    ENTRY_HEAD = 20,                /* checksum (4), kind (4), length (4), offset (8) */
    NEW_BYTES = 1,                  /* the kinds of entry */
    NEW_AND_OLD_BYTES = 2,
    LAST_ENTRY = 3,                 /* the new superblock; its offset is the file's new size */
    MOST_ENTRY_BYTES = ENTRY_HEAD + 2 * PIECE_BYTES,
    COMPARED_BYTES = 64,            /* changes are found in steps of this many bytes */
    MERGED_GAP = 256,               /* and share an entry if no more than this lies between them */

    MOST_SMALL_JOURNAL = 128 << 10, /* such a journal goes into the ring */
    RING_BYTES = 512 << 10,
    TRAILER_BYTES = 40,
    TAIL_BYTES = RING_BYTES + TRAILER_BYTES,
};

/* ---- Writing ---- */

/* Entries gather in `bytes`. A small journal stays there until it is whole, and a large one is written as it grows. */
typedef struct {
    int fd;
    int64_t at;       /* where `bytes` go */
    size_t size;
    uint32_t checksum; /* each entry's is the seed of the next one's */
    bool is_small;
    int64_t entries;
    unsigned char bytes[MOST_SMALL_JOURNAL + MOST_ENTRY_BYTES];
    char new_piece[PIECE_BYTES], old_piece[PIECE_BYTES];
} Journal;

#define TOO_LARGE (-1) /* in place of an errno: the changes do not fit a small journal */

static void begin_journal(Journal *journal, int fd, int64_t at, uint32_t serial, bool is_small) {
    journal->fd = fd, journal->at = at, journal->checksum = serial, journal->is_small = is_small;
    journal->size = 0, journal->entries = 0;
}

static int write_entries(Journal *journal) {
    return os_write_at(journal->fd, (char *)journal->bytes, (int64_t)journal->size, journal->at);
}

static int add_entry(Journal *journal, int kind, int64_t at, const void *new_bytes, const void *old, size_t length) {
    unsigned char *entry;
    size_t size = ENTRY_HEAD + length * (kind == NEW_AND_OLD_BYTES ? 2 : 1);
    if (journal->size + size > MOST_SMALL_JOURNAL && journal->is_small) return TOO_LARGE;
    if (journal->size + size > sizeof journal->bytes) {
        int error = write_entries(journal);
        if (error) return error;
        journal->at += (int64_t)journal->size, journal->size = 0;
    }
    entry = journal->bytes + journal->size;
    put_number(entry + 4, 4, kind), put_number(entry + 8, 4, length), put_number(entry + 12, 8, (uint64_t)at);
    memcpy(entry + ENTRY_HEAD, new_bytes, length);
    if (kind == NEW_AND_OLD_BYTES) memcpy(entry + ENTRY_HEAD + length, old, length);
    put_number(entry, 4, journal->checksum = lookup3(entry + 4, size - 4, journal->checksum));
    journal->size += size, journal->entries++;
    return 0;
}

static bool is_zeros(const char *bytes, size_t size) { return !bytes[0] && !memcmp(bytes, bytes + 1, size - 1); }

/* A page of zeros may be a hole. Writing into one takes disk space, which must not run out after the mark is set. */
static int fill_holes(int fd, int64_t at, const char *old, int64_t size, int64_t low, int64_t high) {
    for (int64_t page = (at + low) / PAGE_BYTES * PAGE_BYTES; page < at + high; page += PAGE_BYTES) {
        int64_t start = GREATER(page, at), stop = LESSER(page + PAGE_BYTES, at + size);
        if (is_zeros(old + (start - at), (size_t)(stop - start))) return os_write_at(fd, old + low, high - low, at + low);
    }
    return 0;
}

/* The next range, from `*high` on, in which two pieces differ. */
static bool next_difference(const char *a, const char *b, int64_t size, int64_t *low, int64_t *high) {
    int64_t at = *high;
    while (at + 1024 <= size && !memcmp(a + at, b + at, 1024)) at += 1024;
    for (*low = -1; at < size && (*low < 0 || at - *high <= MERGED_GAP); at += COMPARED_BYTES) {
        int64_t stop = LESSER(size, at + COMPARED_BYTES);
        if (memcmp(a + at, b + at, (size_t)(stop - at))) *low = *low < 0 ? at : *low, *high = stop;
    }
    return *low >= 0;
}

/* Adds an entry for each range from `start` to `stop` in which the image differs from its file. */
static int journal_changes(Journal *journal, Image *image, int64_t start, int64_t stop) {
    char *new_bytes = journal->new_piece, *old = journal->old_piece;
    int kind = journal->is_small ? NEW_AND_OLD_BYTES : NEW_BYTES, error = 0;
    for (Pieces piece = pieces_within(image, start, stop); !error && next_piece(image, &piece);) {
        int64_t low, high = 0;
        if (!(error = read_image(image, piece.at, new_bytes, piece.size)))
            error = read_padded(image->fd, INT64_MAX, piece.at, old, piece.size);
        while (!error && next_difference(new_bytes, old, piece.size, &low, &high))
            if (!(error = add_entry(journal, kind, piece.at + low, new_bytes + low, old + low, (size_t)(high - low))))
                error = fill_holes(image->fd, piece.at, old, piece.size, low, high);
    }
    return error;
}

/* The superblock that says: the journal at `at` counts. */
static Superblock journal_mark(const Superblock *old, int64_t at, uint32_t serial) {
    Superblock mark = {.at = old->at, .size = JOURNAL_MARK_BYTES};
    memcpy(mark.bytes, SIGNATURE "\203h5f", 12);
    put_number(mark.bytes + 12, 4, serial), put_number(mark.bytes + 16, 8, (uint64_t)at);
    return mark;
}

/* ---- Reading ---- */

typedef struct {
    int kind;
    int64_t at, length;
    const char *bytes; /* the new ones, then any old ones */
} Entry;

static size_t parse_entry(const unsigned char *head, Entry *entry) {
    entry->kind = (int)get_word(head + 4), entry->length = get_word(head + 8);
    entry->at = (int64_t)get_number(head + 12, 8), entry->bytes = (const char *)head + ENTRY_HEAD;
    return ENTRY_HEAD + (size_t)entry->length * (entry->kind == NEW_AND_OLD_BYTES ? 2 : 1);
}

/* Which journal to read, and what its last entry has said once it is read. */
typedef struct {
    int fd;
    int64_t at, stop;
    uint32_t serial;
    Superblock superblock; /* its `at` must be set beforehand */
    int64_t file_size;
} Reading;

static Reading reading_of(int fd, const Superblock *mark) {
    Reading reading = {.fd = fd, .at = (int64_t)get_number(mark->bytes + 16, 8), .serial = get_word(mark->bytes + 12)};
    reading.superblock.at = mark->at;
    return reading;
}

/* Calls `visit`, if any, with each entry but the last. EBADMSG: the journal is not whole. */
static int read_journal(Reading *reading, int (*visit)(void *, const Entry *), void *argument) {
    unsigned char *buffer = malloc(MOST_ENTRY_BYTES);
    uint32_t checksum = reading->serial;
    Superblock *superblock = &reading->superblock;
    Entry entry = {0};
    int error = !buffer ? ENOMEM : reading->at < 0 || reading->at > INT64_MAX / 2 ? EBADMSG : 0;
    for (reading->stop = reading->at; !error && entry.kind != LAST_ENTRY;) {
        enum { GUESS = 512 }; /* most entries are shorter, and take one read */
        int64_t size;
        if ((error = read_padded(reading->fd, INT64_MAX, reading->stop, (char *)buffer, GUESS))) break;
        size = (int64_t)parse_entry(buffer, &entry);
        if (entry.kind < NEW_BYTES || entry.kind > LAST_ENTRY || entry.length > PIECE_BYTES || entry.at < 0 ||
            entry.at > reading->at - (entry.kind == LAST_ENTRY ? 0 : entry.length))
            error = EBADMSG;
        else if (size > GUESS)
            error = read_padded(reading->fd, INT64_MAX, reading->stop + GUESS, (char *)buffer + GUESS, size - GUESS);
        if (!error && (checksum = lookup3(buffer + 4, (size_t)size - 4, checksum)) != get_word(buffer)) error = EBADMSG;
        if (!error && visit && entry.kind != LAST_ENTRY) error = visit(argument, &entry);
        reading->stop += size;
    }
    if (!error) {
        memset(superblock->bytes, 0, sizeof superblock->bytes);
        memcpy(superblock->bytes, entry.bytes, LESSER((size_t)entry.length, sizeof superblock->bytes));
        measure_superblock(superblock);
        reading->file_size = entry.at;
        if (superblock->size != entry.length || superblock->bytes[VERSION_AT] > 3) error = EBADMSG;
        if (!superblock->size || entry.at < superblock->at + superblock->size) error = EBADMSG;
    }
    free(buffer);
    return error;
}

static int write_in_place(void *fd, const Entry *entry) {
    return os_write_at(*(int *)fd, entry->bytes, entry->length, entry->at);
}

/* Applies a journal that was just written, and is all in `bytes` still. */
static int apply_entries(Journal *journal) {
    Entry entry;
    int error = 0;
    for (size_t at = 0; !error && (at += parse_entry(journal->bytes + at, &entry)) < journal->size;)
        error = write_in_place(&journal->fd, &entry);
    return error;
}

/* ---- The trailer ---- */

typedef struct {
    int64_t at;          /* or 0, if the file has no tail */
    int64_t data_end;    /* no commit uses a byte from here on */
    uint32_t serial;     /* of the last commit */
    int64_t ring_offset; /* where the next journal goes */
    bool is_overwriting; /* a large assignment is going straight to the file */
} Trailer;

static int64_t next_journal_at(const Trailer *trailer) { return trailer->at - RING_BYTES + trailer->ring_offset; }

/* The next journal goes after the one that stops at `stop`, or at the start of the ring if it might not fit there. */
static void advance_ring(Trailer *trailer, int64_t stop) {
    trailer->ring_offset = trailer->at - stop < MOST_SMALL_JOURNAL ? 0 : stop - (trailer->at - RING_BYTES);
}

static int write_trailer(int fd, const Trailer *trailer) {
    unsigned char bytes[TRAILER_BYTES] = "h5fast:t";
    put_number(bytes + 8, 8, (uint64_t)trailer->at), put_number(bytes + 16, 8, (uint64_t)trailer->data_end);
    put_number(bytes + 24, 4, trailer->serial), put_number(bytes + 28, 4, (uint64_t)trailer->ring_offset);
    bytes[32] = trailer->is_overwriting;
    put_number(bytes + 36, 4, lookup3(bytes, 36, 0));
    return os_write_at(fd, (char *)bytes, TRAILER_BYTES, trailer->at);
}

/* False if there is no sound trailer at `at`. It records its own place, so a copy inside a dataset is not one. */
static bool read_trailer(int fd, int64_t at, Trailer *trailer) {
    unsigned char bytes[TRAILER_BYTES];
    if (at <= RING_BYTES || read_padded(fd, INT64_MAX, at, (char *)bytes, TRAILER_BYTES)) return false;
    if (memcmp(bytes, "h5fast:t", 8) || get_word(bytes + 36) != lookup3(bytes, 36, 0)) return false;
    if (get_number(bytes + 8, 8) != (uint64_t)at || get_number(bytes + 16, 8) > (uint64_t)at) return false;
    trailer->at = at, trailer->data_end = (int64_t)get_number(bytes + 16, 8), trailer->serial = get_word(bytes + 24);
    trailer->ring_offset = get_word(bytes + 28), trailer->is_overwriting = bytes[32];
    return true;
}
