/*
 * Clarity's first step, for each tile of a frame as it arrives. The CPU and CUDA share this
 * arithmetic. It keeps no state, so any thread may use it.
 *
 * 1. Subtract the mean and divide by the level, which is the mean magnitude. The result, the
 *    contrast, does not depend on brightness.
 * 2. Fill holes smoothly from their rims, since a hole's edge is equally sharp in every frame.
 * 3. Repair hot and dead pixels from their neighbours.
 * 4. Subtract most of the means of rows and of columns, which hold a sensor's stripes and the fall
 *    of light toward the limb. These fill the axes of the frequency plane, which are not used.
 * 5. Apply the window, transform, and keep the layout's bins.
 */
#pragma once

#include "kernels/metric/clarity/layout.h"

LK_BEGIN_C

/* The thresholds are constant expressions, since device code cannot read a host's struct. */
enum {
    /*
     * Zeros are a hole, as outside a disk that was cut out, where this many in a line adjoin
     * `LK_CLARITY_RIM` pixels that are not zero. Noise that is clipped at black seldom has both.
     */
    LK_CLARITY_ZERO_RUN = 8,
    LK_CLARITY_RIM = 4,
};

/*
 * This share of the means of rows and columns is subtracted. A limb that runs along an axis shows
 * only through what the rest leaks into the bins beside that axis.
 */
#define LK_CLARITY_STRIPE_SHARE 0.6F
/* The inverse of a lower level could overflow. */
#define LK_CLARITY_MIN_LEVEL 1e-300
/*
 * A pixel is fully repaired once it lies outside its neighbours' range by `REPAIR_RANGES` times
 * that range, plus `REPAIR_STAR` times `star` and `REPAIR_HALO` times `halo` (see
 * `lk_clarity_repair`). Up to half as far, it is unchanged.
 */
#define LK_CLARITY_REPAIR_RANGES 6
#define LK_CLARITY_REPAIR_STAR 30
#define LK_CLARITY_REPAIR_HALO 4
/* Neighbours above this many times the tile's mean are a star's halo. */
#define LK_CLARITY_HALO_LEVEL 1.5F

/* The sum of the pixels that are present, the sum of their magnitudes, and their number. */
typedef struct lk_clarity_sums {
    double values, magnitudes, pixels;
} lk_clarity_sums;

/*
 * Returns the `raw` pixel at `row` and `col` of the area, with `correction` applied if `corrected`
 * is set. The result is not finite if the pixel is missing. A raw zero stays zero, since it may be
 * a hole.
 */
LK_INLINE double lk_clarity_pixel(const lk_correction *correction, bool corrected, double raw,
                                  int row, int col)
{
    if (!corrected)
        return raw;
    const float value = lk_correct(correction, raw, row, col);
    return raw == 0 ? 0 * value : value;
}

/* Returns where a tile lies in the plan's area. With a cutout, it may reach outside the area. */
LK_INLINE lk_rect lk_clarity_tile(const lk_clarity_layout *layout, lk_cutout cutout, int tile)
{
    return (lk_rect){layout->origin[tile].row + cutout.row, layout->origin[tile].col + cutout.col,
                     layout->side, layout->side};
}

LK_INLINE bool lk_clarity_is_inside(lk_view area, lk_rect rect)
{
    return rect.row >= 0 && rect.col >= 0 && rect.row + rect.rows <= area.rows &&
           rect.col + rect.cols <= area.cols;
}

/* Returns a tile's level, or 0 if it has nothing to measure. */
LK_INLINE double lk_clarity_level(lk_clarity_sums sums)
{
    const double level = sums.magnitudes / sums.pixels;
    return level > LK_CLARITY_MIN_LEVEL && level < HUGE_VAL ? level : 0;
}

/* Returns NaN for a missing pixel, and for every pixel of a tile that has no level. */
LK_INLINE float lk_clarity_contrast(double value, double mean, double per_level)
{
    const float contrast = (float)((value - mean) * per_level);
    return fabsf(contrast) < HUGE_VALF ? contrast : NAN;
}

/* The value for a pixel in a hole: a weighted sum of the nearest rim pixel in each direction. */
typedef struct lk_clarity_filling {
    float sum, weight;
} lk_clarity_filling;

/* `zero` is the contrast of a pixel that reads 0. */
LK_INLINE bool lk_clarity_may_be_hole(float contrast, float zero)
{
    return (int)(contrast != contrast) | (int)(contrast == zero);
}

/*
 * Adds each rim pixel of one row or column to the `fillings` of the hole that follows it, with a
 * weight that falls as the square of the distance. Both pointers are to the line's first pixel. A
 * negative `stride` goes backwards.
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

        /* Zeros get the rim's lowest value, so a few bright pixels on black are not smeared. */
        const bool fills_zeros =
            lit >= LK_CLARITY_RIM && (end - start >= LK_CLARITY_ZERO_RUN || end == side);
        const float rim = line[(start - 1) * stride];
        float lowest = rim;
        for (int back = 2; fills_zeros && back <= LK_CLARITY_RIM; back++)
            lowest = LK_MIN(lowest, line[(start - back) * stride]);
        for (int i = start; i < end; i++) {
            const bool is_zero = line[i * stride] == zero;
            const float weight =
                is_zero && !fills_zeros ? 0 : 1 / (float)((i - start + 1) * (i - start + 1));
            fillings[i * stride].sum += weight * (is_zero ? lowest : rim);
            fillings[i * stride].weight += weight;
        }
    }
}

/* Calls `lk_clarity_extend_rims` in both directions along a line. */
LK_INLINE void lk_clarity_fill_line(const float *line, lk_clarity_filling *fillings, int stride,
                                    int side, float zero)
{
    const int last = (side - 1) * stride;
    lk_clarity_extend_rims(line, fillings, stride, side, zero);
    lk_clarity_extend_rims(line + last, fillings + last, -stride, side, zero);
}

/*
 * Returns a pixel's final contrast, after `lk_clarity_fill_line` has run on every row and column. A
 * missing pixel with no rim gets the tile's mean.
 */
LK_INLINE float lk_clarity_filled(float contrast, lk_clarity_filling filling)
{
    const float unfilled = contrast == contrast ? contrast : 0;
    return filling.weight > 0 ? filling.sum / filling.weight : unfilled;
}

/* The two highest of some values, or the two lowest. */
typedef struct lk_clarity_top_two {
    float first, second;
} lk_clarity_top_two;

LK_INLINE lk_clarity_top_two lk_clarity_highest_two(lk_clarity_top_two a, lk_clarity_top_two b)
{
    const float runner_up = LK_MIN(a.first, b.first), next = LK_MAX(a.second, b.second);
    return (lk_clarity_top_two){LK_MAX(a.first, b.first), LK_MAX(runner_up, next)};
}

LK_INLINE lk_clarity_top_two lk_clarity_lowest_two(lk_clarity_top_two a, lk_clarity_top_two b)
{
    const float runner_up = LK_MAX(a.first, b.first), next = LK_MIN(a.second, b.second);
    return (lk_clarity_top_two){LK_MIN(a.first, b.first), LK_MIN(runner_up, next)};
}

/* The offsets in floats to a pixel's neighbours. At a tile's edge, the opposite one is used. */
typedef struct lk_clarity_around {
    int up, down, left, right;
} lk_clarity_around;

LK_INLINE lk_clarity_around lk_clarity_around_of(int y, int x, int side)
{
    return (lk_clarity_around){y > 0 ? -side : side, y < side - 1 ? side : -side, x > 0 ? -1 : 1,
                               x < side - 1 ? 1 : -1};
}

/*
 * Returns the contrast at `at`, repaired if it is a hot or dead pixel.
 *
 * A telescope's image never lies far outside the range of a pixel's neighbours, so a pixel that
 * does is brought back into that range. This happens gradually, or rounding could decide a score.
 * The range leaves out the highest and the lowest neighbour, in case two bad pixels touch.
 *
 * An undersampled star may lie further out. It is recognised by its nearest neighbours being
 * brighter than its diagonal ones (`star`), or than the tile (`halo`). A range that is clipped at
 * `zero` is not used, since that would reduce noise to clumps that look like stars.
 */
LK_INLINE float lk_clarity_repair(const float *at, lk_clarity_around to, float zero)
{
    const float pairs[4][2] = {{at[to.left], at[to.right]},
                               {at[to.up], at[to.down]},
                               {at[to.up + to.left], at[to.down + to.right]},
                               {at[to.up + to.right], at[to.down + to.left]}};
    lk_clarity_top_two highs[4], lows[4];
    LK_UNROLL
    for (int i = 0; i < 4; i++) {
        highs[i].first = lows[i].second = LK_MAX(pairs[i][0], pairs[i][1]);
        highs[i].second = lows[i].first = LK_MIN(pairs[i][0], pairs[i][1]);
    }
    const lk_clarity_top_two high_diagonals = lk_clarity_highest_two(highs[2], highs[3]);
    const lk_clarity_top_two low_nearest = lk_clarity_lowest_two(lows[0], lows[1]);
    const float high =
        lk_clarity_highest_two(lk_clarity_highest_two(highs[0], highs[1]), high_diagonals).second;
    const float low =
        lk_clarity_lowest_two(low_nearest, lk_clarity_lowest_two(lows[2], lows[3])).second;
    const float star = low_nearest.second - high_diagonals.second;
    const float halo = high - zero - LK_CLARITY_HALO_LEVEL; /* The tile's mean is `zero` + 1. */

    const float value = *at, below = LK_MIN(value, high), inside = LK_MAX(below, low);
    const float excess = fabsf(value - inside);
    const float allowed = LK_CLARITY_REPAIR_RANGES * (high - low) +
                          LK_CLARITY_REPAIR_STAR * LK_MAX(star, 0) +
                          LK_CLARITY_REPAIR_HALO * LK_MAX(halo, 0) - excess;
    const float lowest = LK_MIN(excess, allowed), kept = LK_MAX(lowest, 0);
    const float repaired = inside + copysignf(kept, value - inside);
    return low == zero ? value : repaired;
}

/* Returns how far a pixel stands out from those above and below it. */
LK_INLINE float lk_clarity_spike(float above, float at, float below)
{
    return (at - above) + (at - below);
}

/*
 * Returns the `centring` of `lk_clarity_record`, from the sums of a tile's squares before and after
 * the window.
 */
LK_INLINE float lk_clarity_centring_of(const lk_clarity_layout *layout, float plain, float windowed)
{
    return plain > 0 ? windowed / (plain * layout->window_power) : 1;
}

LK_END_C
