/* The metrics as docs/metrics.md words them: plain float64, and no code shared with the kernels. */
#pragma once

#include "kernels/base/metric.h"

/* Scores `count` frames of float64, each `shape` in size. NAN where there is none. */
void reference_score(const lk_score_params *params, lk_shape shape, const double *frames, int count,
                     const bool *use, double *scores);

/* For a few values, none of them NaN. No branch depends on them, which makes it fast on noise. */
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
