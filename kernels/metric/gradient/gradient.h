/*
 * The mean gradient of Li et al. 2018, in the pixels' own units. For every pixel f[y,x] with a
 * neighbour below and one to the right, take
 *
 *     sqrt(((f[y+1,x] - f[y,x])^2 + (f[y,x+1] - f[y,x])^2) / 2)
 *
 * and average the terms that touch no missing pixel. Good to 1e-5 of the same in float64.
 */
#pragma once

#include "kernels/base/image.h"

/* Over a frame or a part of it. The terms are summed without their factor sqrt(1/2). */
typedef struct lk_gradient_sum {
    double total, terms;
} lk_gradient_sum;

/* Floats hold differences of narrow pixels exactly; for the others they could lose everything. */
LK_INLINE float lk_gradient_square_narrow(int here, int below, int right)
{
    const float down = (float)(below - here), across = (float)(right - here);
    return down * down + across * across;
}

LK_INLINE double lk_gradient_square(double here, double below, double right)
{
    const double down = below - here, across = right - here;
    return down * down + across * across;
}

LK_INLINE bool lk_gradient_counts(double here, double below, double right, lk_pixel_type type)
{
    /* No short cuts: a branch would stop the CPU's loop from vectorising. */
    return (int)lk_pixel_is_present(here, type) & (int)lk_pixel_is_present(below, type) &
           (int)lk_pixel_is_present(right, type);
}

LK_INLINE double lk_gradient_score(lk_gradient_sum sum, bool use)
{
    return use && sum.terms > 0 ? M_SQRT1_2 * sum.total / sum.terms : NAN;
}
