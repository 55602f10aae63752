/* The metrics as docs/metrics.md words them: plain float64, and no code shared with the kernels. */
#pragma once

#include "kernels/metric.h"

/* Scores `count` frames of float64, each `shape` in size. NAN where there is none. */
void reference_score(const lk_recipe *recipe, lk_shape shape, const double *frames, int count,
                     const bool *use, double *scores);
