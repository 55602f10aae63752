/*
 * Noise gives each exposure other cells, so two frames whose cells are nearly all exactly equal are
 * one exposure. To find such pairs in linear time, the grid is cut into tiles, and a frame is only
 * compared with the latest one that had the same hash in some tile.
 */
#include "daemon/pipeline/screening/frozen_frame.h"

enum {
    TILES = 4,            /* along a side; a stamp must leave one of them untouched */
    PAIRS = 8,            /* of frames, that show how far honest frames differ */
    LEAST_SAME_CELLS = 6, /* fewer may agree by chance */
    STAMP_SHARE = 4,      /* a stamp changes at most one in so many of the cells that noise does */
    LEAST_EDGED_ROWS = 8, /* of cells; a smaller frame cannot spare its first and last */
    QUIET_MARGIN = 32,    /* cells by which a repeat must agree better than quiet frames do */
};

/* Between two frames, in cells. */
typedef struct difference {
    int same;    /* of those that show noise */
    int changed; /* but for those in the rows where a line of metadata may be */
    int all_changed;
} difference;

typedef struct repeat_search {
    lk_frame_summaries *looks;
    difference honest; /* the greatest among a few pairs */
} repeat_search;

/* A cell that equals its neighbour is black, masked or saturated, and shows no noise. */
static bool shows_noise(const float *row, int x)
{
    return (x == 0 || row[x] != row[x - 1]) && (x == LK_GRID - 1 || row[x] != row[x + 1]);
}

/* Metadata may be in the first row, the last, and any one other. */
static difference difference_of(const lk_frame_summary *a, const lk_frame_summary *b, lk_grid grid)
{
    difference out = {0};
    int most_in_a_row = 0;
    for (int y = 0; y < grid.down; y++) {
        const float *row = a->survey->cells[y], *other = b->survey->cells[y];
        int changed = 0;
        for (int x = 0; x < grid.across; x++) {
            changed += islessgreater(row[x], other[x]);
            out.same += row[x] == other[x] && shows_noise(row, x);
        }
        out.all_changed += changed;
        if (grid.down < LEAST_EDGED_ROWS || (y > 0 && y < grid.down - 1)) {
            out.changed += changed;
            most_in_a_row = LK_MAX(most_in_a_row, changed);
        }
    }
    out.changed -= most_in_a_row;
    return out;
}

/* In a quiet 8-bit scene many cells agree by chance, and a mask or a caption always does. */
static bool is_repeat(const repeat_search *self, const lk_frame_summary *look,
                      const lk_frame_summary *earlier)
{
    const difference own = difference_of(look, earlier, self->looks->grid), honest = self->honest;
    const int by_chance = LK_MIN(4 * honest.same + LEAST_SAME_CELLS, honest.same + QUIET_MARGIN);
    return own.same >= by_chance && STAMP_SHARE * own.changed <= LK_MIN(own.same, honest.changed);
}

/* Of one row of tiles. */
static void hash_tiles(const lk_frame_summary *look, lk_grid grid, int tile_row,
                       uint32_t hashes[TILES])
{
    uint32_t columns[LK_GRID] = {0}, bits[LK_GRID];
    for (int y = tile_row * grid.down / TILES; y < (tile_row + 1) * grid.down / TILES; y++) {
        memcpy(bits, look->survey->cells[y], sizeof bits);
        for (int x = 0; x < LK_GRID; x++)
            columns[x] = 33 * columns[x] + (bits[x] ^ bits[x] >> 16);
    }
    for (int tile = 0; tile < TILES; tile++) {
        hashes[tile] = 0;
        for (int x = tile * grid.across / TILES; x < (tile + 1) * grid.across / TILES; x++)
            hashes[tile] = (hashes[tile] + columns[x]) * 0x9e3779b1;
    }
}

/* For one tile, the latest frame with each hash. A collision only loses this tile's chance. */
enum { BUCKET_BITS = 12 };

typedef struct bucket {
    uint16_t tag;   /* the bits of the hash that did not choose the bucket, in part */
    uint16_t place; /* among the looks, from 1; 0 for none */
} bucket;

static void search_tile_row(const repeat_search *self, int tile_row)
{
    lk_frame_summaries *looks = self->looks;
    bucket latest[TILES][1 << BUCKET_BITS] = {0};
    for (int i = 0; i < looks->count; i++) {
        lk_frame_summary *look = &looks->of[i];
        uint32_t hashes[TILES];
        hash_tiles(look, looks->grid, tile_row, hashes);
        int compared = 0;
        for (int tile = 0; tile < TILES; tile++) {
            const bucket own = {(uint16_t)(hashes[tile] >> 4), (uint16_t)(i + 1)};
            bucket *found = &latest[tile][hashes[tile] >> (32 - BUCKET_BITS)];
            if (!look->fault && found->place && found->tag == own.tag && found->place != compared) {
                compared = found->place;
                if (is_repeat(self, look, &looks->of[compared - 1]))
                    look->fault = "frozen";
            }
            *found = own;
        }
    }
}

/*
 * Whether even the frames that differ most are one picture, with a stamp that stays in its place.
 * The few changes in a very quiet scene are in other cells each time.
 */
static bool is_stuck(const lk_frame_summaries *looks, difference greatest)
{
    const int cells = looks->grid.down * looks->grid.across;
    if (greatest.all_changed > 0 && 2 * greatest.same <= cells)
        return false;
    return STAMP_SHARE * greatest.changed <= greatest.same &&
           cells - lk_frame_summaries_constant_cells(looks).count <= 2 * greatest.all_changed;
}

void lk_find_repeats(lk_frame_summaries *looks)
{
    repeat_search self = {.looks = looks};
    int places[PAIRS];
    const int count = lk_sample(looks->count, PAIRS, places);
    for (int i = 0; i < count; i++) {
        const difference each =
            difference_of(&looks->of[places[i]], &looks->of[looks->count - 1], looks->grid);
        if (i == 0 || each.all_changed > self.honest.all_changed)
            self.honest = each;
    }
    if (is_stuck(looks, self.honest))
        self.honest = (difference){.changed = self.honest.same}; /* noise would change them all */
    for (int tile_row = 0; tile_row < TILES; tile_row++)
        search_tile_row(&self, tile_row);
}
