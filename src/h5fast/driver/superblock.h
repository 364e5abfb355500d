/* The start of HDF5's superblock, which holds the file's flags and its end, and the checksum of HDF5's metadata.
 * The layouts are those of HDF5's File Format Specification 3.0, for versions 0 to 3 of the superblock. */

#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))

static uint64_t get_number(const unsigned char *bytes, int width) {
    uint64_t value = 0;
    for (int i = LESSER(width, 8); i--;) value = value << 8 | bytes[i];
    return value;
}

static void put_number(unsigned char *bytes, int width, uint64_t value) {
    for (int i = 0; i < width; i++, value >>= 8) bytes[i] = (unsigned char)value;
}

static uint32_t get_word(const unsigned char *p) { return p[0] | p[1] << 8 | p[2] << 16 | (uint32_t)p[3] << 24; }
static uint32_t rotated(uint32_t word, int turns) { return word << turns | word >> (32 - turns); }

#define MIX(x, y, z, turns) (x -= z, x ^= rotated(z, turns), z += y)
#define FINISH(x, y, turns) (x ^= y, x -= rotated(y, turns))

/* Bob Jenkins's lookup3 hash. HDF5 uses it with seed 0. */
static uint32_t lookup3(const unsigned char *bytes, size_t size, uint32_t seed) {
    uint32_t a = 0xdeadbeefu + (uint32_t)size + seed, b = a, c = a;
    unsigned char last[12] = {0};
    if (!size) return c;
    for (; size > 12; size -= 12, bytes += 12) {
        a += get_word(bytes), b += get_word(bytes + 4), c += get_word(bytes + 8);
        MIX(a, b, c, 4), MIX(b, c, a, 6), MIX(c, a, b, 8), MIX(a, b, c, 16), MIX(b, c, a, 19), MIX(c, a, b, 4);
    }
    memcpy(last, bytes, size);
    a += get_word(last), b += get_word(last + 4), c += get_word(last + 8);
    FINISH(c, b, 14), FINISH(a, c, 11), FINISH(b, a, 25), FINISH(c, b, 16);
    FINISH(a, c, 4), FINISH(b, a, 14), FINISH(c, b, 24);
    return c;
}

#define SIGNATURE "\211HDF\r\n\032\n"

enum {
    VERSION_AT = 8,
    /* HDF5 refuses a version that it does not know, and ignores the flags before version 3. So both of our marks are
     * in the version byte. commit.h says what they mean. */
    CUT_MARK = 0x40,
    JOURNAL_MARK = 0x83,
    JOURNAL_MARK_BYTES = 24, /* no superblock is shorter */
    SWMR_FLAG = 4,
    MOST_SUPERBLOCK_BYTES = 144,
};

/* `size` is 0 if there is none. The bytes reach to the checksum or, in versions without one, to the file's end. */
typedef struct {
    int64_t at;
    int size;
    unsigned char bytes[MOST_SUPERBLOCK_BYTES];
} Superblock;

static int version_of(const Superblock *block) { return block->bytes[VERSION_AT] & ~CUT_MARK; }
static bool has_cut_mark(const Superblock *block) { return block->size && block->bytes[VERSION_AT] & CUT_MARK; }
static bool has_journal(const Superblock *block) { return block->size && block->bytes[VERSION_AT] == JOURNAL_MARK; }
static int address_width(const Superblock *block) { return block->bytes[version_of(block) < 2 ? 13 : 9]; }
static int flags_at(const Superblock *block) { return version_of(block) < 2 ? 20 : 11; }
static bool is_in_swmr(const Superblock *block) { return version_of(block) == 3 && block->bytes[11] & SWMR_FLAG; }

/* The addresses start with the base. The second is the extension's, from version 2 on, and the third is the end. */
static int address_at(const Superblock *block, int index) {
    return (version_of(block) < 2 ? 24 + 4 * version_of(block) : 12) + index * address_width(block);
}

static uint64_t address_in(const Superblock *block, int index) {
    return get_number(block->bytes + address_at(block, index), address_width(block));
}

/* A user block that was put in front later has moved the superblock away from its recorded base. */
static int64_t recorded_end(const Superblock *block) {
    return (int64_t)(address_in(block, 2) - address_in(block, 0) + (uint64_t)block->at);
}

static bool has_extension(const Superblock *block) {
    static const unsigned char undefined[] = "\377\377\377\377\377\377\377\377";
    return block->size && version_of(block) >= 2 && address_in(block, 1) != get_number(undefined, address_width(block));
}

static void update_checksum(Superblock *block) {
    if (version_of(block) >= 2) put_number(block->bytes + block->size - 4, 4, lookup3(block->bytes, block->size - 4, 0));
}

/* False if the addresses are too narrow for it. */
static bool set_end(Superblock *block, int64_t end) {
    uint64_t address = (uint64_t)end - (uint64_t)block->at + address_in(block, 0);
    put_number(block->bytes + address_at(block, 2), address_width(block), address);
    update_checksum(block);
    return recorded_end(block) == end;
}

static void clear_flags(Superblock *block) {
    block->bytes[flags_at(block)] = 0;
    update_checksum(block);
}

static bool same_superblock(const Superblock *a, const Superblock *b) {
    return a->at == b->at && a->size == b->size && !memcmp(a->bytes, b->bytes, a->size);
}

/* Sets `size` from `bytes`, to 0 unless they are a sound superblock, with or without a mark. */
static void measure_superblock(Superblock *block) {
    Superblock sound = *block;
    int version = version_of(block), width = address_width(block);
    block->size = 0;
    if (memcmp(block->bytes, SIGNATURE, 8)) return;
    if (block->bytes[VERSION_AT] == JOURNAL_MARK) block->size = JOURNAL_MARK_BYTES;
    if (version > 3 || width < 2 || width > 32) return;
    sound.size = version < 2 ? address_at(block, 3) : address_at(block, 4) + 4;
    sound.bytes[VERSION_AT] = (unsigned char)version;
    update_checksum(&sound);
    if (!memcmp(sound.bytes + VERSION_AT + 1, block->bytes + VERSION_AT + 1, sound.size - VERSION_AT - 1))
        block->size = sound.size;
}

static int write_superblock(int fd, const Superblock *block) {
    return os_write_at(fd, (const char *)block->bytes, block->size, block->at);
}
