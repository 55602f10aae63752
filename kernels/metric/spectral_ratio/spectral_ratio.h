/*
 * The spectral ratio of Li et al. 2018: a frame's Hann-windowed power spectrum, over its value at
 * zero frequency, over the burst's mean of the same, averaged across a ring of frequencies. It has
 * no units and averages to 1 in every burst. Good to 1e-4 of the same in float64.
 *
 * The transform runs in float32, where a bright pedestal would drown faint detail in rounding. So
 * it is given (f - mean) / mean|f|, and the pedestal's share, which is the window's own spectrum,
 * is added back in float64. A missing pixel, which takes the mean, is then simply zero.
 *
 * A frame's features are one float per bin of lk_ring: all zeros if it has no power at zero
 * frequency to divide by, and otherwise all positive, with 1 in bin 0.
 */
#pragma once

#include "kernels/base/metric.h"

LK_BEGIN_C

/* One frequency of the half plane that a real transform gives. */
typedef struct lk_ring_bin {
    int row, col;
    double window_re, window_im; /* the window's spectrum here */
    double weight;               /* in the ring's mean; the weights sum to 1 */
} lk_ring_bin;

typedef struct lk_ring {
    lk_ring_bin *bins; /* bin 0 is zero frequency, at weight 0; the ring follows */
    int count;
    int cols;      /* every bin lies in this many first columns */
    float *window; /* its factors along the rows, then along the columns */
} lk_ring;

/* Fails if the ring holds no frequency of the plan's area. */
bool lk_ring_check(const lk_plan *plan, lk_error *error);

/* Likewise. Call lk_ring_free either way. */
bool lk_ring_init(lk_ring *self, const lk_plan *plan, lk_error *error);
void lk_ring_free(lk_ring *self);

/* Over the pixels that are present. */
typedef struct lk_spectral_sums {
    double values, magnitudes, pixels;
} lk_spectral_sums;

typedef struct lk_spectral_level {
    double mean, gain;
} lk_spectral_level;

LK_INLINE lk_spectral_level lk_spectral_level_of(lk_spectral_sums sums)
{
    const lk_spectral_level level = {sums.values / sums.pixels, sums.pixels / sums.magnitudes};
    return level;
}

/* What the transform is given for one pixel. */
LK_INLINE float lk_spectral_input(double value, lk_pixel_type type, lk_spectral_level level,
                                  float window)
{
    const double centred = (value - level.mean) * level.gain;
    return (float)(lk_pixel_is_present(value, type) ? centred : 0) * window;
}

/* The frame's power at a bin, from the transform's value there. */
LK_INLINE double lk_spectral_power(const lk_ring_bin *bin, float re, float im,
                                   lk_spectral_level level)
{
    const double pedestal = level.mean * level.gain;
    const double whole_re = re + pedestal * bin->window_re;
    const double whole_im = im + pedestal * bin->window_im;
    return whole_re * whole_re + whole_im * whole_im;
}

LK_INLINE float lk_spectral_feature(double power, double zero_power, double area_pixels)
{
    /* Below this the power at zero frequency is the transform's rounding. Also catches NaN. */
    if (!(zero_power > 1e-12 * area_pixels && zero_power < HUGE_VAL))
        return 0;
    /* With a floor, a frequency at which no frame has any power gets the ratio 1, not 0 / 0. */
    return (float)fmax(power / zero_power, 1e-30);
}

/* What a bin's feature is multiplied by, given its sum over the burst's `frames` usable frames. */
LK_INLINE double lk_spectral_factor(const lk_ring_bin *bin, double sum, double frames)
{
    return sum > 0 ? bin->weight * frames / sum : 0;
}

/* The score, from the sum of the features times their factors. */
LK_INLINE double lk_spectral_score(double ratio, float first_feature, bool use)
{
    return use && first_feature > 0 ? ratio : NAN;
}

LK_END_C
