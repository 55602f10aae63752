/*
 * The CPU back end's Perona-Malik filter. An iteration is two passes over bands of rows: the first
 * computes the divergence and its sums, and the second takes the time step. The residual is stored
 * in the output plane until the last step adds the input to it.
 */
#include <stdlib.h>

#include "kernels/cpu/backend.h"
#include "kernels/post/perona_malik/diffusion.h"

enum {
    BAND_ROWS = 48,
    STRIP_COLS = 1024, /* A band is processed in strips, each of which stays in the cache. */
    MARGIN = LK_BLUR_WIDE + 2,
    PITCH = STRIP_COLS + 2 * MARGIN,
    ORIGIN = MARGIN * PITCH + MARGIN,
};

typedef struct diffuser {
    lk_thread_pool *pool;
    lk_loop_body *find_divergence;
    lk_diffusion diffusion;
    lk_shape shape;
    int iterations;
    lk_fidelity_sums sums[LK_CEIL_DIV(LK_MAX_SIDE, BAND_ROWS)];

    /* The members below describe the current iteration. */
    const float *noisy;
    float *residual;
    float retention;
    bool is_last;
    _Alignas(16) float divergence[];
} diffuser;

/* The planes have a margin all round, and a strip's first pixel at ORIGIN. */
typedef struct strip_buffers {
    float values[(BAND_ROWS + 2 * MARGIN) * PITCH];
    float blurred[(BAND_ROWS + 2 * MARGIN) * PITCH], halves[(BAND_ROWS + 2 * MARGIN) * PITCH];
    float line[PITCH], across[PITCH], down[2][PITCH];
    double products[STRIP_COLS], squares[STRIP_COLS]; /* These sum each column of the strips. */
} strip_buffers;

LK_INLINE void gather(const diffuser *self, lk_rect strip, int margin, float *values)
{
    const int cols = self->shape.cols;
    const int first = LK_MAX(-margin, -strip.col),
              end = LK_MIN(strip.cols + margin, cols - strip.col);
    for (int y = -margin; y < strip.rows + margin; y++) {
        const size_t at = (size_t)lk_mirrored(strip.row + y, self->shape.rows) * cols + strip.col;
        const float *noisy = self->noisy + at, *residual = self->residual + at;
        float *row = values + y * PITCH;
#pragma omp simd
        for (int x = first; x < end; x++)
            row[x] = noisy[x] + residual[x];
        for (int x = -margin; x < first; x++)
            row[x] = row[lk_mirrored(strip.col + x, cols) - strip.col];
        for (int x = end; x < strip.cols + margin; x++)
            row[x] = row[lk_mirrored(strip.col + x, cols) - strip.col];
    }
}

/* Computes the half exponents of the strip and of a border of one pixel. */
LK_INLINE void find_exponents(const lk_diffusion *diffusion, int radius, lk_rect strip,
                              strip_buffers *work)
{
    const float *values = work->values + ORIGIN;
    float *line = work->line + MARGIN, *blurred = work->blurred + ORIGIN;
    for (int y = -2; y < strip.rows + 2; y++) {
#pragma omp simd
        for (int x = -2 - radius; x < strip.cols + 2 + radius; x++)
            line[x] = lk_diffusion_blur(diffusion, radius, &values[y * PITCH + x], PITCH);
#pragma omp simd
        for (int x = -2; x < strip.cols + 2; x++)
            blurred[y * PITCH + x] = lk_diffusion_blur(diffusion, radius, &line[x], 1);
    }
    for (int y = -1; y <= strip.rows; y++) {
        const float *row = blurred + y * PITCH;
        float *halves = work->halves + ORIGIN + y * PITCH;
#pragma omp simd
        for (int x = -1; x <= strip.cols; x++)
            halves[x] = lk_diffusion_half_exponent(diffusion, row[x + PITCH] - row[x - PITCH],
                                                   row[x + 1] - row[x - 1]);
    }
}

/* Computes the flux into each of `count` pixels from the pixel `stride` floats further on. */
LK_INLINE void find_fluxes(const lk_diffusion *diffusion, int radius, const strip_buffers *work,
                           int first, int count, int stride, float *fluxes)
{
    const float *values = work->values + first, *halves = work->halves + first;
#pragma omp simd
    for (int x = 0; x < count; x++)
        fluxes[x] = lk_diffusion_damping(diffusion, radius, values[x + stride] - values[x],
                                         radius ? halves[x] + halves[x + stride] : 2);
#pragma omp simd
    for (int x = 0; x < count; x++)
        fluxes[x] = lk_diffusion_damp(radius, values[x + stride] - values[x], fluxes[x]);
}

LK_INLINE void strip_divergence(diffuser *self, int radius, lk_rect strip, strip_buffers *work)
{
    const lk_diffusion diffusion = self->diffusion;
    gather(self, strip, radius + 2, work->values + ORIGIN);
    if (radius)
        find_exponents(&diffusion, radius, strip, work);
    find_fluxes(&diffusion, radius, work, ORIGIN - PITCH, strip.cols, PITCH, work->down[0]);

    for (int y = 0; y < strip.rows; y++) {
        float *across = work->across, *above = work->down[y % 2], *below = work->down[1 - y % 2];
        find_fluxes(&diffusion, radius, work, ORIGIN + y * PITCH, strip.cols, PITCH, below);
        find_fluxes(&diffusion, radius, work, ORIGIN + y * PITCH - 1, strip.cols + 1, 1, across);
        const size_t at = (size_t)(strip.row + y) * self->shape.cols + strip.col;
        const float *residual = self->residual + at;
        float *divergence = self->divergence + at;
#pragma omp simd
        for (int x = 0; x < strip.cols; x++) {
            const float gain = (below[x] - above[x]) + (across[x + 1] - across[x]);
            const double own = residual[x];
            divergence[x] = gain;
            work->products[x] += own * gain;
            work->squares[x] += own * own;
        }
    }
}

LK_INLINE void band_divergence(diffuser *self, int band, strip_buffers *work)
{
    const int top = band * BAND_ROWS, rows = LK_MIN(BAND_ROWS, self->shape.rows - top);
    memset(work->products, 0, sizeof work->products);
    memset(work->squares, 0, sizeof work->squares);
    for (int left = 0; left < self->shape.cols; left += STRIP_COLS) {
        const lk_rect strip = {top, left, rows, LK_MIN(STRIP_COLS, self->shape.cols - left)};
        if (self->diffusion.radius == LK_BLUR_NARROW)
            strip_divergence(self, LK_BLUR_NARROW, strip, work);
        else if (self->diffusion.radius == LK_BLUR_WIDE)
            strip_divergence(self, LK_BLUR_WIDE, strip, work);
        else
            strip_divergence(self, 0, strip, work);
    }
    lk_fidelity_sums sums = {0, 0};
    for (int x = 0; x < STRIP_COLS; x++)
        sums = (lk_fidelity_sums){sums.product + work->products[x], sums.square + work->squares[x]};
    self->sums[band] = sums;
}

LK_SIMD_LOOP_BODIES(band_divergence)

static void step_band(void *context, int band, void *work)
{
    (void)work;
    const diffuser *self = context;
    const lk_diffusion diffusion = self->diffusion;
    const int first = band * BAND_ROWS * self->shape.cols;
    const int end = LK_MIN((band + 1) * BAND_ROWS, self->shape.rows) * self->shape.cols;
    const float retention = self->retention, *noisy = self->noisy, *divergence = self->divergence;
    float *residual = self->residual;
#pragma omp simd
    for (int i = first; i < end; i++)
        residual[i] = lk_diffusion_step(&diffusion, retention, residual[i], divergence[i]);
    if (self->is_last)
        for (int i = first; i < end; i++)
            residual[i] += noisy[i];
}

static bool run(void *argument, const float *noisy, float *clean, lk_error *error)
{
    (void)error;
    diffuser *self = argument;
    const int bands = LK_CEIL_DIV(self->shape.rows, BAND_ROWS);
    self->noisy = noisy;
    self->residual = memset(clean, 0, lk_format_bytes((lk_format){self->shape, LK_FLOAT32}));
    for (int iteration = 1; iteration <= self->iterations; iteration++) {
        lk_thread_pool_parallel_for(self->pool, self->find_divergence, self, bands);
        lk_fidelity_sums sums = {0, 0};
        for (int band = 0; band < bands; band++) {
            sums.product += self->sums[band].product;
            sums.square += self->sums[band].square;
        }
        self->retention = lk_diffusion_retention(&self->diffusion, sums);
        self->is_last = iteration == self->iterations;
        lk_thread_pool_parallel_for(self->pool, step_band, self, bands);
    }
    return true;
}

static void *open_diffuser(lk_backend *backend, const lk_post_params *params, lk_shape shape,
                           lk_error *error)
{
    if (!lk_thread_pool_reserve(lk_cpu_thread_pool(backend), sizeof(strip_buffers), error))
        return NULL;
    diffuser *self = lk_alloc_zeroed(sizeof *self + lk_pixel_count(shape) * sizeof(float), error);
    if (!self)
        return NULL;
    self->pool = lk_cpu_thread_pool(backend);
    self->find_divergence =
        lk_cpu_simd(backend) == LK_SIMD_AVX2 ? band_divergence_avx2 : band_divergence_baseline;
    self->diffusion = lk_diffusion_of(&params->perona_malik, shape);
    self->shape = shape;
    self->iterations = params->perona_malik.iterations;
    return self;
}

const lk_filter_ops lk_cpu_perona_malik = {open_diffuser, free, NULL, run};
