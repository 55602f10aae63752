/*
 * An exact median that stays on the GPU, for later kernels to read. Only the back end's thread may
 * queue it.
 */
#pragma once

#include "kernels/base/radix_digits.h"
#include "kernels/cuda/kernel_api.cuh"

/* The result and working memory of one median. It lies in device memory, and needs no clearing. */
struct lk_cuda_median {
    float value;          /* This is the median. */
    uint32_t found, rank; /* These are the digits found so far, and the rank left to find. */
    uint32_t counts[LK_DIGITS][LK_DIGIT_VALUES];
};

/*
 * Queues kernels that set `median->value` to the lower median of the magnitudes of the values that
 * are not NaN, or to 0 if all are NaN. Returns false and sets `error` if a launch fails.
 */
bool lk_cuda_median_magnitude(const lk_cuda_queue &queue, const float *values, size_t count,
                              lk_cuda_median *median, lk_error *error);
