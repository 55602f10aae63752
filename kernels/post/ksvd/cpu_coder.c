/*
 * Orthogonal matching pursuit in its batch form (Batch-OMP). One matrix product correlates a batch
 * of patches with every atom. After that, the pursuit needs only the Gram matrix.
 *
 * Each chosen atom adds a direction that is orthogonal to the earlier ones. Every atom's component
 * along that direction is stored, which gives the next row of the Cholesky factor whichever atom
 * comes next. So a step solves no system, and reads one row of the Gram matrix.
 */
#include "kernels/post/ksvd/cpu_coder.h"

#include "kernels/post/ksvd/blas.h"

enum {
    /* So many patches' correlations fit in a core's L2 cache with the Gram matrix. */
    BATCH = 128,
    RUN = 32, /* The sums for so many atoms stay in registers together. */
};

typedef struct pursuit {
    alignas(64) float components[LK_KSVD_MAX_SPARSITY][LK_KSVD_MAX_ATOMS];
    float factor[LK_KSVD_MAX_SPARSITY][LK_KSVD_MAX_SPARSITY]; /* Its diagonal is inverted. */
    float along[LK_KSVD_MAX_SPARSITY]; /* These are the patch's own components. */
    lk_ksvd_code code;
} pursuit;

typedef struct batch {
    alignas(64) float pixels[BATCH][LK_KSVD_PIXELS];
    float correlations[BATCH * LK_KSVD_MAX_ATOMS];
    lk_ksvd_patch patches[BATCH];
    pursuit pursuit;
} batch;

typedef struct job {
    const lk_ksvd_coder *coder;
    const float *plane;
    const lk_ksvd_series *series;
    int from, to;
    lk_ksvd_sink *sink;
    void *context;
} job;

/* Returns the padded length of a row of the Gram matrix, or of a patch's correlations. */
LK_INLINE int width_of(const lk_ksvd_coder *coder)
{
    return LK_ROUND_UP(coder->count, RUN);
}

LK_INLINE float extract_patch(const lk_ksvd_grid *grid, const float *corner, float *restrict pixels)
{
    for (int y = 0; y < LK_KSVD_SIDE; y++) {
        const float *row = corner + grid->down.offsets[y];
        if (grid->across.length >= LK_KSVD_SIDE)
            memcpy(pixels + y * LK_KSVD_SIDE, row, LK_KSVD_SIDE * sizeof *row);
        else
            for (int x = 0; x < LK_KSVD_SIDE; x++)
                pixels[y * LK_KSVD_SIDE + x] = row[grid->across.offsets[x]];
    }
    /* The sum is relative to the first pixel, so brightness costs no precision. */
    float rise = 0;
#pragma omp simd reduction(+ : rise)
    for (int i = 0; i < LK_KSVD_PIXELS; i++)
        rise += pixels[i] - *corner;
    const float mean = *corner + rise / LK_KSVD_PIXELS;
    for (int i = 0; i < LK_KSVD_PIXELS; i++)
        pixels[i] -= mean;

    const float energy = lk_ksvd_dot(pixels, pixels);
    if (!lk_ksvd_energy_is_too_large(energy))
        return energy;
    memset(pixels, 0, LK_KSVD_PIXELS * sizeof *pixels);
    return 0;
}

/* Returns the first atom whose correlation has the largest magnitude. Both loops vectorise. */
LK_INLINE int best_atom(const float *correlations, int width)
{
    int32_t largest = 0, from_end = 0;
    LK_UNROLL
    for (int k = 0; k < width; k++)
        largest = LK_MAX(largest, lk_ksvd_magnitude(correlations[k]));
    LK_UNROLL
    for (int k = 0; k < width; k++) {
        const int32_t to_end = lk_ksvd_magnitude(correlations[k]) == largest ? width - k : 0;
        from_end = LK_MAX(from_end, to_end);
    }
    return width - from_end;
}

/* Returns false if the atom is not independent of those that the patch already has. */
LK_INLINE bool add_atom(pursuit *self, int atom, float correlation)
{
    const int count = self->code.count;
    float *row = self->factor[count], pivot = 1;
    for (int j = 0; j < count; j++) {
        row[j] = self->components[j][atom];
        pivot -= row[j] * row[j];
    }
    if (!lk_ksvd_is_independent(pivot))
        return false;
    row[count] = 1 / sqrtf(pivot);
    self->along[count] = correlation * row[count];
    self->code.atoms[self->code.count++] = (uint8_t)atom;
    return true;
}

/* Removes the latest direction from the correlations. */
LK_INLINE void deflate(pursuit *self, const lk_ksvd_coder *coder, float *restrict correlations)
{
    const int last = self->code.count - 1, width = width_of(coder);
    const float *row = self->factor[last], *gram = coder->gram + self->code.atoms[last] * width;
    const float scale = row[last], along = self->along[last];
    for (int start = 0; start < width; start += RUN) {
        float run[RUN];
#pragma omp simd
        for (int k = 0; k < RUN; k++)
            run[k] = scale * gram[start + k];
        for (int j = 0; j < last; j++) {
#pragma omp simd
            for (int k = 0; k < RUN; k++)
                run[k] -= scale * row[j] * self->components[j][start + k];
        }
#pragma omp simd
        for (int k = 0; k < RUN; k++) {
            self->components[last][start + k] = run[k];
            correlations[start + k] -= along * run[k];
        }
    }
}

/* Solves for the weights, of which there is at least one, and returns the residual's energy. */
LK_INLINE float solve(pursuit *self, const lk_ksvd_coder *coder, const float *pixels,
                      float *restrict residual)
{
    lk_ksvd_code *code = &self->code;
    for (int j = code->count - 1; j >= 0; j--) {
        float rest = self->along[j];
        for (int i = code->count - 1; i > j; i--)
            rest -= self->factor[i][j] * code->weights[i];
        code->weights[j] = rest * self->factor[j][j];
    }
    for (int i = 0; i < LK_KSVD_PIXELS; i++)
        residual[i] = pixels[i] - code->weights[0] * coder->atoms[code->atoms[0]][i];
    for (int j = 1; j < code->count; j++)
        lk_ksvd_add(residual, -code->weights[j], coder->atoms[code->atoms[j]]);
    return lk_ksvd_dot(residual, residual);
}

LK_INLINE void pursue(pursuit *self, const lk_ksvd_coder *coder, lk_ksvd_patch *patch,
                      float *correlations)
{
    alignas(64) float residual[LK_KSVD_PIXELS];
    float energy = patch->energy, measured = energy;
    self->code.count = 0;
    do {
        const int count = self->code.count;
        if (count)
            deflate(self, coder, correlations);
        const int atom = best_atom(correlations, width_of(coder));
        if (!add_atom(self, atom, correlations[atom]))
            break;
        energy -= self->along[count] * self->along[count];
        if (lk_ksvd_energy_is_imprecise(energy, measured))
            energy = measured = solve(self, coder, patch->pixels, residual);
    } while (energy > coder->stop.bound && self->code.count < coder->stop.max_atoms);
    patch->energy = solve(self, coder, patch->pixels, residual);
    memcpy(patch->pixels, residual, sizeof residual);
}

LK_INLINE void code_batch(const job *work, batch *scratch, int count)
{
    const lk_ksvd_coder *coder = work->coder;
    const int width = width_of(coder);
    lk_blas_dot_rows(scratch->pixels[0], count, coder->atoms[0], width, LK_KSVD_PIXELS,
                     scratch->correlations);
    for (int i = 0; i < count; i++) {
        pursue(&scratch->pursuit, coder, &scratch->patches[i], scratch->correlations + i * width);
        work->sink(work->context, &scratch->patches[i], &scratch->pursuit.code);
    }
}

/* A patch that needs no atom goes straight to the sink, and takes no slot in a batch. */
LK_INLINE void code_all(const job *work, batch *scratch)
{
    static const lk_ksvd_code no_atoms;
    for (int next = work->from; next < work->to;) {
        int count = 0;
        for (; next < work->to && count < BATCH; next++) {
            lk_ksvd_patch *patch = &scratch->patches[count];
            *patch = (lk_ksvd_patch){next, lk_ksvd_corner(work->series, next),
                                     scratch->pixels[count], 0};
            patch->energy =
                extract_patch(&work->series->grid, work->plane + patch->corner, patch->pixels);
            if (patch->energy > work->coder->stop.bound)
                count++;
            else
                work->sink(work->context, patch, &no_atoms);
        }
        if (count)
            code_batch(work, scratch, count);
    }
}

LK_TARGET_AVX2
static void code_avx2(const job *work, batch *scratch)
{
    code_all(work, scratch);
}

void lk_ksvd_coder_run(const lk_ksvd_coder *self, const float *plane, const lk_ksvd_series *series,
                       int from, int to, void *scratch, lk_ksvd_sink *sink, void *context)
{
    const job work = {self, plane, series, from, to, sink, context};
    if (self->simd == LK_SIMD_AVX2)
        code_avx2(&work, scratch);
    else
        code_all(&work, scratch);
}

void lk_ksvd_coder_update_gram(lk_ksvd_coder *self)
{
    const int width = width_of(self);
    lk_blas_dot_rows(self->atoms[0], width, self->atoms[0], width, LK_KSVD_PIXELS, self->gram);
}

size_t lk_ksvd_coder_scratch_bytes(void)
{
    return sizeof(batch);
}

float lk_ksvd_extract_patch(const lk_ksvd_grid *grid, const float *corner, float *pixels)
{
    return extract_patch(grid, corner, pixels);
}
