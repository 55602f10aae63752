/*
 * The CPU back end's wavelet filter. It takes the shifts one after another through one pyramid, and
 * shares the strips of each level among the pool's threads.
 */
#include <stdlib.h>

#include "kernels/cpu/backend.h"
#include "kernels/cpu/median.h"
#include "kernels/post/wavelet/cpu_strip.h"
#include "kernels/post/wavelet/shrink.h"

typedef struct wavelet {
    lk_thread_pool *pool;
    lk_simd simd;
    lk_wavelet_plan plan;
    float *pyramid;
    double (*energies)[LK_BANDS]; /* There is one set for each strip. */
    float thresholds[LK_WAVELET_MAX_LEVELS][LK_BANDS];
} wavelet;

static void close_wavelet(void *state)
{
    wavelet *self = state;
    free(self->energies);
    free(self->pyramid);
    free(self);
}

static bool allocate(wavelet *self, lk_error *error)
{
    const lk_wavelet_plan *plan = &self->plan;
    self->pyramid = malloc(lk_wavelet_pyramid_floats(plan) * sizeof *self->pyramid);
    self->energies =
        calloc(lk_wavelet_strips(lk_wavelet_largest_band(plan)), sizeof *self->energies);
    if (!self->pyramid || !self->energies)
        return lk_fail_memory(error);
    return lk_thread_pool_reserve(self->pool, lk_wavelet_scratch_bytes(plan), error);
}

static void *open_wavelet(lk_backend *backend, const lk_post_params *params, lk_shape shape,
                          lk_error *error)
{
    wavelet *self = malloc(sizeof *self);
    if (!self) {
        lk_error_set(error, "out of memory");
        return NULL;
    }
    *self = (wavelet){lk_cpu_thread_pool(backend), lk_cpu_simd(backend),
                      .plan = lk_wavelet_plan_of(&params->wavelet, shape)};
    if (allocate(self, error))
        return self;
    close_wavelet(self);
    return NULL;
}

/* Analyses level `number`, and chooses its thresholds. */
static void analyse(wavelet *self, const float *noisy, int shift, int number)
{
    const lk_wavelet_plan *plan = &self->plan;
    const lk_wavelet_level level = lk_wavelet_level_of(plan, self->pyramid, shift, number);
    const int strips = lk_wavelet_strips(level.band), count = lk_wavelet_band_size(&level);
    lk_wavelet_analysis job = {plan, level, number == 0 ? noisy : level.image, self->energies};
    lk_thread_pool_parallel_for(self->pool, lk_wavelet_analyse[self->simd], &job, strips);

    const float median =
        plan->rule == LK_LEVEL ? lk_median_magnitude(lk_wavelet_band(&level, LK_HH), count) : 0;
    for (int band = LK_LH; band < LK_BANDS; band++) {
        lk_band_summary summary = {count, 0, median};
        for (int strip = 0; strip < strips; strip++)
            summary.energy += self->energies[strip][band];
        self->thresholds[number][band] = lk_wavelet_threshold(plan, number, band, summary);
    }
}

static void synthesise(wavelet *self, float *clean, int shift, int number)
{
    const lk_wavelet_plan *plan = &self->plan;
    const lk_wavelet_level level = lk_wavelet_level_of(plan, self->pyramid, shift, number);
    lk_wavelet_synthesis job = {
        .plan = plan,
        .level = level,
        .thresholds = self->thresholds[number],
        .variances = plan->variance[number],
        .image = number == 0 ? clean : level.image,
        .weight = number == 0 ? 1 / (float)plan->shifts : 1,
        .adds = number == 0 && shift > 0,
    };
    lk_thread_pool_parallel_for(self->pool, lk_wavelet_synthesise[self->simd], &job,
                                lk_wavelet_strips(level.band));
}

static bool run(void *state, const float *noisy, float *clean, lk_error *error)
{
    (void)error;
    wavelet *self = state;
    for (int shift = 0; shift < self->plan.shifts; shift++) {
        for (int level = 0; level < self->plan.levels; level++)
            analyse(self, noisy, shift, level);
        for (int level = self->plan.levels - 1; level >= 0; level--)
            synthesise(self, clean, shift, level);
    }
    return true;
}

const lk_filter_ops lk_cpu_wavelet = {.open = open_wavelet, .close = close_wavelet, .run = run};
