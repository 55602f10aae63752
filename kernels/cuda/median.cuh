/* An exact median that never leaves the device. */
#pragma once

#include "kernels/base/radix_digits.h"
#include "kernels/cuda/backend.cuh"

/* In device memory. It needs no clearing. */
struct lk_cuda_median {
    float value; /* the result */
    uint32_t found, rank;
    uint32_t counts[LK_DIGITS][LK_DIGIT_VALUES];
};

/* Queues what lk_median_magnitude does on the CPU. */
bool lk_cuda_median_magnitude(const lk_cuda_queue &queue, const float *values, size_t count,
                              lk_cuda_median *median, lk_error *error);
