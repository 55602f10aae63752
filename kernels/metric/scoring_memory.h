/*
 * The most memory that scoring takes, known before anything is planned. The bounds hold on either
 * back end, and wherever a second measurement puts its tiles.
 */
#pragma once

#include "kernels/base/metric.h"

typedef struct lk_scoring_memory {
    size_t feature_bytes; /* of the whole burst, with its probe and surveys */
    size_t plan_bytes;
    size_t shared_bytes; /* the workers' scratch and the host's surveys, which all bursts share */
} lk_scoring_memory;

/* For a burst of `count` frames, on a CPU back end of that many threads or on a GPU. */
lk_scoring_memory lk_scoring_memory_of(const lk_score_params *params, lk_shape shape, int count,
                                       int threads);

/* What one plan takes, about. */
size_t lk_plan_bytes(const lk_plan *plan);
