/*
 * The metric `spectral_ratio` on the CPU. One thread of the pool measures a whole frame. Each row
 * is transformed while it is in the cache. Only the columns that the ring reaches are kept and
 * transformed in turn, which for the default ring is 15% of them.
 */
#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/backend.h"
#include "kernels/cpu/fftw.h"
#include "kernels/metric/spectral_ratio/spectral_ratio.h"

typedef struct state {
    lk_ring ring;
    fftwf_plan row_plan, columns_plan;
    /* Byte offsets in the scratch memory, which starts with a row. */
    size_t spectrum_at, columns_at;
    int column_pitch;
    double *factors; /* One for each bin, as scratch memory for `score`. */
} state;

typedef struct buffers {
    float *row;
    fftwf_complex *spectrum; /* The transform of `row`. */
    fftwf_complex *columns;  /* The kept columns, each contiguous. */
} buffers;

static buffers buffers_in(const state *self, char *scratch)
{
    return (buffers){(float *)scratch, (fftwf_complex *)(scratch + self->spectrum_at),
                     (fftwf_complex *)(scratch + self->columns_at)};
}

LK_INLINE lk_spectral_sums sum_area(lk_pixel_type type, lk_view area)
{
    double values = 0, magnitudes = 0, pixels = 0;
    for (int y = 0; y < area.rows; y++) {
        const void *row = lk_view_row(area, y);
#pragma omp simd reduction(+ : values, magnitudes, pixels)
        for (int x = 0; x < area.cols; x++) {
            const double value = lk_pixel(row, x, type);
            const bool present = lk_pixel_is_present(value, type);
            values += present ? value : 0;
            magnitudes += present ? fabs(value) : 0;
            pixels += present ? 1.0 : 0;
        }
    }
    return (lk_spectral_sums){values, magnitudes, pixels};
}

LK_INLINE void window_row(lk_pixel_type type, lk_view area, int y, lk_spectral_level level,
                          const float *window, float *restrict out)
{
    const void *row = lk_view_row(area, y);
    const float *across = window + area.rows;
#pragma omp simd
    for (int x = 0; x < area.cols; x++)
        out[x] = lk_spectral_input(lk_pixel(row, x, type), type, level, window[y] * across[x]);
}

static void pick_features(const state *self, fftwf_complex *columns, lk_spectral_level level,
                          double area_pixels, float *features)
{
    const lk_ring_bin *bins = self->ring.bins;
    const double zero_power = lk_spectral_power(bins, columns[0][0], columns[0][1], level);
    for (int i = 0; i < self->ring.count; i++) {
        const float *value = columns[(size_t)bins[i].col * self->column_pitch + bins[i].row];
        const double power = lk_spectral_power(&bins[i], value[0], value[1], level);
        features[i] = lk_spectral_feature(power, zero_power, area_pixels);
    }
}

LK_INLINE void measure(const lk_frame_step *step, lk_view area, void *scratch)
{
    const state *self = step->plan->state;
    const buffers work = buffers_in(self, scratch);
    const lk_spectral_level level = lk_spectral_level_of(LK_CALL_TYPED(sum_area, area.type, area));

    for (int y = 0; y < area.rows; y++) {
        LK_CALL_TYPED(window_row, area.type, area, y, level, self->ring.window, work.row);
        fftwf_execute_dft_r2c(self->row_plan, work.row, work.spectrum);
        for (int x = 0; x < self->ring.cols; x++)
            memcpy(work.columns[(size_t)x * self->column_pitch + y], work.spectrum[x],
                   sizeof(fftwf_complex));
    }
    fftwf_execute_dft(self->columns_plan, work.columns, work.columns);
    pick_features(self, work.columns, level, (double)area.rows * area.cols, step->features);
}

LK_SIMD_MEASURES(measure)

static bool plan_transforms(state *self, const lk_plan *plan, lk_error *error)
{
    char *scratch = fftwf_malloc(plan->scratch_bytes);
    if (!scratch)
        return lk_fail_memory(error);
    const buffers work = buffers_in(self, scratch);

    self->row_plan =
        fftwf_plan_dft_r2c_1d(plan->area.cols, work.row, work.spectrum, LK_PLANNER_FLAGS);
    self->columns_plan = fftwf_plan_many_dft(1, &plan->area.rows, self->ring.cols, work.columns,
                                             NULL, 1, self->column_pitch, work.columns, NULL, 1,
                                             self->column_pitch, FFTW_FORWARD, LK_PLANNER_FLAGS);

    fftwf_free(scratch);
    return (self->row_plan && self->columns_plan) ||
           lk_fail(error, "FFTW cannot transform %d x %d", plan->area.rows, plan->area.cols);
}

static bool make_plan(lk_plan *plan, lk_error *error)
{
    state *self = plan->state = calloc(1, sizeof *self);
    if (!self)
        return lk_fail_memory(error);
    if (!lk_ring_init(&self->ring, plan, error))
        return false;
    self->factors = calloc(self->ring.count, sizeof *self->factors);
    if (!self->factors)
        return lk_fail_memory(error);

    /* The pitch is an odd number of cache lines, or stores across the columns would collide. */
    self->column_pitch = LK_ROUND_UP(plan->area.rows, 16) + 8;
    self->spectrum_at = LK_ROUND_UP(plan->area.cols * sizeof(float), 64);
    self->columns_at =
        self->spectrum_at + LK_ROUND_UP((plan->area.cols / 2 + 1) * sizeof(fftwf_complex), 64);
    plan->scratch_bytes =
        self->columns_at + (size_t)self->ring.cols * self->column_pitch * sizeof(fftwf_complex);
    plan->feature_bytes = self->ring.count * sizeof(float);
    return plan_transforms(self, plan, error);
}

static void unplan(void *argument)
{
    state *self = argument;
    fftwf_destroy_plan(self->row_plan);
    fftwf_destroy_plan(self->columns_plan);
    lk_ring_free(&self->ring);
    free(self->factors);
    free(self);
}

static void score(lk_backend *backend, const lk_plan *plan, void *features, int count,
                  const bool *use, lk_scores *scores)
{
    (void)backend;
    const state *self = plan->state;
    const size_t bins = self->ring.count;
    double *factors = self->factors;

    memset(factors, 0, bins * sizeof *factors);
    for (int i = 0; i < count; i++) {
        const float *frame = (const float *)features + i * bins;
        if (use[i])
            for (size_t k = 0; k < bins; k++)
                factors[k] += frame[k];
    }
    const double frames = factors[0];
    for (size_t k = 0; k < bins; k++)
        factors[k] = lk_spectral_factor(&self->ring.bins[k], factors[k], frames);

    for (int i = 0; i < count; i++) {
        const float *frame = (const float *)features + i * bins;
        double ratio = 0;
#pragma omp simd reduction(+ : ratio)
        for (size_t k = 0; k < bins; k++)
            ratio += frame[k] * factors[k];
        scores->of[i] = lk_spectral_score(ratio, frame[0], use[i]);
    }
}

const lk_cpu_metric lk_cpu_spectral_ratio = {
    .plan = make_plan,
    .unplan = unplan,
    .measure = {measure_baseline, measure_avx2},
    .score = score,
};
