/*
 * Reference implementations of `gradient`, `mfgs` and `spectral_ratio` as docs/methods/metrics.md
 * defines them. They use plain float64, and share no code with the kernels.
 */
#pragma once

#include "kernels/base/metric.h"

/* Scores `count` consecutive frames of `shape`. A frame that has no score gets NaN. */
void reference_score(const lk_score_params *params, lk_shape shape, const double *frames, int count,
                     const bool *use, double *scores);

/* Sorts a few values, none of them NaN. No branch depends on them, which makes it fast on noise. */
static inline void reference_sort(double *values, int count)
{
    for (int i = 1; i < count; i++) {
        for (int j = i; j > 0; j--) {
            const double a = values[j - 1], b = values[j];
            values[j - 1] = a < b ? a : b;
            values[j] = b < a ? a : b;
        }
    }
}
