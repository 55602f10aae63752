/*
 * The per-pixel arithmetic of whitening, which both back ends compile. Whitening transforms a frame
 * so that its noise has a standard deviation of 1 at every brightness, which is what the filters
 * expect. docs/methods/noise.md gives the method. Any thread may call these functions.
 *
 * A frame is first multiplied by a power of two that makes its range about 1, so that floats
 * suffice whatever its units. The result is called the scaled frame. A pixel that is not finite is
 * missing.
 */
#pragma once

#include <float.h>

#include "kernels/base/post_ops.h"

/* The range, sum and number of the values of lk_median_of_five at the pixels that are present. */
typedef struct lk_pixel_summary {
    float low, high;
    double sum, count;
} lk_pixel_summary;

LK_INLINE lk_pixel_summary lk_pixel_summary_empty(void)
{
    return (lk_pixel_summary){INFINITY, -INFINITY, 0, 0};
}

LK_INLINE lk_pixel_summary lk_pixel_summary_merge(lk_pixel_summary a, lk_pixel_summary b)
{
    return (lk_pixel_summary){LK_MIN(a.low, b.low), LK_MAX(a.high, b.high), a.sum + b.sum,
                              a.count + b.count};
}

/*
 * Returns the offset from `index` to its neighbour in `direction`, which is 1 or -1. At the end of
 * the axis it points to the opposite neighbour, and on an axis of one pixel it is 0.
 */
LK_INLINE int lk_neighbour_offset(int index, int direction, int length)
{
    return length == 1                                            ? 0
           : index + direction < 0 || index + direction == length ? -direction
                                                                  : direction;
}

LK_INLINE float lk_finite_or(float pixel, float other)
{
    return lk_is_finite(pixel) ? pixel : other;
}

/*
 * Returns the median of the pixel `at` and its four neighbours, whose offsets are given in floats.
 * Hot and dead pixels, alone or in pairs, do not affect it. It is missing if the pixel is missing.
 */
LK_INLINE float lk_median_of_five(const float *at, int up, int down, int left, int right)
{
    const float own = *at;
    const float a = lk_finite_or(at[up], own), b = lk_finite_or(at[down], own);
    const float c = lk_finite_or(at[left], own), d = lk_finite_or(at[right], own);
    const float one = LK_MAX(LK_MIN(a, b), LK_MIN(c, d)), two = LK_MIN(LK_MAX(a, b), LK_MAX(c, d));
    const float low = LK_MIN(one, two), high = LK_MAX(one, two);
    return lk_is_finite(own) ? LK_MAX(low, LK_MIN(own, high)) : own;
}

LK_INLINE float lk_median_around(const float *frame, lk_shape shape, int row, int col)
{
    return lk_median_of_five(
        frame + row * shape.cols + col, lk_neighbour_offset(row, -1, shape.rows) * shape.cols,
        lk_neighbour_offset(row, 1, shape.rows) * shape.cols,
        lk_neighbour_offset(col, -1, shape.cols), lk_neighbour_offset(col, 1, shape.cols));
}

/* How a frame is scaled. The members other than `unit` are in counts times `unit`. */
typedef struct lk_scale {
    float unit;      /* A pixel is multiplied by this power of two. */
    float low, mean; /* These are the lowest and the mean of the pixels' medians of five. */
    float span;      /* This is the highest median less the lowest, or 0 if they are all equal. */
} lk_scale;

LK_INLINE lk_scale lk_scale_of(lk_pixel_summary all)
{
    lk_scale self = {1, 0, 0, 0};
    if (all.high > all.low) {
        const double span = (double)all.high - all.low;
        self.unit = ldexpf(1, LK_MAX(-126, LK_MIN(-ilogb(span), 126)));
        self.low = all.low * self.unit;
        self.mean = (float)(all.sum / all.count * self.unit);
        self.span = (float)(span * self.unit);
    }
    return self;
}

/*
 * The noise model of the scaled frame. `sigma`, `slope` and `base` are those of lk_noise, and
 * `unit` and `mean` are those of lk_scale.
 */
typedef struct lk_whitening {
    float unit;
    float sigma, slope, base;
    float mean;
} lk_whitening;

/*
 * Whitens a value of the scaled frame. Above `base` this is Anscombe's transform, less a constant.
 * Below `base`, or if `slope` is 0, it is linear.
 */
LK_INLINE float lk_whiten_scaled(lk_whitening self, float scaled)
{
    const float t = scaled - self.base;
    return 2 * t / (self.sigma + sqrtf(self.sigma * self.sigma + self.slope * LK_MAX(t, 0)));
}

LK_INLINE float lk_whiten(lk_whitening self, float pixel)
{
    return lk_whiten_scaled(self, pixel * self.unit);
}

/* Inverts lk_whiten_scaled, except that the result is measured from `base`. */
LK_INLINE float lk_unwhiten(lk_whitening self, float white)
{
    return white * (self.sigma + 0.25F * self.slope * LK_MAX(white, 0));
}

/*
 * Returns `median` if `pixel` is hot or dead, and `pixel` otherwise. A filter that sums over the
 * frame would take one hot pixel for detail everywhere, and would leave the noise in.
 */
LK_INLINE float lk_replace_outlier(lk_whitening self, float pixel, float median)
{
    const float outlier_sigmas = 12; /* Noise never takes a pixel this far from its median. */
    const float gap = (pixel - median) * self.unit, t = median * self.unit - self.base;
    const float variance = self.sigma * self.sigma + self.slope * LK_MAX(t, 0);
    return gap * gap > outlier_sigmas * outlier_sigmas * variance ? median : pixel;
}

/*
 * Returns how much denoising lowered a pixel, in the units of the scaled frame. `white` is the
 * filter's result. A missing pixel loses nothing, nor does an outlier, which keeps its value.
 */
LK_INLINE float lk_flux_loss(lk_whitening self, float pixel, float median, float white)
{
    const float loss = pixel * self.unit - self.base - lk_unwhiten(self, white);
    const bool is_present = lk_is_finite(pixel),
               is_outlier = lk_replace_outlier(self, pixel, median) != pixel;
    return is_present && !is_outlier ? loss : 0;
}

LK_INLINE float lk_clamp_finite(float value)
{
    return LK_MAX(-FLT_MAX, LK_MIN(value, FLT_MAX));
}

/*
 * Returns a denoised pixel in counts, from the filter's result `white`. Adding `mean_loss`, the
 * mean of lk_flux_loss, keeps the frame's flux and cancels the bias of the square root.
 */
LK_INLINE float lk_restore(lk_whitening self, float pixel, float median, float white,
                           float mean_loss)
{
    const float clean = (lk_unwhiten(self, white) + mean_loss + self.base) / self.unit;
    const bool is_outlier = lk_replace_outlier(self, pixel, median) != pixel;
    const float finite = lk_clamp_finite(is_outlier ? pixel + mean_loss / self.unit : clean);
    return !lk_is_finite(pixel) ? NAN : self.sigma > 0 ? finite : pixel;
}

/*
 * Returns nearly normal noise of standard deviation 1 that depends only on a pixel's `index`. It is
 * the sum of the four bytes of a hash.
 */
LK_INLINE float lk_hashed_noise(uint32_t index)
{
    const float sum_mean = 510, sum_sigma = 147.8F; /* Four uniform bytes sum to these. */
    for (int round = 0; round < 3; round++)
        index = (index ^ index >> 15) * 0x2c1b3c6dU + 1;
    index ^= index >> 15;
    const uint32_t pairs = (index & 0xff00ff) + (index >> 8 & 0xff00ff);
    return ((float)((pairs & 0xffff) + (pairs >> 16)) - sum_mean) / sum_sigma;
}

/*
 * Returns a whitened value to fill a missing pixel with. It interpolates the nearest medians in the
 * pixel's row and column, so that a hole makes no edge. It adds noise, because a filter would take
 * a large noiseless area for a lack of signal.
 */
LK_INLINE float lk_whiten_missing(lk_whitening self, const float *medians, lk_shape shape, int row,
                                  int col)
{
    enum { SEARCH_PX = 8 };
    float sum = 0, weight = 0;
    for (int direction = 0; direction < 4; direction++) {
        const int down = (direction == 0) - (direction == 1),
                  right = (direction == 2) - (direction == 3);
        for (int distance = 1; distance <= SEARCH_PX; distance++) {
            const int y = row + distance * down, x = col + distance * right;
            if (y < 0 || y >= shape.rows || x < 0 || x >= shape.cols)
                break;
            if (lk_is_finite(medians[y * shape.cols + x])) {
                sum += lk_whiten(self, medians[y * shape.cols + x]) / (float)distance;
                weight += 1 / (float)distance;
                break;
            }
        }
    }
    return (weight > 0 ? sum / weight : lk_whiten_scaled(self, self.mean)) +
           lk_hashed_noise(row * shape.cols + col);
}

/* Converts the model back to counts. */
LK_INLINE lk_noise lk_noise_of(lk_whitening self)
{
    const double unit = self.unit;
    return (lk_noise){self.sigma / unit, self.slope / unit, self.base / unit};
}
