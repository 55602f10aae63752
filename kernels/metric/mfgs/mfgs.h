/*
 * The arithmetic of the metric `mfgs`, which the CPU and CUDA share. It keeps no state, so any
 * thread may use it.
 *
 * The score is the median filter gradient similarity of Deng et al. 2015. Let a be the sum of a
 * frame's absolute horizontal differences, and b that sum after a 3 x 3 median with the edges
 * repeated. The score is 2ab / (a^2 + b^2), from 0 to 1. A difference is left out of both sums if
 * either of its medians touches a missing pixel. The result is within 1e-5 of a float64 reference.
 */
#pragma once

#include "kernels/base/image.h"

typedef struct lk_mfgs_sums {
    double plain, filtered; /* The sums a and b. */
} lk_mfgs_sums;

#define LK_MIN3(a, b, c) LK_MIN(LK_MIN(a, b), c)
#define LK_MAX3(a, b, c) LK_MAX(LK_MAX(a, b), c)
#define LK_MEDIAN3(a, b, c) LK_MAX(LK_MIN(a, b), LK_MIN(LK_MAX(a, b), c))

/*
 * Returns the median of the 3 x 3 pixels in `rows` and `cols`, for a narrow pixel type. That is the
 * median of three values: the highest of the columns' minima, the median of their medians, and the
 * lowest of their maxima.
 */
LK_INLINE int lk_median_narrow(const void *const rows[3], const int cols[3], lk_pixel_type type)
{
    int lows[3], middles[3], highs[3];
    LK_UNROLL
    for (int i = 0; i < 3; i++) {
        const int a = lk_pixel_narrow(rows[0], cols[i], type),
                  b = lk_pixel_narrow(rows[1], cols[i], type),
                  c = lk_pixel_narrow(rows[2], cols[i], type);
        lows[i] = LK_MIN3(a, b, c);
        middles[i] = LK_MEDIAN3(a, b, c);
        highs[i] = LK_MAX3(a, b, c);
    }
    const int low = LK_MAX3(lows[0], lows[1], lows[2]),
              high = LK_MIN3(highs[0], highs[1], highs[2]);
    const int middle = LK_MEDIAN3(middles[0], middles[1], middles[2]);
    return LK_MEDIAN3(low, middle, high);
}

/* Does what `lk_median_narrow` does, for any pixel type. Returns NaN if a pixel is missing. */
LK_INLINE double lk_median_wide(const void *const rows[3], const int cols[3], lk_pixel_type type)
{
    double lows[3], middles[3], highs[3], nan_if_missing = 0;
    LK_UNROLL
    for (int i = 0; i < 3; i++) {
        const double a = lk_pixel(rows[0], cols[i], type), b = lk_pixel(rows[1], cols[i], type),
                     c = lk_pixel(rows[2], cols[i], type);
        lows[i] = LK_MIN3(a, b, c);
        middles[i] = LK_MEDIAN3(a, b, c);
        highs[i] = LK_MAX3(a, b, c);
        nan_if_missing += 0 * a + 0 * b + 0 * c;
    }
    const double low = LK_MAX3(lows[0], lows[1], lows[2]),
                 high = LK_MIN3(highs[0], highs[1], highs[2]);
    const double middle = LK_MEDIAN3(middles[0], middles[1], middles[2]);
    return LK_MEDIAN3(low, middle, high) + nan_if_missing;
}

/* Returns the median around column `x` of the middle row, in an area that is `cols` wide. */
LK_INLINE double lk_median_at(const void *const rows[3], int x, int cols, lk_pixel_type type)
{
    const int near[3] = {LK_MAX(x - 1, 0), x, LK_MIN(x + 1, cols - 1)};
    return lk_pixel_is_narrow(type) ? lk_median_narrow(rows, near, type)
                                    : lk_median_wide(rows, near, type);
}

LK_INLINE void lk_rows_around(lk_view area, int y, const void *rows[3])
{
    rows[0] = lk_view_row(area, LK_MAX(y - 1, 0));
    rows[1] = lk_view_row(area, y);
    rows[2] = lk_view_row(area, LK_MIN(y + 1, area.rows - 1));
}

/* Returns the terms between column `x` and the next, given the medians at both. */
LK_INLINE lk_mfgs_sums lk_mfgs_terms(const void *row, int x, double median, double next_median,
                                     lk_pixel_type type)
{
    const double plain = fabs(lk_pixel(row, x + 1, type) - lk_pixel(row, x, type));
    const double filtered = fabs(next_median - median);
    const bool is_present = lk_pixel_is_present(filtered, type);
    return (lk_mfgs_sums){is_present ? plain : 0, is_present ? filtered : 0};
}

/* Returns NaN for a frame that is not in `use`, or that has no differences. */
LK_INLINE double lk_mfgs_score(lk_mfgs_sums sums, bool use)
{
    const double ratio = sums.filtered / sums.plain; /* Squaring the sums might overflow. */
    return use && sums.plain > 0 ? 2 * ratio / (1 + ratio * ratio) : NAN;
}
