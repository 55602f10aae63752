/*
 * Sparse coding for K-SVD on the CPU: expresses patches as a few atoms of a dictionary. Several
 * threads may run one coder at once, provided that none changes its atoms meanwhile.
 */
#pragma once

#include <stdalign.h>

#include "kernels/cpu/simd.h"
#include "kernels/post/ksvd/ksvd.h"

typedef struct lk_ksvd_coder {
    lk_ksvd_stop_rule stop;
    lk_simd simd;
    int count; /* This is the number of atoms. The rest of `atoms` is zeros. */
    alignas(64) float atoms[LK_KSVD_MAX_ATOMS][LK_KSVD_PIXELS];
    /* It holds the dot product of each pair of atoms. */
    float gram[LK_KSVD_MAX_ATOMS * LK_KSVD_MAX_ATOMS];
} lk_ksvd_coder;

/* The `count` atoms that one patch took, and their weights. */
typedef struct lk_ksvd_code {
    int count;
    uint8_t atoms[LK_KSVD_MAX_SPARSITY];
    float weights[LK_KSVD_MAX_SPARSITY];
} lk_ksvd_code;

/* A patch. After coding, `pixels` holds its residual, and `energy` is that residual's. */
typedef struct lk_ksvd_patch {
    int index, corner; /* These are its indices in the series and in the plane. */
    float *pixels;
    float energy;
} lk_ksvd_patch;

/* Receives each coded patch. The pointers are valid only during the call. */
typedef void lk_ksvd_sink(void *context, const lk_ksvd_patch *patch, const lk_ksvd_code *code);

/* Recomputes `gram`. Call it whenever the atoms have changed. */
void lk_ksvd_coder_update_gram(lk_ksvd_coder *self);
size_t lk_ksvd_coder_scratch_bytes(void);

/*
 * Codes the patches of `series` from `from` up to, but not including, `to`. They reach `sink` in a
 * reproducible order. `scratch` has lk_ksvd_coder_scratch_bytes, aligned to 64 bytes.
 */
void lk_ksvd_coder_run(const lk_ksvd_coder *self, const float *plane, const lk_ksvd_series *series,
                       int from, int to, void *scratch, lk_ksvd_sink *sink, void *context);

/* Copies the patch at `corner`, less its mean, to `pixels`, and returns its energy. */
float lk_ksvd_extract_patch(const lk_ksvd_grid *grid, const float *corner, float *pixels);

/* Returns the dot product of two patches or atoms. */
LK_INLINE float lk_ksvd_dot(const float *a, const float *b)
{
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int i = 0; i < LK_KSVD_PIXELS; i++)
        sum += a[i] * b[i];
    return sum;
}

/* Adds `weight` times the patch or atom `pixels` to `sum`. */
LK_INLINE void lk_ksvd_add(float *restrict sum, float weight, const float *restrict pixels)
{
    for (int i = 0; i < LK_KSVD_PIXELS; i++)
        sum[i] += weight * pixels[i];
}
