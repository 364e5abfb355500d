/* Views: HDF5 opens a snapshot, and what it writes stays in that image.
 *
 * These go through a class that is registered, so HDF5 shares nothing between a view and any other handle on the same
 * file. The class has no `lock`, so HDF5 neither takes a lock nor looks at the superblock's flags.
 *
 * HDF5 passes the class on to the files of external links and virtual datasets. Each of those gets a snapshot of its
 * own. The snapshot from which the links were followed hears if one of them was written to, or was torn. */

#define ENDLESS ((int64_t)1 << 60)

typedef struct {
    Snapshot snapshot;
    size_t references;
    size_t open_views;
    bool wrote_elsewhere;
} Overlay;

static void release_overlay(Overlay *overlay) {
    if (!--overlay->references) free_snapshot(&overlay->snapshot), free(overlay);
}

/* What an access list carries. An opening and the files that it leads to share one `opening`. */
typedef struct {
    Overlay *overlay;
    uint64_t opening, is_linked;
} ViewSettings;

typedef struct {
    uint64_t for_hdf5[32]; /* its H5FD_t, which has 80 bytes in every release so far */
    ViewSettings settings;
    Snapshot *snapshot;
    Snapshot linked;
    void *sec2_file;       /* for a linked file: sec2 opens it, and knows when two are the same */
    Address end;
} View;

static void *copy_settings(const void *settings) {
    ViewSettings *copy = malloc(sizeof *copy);
    if (copy) *copy = *(const ViewSettings *)settings, copy->overlay->references++;
    return copy;
}

static int free_settings(void *settings) { return release_overlay(((ViewSettings *)settings)->overlay), free(settings), 0; }

/* HDF5 asks for these when it follows a link. */
static void *settings_for_links(void *file) {
    ViewSettings settings = ((View *)file)->settings;
    settings.is_linked = true;
    return copy_settings(&settings);
}

static int close_view(void *file) {
    View *view = file;
    if (view->sec2_file) {
        view->settings.overlay->snapshot.is_stale |= is_torn(&view->linked);
        free_snapshot(&view->linked), hdf5.sec2.close(view->sec2_file);
    } else {
        view->settings.overlay->open_views--;
    }
    return release_overlay(view->settings.overlay), free(view), 0;
}

/* A writer in SWMR mode does not keep the recorded end up to date, and HDF5 would refuse to read past it. */
static int see_past_end(Snapshot *snapshot) {
    Superblock block = snapshot->superblock;
    if (!block.size || !is_in_swmr(&block) || !set_end(&block, ENDLESS)) return 0;
    snapshot->image.size = ENDLESS;
    return set_cover(snapshot->image.covers, block.at, block.bytes, block.size);
}

static void *open_view(const char *name, unsigned flags, Id access, Address most_address) {
    const ViewSettings *settings = hdf5.H5Pget_driver_info(access);
    View *view = settings ? calloc(1, sizeof *view) : NULL;
    int error;
    (void)flags;
    if (!view) return report("open", ENOMEM), NULL;
    view->settings = *settings, view->snapshot = settings->is_linked ? &view->linked : &settings->overlay->snapshot;
    if (settings->is_linked && !(view->sec2_file = hdf5.sec2.open(name, 0, hdf5.sec2_access, most_address)))
        return free(view), NULL;
    settings->overlay->references++;
    if (!settings->is_linked) return settings->overlay->open_views++, view;
    if (!(error = take_snapshot(&view->linked, descriptor_of(view->sec2_file)))) error = see_past_end(&view->linked);
    return error ? close_view(view), report("open", error), NULL : view;
}

static int compare_views(const void *a, const void *b) {
    const View *first = a, *second = b;
    if (first->settings.opening != second->settings.opening)
        return first->settings.opening < second->settings.opening ? -1 : 1;
    if (first->sec2_file && second->sec2_file) return hdf5.sec2.compare(first->sec2_file, second->sec2_file);
    return !!first->sec2_file - !!second->sec2_file;
}

/* Without the other features, HDF5 packs no small blocks together, so each one's alignment holds. */
static int query_view(const void *file, unsigned long *features) { return (void)file, *features = FEATURE_DATA_SIEVE, 0; }
static Address get_view_eoa(const void *file, int kind) { return (void)kind, ((const View *)file)->end; }
static int set_view_eoa(void *file, int kind, Address end) { return (void)kind, ((View *)file)->end = end, 0; }
static Address get_view_eof(const void *file, int kind) { return (void)kind, ((const View *)file)->snapshot->image.size; }

static bool is_in_range(Address at, size_t size) { return at < INT64_MAX / 2 && size < INT64_MAX / 2; }

static int read_view(void *file, int kind, Id transfer, Address at, size_t size, void *out) {
    int error = is_in_range(at, size) ? read_snapshot(((View *)file)->snapshot, at, out, size) : EOVERFLOW;
    (void)kind, (void)transfer;
    return error ? report("read", error) : 0;
}

static int write_view(void *file, int kind, Id transfer, Address at, size_t size, const void *bytes) {
    View *view = file;
    int error = is_in_range(at, size) ? change_image(&view->snapshot->image, at, bytes, size, NULL) : EOVERFLOW;
    (void)kind, (void)transfer;
    /* Merely to open and close a file, HDF5 writes its superblock. */
    view->settings.overlay->wrote_elsewhere |= view->sec2_file && (int64_t)at != view->linked.superblock.at;
    return error ? report("write", error) : 0;
}

static int truncate_view(void *file, Id transfer, unsigned char closing) {
    View *view = file;
    (void)transfer, (void)closing;
    return view->snapshot->image.size = (int64_t)view->end, 0;
}

/* Makes the next file that is opened with `access` a view of `overlay`. Negative if HDF5 fails. */
static int select_view(Id access, Overlay *overlay) {
    static Id view_class;
    static uint64_t openings;
    ViewSettings settings = {overlay, ++openings, false};
    if (view_class <= 0) {
        DriverClass driver;
        FirstMembers first = {
            .name = "h5fast", .most_address = INT64_MAX, .close_degree = hdf5.sec2.close_degree,
            .settings_size = sizeof(ViewSettings), .get_settings = settings_for_links, .copy_settings = copy_settings,
            .free_settings = free_settings, .open = open_view, .close = close_view, .compare = compare_views,
            .query = query_view, .get_eoa = get_view_eoa, .set_eoa = set_view_eoa, .get_eof = get_view_eof,
            .read = read_view, .write = write_view,
        };
        memset(&driver, 0, sizeof driver);
        if (hdf5.is_since_114) driver.since_114.version = 1, driver.since_114.number = 485; /* of those for private use */
        MEMBER(&driver, first) = first, MEMBER(&driver, later).truncate = truncate_view;
        memcpy(MEMBER(&driver, free_lists), MEMBER(hdf5.sec2_class, free_lists), MEMORY_KINDS * sizeof(int));
        view_class = hdf5.H5FDregister(&driver);
    }
    return view_class < 0 ? -1 : hdf5.H5Pset_driver(access, view_class, &settings);
}
