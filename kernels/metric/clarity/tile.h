/*
 * Clarity's first step, for each tile of a frame as it arrives:
 *
 * 1. Subtract the mean and divide by the mean magnitude, so that brightness drops out.
 * 2. Mend hot, dead and missing pixels from their neighbours.
 * 3. Subtract the means of rows and of columns, where a sensor's stripes and the fall of light
 *    toward the limb lie. That empties the axes of the frequency plane.
 * 4. Apply the window, transform, and keep the layout's bins.
 */
#pragma once

#include "kernels/metric/clarity/layout.h"

LK_BEGIN_C

/* Over the pixels that are present. */
typedef struct lk_clarity_sums {
    double values, magnitudes, pixels;
} lk_clarity_sums;

/* The pixel at that place in the area; not finite if it is missing. */
LK_INLINE double lk_clarity_pixel(const lk_correction *correction, bool corrected, double raw,
                                  int row, int col)
{
    return corrected ? lk_correct(correction, raw, row, col) : raw;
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

/* Of a pixel's neighbours. A comparison with NaN is false, so missing ones count for nothing. */
typedef struct lk_clarity_around {
    float highest, high, low, lowest; /* the two at each end */
    float sum, count;
} lk_clarity_around;

LK_INLINE lk_clarity_around lk_clarity_include(lk_clarity_around self, float value)
{
    const float lesser = value >= self.highest ? self.highest : value;
    const float greater = value <= self.lowest ? self.lowest : value;
    self.high = lesser > self.high ? lesser : self.high;
    self.low = greater < self.low ? greater : self.low;
    self.highest = value > self.highest ? value : self.highest;
    self.lowest = value < self.lowest ? value : self.lowest;
    self.sum += value == value ? value : 0;
    self.count += value == value ? 1.0F : 0;
    return self;
}

/*
 * What a telescope forms never stands far outside the range of its neighbours, so a pixel that does
 * is brought back to it: gradually, or rounding could decide a score.
 */
LK_INLINE float lk_clarity_restrain(float value, float low, float high)
{
    const float below = LK_MIN(value, high), inside = LK_MAX(below, low);
    const float excess = fabsf(value - inside), allowed = 6 * (high - low) - excess;
    const float least = LK_MIN(excess, allowed), kept = LK_MAX(least, 0);
    return inside + copysignf(kept, value - inside);
}

/*
 * `at` points into a tile that has a border of NaN. The neighbours' range leaves out each extreme,
 * in case two bad pixels touch.
 */
LK_INLINE float lk_clarity_mend(const float *at, int pitch)
{
    lk_clarity_around around = {-HUGE_VALF, -HUGE_VALF, HUGE_VALF, HUGE_VALF, 0, 0};
    around = lk_clarity_include(around, at[-pitch - 1]);
    around = lk_clarity_include(around, at[-pitch]);
    around = lk_clarity_include(around, at[-pitch + 1]);
    around = lk_clarity_include(around, at[-1]);
    around = lk_clarity_include(around, at[1]);
    around = lk_clarity_include(around, at[pitch - 1]);
    around = lk_clarity_include(around, at[pitch]);
    around = lk_clarity_include(around, at[pitch + 1]);

    const float value = *at, restrained = lk_clarity_restrain(value, around.low, around.high);
    const float mended = around.count > 2 ? restrained : value;
    return value == value ? mended : around.sum / LK_MAX(around.count, 1);
}

LK_END_C
