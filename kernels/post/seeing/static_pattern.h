/*
 * Removes from a tile's cutouts what stays in place on the sensor while the scene moves: dust, hot
 * pixels, an uncorrected flat and the edge of a field stop. Any thread may call it.
 */
#pragma once

#include "kernels/base/error.h"
#include "kernels/base/image.h"

/* Where a cutout's first pixel lies on the sensor. */
typedef struct lk_corner {
    int row, col;
} lk_corner;

/* `cutouts` are as in lk_seeing_meter_add_run. Fails only for lack of memory. */
bool lk_remove_static_pattern(float *cutouts, lk_shape shape, const lk_corner *corners, int count,
                              lk_error *error);
