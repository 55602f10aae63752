/*
 * The screening rule for frozen frames: a camera delivers a stale buffer again, perhaps with a new
 * stamp in it, such as a counter or a time.
 *
 * Noise changes the cells from one exposure to the next, so two frames whose cells are nearly all
 * exactly equal are one exposure. To find such pairs in linear time, the grid is cut into tiles,
 * and a frame is compared only with the latest frame that had the same hash in some tile.
 */
#include "daemon/pipeline/screening/rules.h"

enum {
    TILES = 4,         /* The tiles along a side. A stamp must leave one tile untouched. */
    SAMPLED_PAIRS = 8, /* This many pairs of frames show how much distinct exposures differ. */
};

static const struct {
    /*
     * A repeat has `chance_factor` times as many equal cells as distinct exposures have, plus
     * `min_same_cells`. Fewer may be equal by chance.
     */
    int chance_factor, min_same_cells;
    /* However many cells are equal by chance, this many more are enough. */
    int max_extra_same_cells;
    int stamp_divisor; /* A stamp changes at most the cells that noise changes, divided by this. */
    int min_rows_to_skip_edges; /* A grid with fewer rows of cells needs its first and its last. */
} limits = {
    .chance_factor = 4,
    .min_same_cells = 6,
    .max_extra_same_cells = 32,
    .stamp_divisor = 4,
    .min_rows_to_skip_edges = 8,
};

/* How two frames compare, in numbers of cells. */
typedef struct difference {
    int same;        /* Cells that are exactly equal, although they show noise. */
    int changed;     /* Cells that differ, outside the rows that may hold a line of metadata. */
    int all_changed; /* Cells that differ, in any row. */
} difference;

typedef struct repeat_search {
    lk_frame_summaries *summaries;
    difference distinct; /* The difference of two distinct exposures: the largest in a sample. */
    uint32_t (*hashes)[TILES][TILES]; /* By position, row of tiles and tile. */
} repeat_search;

/* A cell that equals its neighbour is black, masked or saturated, and shows no noise. */
static bool shows_noise(const float *row, int x)
{
    return (x == 0 || row[x] != row[x - 1]) && (x == LK_GRID - 1 || row[x] != row[x + 1]);
}

/* Metadata may be in the first row of cells, the last row, and any one other row. */
static difference difference_of(const lk_frame_summary *a, const lk_frame_summary *b, lk_grid grid)
{
    difference out = {0};
    int max_in_a_row = 0;
    for (int y = 0; y < grid.down; y++) {
        const float *row = a->stats->cells[y], *other = b->stats->cells[y];
        int changed = 0;
        for (int x = 0; x < grid.across; x++) {
            changed += islessgreater(row[x], other[x]);
            out.same += row[x] == other[x] && shows_noise(row, x);
        }
        out.all_changed += changed;
        if (grid.down < limits.min_rows_to_skip_edges || (y > 0 && y < grid.down - 1)) {
            out.changed += changed;
            max_in_a_row = LK_MAX(max_in_a_row, changed);
        }
    }
    out.changed -= max_in_a_row;
    return out;
}

/* Many cells are equal by chance in a low-noise 8-bit scene, and always in a mask or a caption. */
static bool is_repeat(const repeat_search *self, const lk_frame_summary *frame,
                      const lk_frame_summary *earlier)
{
    const difference own = difference_of(frame, earlier, self->summaries->grid),
                     distinct = self->distinct;
    const int by_chance = LK_MIN(limits.chance_factor * distinct.same + limits.min_same_cells,
                                 distinct.same + limits.max_extra_same_cells);
    return own.same >= by_chance &&
           limits.stamp_divisor * own.changed <= LK_MIN(own.same, distinct.changed);
}

/* Hashes each tile in one row of tiles. */
static void hash_tiles(const lk_frame_summary *frame, lk_grid grid, int tile_row,
                       uint32_t hashes[TILES])
{
    uint32_t columns[LK_GRID] = {0}, bits[LK_GRID];
    for (int y = tile_row * grid.down / TILES; y < (tile_row + 1) * grid.down / TILES; y++) {
        memcpy(bits, frame->stats->cells[y], sizeof bits);
        for (int x = 0; x < LK_GRID; x++)
            columns[x] = 33 * columns[x] + (bits[x] ^ bits[x] >> 16);
    }
    for (int tile = 0; tile < TILES; tile++) {
        hashes[tile] = 0;
        for (int x = tile * grid.across / TILES; x < (tile + 1) * grid.across / TILES; x++)
            hashes[tile] = (hashes[tile] + columns[x]) * 0x9e3779b1;
    }
}

static void hash_frames(void *context, int first, int end)
{
    const repeat_search *self = context;
    for (int i = first; i < end; i++)
        for (int tile_row = 0; tile_row < TILES; tile_row++)
            hash_tiles(&self->summaries->frames[i], self->summaries->grid, tile_row,
                       self->hashes[i][tile_row]);
}

/*
 * Each tile has a hash table of the latest frame with each hash. A collision loses only that tile's
 * chance to find a repeat.
 */
enum { BUCKET_BITS = 12 };

typedef struct bucket {
    uint16_t tag;      /* Some bits of the hash that did not choose the bucket. */
    uint16_t position; /* The frame's position plus 1, or 0 if the bucket is empty. */
} bucket;

static void search_tile_row(const repeat_search *self, int tile_row)
{
    lk_frame_summaries *summaries = self->summaries;
    bucket latest[TILES][1 << BUCKET_BITS] = {0};
    for (int i = 0; i < summaries->count; i++) {
        lk_frame_summary *frame = &summaries->frames[i];
        const uint32_t *hashes = self->hashes[i][tile_row];
        int compared = 0;
        for (int tile = 0; tile < TILES; tile++) {
            const bucket own = {(uint16_t)(hashes[tile] >> 4), (uint16_t)(i + 1)};
            bucket *found = &latest[tile][hashes[tile] >> (32 - BUCKET_BITS)];
            if (!frame->reason && found->position && found->tag == own.tag &&
                found->position != compared) {
                compared = found->position;
                if (is_repeat(self, frame, &summaries->frames[compared - 1]))
                    frame->reason = "frozen";
            }
            *found = own;
        }
    }
}

/*
 * Returns whether even the frames that differ most are one exposure, with a stamp that stays in one
 * place. In a scene with very little noise, the few changes are in other cells each time.
 */
static bool is_all_frozen(const lk_frame_summaries *summaries, difference largest)
{
    const int cells = summaries->grid.down * summaries->grid.across;
    if (largest.all_changed > 0 && 2 * largest.same <= cells)
        return false;
    return limits.stamp_divisor * largest.changed <= largest.same &&
           cells - lk_frame_summaries_constant_cells(summaries).count <= 2 * largest.all_changed;
}

void lk_mark_frozen(lk_frame_summaries *summaries)
{
    uint32_t hashes[LK_MAX_FRAMES][TILES][TILES];
    repeat_search self = {.summaries = summaries, .hashes = hashes};
    int positions[SAMPLED_PAIRS];
    const int count = lk_sample_range(summaries->count, SAMPLED_PAIRS, positions);
    for (int i = 0; i < count; i++) {
        const difference each =
            difference_of(&summaries->frames[positions[i]],
                          &summaries->frames[summaries->count - 1], summaries->grid);
        if (i == 0 || each.all_changed > self.distinct.all_changed)
            self.distinct = each;
    }
    /* If the whole burst is frozen, assume that noise would have changed every equal cell. */
    if (is_all_frozen(summaries, self.distinct))
        self.distinct = (difference){.changed = self.distinct.same};
    lk_thread_pool_for_ranges(summaries->thread_pool, hash_frames, &self, summaries->count);
    for (int tile_row = 0; tile_row < TILES; tile_row++)
        search_tile_row(&self, tile_row);
}
