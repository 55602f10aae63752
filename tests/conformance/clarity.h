/*
 * Clarity's kernels in plain float64, with sums in place of transforms. It shares with them only
 * what no back end has its own copy of: the layout, and the combining of the tiles' records.
 */
#pragma once

#include "kernels/metric.h"

/* As reference_score, with the burst's figures. */
void reference_clarity(const lk_recipe *recipe, lk_shape shape, const double *frames, int count,
                       const bool *use, lk_scores *scores);
