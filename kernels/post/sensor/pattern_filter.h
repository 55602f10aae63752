/*
 * Keeps of an estimate of a sensor's pattern only what stands out from the estimate's errors, so
 * that a sensor with no pattern is given none. Planes are floats in host memory.
 */
#pragma once

#include "kernels/base/image.h"

typedef struct lk_pattern_filter lk_pattern_filter;

/* NULL if out of memory. */
lk_pattern_filter *lk_pattern_filter_new(lk_shape shape);
/* Accepts NULL. */
void lk_pattern_filter_free(lk_pattern_filter *self);

void lk_pattern_filter_forget_errors(lk_pattern_filter *self);
/* Takes an example of an error, and overwrites it. The examples' variances add up. */
void lk_pattern_filter_add_error(lk_pattern_filter *self, float *example);

/* Fills `kept`, and overwrites `estimate`. Returns whether it kept anything. */
bool lk_pattern_filter_apply(lk_pattern_filter *self, float *estimate, float *kept);
