/* Whitening on the CPU. The workers take bands of rows, whose sums are added in order. */
#include <stdlib.h>

#include "kernels/cpu/median.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/post/noise/model.h"

enum { BAND_ROWS = 64, MOST_BANDS = LK_MAX_SIDE / BAND_ROWS };

typedef struct whitener {
    lk_thread_pool *workers;
    lk_noise_params params;
    lk_shape shape, windows;
    int bands;
    float *medians, *details;

    /* Of the frame in hand. */
    const float *frame, *partner;
    float *plane;
    lk_census censuses[MOST_BANDS], census;
    lk_scale scale;
    lk_tally tally;
    lk_whitening whitening;
    double losses[MOST_BANDS];
    float mean_loss;
} whitener;

/* A band's pixels, by their places in the frame. */
typedef struct stretch {
    int first, end;
} stretch;

static stretch stretch_of(const whitener *self, int band)
{
    return (stretch){band * BAND_ROWS * self->shape.cols,
                     LK_MIN((band + 1) * BAND_ROWS, self->shape.rows) * self->shape.cols};
}

static void find_medians(const whitener *self, int row)
{
    const lk_shape shape = self->shape;
    const int up = lk_step_from(row, -1, shape.rows) * shape.cols;
    const int down = lk_step_from(row, 1, shape.rows) * shape.cols, last = shape.cols - 1;
    const float *pixels = self->frame + row * shape.cols;
    float *medians = self->medians + row * shape.cols;
    medians[0] = lk_median_around(self->frame, shape, row, 0);
#pragma omp simd
    for (int col = 1; col < last; col++)
        medians[col] = lk_median_of_five(pixels + col, up, down, -1, 1);
    medians[last] = lk_median_around(self->frame, shape, row, last);
}

static void count_band(void *context, int band, void *scratch)
{
    (void)scratch;
    whitener *self = context;
    const stretch all = stretch_of(self, band);
    for (int row = all.first / self->shape.cols; row < all.end / self->shape.cols; row++)
        find_medians(self, row);

    float low = INFINITY, high = -INFINITY;
    double sum = 0;
    int count = 0;
#pragma omp simd reduction(min : low) reduction(max : high) reduction(+ : sum, count)
    for (int i = all.first; i < all.end; i++) {
        const float pixel = self->medians[i];
        const bool present = lk_is_finite(pixel);
        const float for_low = present ? pixel : INFINITY, for_high = present ? pixel : -INFINITY;
        low = LK_MIN(for_low, low);
        high = LK_MAX(for_high, high);
        sum += present ? pixel : 0;
        count += present;
    }
    self->censuses[band] = (lk_census){low, high, sum, count};
}

typedef struct reading_room {
    lk_tally tally;
    float levels[LK_MAX_SIDE / 2]; /* of the row of windows in hand */
    int terms[LK_WINDOW_SUMS][LK_MAX_SIDE / 2];
} reading_room;

/* A function of its own, because the compiler cannot vectorise a loop that declares a struct. */
LK_INLINE float read_window(const float *corner, const float *partner, int pitch, lk_scale scale,
                            reading_room *room, int i)
{
    const lk_window window = lk_window_at(corner, partner, pitch, scale);
    room->levels[i] = window.level;
    LK_UNROLL
    for (int sum = 0; sum < LK_WINDOW_SUMS; sum++)
        room->terms[sum][i] = window.terms[sum];
    return window.detail;
}

static void read_row(const whitener *self, int row, reading_room *room)
{
    const int pitch = self->shape.cols, count = self->windows.cols;
    const lk_scale scale = self->scale;
    const float *corners = self->frame + 2 * row * pitch;
    float *details = self->details + row * count;
    if (self->partner) {
        const float *partners = self->partner + 2 * row * pitch;
#pragma omp simd
        for (int i = 0; i < count; i++)
            details[i] = read_window(corners + 2 * i, partners + 2 * i, pitch, scale, room, i);
    } else {
#pragma omp simd
        for (int i = 0; i < count; i++)
            details[i] = read_window(corners + 2 * i, NULL, pitch, scale, room, i);
    }
    for (int i = 0; i < count; i++) {
        if (!isnan(room->levels[i])) {
            const lk_tally_place place = lk_tally_place_of(details[i], room->levels[i]);
            room->tally.windows[place.level][place.size]++;
            room->tally.steps[place.level] += place.step;
            LK_UNROLL
            for (int sum = 0; sum < LK_WINDOW_SUMS; sum++)
                room->tally.sums[place.level][sum] += room->terms[sum][i];
        } else {
            room->tally.edges += !isnan(details[i]);
        }
    }
}

static void read_band(void *context, int band, void *scratch)
{
    whitener *self = context;
    reading_room *room = scratch;
    memset(&room->tally, 0, sizeof room->tally);
    const int end = LK_MIN((band + 1) * BAND_ROWS / 2, self->windows.rows);
    for (int row = band * BAND_ROWS / 2; row < end; row++)
        read_row(self, row, room);

    __atomic_add_fetch(&self->tally.edges, room->tally.edges, __ATOMIC_RELAXED);
    for (int level = 0; level < LK_LEVELS; level++) {
        const uint32_t *windows = room->tally.windows[level];
        __atomic_add_fetch(&self->tally.steps[level], room->tally.steps[level], __ATOMIC_RELAXED);
        for (int sum = 0; sum < LK_WINDOW_SUMS; sum++)
            __atomic_add_fetch(&self->tally.sums[level][sum], room->tally.sums[level][sum],
                               __ATOMIC_RELAXED);
        for (int size = 0; size < LK_SIZES; size++)
            if (windows[size])
                __atomic_add_fetch(&self->tally.windows[level][size], windows[size],
                                   __ATOMIC_RELAXED);
    }
}

static lk_whitening estimate(whitener *self)
{
    memset(&self->tally, 0, sizeof self->tally);
    lk_thread_pool_share(self->workers, read_band, self, self->bands);
    lk_reading totals[LK_LEVELS], readings[LK_LEVELS];
    for (int level = 0; level < LK_LEVELS; level++)
        totals[level] = lk_reading_of(&self->tally, level);
    for (int level = 0; level < LK_LEVELS; level++)
        readings[level] = lk_reading_of_noise(&self->tally, totals, level);

    int best = 0;
    float most = 0;
    for (int pair = 0; self->params.stabilise && pair < LK_LEVEL_PAIRS; pair++) {
        const float support = lk_pair_support(readings, pair);
        if (support > most) {
            most = support;
            best = pair;
        }
    }
    const float median =
        lk_median_magnitude(self->details, self->windows.rows * self->windows.cols);
    const float constant = lk_constant_variance(median, &self->tally, totals);
    return lk_whitening_estimated(self->scale, constant, &self->tally, readings, best);
}

static void whiten_band(void *context, int band, void *scratch)
{
    (void)scratch;
    const whitener *self = context;
    const stretch all = stretch_of(self, band);
    const lk_whitening whitening = self->whitening;
    const int cols = self->shape.cols;
#pragma omp simd
    for (int i = all.first; i < all.end; i++)
        self->plane[i] = lk_whiten(whitening, lk_tame(whitening, self->frame[i], self->medians[i]));
    if (self->censuses[band].count < all.end - all.first)
        for (int i = all.first; i < all.end; i++)
            if (!lk_is_finite(self->frame[i]))
                self->plane[i] =
                    lk_whiten_hole(whitening, self->medians, self->shape, i / cols, i % cols);
}

static bool whiten(void *state, const float *frame, const float *partner, double sigma,
                   float *white, lk_error *error)
{
    (void)error;
    whitener *self = state;
    self->frame = frame;
    self->partner = partner;
    self->plane = white;
    lk_thread_pool_share(self->workers, count_band, self, self->bands);
    self->census = lk_census_empty();
    for (int band = 0; band < self->bands; band++)
        self->census = lk_census_join(self->census, self->censuses[band]);

    self->scale = lk_scale_of(self->census);
    const lk_noise_params params = lk_noise_with_sigma(self->params, sigma);
    self->whitening =
        lk_noise_is_given(&params) ? lk_whitening_given(&params, self->scale) : estimate(self);
    if (self->whitening.sigma > 0)
        lk_thread_pool_share(self->workers, whiten_band, self, self->bands);
    else
        memset(white, 0, lk_format_bytes((lk_format){self->shape, LK_FLOAT32}));
    return true;
}

static void weigh_band(void *context, int band, void *scratch)
{
    (void)scratch;
    whitener *self = context;
    const stretch all = stretch_of(self, band);
    const lk_whitening whitening = self->whitening;
    const float *frame = self->frame, *medians = self->medians, *plane = self->plane;
    double loss = 0;
#pragma omp simd reduction(+ : loss)
    for (int i = all.first; i < all.end; i++)
        loss += lk_loss(whitening, frame[i], medians[i], plane[i]);
    self->losses[band] = loss;
}

static void restore_band(void *context, int band, void *scratch)
{
    (void)scratch;
    const whitener *self = context;
    const stretch all = stretch_of(self, band);
    const lk_whitening whitening = self->whitening;
    const float mean_loss = self->mean_loss;
#pragma omp simd
    for (int i = all.first; i < all.end; i++)
        self->plane[i] =
            lk_restore(whitening, self->frame[i], self->medians[i], self->plane[i], mean_loss);
}

static bool restore(void *state, const float *frame, float *plane, lk_error *error)
{
    (void)error;
    whitener *self = state;
    self->frame = frame;
    self->plane = plane;
    lk_thread_pool_share(self->workers, weigh_band, self, self->bands);
    double loss = 0;
    for (int band = 0; band < self->bands; band++)
        loss += self->losses[band];
    self->mean_loss = (float)(loss / LK_MAX(self->census.count, 1));
    lk_thread_pool_share(self->workers, restore_band, self, self->bands);
    return true;
}

static bool give_noise(void *state, lk_noise *noise, lk_error *error)
{
    (void)error;
    *noise = lk_noise_of(((const whitener *)state)->whitening);
    return true;
}

static void close_whitener(void *state)
{
    whitener *self = state;
    free(self->details);
    free(self->medians);
    free(self);
}

static void *open_whitener(lk_backend *backend, const lk_post_params *params, lk_shape shape,
                           lk_error *error)
{
    if (!lk_thread_pool_reserve(lk_cpu_thread_pool(backend), sizeof(reading_room), error))
        return NULL;
    const lk_shape windows = lk_windows_of(shape);
    whitener *self = malloc(sizeof *self);
    float *medians = malloc(lk_format_bytes((lk_format){shape, LK_FLOAT32}));
    float *details = malloc((windows.rows * windows.cols + 1) * sizeof *details);
    if (!self || !medians || !details) {
        free(details);
        free(medians);
        free(self);
        lk_error_set(error, "out of memory");
        return NULL;
    }
    *self = (whitener){lk_cpu_thread_pool(backend),
                       params->noise,
                       shape,
                       windows,
                       LK_CEIL_DIV(shape.rows, BAND_ROWS),
                       .medians = medians,
                       .details = details};
    return self;
}

const lk_whitener_ops lk_cpu_whitener = {open_whitener, close_whitener, whiten, restore,
                                         give_noise};
