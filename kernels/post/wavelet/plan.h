/*
 * The filters and memory layout of the wavelet transform, which both back ends share.
 * docs/methods/denoisers.md gives the method. A plan is a plain value, which any thread may read.
 *
 * Along an axis, the transform turns one sequence of pairs into another. Analysis turns even and
 * odd pixels into low and high coefficients, and synthesis turns them back. So both use one kind of
 * filter bank, with different taps. The frame is transformed at several shifts, whose results are
 * averaged.
 */
#pragma once

#include "kernels/base/image.h"
#include "kernels/post/wavelet/bases.h"

LK_BEGIN_C

/*
 * A level's bands, by whether the low or the high pass was taken vertically, and then horizontally.
 * All but LK_LL are details.
 */
enum { LK_LL, LK_LH, LK_HL, LK_HH, LK_BANDS, LK_DETAILS = LK_BANDS - 1 };

enum { LK_BANK_MAX_PAIRS = LK_WAVELET_MAX_TAPS / 2 + 1 };

/*
 * A filter bank. Member q of output pair m is the sum of taps[k][q] * input[2 m + k] over the first
 * 2 * `pairs` values of k.
 */
typedef struct lk_bank {
    float taps[2 * LK_BANK_MAX_PAIRS][2];
    int pairs;
} lk_bank;

typedef struct lk_wavelet_plan {
    lk_bank analysis;     /* Its input starts 2 * (pairs - 1) pixels before the first. */
    lk_bank synthesis[2]; /* Their outputs start at pixel 0 and at pixel 1. */
    lk_shape shape;
    int levels, shifts;
    lk_threshold_rule rule;
    lk_shrinkage function;
    float mu, k; /* These are the settings of those names, with the default of `k` filled in. */
    /* This is the noise's variance in each band. */
    float variance[LK_WAVELET_MAX_LEVELS][LK_BANDS];
} lk_wavelet_plan;

lk_wavelet_plan lk_wavelet_plan_of(const lk_wavelet_params *params, lk_shape shape);

/* One level of the transform of one shifted copy of the frame. */
typedef struct lk_wavelet_level {
    /* The input is the previous level's LL band. At level 0 it is the frame, and this is NULL. */
    float *image;
    lk_shape shape;
    int shift;     /* This many mirrored rows and columns are put before the image. */
    float *bands;  /* The four bands follow each other without gaps. */
    lk_shape band; /* This is the shape of each band. */
} lk_wavelet_level;

/* Returns the size of a pyramid, the buffer for the bands of every level of any one shift. */
size_t lk_wavelet_pyramid_floats(const lk_wavelet_plan *plan);
lk_wavelet_level lk_wavelet_level_of(const lk_wavelet_plan *plan, float *pyramid, int shift,
                                     int level);

/* Returns a shape that no band of any level or shift exceeds along either axis. */
lk_shape lk_wavelet_largest_band(const lk_wavelet_plan *plan);

LK_INLINE int lk_wavelet_band_size(const lk_wavelet_level *level)
{
    return level->band.rows * level->band.cols;
}

LK_INLINE float *lk_wavelet_band(const lk_wavelet_level *level, int band)
{
    return level->bands + (size_t)band * lk_wavelet_band_size(level);
}

/* Returns which of an image's `count` rows or columns is input number `index` of the analysis. */
LK_INLINE int lk_wavelet_source(const lk_bank *analysis, int index, int count, int shift)
{
    const int shifted = lk_mirrored(index - 2 * (analysis->pairs - 1), count + shift);
    return lk_mirrored(shifted - shift, count);
}

LK_END_C
