/*
 * The arithmetic of docs/methods/reconstruction.md, written plainly in double precision, with whole
 * complex planes and one tile at a time.
 */
#pragma once

#include "kernels/post/reconstruct/sharpen_kernels.h"

typedef struct reference_burst {
    lk_shape shape;
    int count;
    const double *frames; /* corrected and aligned, one after another; NaN where missing */
    const lk_detail_filters *filters;
} reference_burst;

/* Returns the final image of a scene without a dark sky. The caller frees it. */
double *reconstruct_reference(const reference_burst *burst);
