/*
 * The CPU back end's wavelet filter. It takes the shifts one after another through one pyramid, and
 * shares the strips of each level among the pool's threads.
 */
#include <stdlib.h>

#include "kernels/cpu/backend.h"
#include "kernels/cpu/median.h"
#include "kernels/post/wavelet/cpu_strip.h"
#include "kernels/post/wavelet/shrink.h"

/* A band has about half of its image's rows, or fewer rows than the filter has taps. */
enum { MAX_STRIPS = LK_MAX_SIDE / LK_WAVELET_STRIP_ROWS };

typedef struct wavelet {
    lk_thread_pool *pool;
    lk_simd simd;
    lk_wavelet_plan plan;
    double energies[MAX_STRIPS][LK_BANDS];
    float thresholds[LK_WAVELET_MAX_LEVELS][LK_BANDS];
    _Alignas(16) float pyramid[];
} wavelet;

static void *open_wavelet(lk_backend *backend, const lk_post_params *params, lk_shape shape,
                          lk_error *error)
{
    const lk_wavelet_plan plan = lk_wavelet_plan_of(&params->wavelet, shape);
    if (!lk_thread_pool_reserve(lk_cpu_thread_pool(backend), lk_wavelet_scratch_bytes(&plan),
                                error))
        return NULL;
    wavelet *self =
        lk_alloc_zeroed(sizeof *self + lk_wavelet_pyramid_floats(&plan) * sizeof(float), error);
    if (self)
        *self = (wavelet){lk_cpu_thread_pool(backend), lk_cpu_simd(backend), .plan = plan};
    return self;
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

const lk_filter_ops lk_cpu_wavelet = {.open = open_wavelet, .close = free, .run = run};
