/* Distorts a plane smoothly. */
#pragma once

#include "tools/simulator/plane.h"

/* Displacements in cells, at nodes that are spread evenly over a plane from its first cell on. */
typedef struct lk_warp {
    lk_offset *moves;
    int rows, cols;
} lk_warp;

/* Closing is safe on a warp that is all zeros. */
bool lk_warp_open(lk_warp *self, int rows, int cols, lk_error *error);
void lk_warp_close(lk_warp *self);

/* The planes are of one size, and not the same. */
void lk_warp_apply(const lk_warp *self, const lk_plane *from, lk_plane *to);
