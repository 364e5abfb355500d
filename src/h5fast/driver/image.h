/* An image: a file as it would be with some changes, while the file itself is left alone.
 *
 * Changed pages are held in memory. An image that may spill moves them, when they are many, to a nameless scratch file
 * at the same offsets. A function that returns `int` gives 0 or an errno, here and in the rest of the driver. */

enum {
    PAGE_BYTES = 4096,
    PIECE_BYTES = 64 << 10,  /* the most that is compared, journalled or spilled at once */
    MOST_PAGES = 8192,       /* in memory, in an image that may spill */
    MOST_KEPT_PAGES = 600,   /* after a commit: a flush for each row rewrites a whole chunk, with little changed */
    COVERS = 2,
};

typedef struct {
    int64_t number;
    size_t index; /* in `pages`; it is kept up to date only while the page is unchanged */
    bool is_changed;
    char bytes[PAGE_BYTES];
} Page;

/* Bytes that HDF5 sees in place of the image's own. */
typedef struct {
    int64_t at, size;
    char *bytes;
} Cover;

typedef struct {
    int fd;            /* or -1, for an image over nothing */
    int64_t size;      /* of the file with its changes */
    int64_t shown;     /* the file's own bytes show up to here, and zeros from here on */
    Page **pages;      /* those that are changed, up to `count`; then unchanged ones, up to `cached`; then spare ones */
    Page **table;      /* the changed and the unchanged by number, with open addressing */
    size_t count, cached, allocated, slots;
    int read_error;    /* some page lacks the bytes around its changes, so the image must never be committed */
    bool may_spill;
    char *folder;      /* for the scratch file; NULL for the system's own */
    int scratch;
    unsigned char *spilled; /* a bit for each page that the scratch file holds */
    int64_t spilled_bits;
    Cover covers[COVERS];
} Image;

static Image image_over(int fd, int64_t size) {
    Image image = {.fd = fd, .size = size, .shown = fd < 0 ? 0 : INT64_MAX, .scratch = -1};
    return image;
}

static bool holds_changes(const Image *image) { return image->count || image->spilled; }

static Page **slot_of(const Image *image, int64_t number) {
    size_t slot = (size_t)((uint64_t)number * 0x9E3779B97F4A7C15u >> 32);
    while (image->table[slot &= image->slots - 1] && image->table[slot]->number != number) slot++;
    return image->table + slot;
}

static Page *find_page(const Image *image, int64_t number) { return image->cached ? *slot_of(image, number) : NULL; }

static bool is_spilled(const Image *image, int64_t number) {
    return number < image->spilled_bits && image->spilled[number / 8] >> number % 8 & 1;
}

static bool is_changed(const Image *image, int64_t number) {
    const Page *page = find_page(image, number);
    return (page && page->is_changed) || is_spilled(image, number);
}

static void forget_pages(Image *image) {
    if (image->cached) image->slots = 64, memset(image->table, 0, image->slots * sizeof(Page *));
    image->count = image->cached = 0;
}

static void drop_changes(Image *image) {
    forget_pages(image);
    while (image->allocated > MOST_KEPT_PAGES) free(image->pages[--image->allocated]);
    if (image->scratch >= 0) os_close(image->scratch);
    free(image->spilled);
    image->scratch = -1, image->spilled = NULL, image->spilled_bits = 0;
}

/* The file has got the changes. */
static void keep_as_unchanged(Image *image) {
    if (image->cached > MOST_KEPT_PAGES || image->spilled) drop_changes(image);
    for (size_t i = 0; i < image->count; i++) image->pages[i]->is_changed = false, image->pages[i]->index = i;
    image->count = 0;
}

static void free_image(Image *image) {
    drop_changes(image);
    while (image->allocated) free(image->pages[--image->allocated]);
    for (int i = 0; i < COVERS; i++) free(image->covers[i].bytes);
    free(image->pages), free(image->table), free(image->folder);
}

/* ---- Reading ---- */

/* Copies what two ranges of the file have in common. */
static void copy_overlap(char *out, int64_t out_at, int64_t out_size, const char *source, int64_t at, int64_t size) {
    int64_t low = GREATER(out_at, at), high = LESSER(out_at + out_size, at + size);
    if (low < high) memcpy(out + (low - out_at), source + (low - at), (size_t)(high - low));
}

/* Gives zeros for what lies past `shown`, or past the end of the file. */
static int read_padded(int fd, int64_t shown, int64_t at, char *out, int64_t size) {
    int64_t done = 0;
    int error = at < shown ? os_read_at(fd, out, LESSER(size, shown - at), at, &done) : 0;
    memset(out + done, 0, (size_t)(size - done));
    return error;
}

/* The image's own bytes, without its covers. */
static int read_image(const Image *image, int64_t at, char *out, int64_t size) {
    int error = 0;
    if (!image->cached && !image->spilled) return read_padded(image->fd, image->shown, at, out, size);
    for (int64_t stop = at + size, next; at < stop && !error; out += next - at, at = next) {
        int64_t number = at / PAGE_BYTES;
        const Page *page = find_page(image, number);
        bool spilled = is_spilled(image, number);
        do number++, next = LESSER(stop, number * PAGE_BYTES);
        while (!page && next < stop && !find_page(image, number) && is_spilled(image, number) == spilled);
        if (page) memcpy(out, page->bytes + at % PAGE_BYTES, (size_t)(next - at));
        else if (spilled) error = read_padded(image->scratch, INT64_MAX, at, out, next - at);
        else error = read_padded(image->fd, image->shown, at, out, next - at);
    }
    return error;
}

static void apply_covers(const Image *image, int64_t at, char *out, int64_t size) {
    for (const Cover *cover = image->covers; cover < image->covers + COVERS; cover++)
        copy_overlap(out, at, size, cover->bytes, cover->at, cover->size);
}

static int set_cover(Cover *cover, int64_t at, const void *bytes, int64_t size) {
    char *copy = malloc((size_t)size + 1);
    if (!copy) return ENOMEM;
    memcpy(copy, bytes, (size_t)size), free(cover->bytes);
    cover->at = at, cover->size = size, cover->bytes = copy;
    return 0;
}

/* It is at 0, or after a user block at 512, 1024, 2048 and so on. */
static int find_superblock(const Image *image, Superblock *block) {
    block->size = 0;
    for (block->at = 0; block->at < LESSER(image->size, INT64_MAX / 2); block->at = GREATER(512, 2 * block->at)) {
        int error = read_image(image, block->at, (char *)block->bytes, sizeof block->bytes);
        if (error) return error;
        apply_covers(image, block->at, (char *)block->bytes, sizeof block->bytes);
        if (!memcmp(block->bytes, SIGNATURE, 8)) return measure_superblock(block), 0;
    }
    return 0;
}

/* ---- Going through the changes ---- */

static int by_number(const void *a, const void *b) {
    int64_t first = (*(Page *const *)a)->number, second = (*(Page *const *)b)->number;
    return (first > second) - (first < second);
}

/* A piece is a range of at most PIECE_BYTES in which every page is changed. */
typedef struct {
    int64_t at, size, stop;
    size_t index;
} Pieces;

static Pieces pieces_within(Image *image, int64_t start, int64_t stop) {
    Pieces pieces = {.at = start, .stop = stop};
    if (image->count) qsort(image->pages, image->count, sizeof(Page *), by_number);
    return pieces;
}

static bool next_piece(const Image *image, Pieces *pieces) {
    int64_t from = pieces->at + pieces->size, first = from / PAGE_BYTES, in_memory, last;
    while (pieces->index < image->count && image->pages[pieces->index]->number < first) pieces->index++;
    in_memory = pieces->index < image->count ? image->pages[pieces->index]->number : INT64_MAX / PAGE_BYTES - 64;
    while (first < LESSER(in_memory, image->spilled_bits) && !is_spilled(image, first)) first++;
    if (!is_spilled(image, first)) first = in_memory;
    for (last = first + 1; last < first + PIECE_BYTES / PAGE_BYTES && is_changed(image, last); last++) {}
    pieces->at = GREATER(from, first * PAGE_BYTES);
    pieces->size = LESSER(pieces->stop, last * PAGE_BYTES) - pieces->at;
    return pieces->size > 0 && is_changed(image, first);
}

/* Writes the changed pages within a range to `fd`, at their own offsets. */
static int write_changes(Image *image, int64_t start, int64_t stop, int fd, char *buffer) {
    int error = 0;
    for (Pieces piece = pieces_within(image, start, stop); !error && next_piece(image, &piece);)
        if (!(error = read_image(image, piece.at, buffer, piece.size)))
            error = os_write_at(fd, buffer, piece.size, piece.at);
    return error;
}

/* ---- Spilling ---- */

/* Goes on in a new scratch file, which gets all the changes. */
static int spill_anew(Image *image, const char *folder, char *buffer) {
    int scratch = -1, error = os_open_scratch(folder, &scratch);
    if (!error) error = write_changes(image, 0, INT64_MAX, scratch, buffer);
    if (error ? scratch >= 0 : image->scratch >= 0) os_close(error ? scratch : image->scratch);
    if (!error) image->scratch = scratch;
    return error;
}

/* Empties the memory into a scratch file beside the file or, if that disk is full, in the system's folder for those. */
static int spill(Image *image) {
    int64_t bits = GREATER(image->spilled_bits, (image->size / PAGE_BYTES + 8) / 8 * 8);
    unsigned char *spilled = realloc(image->spilled, (size_t)(bits / 8));
    char *buffer = malloc(PIECE_BYTES);
    int error = spilled && buffer ? 0 : ENOMEM;
    if (spilled) {
        memset(spilled + image->spilled_bits / 8, 0, (size_t)((bits - image->spilled_bits) / 8));
        image->spilled = spilled, image->spilled_bits = bits;
    }
    if (!error && image->scratch < 0) {
        error = spill_anew(image, image->folder, buffer);
    } else if (!error) {
        image->spilled_bits = 0; /* so that only the pages in memory count as changes */
        error = write_changes(image, 0, INT64_MAX, image->scratch, buffer);
        image->spilled_bits = bits;
    }
    if (error && error != ENOMEM && image->folder && !(error = spill_anew(image, NULL, buffer)))
        free(image->folder), image->folder = NULL;
    free(buffer);
    if (error) return error;
    for (size_t i = 0; i < image->count; i++) spilled[image->pages[i]->number / 8] |= 1 << image->pages[i]->number % 8;
    return forget_pages(image), 0;
}

/* ---- Changing ---- */

static int make_room_for_page(Image *image) {
    if (2 * (image->cached + 1) > image->slots) {
        size_t slots = GREATER(64, 2 * image->slots);
        Page **table = calloc(slots, sizeof(Page *));
        Page **pages = table ? realloc(image->pages, GREATER(slots, image->allocated) * sizeof(Page *)) : NULL;
        if (!pages) return free(table), ENOMEM;
        free(image->table);
        image->table = table, image->pages = pages, image->slots = slots;
        for (size_t i = 0; i < image->cached; i++) *slot_of(image, pages[i]->number) = pages[i];
    }
    if (image->cached == image->allocated) {
        if (!(image->pages[image->allocated] = malloc(sizeof(Page)))) return ENOMEM;
        image->allocated++;
    }
    return 0;
}

static void note_change(Image *image, Page *page) {
    Page *first_unchanged = image->pages[image->count];
    image->pages[first_unchanged->index = page->index] = first_unchanged;
    image->pages[image->count++] = page, page->is_changed = true;
}

/* Adds a page that counts as changed. If a spill fails, the pages stay in memory, and `*spill_error` says why. */
static int add_page(Image *image, int64_t number, bool needs_content, int *spill_error, Page **added) {
    int error = image->may_spill && image->cached && image->cached % MOST_PAGES == 0 ? spill(image) : 0;
    Page *page;
    if (error && spill_error) *spill_error = error;
    if ((error = make_room_for_page(image))) return error;
    page = *added = image->pages[image->cached];
    if (needs_content && (error = read_image(image, number * PAGE_BYTES, page->bytes, PAGE_BYTES)))
        image->read_error = error; /* HDF5 would not survive it if its write failed */
    page->number = number, page->index = image->cached++, page->is_changed = false;
    *slot_of(image, number) = page;
    return note_change(image, page), 0;
}

static int change_image(Image *image, int64_t at, const char *bytes, int64_t size, int *spill_error) {
    if (size) image->size = GREATER(image->size, at + size);
    for (int64_t stop = at + size, next; at < stop; bytes += next - at, at = next) {
        Page *page = find_page(image, at / PAGE_BYTES);
        int error;
        next = LESSER(stop, (at / PAGE_BYTES + 1) * PAGE_BYTES);
        if (page && !memcmp(page->bytes + at % PAGE_BYTES, bytes, (size_t)(next - at))) continue;
        if (page && !page->is_changed) note_change(image, page);
        if (!page && (error = add_page(image, at / PAGE_BYTES, next - at < PAGE_BYTES, spill_error, &page))) return error;
        memcpy(page->bytes + at % PAGE_BYTES, bytes, (size_t)(next - at));
    }
    return 0;
}

/* These bytes have gone to the file itself. Any page of the image that they touch must get them too. */
static int refresh_image(Image *image, int64_t at, const char *bytes, int64_t size, int *spill_error) {
    int error = 0;
    image->size = GREATER(image->size, at + size), image->shown = GREATER(image->shown, at + size);
    for (int64_t stop = at + size, next; at < stop && !error; bytes += next - at, at = next) {
        Page *page = find_page(image, at / PAGE_BYTES);
        next = LESSER(stop, (at / PAGE_BYTES + 1) * PAGE_BYTES);
        if (page) memcpy(page->bytes + at % PAGE_BYTES, bytes, (size_t)(next - at));
        else if (is_spilled(image, at / PAGE_BYTES)) error = change_image(image, at, bytes, next - at, spill_error);
    }
    return error;
}
