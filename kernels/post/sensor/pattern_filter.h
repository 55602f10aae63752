/*
 * Filters an estimate of a sensor's fixed pattern. It keeps only what stands out from the
 * estimate's errors, so that a flawless sensor gets no pattern. planes.h says how failures are
 * reported.
 */
#pragma once

#include "kernels/post/sensor/planes.h"

/* The caller lends three planes of `shape`, which is at least LK_FILTER_CELL a side. */
typedef struct lk_pattern_filter {
    lk_sensor_queue *queue;
    lk_shape shape;
    float *smooth;
    float *pixel_variances; /* These are the estimate's. A cosmic ray's is far above its cell's. */
    float *cells;           /* It holds several grids of cells. */
} lk_pattern_filter;

/* Call `lk_pattern_filter_add_error` between these two, once for each plane of errors. */
void lk_pattern_filter_begin_errors(const lk_pattern_filter *self);
void lk_pattern_filter_end_errors(const lk_pattern_filter *self);
/* Adds the variance of `share` times `errors`, and overwrites `errors` and the plane `spare`. */
void lk_pattern_filter_add_error(const lk_pattern_filter *self, float *errors, float share,
                                 float *spare);

/* Filters `estimate` into `kept`, and overwrites `estimate` and the plane `spare`. */
void lk_pattern_filter_apply(const lk_pattern_filter *self, float *estimate, float *kept,
                             float *spare);
