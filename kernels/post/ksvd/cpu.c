/*
 * The CPU back end's K-SVD filter. Each of the pool's threads codes a band of patches and adds
 * their residuals into the output. Neighbouring bands overlap, so the even ones go first and then
 * the odd.
 */
#include <stdlib.h>

#include "kernels/cpu/backend.h"
#include "kernels/post/ksvd/blas.h"
#include "kernels/post/ksvd/cpu_trainer.h"

enum {
    BAND_ROWS = LK_KSVD_SIDE, /* So many rows of patches keep the bands on either side apart. */
    BLEND_ROWS = 32,
};

typedef struct ksvd {
    lk_ksvd_coder coder;
    lk_ksvd_trainer *trainer;
    lk_thread_pool *pool;
    lk_ksvd_grid grid;
    int iterations;
} ksvd;

typedef struct pass {
    const ksvd *filter;
    const float *noisy;
    float *clean;
    int parity; /* It is 0 while the even bands are coded, and then 1. */
} pass;

static void reset_dictionary(ksvd *self)
{
    lk_ksvd_cosine_dictionary(self->coder.count, self->coder.atoms);
    lk_ksvd_coder_update_gram(&self->coder);
}

static void ksvd_close(void *state)
{
    ksvd *self = state;
    lk_ksvd_trainer_free(self->trainer);
    lk_blas_release();
    free(self);
}

static void *ksvd_open(lk_backend *backend, const lk_post_params *params, lk_shape shape,
                       lk_error *error)
{
    lk_thread_pool *pool = lk_cpu_thread_pool(backend);
    if (!lk_thread_pool_reserve(pool, lk_ksvd_coder_scratch_bytes(), error) || !lk_blas_load(error))
        return NULL;
    ksvd *self = aligned_alloc(alignof(ksvd), sizeof *self);
    lk_ksvd_trainer *trainer =
        self ? lk_ksvd_trainer_new(&self->coder, &params->ksvd, shape) : NULL;
    if (!trainer) {
        lk_blas_release();
        free(self);
        lk_error_set(error, "out of memory");
        return NULL;
    }
    memset(self, 0, sizeof *self);
    self->coder.stop = lk_ksvd_stop_rule_of(&params->ksvd);
    self->coder.simd = lk_cpu_simd(backend);
    self->coder.count = params->ksvd.atoms;
    self->trainer = trainer;
    self->pool = pool;
    self->grid = lk_ksvd_grid_of(shape, params->ksvd.stride);
    self->iterations = params->ksvd.iterations;
    reset_dictionary(self);
    return self;
}

static bool ksvd_learn(void *state, const float *noisy, lk_error *error)
{
    (void)error;
    ksvd *self = state;
    reset_dictionary(self);
    for (int round = 0; round < self->iterations; round++)
        lk_ksvd_trainer_round(self->trainer, self->pool, noisy);
    return true;
}

LK_INLINE void add_rows(float *restrict sums, int pitch, float share,
                        const float *restrict residual, int rows, int cols)
{
    for (int y = 0; y < rows; y++) {
#pragma omp simd
        for (int x = 0; x < cols; x++)
            sums[y * pitch + x] += share * residual[y * LK_KSVD_SIDE + x];
    }
}

/* An lk_ksvd_sink that adds the noise in a patch to the output plane. */
static void add_residual(void *context, const lk_ksvd_patch *patch, const lk_ksvd_code *code)
{
    (void)code;
    const pass *work = context;
    const int rows = work->filter->grid.down.length, cols = work->filter->grid.across.length;
    const float share = lk_ksvd_noise_share(&work->filter->coder.stop, patch->energy);
    float *sums = work->clean + patch->corner;
    if (cols >= LK_KSVD_SIDE)
        add_rows(sums, cols, share, patch->pixels, LK_MIN(rows, LK_KSVD_SIDE), LK_KSVD_SIDE);
    else
        add_rows(sums, cols, share, patch->pixels, LK_MIN(rows, LK_KSVD_SIDE), cols);
}

static void code_band(void *context, int index, void *scratch)
{
    pass *work = context;
    const lk_ksvd_series band =
        lk_ksvd_band(&work->filter->grid, (2 * index + work->parity) * BAND_ROWS, BAND_ROWS);
    lk_ksvd_coder_run(&work->filter->coder, work->noisy, &band, 0, band.count, scratch,
                      add_residual, work);
}

static void blend_rows(void *context, int index, void *scratch)
{
    (void)scratch;
    const pass *work = context;
    const lk_ksvd_axis *down = &work->filter->grid.down, *across = &work->filter->grid.across;
    for (int y = index * BLEND_ROWS; y < LK_MIN((index + 1) * BLEND_ROWS, down->length); y++) {
        const float *noisy = work->noisy + y * across->length;
        float *clean = work->clean + y * across->length;
        const int cover = lk_ksvd_cover_count(down, y);
        for (int x = 0; x < across->length; x++)
            clean[x] = lk_ksvd_blend(noisy[x], clean[x], cover * lk_ksvd_cover_count(across, x));
    }
}

static bool ksvd_run(void *state, const float *noisy, float *clean, lk_error *error)
{
    (void)error;
    const ksvd *self = state;
    const int rows = self->grid.down.length,
              bands = LK_CEIL_DIV(self->grid.down.patches, BAND_ROWS);
    memset(clean, 0, sizeof *clean * rows * self->grid.across.length);
    pass work = {self, noisy, clean, 0};
    for (; work.parity < 2; work.parity++)
        lk_thread_pool_parallel_for(self->pool, code_band, &work, (bands + 1 - work.parity) / 2);
    lk_thread_pool_parallel_for(self->pool, blend_rows, &work, LK_CEIL_DIV(rows, BLEND_ROWS));
    return true;
}

const lk_filter_ops lk_cpu_ksvd = {ksvd_open, ksvd_close, ksvd_learn, ksvd_run};
