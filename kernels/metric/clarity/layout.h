/*
 * The metric `clarity` scores a frame by how well it correlates with the rest of its burst. This
 * header says where its tiles lie and which of their frequencies it keeps. A layout is read-only
 * once it is made, so any thread may use it.
 *
 * The headers in this folder hold the arithmetic that the CPU and CUDA share. In order:
 *
 * 1. tile.h turns each tile of a frame into a spectrum, as the frame arrives.
 * 2. records.h declares what is kept of each tile, and the host's steps before and after scoring.
 * 3. pattern.h separates the sensor's fixed pattern from the scene.
 * 4. registration.h aligns the frames and measures the heights of their correlation peaks.
 *
 * A tile is a square of pixels. A bin is one frequency of a tile's spectrum. A ring is the bins at
 * about the same distance from zero frequency.
 */
#pragma once

#include "kernels/base/complex_float.h"
#include "kernels/base/metric.h"

LK_BEGIN_C

enum {
    LK_CLARITY_SIDE = 128, /* The side of a tile in pixels, unless the area is narrower. */
    LK_CLARITY_MIN_SIDE = 8,
    LK_CLARITY_TILES = 49,     /* The most tiles in a frame, which bounds its time and memory. */
    LK_CLARITY_RINGS = 24,     /* The most rings, including the floor ring. */
    LK_CLARITY_RING_WIDTH = 2, /* The width of a ring, in cycles per tile. */
    /*
     * With fewer frames, correlation cannot rank them: two frames correlate equally with each
     * other, and their mean shows no pattern.
     */
    LK_CLARITY_MIN_FRAMES = 3,
};

/* A bin with less power, in squared contrast, holds only rounding, and its square underflows. */
#define LK_CLARITY_MIN_POWER 1e-18

/* A frequency, in cycles per tile: fx > 0, and fy is not 0. */
typedef struct lk_clarity_bin {
    int16_t fy, fx;
    int16_t ring;
    /* 1 or -1, in a chequerboard. A peak cancels in a sum with these signs, and noise does not. */
    int16_t sign;
} lk_clarity_bin;

typedef struct lk_clarity_layout {
    int side, tiles;
    bool cutouts_move; /* The tiles follow the scene, as in `lk_score_params`. */
    int mesh; /* The points along a side of a correlation: the fewest that hold all scored bins. */
    struct {
        int row, col;
    } origin[LK_CLARITY_TILES]; /* Each tile's top left pixel, relative to the plan's area. */
    float window[LK_CLARITY_SIDE], window_sum; /* A Tukey window along one axis, and its sum. */
    float window_power;                        /* The mean square of the window over a tile. */
    /* The variance, in squared bins, by which the window smears a frequency. */
    float window_spread;

    /*
     * `bins` is sorted by ring, and `ring_start` has each ring's first bin. After the `rings` that
     * are scored comes the floor ring: the corners of the frequency plane. A telescope passes
     * nothing there, so it measures the sensor's noise and pattern.
     */
    int rings, scored_bins, bin_count;
    int ring_start[LK_CLARITY_RINGS + 1];
    /*
     * The weight of each bin of a ring: `peak_emphasis` in the height of a peak, and `emphasis`
     * elsewhere. Each sums to 1 over all scored bins.
     */
    float peak_emphasis[LK_CLARITY_RINGS], emphasis[LK_CLARITY_RINGS];
    lk_clarity_bin *bins; /* This is in the memory of the back end that uses the layout. */
} lk_clarity_layout;

/* Lays out the tiles for `plan`. The caller frees `bins`. Fails if out of memory. */
bool lk_clarity_layout_init(lk_clarity_layout *self, const lk_plan *plan, lk_error *error);

/*
 * Returns whether `area` is too large for its tiles to cover. With `probe`, there are only the few
 * tiles that are measured beside another metric.
 */
bool lk_clarity_leaves_gaps(lk_rect area, bool probe);

/*
 * Returns the most tiles of `side` pixels that any part of `area` can have, for bounding memory.
 * Returns 0 if no part has tiles of that side.
 */
int lk_clarity_max_tiles(lk_rect area, int side, bool probe);

LK_INLINE int lk_clarity_ring_bins(const lk_clarity_layout *self, int ring)
{
    return self->ring_start[ring + 1] - self->ring_start[ring];
}

/* Returns the number of complex values that a real transform of a tile gives. */
LK_INLINE int lk_clarity_plane_length(int side)
{
    return side * (side / 2 + 1);
}

LK_END_C
