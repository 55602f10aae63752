/*
 * Finds scattered pixels that are not measurements: those that hold a "no data" value such as -9999
 * or 0, and outliers of any value. Frames are in host memory, and any thread may call this.
 */
#pragma once

#include "kernels/base/image.h"

/* The "no data" values of one frame. */
typedef struct lk_no_data {
    int count;
    float values[4];
} lk_no_data;

/* Examines a sample, so it may miss a value that under about 0.3% of the pixels have. */
lk_no_data lk_no_data_of(const float *frame, size_t pixels);

/* Returns whether so many pixels lie far from their neighbours that most windows contain one. */
bool lk_has_many_outliers(const float *frame, size_t pixels);

static inline bool lk_is_no_data(const lk_no_data *self, float pixel)
{
    for (int i = 0; i < self->count; i++)
        if (pixel == self->values[i])
            return true;
    return false;
}
