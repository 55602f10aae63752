/* Moving a frame by a fraction of a pixel, one axis at a time, and adding it to a stack. */
#pragma once

#include "kernels/post/ops.h"

enum { LK_LANCZOS_LOBES = 4, LK_LANCZOS_TAPS = 2 * LK_LANCZOS_LOBES };

typedef struct lk_lanczos {
    int first;   /* from a pixel of the stack to its first tap in the frame */
    int nearest; /* of the taps */
    float weights[LK_LANCZOS_TAPS];
} lk_lanczos;

static inline lk_lanczos lk_lanczos_for(double shift)
{
    const double fraction = shift - floor(shift);
    lk_lanczos self = {
        (int)floor(shift) + 1 - LK_LANCZOS_LOBES, LK_LANCZOS_LOBES - (fraction < 0.5), {0}};
    if (fraction == 0)
        return self;
    double weights[LK_LANCZOS_TAPS], sum = 0;
    for (int i = 0; i < LK_LANCZOS_TAPS; i++) {
        const double angle = M_PI * (i + 1 - LK_LANCZOS_LOBES - fraction);
        sum += weights[i] = sin(angle) * sin(angle / LK_LANCZOS_LOBES) / (angle * angle);
    }
    for (int i = 0; i < LK_LANCZOS_TAPS; i++)
        self.weights[i] = (float)(weights[i] / sum);
    return self;
}

/*
 * The result is missing just if the nearest tap is, which stands in for any other that is: so a
 * hole does not grow. Summing differences from it keeps a pedestal, and a whole shift, exact.
 */
LK_INLINE float lk_lanczos_blend(const lk_lanczos *self, const float *taps, ptrdiff_t stride)
{
    const float nearest = taps[self->nearest * stride];
    float change = 0;
    LK_UNROLL
    for (int i = 0; i < LK_LANCZOS_TAPS; i++) {
        const float difference = taps[i * stride] - nearest;
        change += self->weights[i] * (lk_is_finite(difference) ? difference : 0);
    }
    return nearest + change;
}

LK_INLINE void lk_stack_add(double *sum, double *gains, float value, lk_brightness brightness)
{
    const double light = value - brightness.offset;
    *sum += lk_is_finite(value) ? light : 0;
    *gains += lk_is_finite(value) ? brightness.gain : 0;
}

LK_INLINE float lk_stack_mean(double sum, double gains, lk_brightness brightness)
{
    return gains > 0 ? (float)(sum / gains * brightness.gain + brightness.offset) : NAN;
}
