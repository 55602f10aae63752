/*
 * Reads how far a frame lies from a reference in their correlation, which `lk_tiles_correlate`
 * measures. Any thread may call these functions.
 */
#pragma once

#include "kernels/post/reconstruct/tile_batch.h"

enum { LK_PIXELS_PER_POINT = LK_TILE / LK_COARSE_SIDE };

/*
 * The heights of a correlation at points LK_PIXELS_PER_POINT apart. A shift of zero is at [0][0],
 * and negative shifts wrap around.
 */
typedef struct lk_correlation {
    float at[LK_COARSE_SIDE][2 * LK_COARSE_BIN_COLS];
} lk_correlation;

typedef struct lk_correlation_peak {
    lk_shift move; /* in pixels */
    int distance;  /* of the highest point from zero shift, in points along either axis */
    float height;
    float significance; /* the height over the rms of the area that was searched */
} lk_correlation_peak;

/* Returns how many points to search each way in frames of `shape`. */
int lk_correlation_reach(lk_shape shape);

lk_correlation_peak lk_correlation_find_peak(const lk_correlation *self, int reach);

/*
 * Returns the expected move in pixels, if the heights times `scale` are the logarithms of the
 * moves' likelihoods. So a clear peak gives its place, and mere noise gives hardly any move.
 */
lk_shift lk_correlation_expected_move(const lk_correlation *self, int reach, double scale);
