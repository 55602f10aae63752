/* What becomes of a detail coefficient, on both back ends. */
#pragma once

#include "kernels/post/wavelet/plan.h"

/* The `local` rule looks this far each way. */
enum { LK_LOCAL_REACH = 2, LK_LOCAL_SIDE = 2 * LK_LOCAL_REACH + 1 };

/* What the rules know of a band. Each reads only its own, and nothing else need be measured. */
typedef struct lk_band_summary {
    int count;
    double energy; /* for `bayes`: the sum of its squares */
    float median;  /* for `level`: of the magnitudes in that level's HH */
} lk_band_summary;

/* Infinite for a band that holds nothing but noise. 0, which changes nothing, for `local`. */
LK_INLINE float lk_wavelet_threshold(const lk_wavelet_plan *plan, int level, int band,
                                     lk_band_summary summary)
{
    const double noise = plan->variance[level][band], count = summary.count;
    if (plan->rule == LK_BAYES) {
        const double signal = summary.energy / count - noise;
        return signal > 0 ? (float)(noise / sqrt(signal)) : INFINITY;
    }
    if (plan->rule == LK_LEVEL) {
        const double deviation = summary.median / 0.6744897501960817;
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

/* `energy` is the sum of the squares around the value. It may have overflowed. */
LK_INLINE float lk_wavelet_shrink_locally(float value, float energy, float noise)
{
    const float signal = energy * (1.0F / (LK_LOCAL_SIDE * LK_LOCAL_SIDE)) - 1.4F * noise;
    return signal > 0 ? value * (1 - noise / (signal + noise)) : 0;
}
