/*
 * The arithmetic of the metric `gradient`, which the CPU and CUDA share. It keeps no state, so any
 * thread may use it.
 *
 * The score is the mean gradient of Li et al. 2018, in the pixels' own units. For every pixel
 * f[y,x] with a neighbour below and one to the right, take
 *
 *     sqrt(((f[y+1,x] - f[y,x])^2 + (f[y,x+1] - f[y,x])^2) / 2)
 *
 * and average the terms that touch no missing pixel. The result is within 1e-5 of a float64
 * reference.
 */
#pragma once

#include "kernels/base/image.h"

/* The sum and number of the terms of a frame, or of a part. `total` lacks the factor sqrt(1/2). */
typedef struct lk_gradient_sum {
    double total, terms;
} lk_gradient_sum;

/* A float holds the difference of two narrow pixels exactly. Others need `lk_gradient_square`. */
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

LK_INLINE bool lk_gradient_has_term(double here, double below, double right, lk_pixel_type type)
{
    /* This avoids &&, since a branch would stop the CPU's loop from vectorising. */
    return (int)lk_pixel_is_present(here, type) & (int)lk_pixel_is_present(below, type) &
           (int)lk_pixel_is_present(right, type);
}

/* Returns NaN for a frame that is not in `use`, or that has no terms. */
LK_INLINE double lk_gradient_score(lk_gradient_sum sum, bool use)
{
    return use && sum.terms > 0 ? M_SQRT1_2 * sum.total / sum.terms : NAN;
}
