#include "kernels/metric/clarity/layout.h"

#include <stdlib.h>

static const struct {
    /* This many tiles give the quality and shifts cheaply, beside another metric. */
    int probe_tiles;
    /* The side, in bins, of a square of equal `sign`. */
    int chequer_bins;
    /* Scored bins lie within this share of the Nyquist frequency. */
    double max_radius;
    /* The floor ring starts at this many eighths of a cycle per pixel along both axes. */
    int floor_eighths;
    double tapered_share; /* The Tukey window tapers over this share of a tile's side. */
    /* The emphasis falls like a short exposure's transfer: by 1/e over this share of Nyquist. */
    double transfer_radius;
    /*
     * The seeing's halo adds a weight of `halo_gain` at zero frequency, which falls by 1/e over
     * `halo_radius` times the Nyquist frequency.
     */
    double halo_gain, halo_radius;
} limits = {
    .probe_tiles = 9,
    .chequer_bins = 4,
    .max_radius = 0.7,
    .floor_eighths = 3,
    .tapered_share = 0.22,
    .transfer_radius = 0.3,
    .halo_gain = 10,
    .halo_radius = 0.06,
};

/* The side is a multiple of 8, which transforms quickly. */
static int side_for(lk_rect area)
{
    return LK_MIN(LK_MIN(area.rows, area.cols) / 8 * 8, LK_CLARITY_SIDE);
}

/* Returns enough tiles to overlap by a quarter, so that little is lost under the window. */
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

/* Returns the number of rows and of columns of tiles. */
static lk_shape count_tiles(lk_rect area, int side, bool probe)
{
    int down = tiles_to_cover(area.rows, side), across = tiles_to_cover(area.cols, side);
    while (down * across > (probe ? limits.probe_tiles : LK_CLARITY_TILES)) {
        const bool rows_are_denser = down * area.cols > across * area.rows;
        if (across == 1 || (down > 1 && rows_are_denser))
            down--;
        else
            across--;
    }
    return (lk_shape){down, across};
}

int lk_clarity_max_tiles(lk_rect area, int side, bool probe)
{
    if (side > side_for(area))
        return 0;
    /* A tile is under `LK_CLARITY_SIDE` only in a part that is less than 8 pixels wider than it. */
    const int down = tiles_to_cover(area.rows, side), across = tiles_to_cover(area.cols, side);
    const int narrow = side < LK_CLARITY_SIDE ? tiles_to_cover(side + 7, side) : LK_CLARITY_TILES;
    const int max_tiles = LK_MAX(LK_MIN(down, narrow) * across, down * LK_MIN(across, narrow));
    return LK_MIN(max_tiles, probe ? limits.probe_tiles : LK_CLARITY_TILES);
}

bool lk_clarity_leaves_gaps(lk_rect area, bool probe)
{
    const int side = side_for(area);
    if (side < LK_CLARITY_MIN_SIDE)
        return false;
    const lk_shape tiles = count_tiles(area, side, probe);
    return tiles.rows * side < area.rows || tiles.cols * side < area.cols;
}

static void place_tiles(lk_clarity_layout *self, lk_rect area, bool probe)
{
    const lk_shape tiles = count_tiles(area, self->side, probe);
    self->tiles = tiles.rows * tiles.cols;
    for (int i = 0; i < self->tiles; i++) {
        self->origin[i].row =
            area.row + tile_start(i / tiles.cols, tiles.rows, area.rows, self->side);
        self->origin[i].col =
            area.col + tile_start(i % tiles.cols, tiles.cols, area.cols, self->side);
    }
}

static void fill_tukey(lk_clarity_layout *self)
{
    const int side = self->side;
    float squares = 0, steps = 0;
    for (int i = 0; i < side; i++) {
        const double inward = (LK_MIN(i, side - 1 - i) + 0.5) / (side * limits.tapered_share / 2);
        self->window[i] = (float)(0.5 - 0.5 * cos(M_PI * fmin(inward, 1)));
        self->window_sum += self->window[i];
        squares += self->window[i] * self->window[i];
        steps += i > 0 ? powf(self->window[i] - self->window[i - 1], 2) : 0;
    }
    self->window_spread = steps / squares * powf((float)side / (2 * (float)M_PI), 2);
    self->window_power = squares * squares / (float)(side * side);
}

/* Returns the ring of a frequency, or -1 if the frequency is not kept. */
static int ring_of(const lk_clarity_layout *self, int fy, int fx)
{
    const double cycles = hypot(fy, fx);
    if (8 * LK_MIN(abs(fy), fx) >= limits.floor_eighths * self->side)
        return self->rings;
    return fy != 0 && 2 * cycles < limits.max_radius * self->side
               ? (int)cycles / LK_CLARITY_RING_WIDTH
               : -1;
}

static void list_bins(lk_clarity_layout *self)
{
    const int half = self->side / 2;
    for (int ring = 0; ring <= self->rings; ring++) {
        for (int fy = 1 - half; fy < half; fy++)
            for (int fx = 1; fx < half; fx++)
                if (ring_of(self, fy, fx) == ring) {
                    const int square = (fy + half) / limits.chequer_bins + fx / limits.chequer_bins;
                    self->bins[self->bin_count++] = (lk_clarity_bin){
                        (int16_t)fy, (int16_t)fx, (int16_t)ring, square % 2 ? 1 : -1};
                }
        self->ring_start[ring + 1] = self->bin_count;
    }
    self->scored_bins = self->ring_start[self->rings];
}

/* `radius` is a share of the Nyquist frequency. */
static double emphasis_at(double radius)
{
    return exp(-radius / limits.transfer_radius);
}

/*
 * A Strehl ratio counts all frequencies equally, and the bins' weights already allow for noise. The
 * second term restores the seeing's halo, which those weights would cancel along with the scene.
 */
static double peak_emphasis_at(double radius)
{
    return 1 + limits.halo_gain * exp(-radius / limits.halo_radius);
}

static void fill_emphasis(const lk_clarity_layout *self, double (*at)(double), float *emphasis)
{
    double of[LK_CLARITY_RINGS], total = 0;
    for (int ring = 0; ring < self->rings; ring++) {
        of[ring] = at(2 * (ring + 0.5) * LK_CLARITY_RING_WIDTH / self->side);
        total += of[ring] * lk_clarity_ring_bins(self, ring);
    }
    for (int ring = 0; ring < self->rings; ring++)
        emphasis[ring] = (float)(of[ring] / total);
}

/*
 * Returns the part that the tiles cover, relative to the plan's area. Tracked tiles start at the
 * frame's corner, and each frame's cutout moves them.
 */
static lk_rect tiled_part(const lk_plan *plan)
{
    const lk_rect area = plan->area;
    const lk_shape tracked = plan->params.tracked;
    return tracked.rows ? (lk_rect){-area.row, -area.col, tracked.rows, tracked.cols}
                        : (lk_rect){0, 0, area.rows, area.cols};
}

bool lk_clarity_layout_init(lk_clarity_layout *self, const lk_plan *plan, lk_error *error)
{
    const lk_rect tiled = tiled_part(plan);
    const int side = side_for(tiled);
    *self = (lk_clarity_layout){
        .side = side,
        .cutouts_move = plan->params.cutouts_move,
        .mesh = side / 4 * 3,
        .rings = (int)ceil(limits.max_radius * side / 2 / LK_CLARITY_RING_WIDTH),
        .bins = calloc(lk_clarity_plane_length(side), sizeof *self->bins),
    };
    if (!self->bins)
        return lk_fail_memory(error);
    place_tiles(self, tiled, plan->params.probe);
    fill_tukey(self);
    list_bins(self);
    fill_emphasis(self, emphasis_at, self->emphasis);
    fill_emphasis(self, peak_emphasis_at, self->peak_emphasis);
    return true;
}
