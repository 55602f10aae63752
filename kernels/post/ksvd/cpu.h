/* The parts of K-SVD on the CPU: the coder, and the trainer of its dictionary. */
#pragma once

#include <stdalign.h>

#include "kernels/cpu/thread_pool.h"
#include "kernels/post/ksvd/ksvd.h"

typedef struct lk_ksvd_coder {
    lk_ksvd_goal goal;
    lk_simd simd;
    int count; /* of atoms; zeros follow them */
    alignas(64) float atoms[LK_KSVD_MOST_ATOMS][LK_KSVD_PIXELS];
    float gram[LK_KSVD_MOST_ATOMS * LK_KSVD_MOST_ATOMS]; /* each atom's product with each */
} lk_ksvd_coder;

typedef struct lk_ksvd_code {
    int held;
    uint8_t atoms[LK_KSVD_MOST_SPARSITY];
    float weights[LK_KSVD_MOST_SPARSITY];
} lk_ksvd_code;

/* A patch. Coding leaves its residual in `pixels`, and that residual's `energy`. */
typedef struct lk_ksvd_patch {
    int index, corner; /* in its series, and in the plane */
    float *pixels;
    float energy;
} lk_ksvd_patch;

typedef void lk_ksvd_sink(void *context, const lk_ksvd_patch *patch, const lk_ksvd_code *code);

/* Call it whenever the atoms have changed. */
void lk_ksvd_coder_refresh(lk_ksvd_coder *self);
size_t lk_ksvd_coder_scratch_bytes(void);

/* Codes patches `from` up to `to` of a series. Their order at the sink depends on nothing else. */
void lk_ksvd_coder_run(const lk_ksvd_coder *self, const float *plane, const lk_ksvd_series *series,
                       int from, int to, void *scratch, lk_ksvd_sink *sink, void *context);

/* Copies out a patch, less its mean, and gives its energy. */
float lk_ksvd_cut(const lk_ksvd_grid *grid, const float *corner, float *pixels);

typedef struct lk_ksvd_trainer lk_ksvd_trainer;

/* Borrows the coder. NULL if memory is short. */
lk_ksvd_trainer *lk_ksvd_trainer_new(lk_ksvd_coder *coder, const lk_ksvd_params *params,
                                     lk_shape shape);
/* Accepts NULL. */
void lk_ksvd_trainer_free(lk_ksvd_trainer *self);
/* Codes the plane's examples, and fits the coder's atoms to them. */
void lk_ksvd_trainer_round(lk_ksvd_trainer *self, lk_thread_pool *workers, const float *plane);

LK_INLINE float lk_ksvd_dot(const float *a, const float *b)
{
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int i = 0; i < LK_KSVD_PIXELS; i++)
        sum += a[i] * b[i];
    return sum;
}

LK_INLINE void lk_ksvd_add(float *restrict sum, float weight, const float *restrict pixels)
{
    for (int i = 0; i < LK_KSVD_PIXELS; i++)
        sum[i] += weight * pixels[i];
}
