/*
 * The arithmetic of the metric `spectral_ratio`, which the CPU and CUDA share. It keeps no state,
 * so any thread may use it.
 *
 * The score is that of Li et al. 2018. A frame's Hann-windowed power spectrum is divided by its
 * value at zero frequency, then by the burst's mean of such spectra, and is averaged over a ring of
 * frequencies. It has no units, and averages 1 in every burst. The result is within 1e-4 of a
 * float64 reference.
 *
 * The transform runs in float32, where rounding in a bright pedestal would hide faint detail. So it
 * is given (f - mean) / mean|f|, and the pedestal's part, which is the window's own spectrum, is
 * added back in float64. A missing pixel takes the mean, and so is simply zero.
 *
 * A frame's features are one float for each bin of `lk_ring`. They are all zero if the frame has no
 * power at zero frequency, and otherwise all positive, with 1 in bin 0.
 */
#pragma once

#include "kernels/base/metric.h"

LK_BEGIN_C

/* One frequency of the half plane that a real transform gives. */
typedef struct lk_ring_bin {
    int row, col;
    double window_re, window_im; /* The window's spectrum at this frequency. */
    double weight;               /* Its weight in the ring's mean. The weights sum to 1. */
} lk_ring_bin;

typedef struct lk_ring {
    lk_ring_bin *bins; /* Bin 0 is zero frequency, with weight 0. The ring's bins follow. */
    int count;
    int cols;      /* Every bin's `col` is less than this. */
    float *window; /* The Hann window's factor for each row, and then for each column. */
} lk_ring;

/* Fails if the ring holds no frequency of the plan's area. */
bool lk_ring_check(const lk_plan *plan, lk_error *error);

/*
 * Lists the ring's bins for the plan's area. Fails if there are none, or if out of memory. The
 * caller calls `lk_ring_free` also after a failure.
 */
bool lk_ring_init(lk_ring *self, const lk_plan *plan, lk_error *error);
void lk_ring_free(lk_ring *self);

/* The sum of the pixels that are present, the sum of their magnitudes, and their number. */
typedef struct lk_spectral_sums {
    double values, magnitudes, pixels;
} lk_spectral_sums;

/* The pixels' mean, and the inverse of their mean magnitude. */
typedef struct lk_spectral_level {
    double mean, gain;
} lk_spectral_level;

LK_INLINE lk_spectral_level lk_spectral_level_of(lk_spectral_sums sums)
{
    return (lk_spectral_level){sums.values / sums.pixels, sums.pixels / sums.magnitudes};
}

/* Returns the transform's input for one pixel. */
LK_INLINE float lk_spectral_input(double value, lk_pixel_type type, lk_spectral_level level,
                                  float window)
{
    const double centred = (value - level.mean) * level.gain;
    return (float)(lk_pixel_is_present(value, type) ? centred : 0) * window;
}

/* Returns the frame's power at `bin`, from the transform's output `re` and `im` there. */
LK_INLINE double lk_spectral_power(const lk_ring_bin *bin, float re, float im,
                                   lk_spectral_level level)
{
    const double pedestal = level.mean * level.gain;
    const double whole_re = re + pedestal * bin->window_re;
    const double whole_im = im + pedestal * bin->window_im;
    return whole_re * whole_re + whole_im * whole_im;
}

/* Returns a bin's feature: its `power` over the power at zero frequency. */
LK_INLINE float lk_spectral_feature(double power, double zero_power, double area_pixels)
{
    /* A smaller power at zero frequency, per pixel, is only the transform's rounding. */
    const double min_zero_power = 1e-12;
    /* With this floor, a frequency at which no frame has power gets the ratio 1, and not 0 / 0. */
    const double min_feature = 1e-30;
    if (!(zero_power > min_zero_power * area_pixels && zero_power < HUGE_VAL)) /* NaN fails too. */
        return 0;
    return (float)fmax(power / zero_power, min_feature);
}

/*
 * Returns the factor for a bin's feature, given that feature's `sum` over the burst's `frames`
 * usable frames.
 */
LK_INLINE double lk_spectral_factor(const lk_ring_bin *bin, double sum, double frames)
{
    return sum > 0 ? bin->weight * frames / sum : 0;
}

/*
 * `ratio` is the sum of the frame's features times their factors. Returns NaN for a frame that is
 * not in `use`, or that has no features.
 */
LK_INLINE double lk_spectral_score(double ratio, float first_feature, bool use)
{
    return use && first_feature > 0 ? ratio : NAN;
}

LK_END_C
