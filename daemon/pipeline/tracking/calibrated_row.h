/*
 * Reads a row of a frame as calibrated floats, for the tracker and the self-calibration. It keeps
 * no state, so any thread may use it.
 */
#pragma once

#include "kernels/base/calibration.h"

/*
 * Converts `count` pixels of `frame`, starting at pixel number `first`, and applies `calibration`
 * unless it is NULL. A masked pixel becomes NaN. Pass a constant `type`, so that the loops
 * vectorise.
 */
LK_INLINE void lk_read_calibrated_row(lk_pixel_type type, const void *frame,
                                      const lk_calibration *calibration, size_t first, int count,
                                      float *restrict to)
{
    for (int x = 0; x < count; x++)
        to[x] = (float)lk_pixel(frame, first + x, type);
    for (int x = 0; calibration && x < count; x++)
        to[x] = (to[x] - calibration->dark[first + x]) * calibration->gain[first + x];
}
