#include "kernels/metric/clarity/layout.h"

#include <stdlib.h>

enum { PROBE_TILES = 9, RING_WIDTH = 2, CHEQUER = 4 };

/*
 * As shares of the Nyquist frequency. The emphasis falls off as a short exposure's transfer does.
 */
static const double highest_radius = 0.7, emphasis_radius = 0.3;
static const double tapered_share = 0.35; /* of the Tukey window */

/* A multiple of 8, which transforms quickly. */
static int side_for(lk_rect area)
{
    return LK_MIN(LK_MIN(area.rows, area.cols) / 8 * 8, LK_CLARITY_SIDE);
}

/* Enough to overlap by a quarter, so that little is lost under the window. */
static int tiles_to_cover(int length, int side)
{
    return 1 + LK_CEIL_DIV(4 * (length - side), 3 * side);
}

static int tile_start(int index, int count, int length, int side)
{
    const bool overlapping = count > 1 && count * side > length;
    return overlapping ? index * (length - side) / (count - 1)
                       : (2 * index + 1) * length / (2 * count) - side / 2;
}

/* The rows and columns of tiles. */
static lk_shape count_tiles(lk_rect area, int side, bool probe)
{
    int down = tiles_to_cover(area.rows, side), across = tiles_to_cover(area.cols, side);
    while (down * across > (probe ? PROBE_TILES : LK_CLARITY_TILES)) {
        const bool rows_are_denser = down * area.cols > across * area.rows;
        if (across == 1 || (down > 1 && rows_are_denser))
            down--;
        else
            across--;
    }
    return (lk_shape){down, across};
}

bool lk_clarity_leaves_gaps(lk_rect area, bool probe)
{
    const int side = side_for(area);
    if (side < LK_CLARITY_LEAST_SIDE)
        return false;
    const lk_shape tiles = count_tiles(area, side, probe);
    return tiles.rows * side < area.rows || tiles.cols * side < area.cols;
}

static void place_tiles(lk_clarity_layout *self, lk_rect area, bool probe)
{
    const lk_shape tiles = count_tiles(area, self->side, probe);
    self->tiles = tiles.rows * tiles.cols;
    for (int i = 0; i < self->tiles; i++) {
        self->origin[i].row = tile_start(i / tiles.cols, tiles.rows, area.rows, self->side);
        self->origin[i].col = tile_start(i % tiles.cols, tiles.cols, area.cols, self->side);
    }
}

/* Whether a pixel and all of its neighbours are missing. It must not be at the frame's edge. */
static bool is_in_hole(const lk_calibration *maps, int row, int col)
{
    for (int y = row - 1; y <= row + 1; y++)
        for (int x = col - 1; x <= col + 1; x++) {
            const size_t at = (size_t)y * maps->shape.cols + x;
            if (isfinite(maps->dark[at]) && isfinite(maps->gain[at]))
                return false;
        }
    return true;
}

static void find_holes(lk_clarity_layout *self, const lk_calibration *maps, lk_rect area)
{
    for (int tile = 0; tile < self->tiles; tile++) {
        const int top = area.row + self->origin[tile].row, left = area.col + self->origin[tile].col;
        for (int y = 1; y < self->side - 1 && !self->holed[tile]; y++)
            for (int x = 1; x < self->side - 1; x++)
                self->holed[tile] |= is_in_hole(maps, top + y, left + x);
    }
}

static void fill_tukey(lk_clarity_layout *self)
{
    const int side = self->side;
    for (int i = 0; i < side; i++) {
        const double inward = (LK_MIN(i, side - 1 - i) + 0.5) / (side * tapered_share / 2);
        self->window[i] = (float)(0.5 - 0.5 * cos(M_PI * fmin(inward, 1)));
        self->window_sum += self->window[i];
    }
}

/* Or -1 if the frequency is not kept. */
static int ring_of(const lk_clarity_layout *self, int fy, int fx)
{
    const double cycles = hypot(fy, fx);
    if (8 * LK_MIN(abs(fy), fx) >= 3 * self->side)
        return self->rings;
    return fy != 0 && 2 * cycles < highest_radius * self->side ? (int)cycles / RING_WIDTH : -1;
}

static void list_bins(lk_clarity_layout *self)
{
    const int half = self->side / 2;
    for (int ring = 0; ring <= self->rings; ring++) {
        for (int fy = 1 - half; fy < half; fy++)
            for (int fx = 1; fx < half; fx++)
                if (ring_of(self, fy, fx) == ring) {
                    const int square = (fy + half) / CHEQUER + fx / CHEQUER;
                    self->bins[self->bin_count++] = (lk_clarity_bin){
                        (int16_t)fy, (int16_t)fx, (int16_t)ring, square % 2 ? 1 : -1};
                }
        self->ring_start[ring + 1] = self->bin_count;
    }
    self->scored_bins = self->ring_start[self->rings];
}

static void fill_emphasis(lk_clarity_layout *self)
{
    double of[LK_CLARITY_RINGS], total = 0;
    for (int ring = 0; ring < self->rings; ring++) {
        const double radius = 2 * (ring + 0.5) * RING_WIDTH / self->side;
        of[ring] = exp(-radius / emphasis_radius);
        total += of[ring] * lk_clarity_ring_bins(self, ring);
    }
    for (int ring = 0; ring < self->rings; ring++)
        self->emphasis[ring] = (float)(of[ring] / total);
}

bool lk_clarity_layout_init(lk_clarity_layout *self, const lk_plan *plan, lk_error *error)
{
    const int side = side_for(plan->area);
    *self = (lk_clarity_layout){
        .side = side,
        .mesh = side / 4 * 3,
        .rings = (int)ceil(highest_radius * side / 2 / RING_WIDTH),
        .bins = calloc(lk_clarity_plane_length(side), sizeof *self->bins),
    };
    if (!self->bins)
        return lk_fail_memory(error);
    place_tiles(self, plan->area, plan->recipe.probe);
    if (plan->recipe.calibration)
        find_holes(self, plan->recipe.calibration, plan->area);
    fill_tukey(self);
    list_bins(self);
    fill_emphasis(self);
    return true;
}
