/*
 * Batch-OMP. One matrix product correlates a batch of patches with every atom, and from there on
 * the pursuit needs only the atoms' products with each other.
 *
 * Each chosen atom adds a direction, orthogonal to those before. Every atom's component along it
 * is kept, and these hold the next row of the Cholesky factor whichever atom comes next. So a step
 * solves no system, and reads one row of the Gram matrix.
 */
#include "kernels/post/ksvd/blas.h"
#include "kernels/post/ksvd/cpu.h"

enum {
    BATCH = 128, /* its correlations and the Gram matrix fit in a core's second cache */
    RUN = 32,    /* atoms whose sums stay in registers together */
};

typedef struct pursuit {
    alignas(64) float components[LK_KSVD_MOST_SPARSITY][LK_KSVD_MOST_ATOMS];
    float factor[LK_KSVD_MOST_SPARSITY][LK_KSVD_MOST_SPARSITY]; /* with its diagonal inverted */
    float along[LK_KSVD_MOST_SPARSITY];                         /* the patch's own components */
    lk_ksvd_code code;
} pursuit;

typedef struct batch {
    alignas(64) float pixels[BATCH][LK_KSVD_PIXELS];
    float correlations[BATCH * LK_KSVD_MOST_ATOMS];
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

/* Of a row of the Gram matrix or of correlations. */
LK_INLINE int width_of(const lk_ksvd_coder *coder)
{
    return LK_ROUND_UP(coder->count, RUN);
}

LK_INLINE float cut(const lk_ksvd_grid *grid, const float *corner, float *restrict pixels)
{
    for (int y = 0; y < LK_KSVD_SIDE; y++) {
        const float *row = corner + grid->down.reach[y];
        if (grid->across.length >= LK_KSVD_SIDE)
            memcpy(pixels + y * LK_KSVD_SIDE, row, LK_KSVD_SIDE * sizeof *row);
        else
            for (int x = 0; x < LK_KSVD_SIDE; x++)
                pixels[y * LK_KSVD_SIDE + x] = row[grid->across.reach[x]];
    }
    float rise = 0; /* over the first pixel, so that brightness costs no digits */
#pragma omp simd reduction(+ : rise)
    for (int i = 0; i < LK_KSVD_PIXELS; i++)
        rise += pixels[i] - *corner;
    const float mean = *corner + rise / LK_KSVD_PIXELS;
    for (int i = 0; i < LK_KSVD_PIXELS; i++)
        pixels[i] -= mean;

    const float energy = lk_ksvd_dot(pixels, pixels);
    if (!lk_ksvd_is_wild(energy))
        return energy;
    memset(pixels, 0, LK_KSVD_PIXELS * sizeof *pixels);
    return 0;
}

LK_INLINE int strongest(const float *correlations, int width)
{
    int32_t largest = 0, lead = 0;
    LK_UNROLL
    for (int k = 0; k < width; k++)
        largest = LK_MAX(largest, lk_ksvd_magnitude(correlations[k]));
    LK_UNROLL
    for (int k = 0; k < width; k++) {
        const int32_t to_end = lk_ksvd_magnitude(correlations[k]) == largest ? width - k : 0;
        lead = LK_MAX(lead, to_end);
    }
    return width - lead;
}

/* Fails if the atom adds nothing to those held, as one of them does not. */
LK_INLINE bool take(pursuit *self, int atom, float correlation)
{
    const int held = self->code.held;
    float *row = self->factor[held], pivot = 1;
    for (int j = 0; j < held; j++) {
        row[j] = self->components[j][atom];
        pivot -= row[j] * row[j];
    }
    if (!lk_ksvd_is_new(pivot))
        return false;
    row[held] = 1 / sqrtf(pivot);
    self->along[held] = correlation * row[held];
    self->code.atoms[self->code.held++] = (uint8_t)atom;
    return true;
}

/* Takes the latest direction out of the correlations. */
LK_INLINE void deflate(pursuit *self, const lk_ksvd_coder *coder, float *restrict correlations)
{
    const int last = self->code.held - 1, width = width_of(coder);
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

/* Finds the weights of at least one atom, and gives the energy of the residual. */
LK_INLINE float solve(pursuit *self, const lk_ksvd_coder *coder, const float *pixels,
                      float *restrict residual)
{
    lk_ksvd_code *code = &self->code;
    for (int j = code->held - 1; j >= 0; j--) {
        float rest = self->along[j];
        for (int i = code->held - 1; i > j; i--)
            rest -= self->factor[i][j] * code->weights[i];
        code->weights[j] = rest * self->factor[j][j];
    }
    for (int i = 0; i < LK_KSVD_PIXELS; i++)
        residual[i] = pixels[i] - code->weights[0] * coder->atoms[code->atoms[0]][i];
    for (int j = 1; j < code->held; j++)
        lk_ksvd_add(residual, -code->weights[j], coder->atoms[code->atoms[j]]);
    return lk_ksvd_dot(residual, residual);
}

LK_INLINE void pursue(pursuit *self, const lk_ksvd_coder *coder, lk_ksvd_patch *patch,
                      float *correlations)
{
    alignas(64) float residual[LK_KSVD_PIXELS];
    float energy = patch->energy, measured = energy;
    self->code.held = 0;
    do {
        const int held = self->code.held;
        if (held)
            deflate(self, coder, correlations);
        const int atom = strongest(correlations, width_of(coder));
        if (!take(self, atom, correlations[atom]))
            break;
        energy -= self->along[held] * self->along[held];
        if (lk_ksvd_is_worn(energy, measured))
            energy = measured = solve(self, coder, patch->pixels, residual);
    } while (energy > coder->goal.bound && self->code.held < coder->goal.most);
    patch->energy = solve(self, coder, patch->pixels, residual);
    memcpy(patch->pixels, residual, sizeof residual);
}

LK_INLINE void code_batch(const job *work, batch *room, int count)
{
    const lk_ksvd_coder *coder = work->coder;
    const int width = width_of(coder);
    lk_blas_dot_rows(room->pixels[0], count, coder->atoms[0], width, LK_KSVD_PIXELS,
                     room->correlations);
    for (int i = 0; i < count; i++) {
        pursue(&room->pursuit, coder, &room->patches[i], room->correlations + i * width);
        work->sink(work->context, &room->patches[i], &room->pursuit.code);
    }
}

/* A patch that needs no atom goes straight to the sink, and takes no place in a batch. */
LK_INLINE void code_all(const job *work, batch *room)
{
    static const lk_ksvd_code no_atoms;
    for (int next = work->from; next < work->to;) {
        int count = 0;
        for (; next < work->to && count < BATCH; next++) {
            lk_ksvd_patch *patch = &room->patches[count];
            *patch =
                (lk_ksvd_patch){next, lk_ksvd_corner(work->series, next), room->pixels[count], 0};
            patch->energy = cut(&work->series->grid, work->plane + patch->corner, patch->pixels);
            if (patch->energy > work->coder->goal.bound)
                count++;
            else
                work->sink(work->context, patch, &no_atoms);
        }
        if (count)
            code_batch(work, room, count);
    }
}

static void code_baseline(const job *work, batch *room)
{
    code_all(work, room);
}

LK_TARGET_AVX2
static void code_avx2(const job *work, batch *room)
{
    code_all(work, room);
}

void lk_ksvd_coder_run(const lk_ksvd_coder *self, const float *plane, const lk_ksvd_series *series,
                       int from, int to, void *scratch, lk_ksvd_sink *sink, void *context)
{
    static void (*const code[LK_SIMD_LEVELS])(const job *, batch *) = {code_baseline, code_avx2};
    code[self->simd](&(job){self, plane, series, from, to, sink, context}, scratch);
}

void lk_ksvd_coder_refresh(lk_ksvd_coder *self)
{
    const int width = width_of(self);
    lk_blas_dot_rows(self->atoms[0], width, self->atoms[0], width, LK_KSVD_PIXELS, self->gram);
}

size_t lk_ksvd_coder_scratch_bytes(void)
{
    return sizeof(batch);
}

float lk_ksvd_cut(const lk_ksvd_grid *grid, const float *corner, float *pixels)
{
    return cut(grid, corner, pixels);
}
