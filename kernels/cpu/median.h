/* An exact median that does not reorder its input. Any thread may call it. */
#pragma once

#include <stddef.h>

/* Returns the lower median of the magnitudes of the values that are not NaN, or 0 if none is. */
float lk_median_magnitude(const float *values, size_t count);
