#include "daemon/pipeline/pixel_range.h"

#include <float.h>
#include <string.h>

#include "daemon/pipeline/statistics.h"
#include "kernels/base/stray_pixel.h"

static const struct {
    double lowest, highest; /* A 32-bit float has all its digits from 1.2e-38 to 3.4e38. */
    /* Between these, squares of pixels and of their noise are far from under- and overflow. */
    double lowest_unscaled, highest_unscaled;
    /* A tiny magnitude is raised to at least this share of the frame's highest pixel. */
    double min_share_of_highest;
} limits = {
    .lowest = 1e-37,
    .highest = 1e38,
    .lowest_unscaled = 1e-6,
    .highest_unscaled = 1e10,
    .min_share_of_highest = 1e-6,
};

/* Returns 1 for a frame that has no typical pixel. */
static double typical_pixel(lk_view frame)
{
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

/* Returns the highest absolute value that is not stray, or `lowest` if that is more. */
static double highest_pixel(lk_view frame, double lowest)
{
    double highest = lowest;
    for (int y = 0; y < frame.rows; y++)
        for (int x = 0; x < frame.cols; x++) {
            const double value = fabs(lk_pixel(lk_view_row(frame, y), x, frame.type));
            if (value > highest && isfinite(value) && !lk_is_stray(frame, y, x, FLT_MIN))
                highest = value;
        }
    return highest;
}

/* Returns 1 for a frame of up to 16 bits. */
static double magnitude_of(lk_view frame)
{
    const double typical = lk_pixel_is_narrow(frame.type) ? 1 : typical_pixel(frame);
    if (typical >= limits.lowest_unscaled)
        return typical;
    /* In a model of a star without noise, the typical pixel is in the vanishing wings. */
    return fmax(typical, limits.min_share_of_highest * highest_pixel(frame, typical));
}

bool lk_pixel_range_check(lk_view frame, lk_error *error)
{
    const double magnitude = magnitude_of(frame);
    return (magnitude >= limits.lowest && magnitude <= limits.highest) ||
           lk_fail(error,
                   "its pixels are about %.0e, but products are 32-bit floats, which need %.0e to "
                   "%.0e; rescale the frames",
                   magnitude, limits.lowest, limits.highest);
}

float lk_pixel_range_scale(lk_view frame)
{
    const double magnitude = magnitude_of(frame);
    return magnitude >= limits.lowest_unscaled && magnitude <= limits.highest_unscaled
               ? 1
               : ldexpf(1, -ilogb(magnitude));
}

float lk_stray_level(lk_view frame)
{
    /* Counts of 16 bits thus give the same result in any type. */
    const double magnitude = magnitude_of(frame), full_scale = 65536 * fmin(magnitude, 1);
    return lk_pixel_is_narrow(frame.type) ? 0 : (float)fmax(LK_STRAY_RATIO * magnitude, full_scale);
}

lk_calibration *lk_pixel_range_calibration(const lk_calibration *given, lk_shape shape, float scale)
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
