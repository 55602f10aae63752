/* Interpolates a peak between the points of a grid. It keeps no state, so any thread may use it. */
#pragma once

#include <math.h>

/*
 * Returns where the parabola through three evenly spaced heights has its top, in steps from the
 * middle one and at most half a step from it. Returns 0 if the parabola has no top.
 */
static inline double lk_parabola_top(float before, float at, float after)
{
    const double curvature = 2.0 * at - before - after;
    return curvature > 0 ? fmin(fmax((after - before) / curvature / 2, -0.5), 0.5) : 0;
}
