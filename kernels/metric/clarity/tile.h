/*
 * Clarity's first step, for each tile of a frame as it arrives:
 *
 * 1. Subtract the mean and divide by the mean magnitude, so that brightness drops out.
 * 2. Fill holes smoothly, since their edges are as sharp in one frame as in any other.
 * 3. Mend hot and dead pixels from their neighbours.
 * 4. Subtract most of the means of rows and of columns, where a sensor's stripes and the fall of
 *    light toward the limb lie. The axes of the frequency plane, which they fill, are not used.
 * 5. Apply the window, transform, and keep the layout's bins.
 */
#pragma once

#include "kernels/metric/clarity/layout.h"

LK_BEGIN_C

enum {
    /*
     * Zeros are a hole, as outside a disk that was cut out, where this many in a line adjoin
     * LK_CLARITY_RIM pixels that are not. Noise that is clipped at black seldom has both.
     */
    LK_CLARITY_ZERO_RUN = 8,
    LK_CLARITY_RIM = 4,
};

/* Of those means. A limb that runs along an axis is seen only by what the rest leaks beside it. */
#define LK_CLARITY_STRIPE_SHARE 0.6F

/* Over the pixels that are present. */
typedef struct lk_clarity_sums {
    double values, magnitudes, pixels;
} lk_clarity_sums;

/* The pixel at that place in the area; not finite if it is missing. A zero stays one. */
LK_INLINE double lk_clarity_pixel(const lk_correction *correction, bool corrected, double raw,
                                  int row, int col)
{
    if (!corrected)
        return raw;
    const float value = lk_correct(correction, raw, row, col);
    return raw == 0 ? 0 * value : value;
}

/* Where a tile lies in the plan's area. It may reach beyond. */
LK_INLINE lk_rect lk_clarity_tile(const lk_clarity_layout *layout, lk_cutout cutout, int tile)
{
    const lk_rect rect = {layout->origin[tile].row + cutout.row,
                          layout->origin[tile].col + cutout.col, layout->side, layout->side};
    return rect;
}

LK_INLINE bool lk_clarity_is_inside(lk_view area, lk_rect rect)
{
    return rect.row >= 0 && rect.col >= 0 && rect.row + rect.rows <= area.rows &&
           rect.col + rect.cols <= area.cols;
}

LK_INLINE double lk_clarity_level(lk_clarity_sums sums)
{
    const double level = sums.magnitudes / sums.pixels;
    return level > 1e-300 && level < HUGE_VAL ? level : 0;
}

/* NaN for a pixel that is missing, and for all in a tile with no level. */
LK_INLINE float lk_clarity_contrast(double value, double mean, double per_level)
{
    const float contrast = (float)((value - mean) * per_level);
    return fabsf(contrast) < HUGE_VALF ? contrast : NAN;
}

/* What a pixel in a hole is filled with: a weighted sum of the nearest rim in each direction. */
typedef struct lk_clarity_filling {
    float sum, weight;
} lk_clarity_filling;

/* `zero` is the contrast of a pixel that reads 0. */
LK_INLINE bool lk_clarity_may_be_hole(float contrast, float zero)
{
    return (int)(contrast != contrast) | (int)(contrast == zero);
}

/*
 * Carries each rim of one row or column on into the hole that follows it, with a weight that falls
 * as the square of the distance. Both pointers are to the line's first pixel, and a negative
 * `stride` goes backwards.
 */
LK_INLINE void lk_clarity_extend_rims(const float *line, lk_clarity_filling *fillings, int stride,
                                      int side, float zero)
{
    for (int start = 1, lit = 0; start < side; start++) {
        lit = lk_clarity_may_be_hole(line[(start - 1) * stride], zero) ? 0 : lit + 1;
        if (lit == 0 || !lk_clarity_may_be_hole(line[start * stride], zero))
            continue;
        int end = start + 1;
        while (end < side && lk_clarity_may_be_hole(line[end * stride], zero))
            end++;

        /* Zeros take the rim's least value, so that a few bright pixels on black are not smeared.
         */
        const bool fills_zeros =
            lit >= LK_CLARITY_RIM && (end - start >= LK_CLARITY_ZERO_RUN || end == side);
        const float rim = line[(start - 1) * stride];
        float least = rim;
        for (int back = 2; fills_zeros && back <= LK_CLARITY_RIM; back++)
            least = LK_MIN(least, line[(start - back) * stride]);
        for (int i = start; i < end; i++) {
            const bool is_zero = line[i * stride] == zero;
            const float weight =
                is_zero && !fills_zeros ? 0 : 1 / (float)((i - start + 1) * (i - start + 1));
            fillings[i * stride].sum += weight * (is_zero ? least : rim);
            fillings[i * stride].weight += weight;
        }
    }
}

/* Both ways along a line. */
LK_INLINE void lk_clarity_fill_line(const float *line, lk_clarity_filling *fillings, int stride,
                                    int side, float zero)
{
    const int last = (side - 1) * stride;
    lk_clarity_extend_rims(line, fillings, stride, side, zero);
    lk_clarity_extend_rims(line + last, fillings + last, -stride, side, zero);
}

/* Once every row and column has been gone along. A missing pixel with no rim takes the mean. */
LK_INLINE float lk_clarity_filled(float contrast, lk_clarity_filling filling)
{
    const float unfilled = contrast == contrast ? contrast : 0;
    return filling.weight > 0 ? filling.sum / filling.weight : unfilled;
}

/* The two greatest of some values, or the two least. */
typedef struct lk_clarity_two {
    float first, second;
} lk_clarity_two;

LK_INLINE lk_clarity_two lk_clarity_greatest(lk_clarity_two a, lk_clarity_two b)
{
    const float beaten = LK_MIN(a.first, b.first), next = LK_MAX(a.second, b.second);
    const lk_clarity_two both = {LK_MAX(a.first, b.first), LK_MAX(beaten, next)};
    return both;
}

LK_INLINE lk_clarity_two lk_clarity_least(lk_clarity_two a, lk_clarity_two b)
{
    const float beaten = LK_MAX(a.first, b.first), next = LK_MIN(a.second, b.second);
    const lk_clarity_two both = {LK_MIN(a.first, b.first), LK_MIN(beaten, next)};
    return both;
}

/* From a pixel to its neighbours, in floats. At a tile's edge the opposite one stands in. */
typedef struct lk_clarity_around {
    int up, down, left, right;
} lk_clarity_around;

LK_INLINE lk_clarity_around lk_clarity_around_of(int y, int x, int side)
{
    const lk_clarity_around self = {y > 0 ? -side : side, y < side - 1 ? side : -side,
                                    x > 0 ? -1 : 1, x < side - 1 ? 1 : -1};
    return self;
}

/*
 * What a telescope forms never stands far outside the range of its neighbours, so a pixel that does
 * is brought back to it: gradually, or rounding could decide a score. The range leaves out each
 * extreme, in case two bad pixels touch. An undersampled star may stand further out, and is known
 * by its nearest neighbours being brighter than its diagonal ones, or than the tile. A range that
 * is clipped at `zero` says nothing, and mending by it would leave of noise only clumps that pass
 * for stars.
 */
LK_INLINE float lk_clarity_repair(const float *at, lk_clarity_around to, float zero)
{
    const float pairs[4][2] = {{at[to.left], at[to.right]},
                               {at[to.up], at[to.down]},
                               {at[to.up + to.left], at[to.down + to.right]},
                               {at[to.up + to.right], at[to.down + to.left]}};
    lk_clarity_two highs[4], lows[4];
    LK_UNROLL
    for (int i = 0; i < 4; i++) {
        highs[i].first = lows[i].second = LK_MAX(pairs[i][0], pairs[i][1]);
        highs[i].second = lows[i].first = LK_MIN(pairs[i][0], pairs[i][1]);
    }
    const lk_clarity_two high_diagonals = lk_clarity_greatest(highs[2], highs[3]);
    const lk_clarity_two low_nearest = lk_clarity_least(lows[0], lows[1]);
    const float high =
        lk_clarity_greatest(lk_clarity_greatest(highs[0], highs[1]), high_diagonals).second;
    const float low = lk_clarity_least(low_nearest, lk_clarity_least(lows[2], lows[3])).second;
    const float star = low_nearest.second - high_diagonals.second;
    const float halo = high - zero - 1.5F; /* the tile's mean is 1 above zero */

    const float value = *at, below = LK_MIN(value, high), inside = LK_MAX(below, low);
    const float excess = fabsf(value - inside);
    const float allowed = 6 * (high - low) + 30 * LK_MAX(star, 0) + 4 * LK_MAX(halo, 0) - excess;
    const float least = LK_MIN(excess, allowed), kept = LK_MAX(least, 0);
    const float mended = inside + copysignf(kept, value - inside);
    return low == zero ? value : mended;
}

/* From the sums of a tile's squares, before and after the window. */
LK_INLINE float lk_clarity_centring_of(const lk_clarity_layout *layout, float plain, float windowed)
{
    return plain > 0 ? windowed / (plain * layout->window_power) : 1;
}

LK_END_C
