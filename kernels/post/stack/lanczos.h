/*
 * The per-pixel arithmetic of shifting a frame by a fraction of a pixel, one axis at a time, and of
 * adding it to a stack. Both back ends compile this, and any thread may call it.
 *
 * Lanczos interpolation is written here as light that each pixel passes to the one before it: a
 * share of its own value, as in linear interpolation, plus a correction from its neighbours.
 * Limiting that correction stops the ringing around an undersampled star. What one pixel loses
 * another gains, so the limit costs no flux.
 */
#pragma once

#include "kernels/base/post_ops.h"

enum {
    LK_LANCZOS_LOBES = 4,
    LK_LANCZOS_TAPS = 2 * LK_LANCZOS_LOBES,
    /* A correction reads this many pixels on either side. */
    LK_LANCZOS_RADIUS = LK_LANCZOS_LOBES - 1,
};

/* The interpolation for one shift along one axis. */
typedef struct lk_lanczos {
    int first;   /* This is the offset from a pixel of the stack to its first tap in the frame. */
    int nearest; /* This is the index of the tap nearest to the shifted position. */
    float share; /* Each pixel passes on this share of its own value. */
    /* A correction sums these times each neighbour's excess over the pixel. */
    float weights[2 * LK_LANCZOS_RADIUS + 1];
} lk_lanczos;

/* `shift` is in pixels. */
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
        share += passed += (i == LK_LANCZOS_RADIUS) - kernel[i] / sum;
        self.weights[i] = (float)passed;
    }
    self.share = (float)share;
    return self;
}

/*
 * Returns the correction to what the pixel at `own` passes on. It is limited so that neither the
 * part passed on nor the part kept falls further below the pixel's level than the values on its
 * flatter side differ from it. Beside a star, the flatter side is the sky.
 */
LK_INLINE float lk_lanczos_correction(const lk_lanczos *self, const float *own)
{
    float correction = 0, before = 0, after = 0;
    LK_UNROLL
    for (int i = 1; i <= LK_LANCZOS_RADIUS; i++) {
        const float back = own[-i] - *own, ahead = own[i] - *own;
        correction += self->weights[LK_LANCZOS_RADIUS - i] * back +
                      self->weights[LK_LANCZOS_RADIUS + i] * ahead;
        before = LK_MAX(before, fabsf(back));
        after = LK_MAX(after, fabsf(ahead));
    }
    const float range = LK_MIN(before, after), lower_limit = -self->share * range,
                upper_limit = range + lower_limit;
    correction = LK_MAX(correction, lower_limit);
    return LK_MIN(correction, upper_limit);
}

/*
 * Interpolates between LK_LANCZOS_TAPS values that lie `stride` floats apart. The nearest tap
 * replaces any tap that is missing, and the result is missing only if the nearest is, so holes do
 * not grow. Summing differences from the nearest tap keeps a pedestal and a whole-pixel shift
 * exact.
 */
LK_INLINE float lk_lanczos_interpolate(const lk_lanczos *self, const float *taps, ptrdiff_t stride)
{
    const float nearest = taps[self->nearest * stride];
    float excess[LK_LANCZOS_TAPS];
    LK_UNROLL
    for (int i = 0; i < LK_LANCZOS_TAPS; i++) {
        const float difference = taps[i * stride] - nearest;
        excess[i] = lk_is_finite(difference) ? difference : 0;
    }
    const float *own = &excess[LK_LANCZOS_RADIUS], *next = own + 1;
    return nearest + (*own + self->share * (*next - *own) + lk_lanczos_correction(self, next) -
                      lk_lanczos_correction(self, own));
}

/* Adds a frame's `value` to one pixel's sums, unless it is missing. */
LK_INLINE void lk_stack_add(double *sum, double *gains, float value, lk_brightness brightness)
{
    const double light = value - brightness.offset;
    *sum += lk_is_finite(value) ? light : 0;
    *gains += lk_is_finite(value) ? brightness.gain : 0;
}

/* Returns one pixel of the stack at `brightness`, or NaN if no frame covered it. */
LK_INLINE float lk_stack_mean(double sum, double gains, lk_brightness brightness)
{
    return gains > 0 ? (float)(sum / gains * brightness.gain + brightness.offset) : NAN;
}
