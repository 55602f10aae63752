/*
 * Moving a frame by a fraction of a pixel, one axis at a time, and adding it to a stack.
 *
 * Lanczos interpolation is written here as light that each pixel passes to the one before it: a
 * share of its own, as in linear interpolation, and a correction from its neighbours. Limiting that
 * correction stops the ring around an undersampled star. What one pixel loses another gains, so
 * it costs no flux.
 */
#pragma once

#include "kernels/base/post_ops.h"

enum {
    LK_LANCZOS_LOBES = 4,
    LK_LANCZOS_TAPS = 2 * LK_LANCZOS_LOBES,
    LK_LANCZOS_REACH = LK_LANCZOS_LOBES - 1, /* of a correction, to either side of its pixel */
};

typedef struct lk_lanczos {
    int first;   /* from a pixel of the stack to its first tap in the frame */
    int nearest; /* of the taps */
    float share;
    float weights[2 * LK_LANCZOS_REACH + 1]; /* in a correction, of each neighbour's excess */
} lk_lanczos;

static inline lk_lanczos lk_lanczos_for(double shift)
{
    const double fraction = shift - floor(shift);
    lk_lanczos self = {
        (int)floor(shift) + 1 - LK_LANCZOS_LOBES, LK_LANCZOS_LOBES - (fraction < 0.5), 0, {0}};
    if (fraction == 0)
        return self;
    double kernel[LK_LANCZOS_TAPS], sum = 0, passed = 0, share = 0;
    for (int i = 0; i < LK_LANCZOS_TAPS; i++) {
        const double angle = M_PI * (i + 1 - LK_LANCZOS_LOBES - fraction);
        sum += kernel[i] = sin(angle) * sin(angle / LK_LANCZOS_LOBES) / (angle * angle);
    }
    for (int i = 0; i < LK_LANCZOS_TAPS - 1; i++) {
        share += passed += (i == LK_LANCZOS_REACH) - kernel[i] / sum;
        self.weights[i] = (float)passed;
    }
    self.share = (float)share;
    return self;
}

/*
 * The correction to what the pixel at `own` passes on. Neither part of that pixel may lie further
 * below it than the values on its flatter side stray from it. Beside a star that side is the sky.
 */
LK_INLINE float lk_lanczos_correction(const lk_lanczos *self, const float *own)
{
    float correction = 0, before = 0, after = 0;
    LK_UNROLL
    for (int i = 1; i <= LK_LANCZOS_REACH; i++) {
        const float back = own[-i] - *own, ahead = own[i] - *own;
        correction += self->weights[LK_LANCZOS_REACH - i] * back +
                      self->weights[LK_LANCZOS_REACH + i] * ahead;
        before = LK_MAX(before, fabsf(back));
        after = LK_MAX(after, fabsf(ahead));
    }
    const float room = LK_MIN(before, after), least = -self->share * room, most = room + least;
    correction = LK_MAX(correction, least);
    return LK_MIN(correction, most);
}

/*
 * The result is missing just if the nearest tap is, which stands in for any other that is: so a
 * hole does not grow. Summing differences from it keeps a pedestal, and a whole shift, exact.
 */
LK_INLINE float lk_lanczos_blend(const lk_lanczos *self, const float *taps, ptrdiff_t stride)
{
    const float nearest = taps[self->nearest * stride];
    float excess[LK_LANCZOS_TAPS];
    LK_UNROLL
    for (int i = 0; i < LK_LANCZOS_TAPS; i++) {
        const float difference = taps[i * stride] - nearest;
        excess[i] = lk_is_finite(difference) ? difference : 0;
    }
    const float *own = &excess[LK_LANCZOS_REACH], *next = own + 1;
    return nearest + (*own + self->share * (*next - *own) + lk_lanczos_correction(self, next) -
                      lk_lanczos_correction(self, own));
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
