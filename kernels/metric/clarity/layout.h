/* Where clarity's tiles lie, which of their frequencies it keeps, and what is known of each. */
#pragma once

#include "kernels/complex_float.h"
#include "kernels/metric.h"

LK_BEGIN_C

enum {
    LK_CLARITY_SIDE = 128, /* of a tile, unless the area is narrower */
    LK_CLARITY_LEAST_SIDE = 8,
    LK_CLARITY_TILES = 49, /* at most; it bounds the time and memory that a frame takes */
    LK_CLARITY_RINGS = 32, /* at most, with the floor */
};

/* A frequency, in cycles per tile: fx > 0, and fy is not 0. */
typedef struct lk_clarity_bin {
    int16_t fy, fx;
    int16_t ring;
    int16_t sign; /* 1 or -1, in a chequer that a peak cancels out of and noise does not */
} lk_clarity_bin;

typedef struct lk_clarity_layout {
    int side, tiles;
    int mesh; /* the side of a correlation: the fewest points across a tile that the bins allow */
    struct {
        int row, col;
    } origin[LK_CLARITY_TILES];
    bool holed[LK_CLARITY_TILES]; /* by the calibration, too widely to mend */
    float window[LK_CLARITY_SIDE], window_sum;

    /*
     * The bins are in order of ring. After the `rings` that are scored comes one more, the floor:
     * the corners of the plane, where a telescope passes nothing and a sensor still does.
     */
    int rings, scored_bins, bin_count;
    int ring_start[LK_CLARITY_RINGS + 1];
    float emphasis[LK_CLARITY_RINGS]; /* of each bin in a ring; over all scored bins it sums to 1 */
    lk_clarity_bin *bins;             /* in the memory of the back end that uses the layout */
} lk_clarity_layout;

/* The caller frees `bins`. */
bool lk_clarity_layout_init(lk_clarity_layout *self, const lk_plan *plan, lk_error *error);

/* Whether the area is too large for its tiles to cover. */
bool lk_clarity_leaves_gaps(lk_rect area, bool probe);

/* In pixels. */
typedef struct lk_clarity_move {
    float dy, dx;
} lk_clarity_move;

typedef enum lk_clarity_figure {
    LK_CLARITY_LEVEL,   /* the mean magnitude of its pixels, or 0 if there is nothing to measure */
    LK_CLARITY_PEAK,    /* the height of its correlation with its neighbours in time */
    LK_CLARITY_CONTROL, /* the same sum with the bins' signs, which leaves only the peak's noise */
    LK_CLARITY_COHERENCE, /* the share of the tile's power that the burst's frames have in common */
    LK_CLARITY_FIGURES
} lk_clarity_figure;

/* What is known of one tile of one frame. */
typedef struct lk_clarity_record {
    double figure[LK_CLARITY_FIGURES];
    lk_clarity_move move;   /* that the latest pass found */
    lk_clarity_move offset; /* the sum of the moves */
} lk_clarity_record;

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
