/* An exact median, which leaves its input as it is. */
#pragma once

#include <stddef.h>

/* Of the magnitudes of those values that are not NaN, the lower middle one. 0 if there is none. */
float lk_median_magnitude(const float *values, size_t count);
