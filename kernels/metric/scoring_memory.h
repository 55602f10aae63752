/*
 * Upper bounds on the memory that scoring takes, computed before anything is planned. They hold on
 * either back end, and wherever a second measurement puts its tiles.
 */
#pragma once

#include "kernels/base/metric.h"

typedef struct lk_scoring_memory {
    size_t feature_bytes; /* of the whole burst, with its probe and frame statistics */
    size_t plan_bytes;
    size_t shared_bytes; /* threads' scratch and the host's statistics, which all bursts share */
} lk_scoring_memory;

/* For a burst of `count` frames, on a GPU or on a CPU back end with `threads` threads. */
lk_scoring_memory lk_scoring_memory_of(const lk_score_params *params, lk_shape shape, int count,
                                       int threads);

/* Estimates the memory of one plan. */
size_t lk_plan_bytes(const lk_plan *plan);
