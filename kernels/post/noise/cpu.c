/*
 * The CPU back end's lk_whitener_ops. The pool's threads take bands of rows, whose sums are added
 * in a fixed order, so that no result depends on the number of threads.
 */
#include <stdlib.h>

#include "kernels/cpu/backend.h"
#include "kernels/cpu/median.h"
#include "kernels/post/noise/model.h"

enum { BAND_ROWS = 64, MAX_BANDS = LK_MAX_SIDE / BAND_ROWS };

typedef struct whitener {
    lk_thread_pool *pool;
    lk_noise_params params;
    lk_shape shape, windows;
    int bands;
    float *medians, *details;

    /* The members below describe the current frame. */
    const float *frame, *partner;
    float *plane;
    lk_pixel_summary summaries[MAX_BANDS], summary;
    lk_scale scale;
    lk_window_histogram histogram;
    lk_whitening whitening;
    double losses[MAX_BANDS];
    float mean_loss;

    _Alignas(16) float planes[]; /* It holds `medians` and `details`. */
} whitener;

/* A run of pixels, by their indices in the frame. */
typedef struct pixel_range {
    int first, end;
} pixel_range;

static pixel_range pixels_of_band(const whitener *self, int band)
{
    return (pixel_range){band * BAND_ROWS * self->shape.cols,
                         LK_MIN((band + 1) * BAND_ROWS, self->shape.rows) * self->shape.cols};
}

static void find_medians(const whitener *self, int row)
{
    const lk_shape shape = self->shape;
    const int up = lk_neighbour_offset(row, -1, shape.rows) * shape.cols;
    const int down = lk_neighbour_offset(row, 1, shape.rows) * shape.cols, last = shape.cols - 1;
    const float *pixels = self->frame + row * shape.cols;
    float *medians = self->medians + row * shape.cols;
    medians[0] = lk_median_around(self->frame, shape, row, 0);
#pragma omp simd
    for (int col = 1; col < last; col++)
        medians[col] = lk_median_of_five(pixels + col, up, down, -1, 1);
    medians[last] = lk_median_around(self->frame, shape, row, last);
}

static void summarise_band(void *context, int band, void *scratch)
{
    (void)scratch;
    whitener *self = context;
    const pixel_range range = pixels_of_band(self, band);
    for (int row = range.first / self->shape.cols; row < range.end / self->shape.cols; row++)
        find_medians(self, row);

    float low = INFINITY, high = -INFINITY;
    double sum = 0;
    int count = 0;
#pragma omp simd reduction(min : low) reduction(max : high) reduction(+ : sum, count)
    for (int i = range.first; i < range.end; i++) {
        const float pixel = self->medians[i];
        const bool present = lk_is_finite(pixel);
        const float for_low = present ? pixel : INFINITY, for_high = present ? pixel : -INFINITY;
        low = LK_MIN(for_low, low);
        high = LK_MAX(for_high, high);
        sum += present ? pixel : 0;
        count += present;
    }
    self->summaries[band] = (lk_pixel_summary){low, high, sum, count};
}

typedef struct window_scratch {
    lk_window_histogram histogram;
    float levels[LK_MAX_SIDE / 2]; /* These two are for the current row of windows. */
    int terms[LK_WINDOW_SUMS][LK_MAX_SIDE / 2];
} window_scratch;

/* This is a separate function because GCC cannot vectorise a loop that declares a struct. */
LK_INLINE float measure_window(const float *corner, const float *partner, int pitch, lk_scale scale,
                               window_scratch *work, int i)
{
    const lk_window window = lk_window_at(corner, partner, pitch, scale);
    work->levels[i] = window.level;
    LK_UNROLL
    for (int sum = 0; sum < LK_WINDOW_SUMS; sum++)
        work->terms[sum][i] = window.terms[sum];
    return window.detail;
}

static void measure_window_row(const whitener *self, int row, window_scratch *work)
{
    const int pitch = self->shape.cols, count = self->windows.cols;
    const lk_scale scale = self->scale;
    const float *corners = self->frame + 2 * row * pitch;
    float *details = self->details + row * count;
    if (self->partner) {
        const float *partners = self->partner + 2 * row * pitch;
#pragma omp simd
        for (int i = 0; i < count; i++)
            details[i] = measure_window(corners + 2 * i, partners + 2 * i, pitch, scale, work, i);
    } else {
#pragma omp simd
        for (int i = 0; i < count; i++)
            details[i] = measure_window(corners + 2 * i, NULL, pitch, scale, work, i);
    }
    for (int i = 0; i < count; i++) {
        if (!isnan(work->levels[i])) {
            const lk_window_bin bin = lk_window_bin_of(details[i], work->levels[i]);
            work->histogram.windows[bin.level][bin.size]++;
            work->histogram.steps[bin.level] += bin.step;
            LK_UNROLL
            for (int sum = 0; sum < LK_WINDOW_SUMS; sum++)
                work->histogram.sums[bin.level][sum] += work->terms[sum][i];
        } else {
            work->histogram.edges += !isnan(details[i]);
        }
    }
}

static void measure_window_band(void *context, int band, void *scratch)
{
    whitener *self = context;
    window_scratch *work = scratch;
    memset(&work->histogram, 0, sizeof work->histogram);
    const int end = LK_MIN((band + 1) * BAND_ROWS / 2, self->windows.rows);
    for (int row = band * BAND_ROWS / 2; row < end; row++)
        measure_window_row(self, row, work);

    __atomic_add_fetch(&self->histogram.edges, work->histogram.edges, __ATOMIC_RELAXED);
    for (int level = 0; level < LK_LEVEL_BINS; level++) {
        const uint32_t *windows = work->histogram.windows[level];
        __atomic_add_fetch(&self->histogram.steps[level], work->histogram.steps[level],
                           __ATOMIC_RELAXED);
        for (int sum = 0; sum < LK_WINDOW_SUMS; sum++)
            __atomic_add_fetch(&self->histogram.sums[level][sum], work->histogram.sums[level][sum],
                               __ATOMIC_RELAXED);
        for (int size = 0; size < LK_SIZE_BINS; size++)
            if (windows[size])
                __atomic_add_fetch(&self->histogram.windows[level][size], windows[size],
                                   __ATOMIC_RELAXED);
    }
}

static lk_whitening estimate(whitener *self)
{
    memset(&self->histogram, 0, sizeof self->histogram);
    lk_thread_pool_parallel_for(self->pool, measure_window_band, self, self->bands);
    lk_level_stats totals[LK_LEVEL_BINS], levels[LK_LEVEL_BINS];
    for (int level = 0; level < LK_LEVEL_BINS; level++)
        totals[level] = lk_level_stats_of(&self->histogram, level);
    for (int level = 0; level < LK_LEVEL_BINS; level++)
        levels[level] = lk_level_noise_stats(&self->histogram, totals, level);

    int best = 0;
    float best_support = 0;
    for (int pair = 0; self->params.stabilise && pair < LK_LEVEL_PAIRS; pair++) {
        const float support = lk_pair_support(levels, pair);
        if (support > best_support) {
            best_support = support;
            best = pair;
        }
    }
    const float median =
        lk_median_magnitude(self->details, self->windows.rows * self->windows.cols);
    const float constant = lk_constant_variance(median, &self->histogram, totals);
    return lk_whitening_estimated(self->scale, constant, &self->histogram, levels, best);
}

static void whiten_band(void *context, int band, void *scratch)
{
    (void)scratch;
    const whitener *self = context;
    const pixel_range range = pixels_of_band(self, band);
    const lk_whitening whitening = self->whitening;
    const int cols = self->shape.cols;
#pragma omp simd
    for (int i = range.first; i < range.end; i++)
        self->plane[i] =
            lk_whiten(whitening, lk_replace_outlier(whitening, self->frame[i], self->medians[i]));
    if (self->summaries[band].count < range.end - range.first)
        for (int i = range.first; i < range.end; i++)
            if (!lk_is_finite(self->frame[i]))
                self->plane[i] =
                    lk_whiten_missing(whitening, self->medians, self->shape, i / cols, i % cols);
}

static bool whiten(void *state, const float *frame, const float *partner, double sigma,
                   float *white, lk_error *error)
{
    (void)error;
    whitener *self = state;
    self->frame = frame;
    self->partner = partner;
    self->plane = white;
    lk_thread_pool_parallel_for(self->pool, summarise_band, self, self->bands);
    self->summary = lk_pixel_summary_empty();
    for (int band = 0; band < self->bands; band++)
        self->summary = lk_pixel_summary_merge(self->summary, self->summaries[band]);

    self->scale = lk_scale_of(self->summary);
    const lk_noise_params params = lk_noise_with_sigma(self->params, sigma);
    self->whitening =
        lk_noise_is_given(&params) ? lk_whitening_given(&params, self->scale) : estimate(self);
    if (self->whitening.sigma > 0)
        lk_thread_pool_parallel_for(self->pool, whiten_band, self, self->bands);
    else
        memset(white, 0, lk_format_bytes((lk_format){self->shape, LK_FLOAT32}));
    return true;
}

static void sum_band_loss(void *context, int band, void *scratch)
{
    (void)scratch;
    whitener *self = context;
    const pixel_range range = pixels_of_band(self, band);
    const lk_whitening whitening = self->whitening;
    const float *frame = self->frame, *medians = self->medians, *plane = self->plane;
    double loss = 0;
#pragma omp simd reduction(+ : loss)
    for (int i = range.first; i < range.end; i++)
        loss += lk_flux_loss(whitening, frame[i], medians[i], plane[i]);
    self->losses[band] = loss;
}

static void restore_band(void *context, int band, void *scratch)
{
    (void)scratch;
    const whitener *self = context;
    const pixel_range range = pixels_of_band(self, band);
    const lk_whitening whitening = self->whitening;
    const float mean_loss = self->mean_loss;
#pragma omp simd
    for (int i = range.first; i < range.end; i++)
        self->plane[i] =
            lk_restore(whitening, self->frame[i], self->medians[i], self->plane[i], mean_loss);
}

static bool restore(void *state, const float *frame, float *plane, lk_error *error)
{
    (void)error;
    whitener *self = state;
    self->frame = frame;
    self->plane = plane;
    lk_thread_pool_parallel_for(self->pool, sum_band_loss, self, self->bands);
    double loss = 0;
    for (int band = 0; band < self->bands; band++)
        loss += self->losses[band];
    self->mean_loss = (float)(loss / LK_MAX(self->summary.count, 1));
    lk_thread_pool_parallel_for(self->pool, restore_band, self, self->bands);
    return true;
}

static bool get_noise(void *state, lk_noise *noise, lk_error *error)
{
    (void)error;
    *noise = lk_noise_of(((const whitener *)state)->whitening);
    return true;
}

static void *open_whitener(lk_backend *backend, const lk_post_params *params, lk_shape shape,
                           lk_error *error)
{
    if (!lk_thread_pool_reserve(lk_cpu_thread_pool(backend), sizeof(window_scratch), error))
        return NULL;
    const lk_shape windows = lk_window_grid_of(shape);
    const size_t pixels = lk_pixel_count(shape), floats = pixels + lk_pixel_count(windows);
    whitener *self = lk_alloc_zeroed(sizeof *self + floats * sizeof(float), error);
    if (self)
        *self = (whitener){lk_cpu_thread_pool(backend),
                           params->noise,
                           shape,
                           windows,
                           LK_CEIL_DIV(shape.rows, BAND_ROWS),
                           .medians = self->planes,
                           .details = self->planes + pixels};
    return self;
}

const lk_whitener_ops lk_cpu_whitener = {open_whitener, free, whiten, restore, get_noise};
