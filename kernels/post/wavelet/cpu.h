/* One level of the transform on the CPU, in strips of rows that workers take in any order. */
#pragma once

#include "kernels/cpu/thread_pool.h"
#include "kernels/post/wavelet/plan.h"

/* Rows of a band. It is fixed, so that no sum depends on the number of threads. */
enum { LK_WAVELET_STRIP_ROWS = 16 };

/* The context of lk_wavelet_analyse, which fills the level's bands. */
typedef struct lk_wavelet_analysis {
    const lk_wavelet_plan *plan;
    lk_wavelet_level level;
    const float *image;
    double (*energies)[LK_BANDS]; /* gets each strip's sums of squares, for the `bayes` rule */
} lk_wavelet_analysis;

/* The context of lk_wavelet_synthesise, which shrinks the details as it reads them. */
typedef struct lk_wavelet_synthesis {
    const lk_wavelet_plan *plan;
    lk_wavelet_level level;
    const float *thresholds, *variances; /* by band */
    float *image;
    float weight; /* of the result */
    bool adds;    /* to the image, instead of replacing it */
} lk_wavelet_synthesis;

extern lk_part *const lk_wavelet_analyse[LK_SIMD_LEVELS];
extern lk_part *const lk_wavelet_synthesise[LK_SIMD_LEVELS];

/* What either needs for each worker. */
size_t lk_wavelet_scratch_bytes(const lk_wavelet_plan *plan);

static inline int lk_wavelet_strips(lk_shape band)
{
    return LK_CEIL_DIV(band.rows, LK_WAVELET_STRIP_ROWS);
}
