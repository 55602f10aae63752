/*
 * Clarity's kernels in plain float64, with every sum over frames, tiles and bins written out as it
 * is defined. It shares with them only what no back end has its own copy of: the layout, the rules
 * that turn a ring's sums into its weights, and the steps on the host.
 */
#pragma once

#include "kernels/base/metric.h"

/* As reference_score, with the burst's figures. */
void reference_clarity(const lk_score_params *params, lk_shape shape, const double *frames,
                       const lk_cutout *cutouts, int count, const bool *use, lk_scores *scores);
