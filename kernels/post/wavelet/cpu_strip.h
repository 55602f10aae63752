/*
 * One level of the wavelet transform on the CPU, cut into strips of rows. The pool's threads may
 * take the strips of one level in any order.
 */
#pragma once

#include "kernels/cpu/simd.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/post/wavelet/plan.h"

/* A strip has this many rows of a band. It is fixed, so no sum depends on the number of threads. */
enum { LK_WAVELET_STRIP_ROWS = 16 };

/* The context of lk_wavelet_analyse, which fills the level's bands. */
typedef struct lk_wavelet_analysis {
    const lk_wavelet_plan *plan;
    lk_wavelet_level level;
    const float *image;
    /* It receives each strip's sums of squares, for the `bayes` rule. */
    double (*energies)[LK_BANDS];
} lk_wavelet_analysis;

/* The context of lk_wavelet_synthesise, which shrinks the details as it reads them. */
typedef struct lk_wavelet_synthesis {
    const lk_wavelet_plan *plan;
    lk_wavelet_level level;
    const float *thresholds, *variances; /* Each is indexed by band. */
    float *image;
    float weight; /* The result is multiplied by this. */
    bool adds;    /* If set, the result is added to `image` instead of replacing it. */
} lk_wavelet_synthesis;

/* Each processes the strip of the given index, and is compiled for every lk_simd level. */
extern lk_loop_body *const lk_wavelet_analyse[LK_SIMD_LEVELS];
extern lk_loop_body *const lk_wavelet_synthesise[LK_SIMD_LEVELS];

/* Returns the scratch memory that each of the pool's threads needs for either direction. */
size_t lk_wavelet_scratch_bytes(const lk_wavelet_plan *plan);

static inline int lk_wavelet_strips(lk_shape band)
{
    return LK_CEIL_DIV(band.rows, LK_WAVELET_STRIP_ROWS);
}
