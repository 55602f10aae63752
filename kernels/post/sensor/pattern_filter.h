/*
 * Filters an estimate of a sensor's fixed pattern. It keeps only what stands out from the
 * estimate's errors, so that a flawless sensor gets no pattern. Planes are floats in host memory.
 * Only one thread at a time may use a filter.
 */
#pragma once

#include "kernels/base/image.h"

typedef struct lk_pattern_filter lk_pattern_filter;

/* The caller frees the filter with `free`. Returns NULL if out of memory. */
lk_pattern_filter *lk_pattern_filter_new(lk_shape shape);

void lk_pattern_filter_clear_errors(lk_pattern_filter *self);
/* Adds the variance of `error_sample`, a realisation of the estimate's error, and overwrites it. */
void lk_pattern_filter_add_error(lk_pattern_filter *self, float *error_sample);

/* Filters `estimate`, which it overwrites, into `kept`. Returns whether `kept` is not all 0. */
bool lk_pattern_filter_apply(lk_pattern_filter *self, float *estimate, float *kept);
