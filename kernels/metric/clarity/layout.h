/* Where clarity's tiles lie, and which of their frequencies it keeps. */
#pragma once

#include "kernels/base/complex_float.h"
#include "kernels/base/metric.h"

LK_BEGIN_C

enum {
    LK_CLARITY_SIDE = 128, /* of a tile, unless the area is narrower */
    LK_CLARITY_LEAST_SIDE = 8,
    LK_CLARITY_TILES = 49,     /* at most; it bounds the time and memory that a frame takes */
    LK_CLARITY_RINGS = 24,     /* at most, with the floor */
    LK_CLARITY_RING_WIDTH = 2, /* in cycles per tile */
    /* Two frames correlate equally with each other, and their mean tells nothing of a pattern. */
    LK_CLARITY_QUORUM = 3,
};

/* Of a bin, in squared contrast. Less is rounding, and its square would underflow. */
#define LK_CLARITY_LEAST_POWER 1e-18

/* A frequency, in cycles per tile: fx > 0, and fy is not 0. */
typedef struct lk_clarity_bin {
    int16_t fy, fx;
    int16_t ring;
    int16_t sign; /* 1 or -1, in a chequer that a peak cancels out of and noise does not */
} lk_clarity_bin;

typedef struct lk_clarity_layout {
    int side, tiles;
    bool follows; /* as in lk_score_params */
    int mesh; /* the side of a correlation: the fewest points across a tile that the bins allow */
    struct {
        int row, col;
    } origin[LK_CLARITY_TILES];
    float window[LK_CLARITY_SIDE], window_sum;
    float window_power;  /* the mean square of the window over a tile */
    float window_spread; /* the variance, in squared bins, by which it smears a frequency's power */

    /*
     * The bins are in order of ring. After the `rings` that are scored comes one more, the floor:
     * the corners of the plane, where a telescope passes nothing and a sensor still does.
     */
    int rings, scored_bins, bin_count;
    int ring_start[LK_CLARITY_RINGS + 1];
    /*
     * How much each bin of a ring counts: in the height of a peak, and in all else. Over all scored
     * bins each sums to 1.
     */
    float peak_emphasis[LK_CLARITY_RINGS], emphasis[LK_CLARITY_RINGS];
    lk_clarity_bin *bins; /* in the memory of the back end that uses the layout */
} lk_clarity_layout;

/* The caller frees `bins`. */
bool lk_clarity_layout_init(lk_clarity_layout *self, const lk_plan *plan, lk_error *error);

/* Whether the area is too large for its tiles to cover. */
bool lk_clarity_leaves_gaps(lk_rect area, bool probe);

/* The most tiles of that side that any part of the area has; 0 if none has such tiles. */
int lk_clarity_most_tiles(lk_rect area, int side, bool probe);

LK_INLINE int lk_clarity_ring_bins(const lk_clarity_layout *self, int ring)
{
    return self->ring_start[ring + 1] - self->ring_start[ring];
}

/* The length of the half plane that a real transform of a tile gives. */
LK_INLINE int lk_clarity_plane_length(int side)
{
    return side * (side / 2 + 1);
}

LK_END_C
