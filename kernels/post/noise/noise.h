/*
 * Whitening, pixel by pixel. A frame is first scaled by a power of two that makes its span about 1,
 * so that floats do for any units. docs/post.md gives the method.
 */
#pragma once

#include <float.h>

#include "kernels/base/post_ops.h"

/* Of the medians of the pixels that are present. */
typedef struct lk_census {
    float low, high;
    double sum, count;
} lk_census;

LK_INLINE lk_census lk_census_empty(void)
{
    const lk_census empty = {INFINITY, -INFINITY, 0, 0};
    return empty;
}

LK_INLINE lk_census lk_census_join(lk_census a, lk_census b)
{
    const lk_census both = {LK_MIN(a.low, b.low), LK_MAX(a.high, b.high), a.sum + b.sum,
                            a.count + b.count};
    return both;
}

/* From a place along an axis to its neighbour that way, or at the end to the one the other way. */
LK_INLINE int lk_step_from(int place, int way, int length)
{
    return length == 1 ? 0 : place + way < 0 || place + way == length ? -way : way;
}

LK_INLINE float lk_present_or(float pixel, float other)
{
    return lk_is_finite(pixel) ? pixel : other;
}

/*
 * Of a pixel and its four neighbours, at those distances in floats; missing if the pixel is. Hot
 * and dead pixels, alone or in pairs, leave no trace in it.
 */
LK_INLINE float lk_median_of_five(const float *at, int up, int down, int left, int right)
{
    const float own = *at;
    const float a = lk_present_or(at[up], own), b = lk_present_or(at[down], own);
    const float c = lk_present_or(at[left], own), d = lk_present_or(at[right], own);
    const float one = LK_MAX(LK_MIN(a, b), LK_MIN(c, d)), two = LK_MIN(LK_MAX(a, b), LK_MAX(c, d));
    const float low = LK_MIN(one, two), high = LK_MAX(one, two);
    return lk_is_finite(own) ? LK_MAX(low, LK_MIN(own, high)) : own;
}

LK_INLINE float lk_median_around(const float *frame, lk_shape shape, int row, int col)
{
    return lk_median_of_five(frame + row * shape.cols + col,
                             lk_step_from(row, -1, shape.rows) * shape.cols,
                             lk_step_from(row, 1, shape.rows) * shape.cols,
                             lk_step_from(col, -1, shape.cols), lk_step_from(col, 1, shape.cols));
}

/* All but `unit` are in counts times `unit`. A frame without two different medians has no span. */
typedef struct lk_scale {
    float unit;
    float low, mean, span;
} lk_scale;

LK_INLINE lk_scale lk_scale_of(lk_census all)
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

/* The noise in the scaled frame; see lk_noise. */
typedef struct lk_whitening {
    float unit;
    float sigma, slope, base;
    float mean;
} lk_whitening;

/* Anscombe's transform above the base, less a constant. Below it, or with no slope, a line. */
LK_INLINE float lk_whiten_scaled(lk_whitening self, float scaled)
{
    const float t = scaled - self.base;
    return 2 * t / (self.sigma + sqrtf(self.sigma * self.sigma + self.slope * LK_MAX(t, 0)));
}

LK_INLINE float lk_whiten(lk_whitening self, float pixel)
{
    return lk_whiten_scaled(self, pixel * self.unit);
}

/* Back to the scaled frame, but counted from the base. */
LK_INLINE float lk_unwhiten(lk_whitening self, float white)
{
    return white * (self.sigma + 0.25F * self.slope * LK_MAX(white, 0));
}

/*
 * What the filter is shown of a pixel: its median, if it lies 12 deviations from that. A filter
 * that sums over the frame would take one hot pixel for detail everywhere, and leave the noise.
 */
LK_INLINE float lk_tame(lk_whitening self, float pixel, float median)
{
    const float gap = (pixel - median) * self.unit, t = median * self.unit - self.base;
    const float variance = self.sigma * self.sigma + self.slope * LK_MAX(t, 0);
    return gap * gap > 12 * 12 * variance ? median : pixel;
}

/* What denoising took from a pixel, in the scaled frame. A tamed one keeps its value. */
LK_INLINE float lk_loss(lk_whitening self, float pixel, float median, float white)
{
    const float loss = pixel * self.unit - self.base - lk_unwhiten(self, white);
    const bool is_present = lk_is_finite(pixel), is_tamed = lk_tame(self, pixel, median) != pixel;
    return is_present && !is_tamed ? loss : 0;
}

LK_INLINE float lk_keep_finite(float value)
{
    return LK_MAX(-FLT_MAX, LK_MIN(value, FLT_MAX));
}

/* Adding back the mean loss keeps the flux, and cancels the bias of the square root. */
LK_INLINE float lk_restore(lk_whitening self, float pixel, float median, float white,
                           float mean_loss)
{
    const float clean = (lk_unwhiten(self, white) + mean_loss + self.base) / self.unit;
    const bool is_tamed = lk_tame(self, pixel, median) != pixel;
    const float finite = lk_keep_finite(is_tamed ? pixel + mean_loss / self.unit : clean);
    return !lk_is_finite(pixel) ? NAN : self.sigma > 0 ? finite : pixel;
}

/* Noise of deviation 1 that depends only on the place: four random bytes, added. */
LK_INLINE float lk_made_up_noise(uint32_t place)
{
    for (int round = 0; round < 3; round++)
        place = (place ^ place >> 15) * 0x2c1b3c6dU + 1;
    place ^= place >> 15;
    const uint32_t pairs = (place & 0xff00ff) + (place >> 8 & 0xff00ff);
    return ((float)((pairs & 0xffff) + (pairs >> 16)) - 510) / 147.8F;
}

/*
 * Stands in for a missing pixel: the nearest medians in its row and column, so that a hole makes no
 * edge, and noise, because a filter would take a large quiet area for a lack of signal.
 */
LK_INLINE float lk_whiten_hole(lk_whitening self, const float *medians, lk_shape shape, int row,
                               int col)
{
    enum { REACH = 8 };
    float sum = 0, weight = 0;
    for (int way = 0; way < 4; way++) {
        const int down = (way == 0) - (way == 1), right = (way == 2) - (way == 3);
        for (int far = 1; far <= REACH; far++) {
            const int y = row + far * down, x = col + far * right;
            if (y < 0 || y >= shape.rows || x < 0 || x >= shape.cols)
                break;
            if (lk_is_finite(medians[y * shape.cols + x])) {
                sum += lk_whiten(self, medians[y * shape.cols + x]) / (float)far;
                weight += 1 / (float)far;
                break;
            }
        }
    }
    return (weight > 0 ? sum / weight : lk_whiten_scaled(self, self.mean)) +
           lk_made_up_noise(row * shape.cols + col);
}

LK_INLINE lk_noise lk_noise_of(lk_whitening self)
{
    const double unit = self.unit;
    const lk_noise noise = {self.sigma / unit, self.slope / unit, self.base / unit};
    return noise;
}
