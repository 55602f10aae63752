/*
 * Thresholds and shrinkage for the wavelet transform's detail coefficients.
 * docs/methods/denoisers.md gives the formulas. Both back ends compile this, and any thread may
 * call it.
 */
#pragma once

#include "kernels/post/wavelet/plan.h"

/* The `local` rule averages over a square of coefficients of this radius. */
enum { LK_LOCAL_RADIUS = 2, LK_LOCAL_SIDE = 2 * LK_LOCAL_RADIUS + 1 };

/* The statistics of one band. Only the members that the plan's rule reads need to be set. */
typedef struct lk_band_summary {
    int count;     /* This is the number of coefficients. */
    double energy; /* The `bayes` rule reads this sum of their squares. */
    float median;  /* The `level` rule reads this median magnitude of the level's HH band. */
} lk_band_summary;

/*
 * Returns a band's threshold. It is infinite if the band holds only noise, and 0, which changes
 * nothing, for the `local` rule.
 */
LK_INLINE float lk_wavelet_threshold(const lk_wavelet_plan *plan, int level, int band,
                                     lk_band_summary summary)
{
    const double noise = plan->variance[level][band], count = summary.count;
    if (plan->rule == LK_BAYES) {
        const double signal = summary.energy / count - noise;
        return signal > 0 ? (float)(noise / sqrt(signal)) : INFINITY;
    }
    if (plan->rule == LK_LEVEL) {
        const double median_of_normal = 0.6744897501960817; /* This is in standard deviations. */
        const double deviation = summary.median / median_of_normal;
        return (float)(deviation * sqrt(2 * log(count)) / log(level + 2.0));
    }
    return plan->rule == LK_KSIGMA ? (float)(plan->k * sqrt(noise)) : 0;
}

LK_INLINE float lk_wavelet_shrink(lk_shrinkage function, float value, float threshold, float mu)
{
    const float excess = fabsf(value) - threshold;
    if (function == LK_SOFT)
        return copysignf(excess > 0 ? excess : 0, value);
    if (excess <= 0)
        return 0;
    if (function == LK_HARD || threshold == 0)
        return value;
    return value - copysignf(threshold * expf(-mu * excess / threshold), value);
}

/*
 * Applies the `local` rule. `energy` sums the squares around `value`, and may have overflowed.
 * `noise` is the noise's variance in the band.
 */
LK_INLINE float lk_wavelet_shrink_locally(float value, float energy, float noise)
{
    const float noise_margin = 1.4F; /* The local mean of pure noise scatters around `noise`. */
    const float signal = energy * (1.0F / (LK_LOCAL_SIDE * LK_LOCAL_SIDE)) - noise_margin * noise;
    return signal > 0 ? value * (1 - noise / (signal + noise)) : 0;
}
