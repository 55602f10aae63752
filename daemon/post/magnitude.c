#include "daemon/post/magnitude.h"

#include <string.h>

#include "daemon/pipeline/statistics.h"

static const struct {
    double lowest, highest; /* A 32-bit float has all its digits from 1.2e-38 to 3.4e38. */
    /* Between these, squares of pixels and of their noise are far from under- and overflow. */
    double lowest_unscaled, highest_unscaled;
} limits = {.lowest = 1e-37, .highest = 1e38, .lowest_unscaled = 1e-6, .highest_unscaled = 1e10};

/* Returns 1 for a frame of integers, and for one that has no typical pixel. */
static double magnitude_of(lk_view frame)
{
    if (frame.type != LK_FLOAT32 && frame.type != LK_FLOAT64)
        return 1;
    int rows[LK_MAX_SAMPLE], count = 0;
    double values[LK_MAX_SAMPLE];
    const int sampled = lk_sample_range(frame.rows, LK_MAX_SAMPLE, rows);
    for (int i = 0; i < sampled; i++) {
        /* A row gives its first pixel from the diagonal on that is unlike its neighbours. */
        const void *row = lk_view_row(frame, rows[i]);
        for (int step = 0; step < frame.cols; step++) {
            const int x = (i * frame.cols / sampled + step) % frame.cols;
            const double value = lk_pixel(row, x, frame.type);
            if (isfinite(value) && value != 0 &&
                value != lk_pixel(row, LK_MAX(x - 1, 0), frame.type) &&
                value != lk_pixel(row, LK_MIN(x + 1, frame.cols - 1), frame.type)) {
                values[count++] = fabs(value);
                break;
            }
        }
    }
    return count > 0 ? lk_quantile_of_doubles(values, count, 0.5) : 1;
}

bool lk_magnitude_check(lk_view frame, lk_error *error)
{
    const double magnitude = magnitude_of(frame);
    return (magnitude >= limits.lowest && magnitude <= limits.highest) ||
           lk_fail(error,
                   "its pixels are about %.0e, but products are 32-bit floats, which need %.0e to "
                   "%.0e; rescale the frames",
                   magnitude, limits.lowest, limits.highest);
}

float lk_magnitude_scale(lk_view frame)
{
    const double magnitude = magnitude_of(frame);
    return magnitude >= limits.lowest_unscaled && magnitude <= limits.highest_unscaled
               ? 1
               : ldexpf(1, -ilogb(magnitude));
}

lk_calibration *lk_magnitude_calibration(const lk_calibration *given, lk_shape shape, float scale)
{
    lk_calibration *self = lk_calibration_new(shape);
    if (!self)
        return NULL;
    for (size_t i = 0; i < lk_pixel_count(shape); i++)
        self->gain[i] = given ? given->gain[i] * scale : scale;
    if (given) {
        memcpy(self->dark, given->dark, lk_pixel_count(shape) * sizeof *self->dark);
        self->dark_traits = given->dark_traits;
        self->row_order = given->row_order;
    }
    return self;
}
