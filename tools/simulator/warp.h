/*
 * Distorts a plane smoothly, by interpolating between the displacements of a grid of nodes. Any
 * thread may apply a warp that no other is changing.
 */
#pragma once

#include "tools/simulator/plane.h"

/* The nodes are spread evenly over a plane, from its first cell. Displacements are in cells. */
typedef struct lk_warp {
    lk_offset *displacements;
    int rows, cols;
} lk_warp;

/* Makes a grid of zero displacements. Closing is safe after a failure and on a zeroed struct. */
bool lk_warp_open(lk_warp *self, int rows, int cols, lk_error *error);
void lk_warp_close(lk_warp *self);

/* `from` and `to` must be different planes of equal size. */
void lk_warp_apply(const lk_warp *self, const lk_plane *from, lk_plane *to);
