/*
 * Finds a frame's shift in two steps. The correlation of binned overviews gives it to a pixel or
 * so. Tiles that far apart then show the same scene, so their windows pull toward no other shift,
 * and the sum of their cross spectra gives the rest. A back end makes both; this judges them.
 */
#pragma once

#include "kernels/post/ops.h"
#include "kernels/post/stack/slopes.h"

LK_BEGIN_C

enum {
    LK_TILE_SIDE = 128,
    LK_TILE_BINS = LK_TILE_SIDE * LK_TILE_SIDE,
};

typedef struct lk_registration {
    lk_shape shape;
    lk_shift limit; /* on the shift's size */
    lk_shape bin;
    lk_tiling overview;           /* one tile, of the binned plane */
    float down_step, across_step; /* between its frequencies, in units of its band */
    int most_tiles;
} lk_registration;

/* Both wait. They give host memory that is valid until the next call, or NULL. */
typedef struct lk_correlator {
    /* The inverse transform of lk_cross_weighed. */
    const lk_complex *(*correlate)(void *self, const float *frame, lk_error *error);
    /* LK_TILE_BINS sums of lk_cross_add. */
    const lk_cross *(*compare)(void *self, const float *frame, const lk_tiling *tiling,
                               lk_error *error);
} lk_correlator;

void lk_registration_init(lk_registration *self, const lk_stack_recipe *recipe, lk_shape shape);

/* The shift is a multiple of 1/1024 pixel, and 0 if either plane has no detail. */
bool lk_registration_find(const lk_registration *self, const lk_correlator *ops, void *correlator,
                          const float *frame, lk_shift *shift, lk_error *error);

LK_END_C
