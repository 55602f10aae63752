/*
 * A reference implementation of `clarity` in plain float64, with every sum over frames, tiles and
 * bins written out. It shares with the kernels only what both back ends share: the layout, the
 * rules that turn a ring's sums into its weights, and the steps on the host.
 */
#pragma once

#include "kernels/base/metric.h"

/*
 * Scores `count` consecutive frames of `shape`, and fills in their alignments and the burst's
 * figures.
 */
void reference_clarity(const lk_score_params *params, lk_shape shape, const double *frames,
                       const lk_cutout *cutouts, int count, const bool *use, lk_scores *scores);
