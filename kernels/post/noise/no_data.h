/* Finds scattered pixels that hold no light: a value such as -9999 or 0, or one that varies. */
#pragma once

#include "kernels/base/image.h"

typedef struct lk_no_data {
    int count;
    float values[4];
} lk_no_data;

/* From a sample of the pixels, so a value that under about 0.3% of them have may be missed. */
lk_no_data lk_no_data_of(const float *frame, size_t pixels);

/* Whether so many pixels stand far from their neighbours that most windows have one. */
bool lk_has_many_outliers(const float *frame, size_t pixels);

static inline bool lk_is_no_data(const lk_no_data *self, float pixel)
{
    for (int i = 0; i < self->count; i++)
        if (pixel == self->values[i])
            return true;
    return false;
}
