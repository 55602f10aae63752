/*
 * The transform as both back ends run it. Along an axis, either direction turns a sequence of pairs
 * into another: even and odd pixels into low and high coefficients, or back. So there is one kind
 * of filter, and only its taps differ. docs/wavelet.md has the method.
 */
#pragma once

#include "kernels/base/image.h"
#include "kernels/post/wavelet/bases.h"

LK_BEGIN_C

/* A level's bands, by what passed vertically and then horizontally. All but LL are details. */
enum { LK_LL, LK_LH, LK_HL, LK_HH, LK_BANDS, LK_DETAILS = LK_BANDS - 1 };

enum { LK_BANK_MOST_PAIRS = LK_WAVELET_MOST_TAPS / 2 + 1 };

/* Member q of output pair m is the sum of taps[k][q] * input[2 m + k], for k below 2 * pairs. */
typedef struct lk_bank {
    float taps[2 * LK_BANK_MOST_PAIRS][2];
    int pairs;
} lk_bank;

typedef struct lk_wavelet_plan {
    lk_bank analysis;     /* its input starts 2 * (pairs - 1) pixels before the first */
    lk_bank synthesis[2]; /* their output starts at pixel 0, and at pixel 1 */
    lk_shape shape;
    int levels, shifts;
    lk_threshold_rule rule;
    lk_shrinkage function;
    float mu, k;
    float variance[LK_WAVELET_MOST_LEVELS][LK_BANDS]; /* of the noise in each band */
} lk_wavelet_plan;

lk_wavelet_plan lk_wavelet_plan_of(const lk_wavelet_params *params, lk_shape shape);

/* One halving, of one shifted copy of the frame. */
typedef struct lk_wavelet_level {
    float *image; /* the LL band of the level before; NULL at level 0, where it is the frame */
    lk_shape shape;
    int shift;    /* mirrored rows and columns that count as lying before the image */
    float *bands; /* one after another, without gaps */
    lk_shape band;
} lk_wavelet_level;

/* A pyramid holds the bands of every level of any one shift. */
size_t lk_wavelet_pyramid_floats(const lk_wavelet_plan *plan);
lk_wavelet_level lk_wavelet_level_of(const lk_wavelet_plan *plan, float *pyramid, int shift,
                                     int level);

/* No band of any level or shift has more rows or more columns. */
lk_shape lk_wavelet_largest_band(const lk_wavelet_plan *plan);

LK_INLINE int lk_wavelet_band_count(const lk_wavelet_level *level)
{
    return level->band.rows * level->band.cols;
}

LK_INLINE float *lk_wavelet_band(const lk_wavelet_level *level, int band)
{
    return level->bands + (size_t)band * lk_wavelet_band_count(level);
}

/* Which of an image's `count` rows or columns is input number `index` of the analysis. */
LK_INLINE int lk_wavelet_source(const lk_bank *analysis, int index, int count, int shift)
{
    const int shifted = lk_mirrored(index - 2 * (analysis->pairs - 1), count + shift);
    return lk_mirrored(shifted - shift, count);
}

LK_END_C
