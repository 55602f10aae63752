/*
 * The model is: frame = brightness x (moved scene + pattern). The scene is the aligned mean of the
 * frames less the pattern, and the pattern is what the pixels read beyond the light expected from
 * that scene. Both need only sums of the frames, so they are refined in turn without reading a
 * frame again.
 */
#include "kernels/post/sensor/fixed_pattern.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/post/sensor/pattern_filter.h"
#include "kernels/post/sensor/planes.h"

enum {
    PERIODS = 3,      /* A pattern is the same in each third of the sample, unlike seeing. */
    ROUNDS = 5,       /* More rounds would reach scales that the motion hardly shows. */
    ERROR_ROUNDS = 2, /* Errors are measured again, as at first the pattern adds to them. */
};

static const struct {
    /* With a smaller rms motion in pixels, rounding the shifts would make the scene look fixed. */
    double motion_pixels;
    /* This share of the scene may look fixed, since seeing is not a pure shift. */
    float still_share;
    /* The shifts' error, in square pixels, adds to that share. */
    float shift_variance;
    /* The measured share is multiplied by this, since it differs from scale to scale. */
    float measured_margin;
    /* The measured share adds at most this. In a smooth scene the detail is the pattern's own. */
    float max_measured;
    /* This share of each round's change is applied again, to save rounds. */
    float momentum;
    /* Below this share of the lit level, a flaw is an offset and not a gain. */
    float dark_share;
} limits = {
    .motion_pixels = 1,
    .still_share = 0.1F,
    .shift_variance = 0.5F,
    .measured_margin = 1.5F,
    .max_measured = 0.25F,
    .momentum = 0.5F,
    .dark_share = 0.1F,
};

struct lk_fixed_pattern {
    lk_shape shape;
    int count;
    float still_share; /* With this sample's motion, this share of the scene may look fixed. */
    /* A weight is the frame's gain, or 0 until it is sampled. */
    lk_weighted_shift moves[LK_MAX_PATTERN_FRAMES];

    /* The sums over the sample are one allocation, which is freed once the pattern is found. */
    float *aligned, *aligned_weights; /* These are indexed by scene pixel. */
    float *period_sums[PERIODS];      /* These are by sensor pixel, while it sees that scene. */

    /* These correct each pixel. They are one allocation, or NULL for no pattern. */
    float *scales, *offsets;
};

/* The working memory for finding the pattern. */
typedef struct solver {
    const lk_fixed_pattern *sample;
    lk_pattern_filter *filter;
    float *scene, *pattern, *last_pattern;
    float *estimate;     /* This is the pattern before it is filtered. */
    float *error_sample; /* This is one realisation of the estimate's error. */

    /* Each array below is one row. The weights sum the frames in which that row sees the scene. */
    float *line, *weights[PERIODS];
    float *per_weight; /* This is 1 over their sum, or 0 unless two periods have weight. */
    float *per_error;  /* This scales a period's misfit to its part of the error. */
    int64_t frames;    /* It has a bit for each of those frames, and is -1 before the first row. */
} solver;

static int period_of(const lk_fixed_pattern *self, int number)
{
    return number * PERIODS / self->count;
}

static lk_shift mean_shift(const lk_shift *shifts, int count)
{
    lk_shift mean = {0};
    for (const lk_shift *shift = shifts; shift < shifts + count; shift++)
        mean = (lk_shift){mean.rows + shift->rows / count, mean.cols + shift->cols / count};
    return mean;
}

/* Returns the variance in square pixels, summed over both axes. */
static double variance_of(const lk_shift *shifts, int count)
{
    const lk_shift mean = mean_shift(shifts, count);
    double squares = 0;
    for (const lk_shift *shift = shifts; shift < shifts + count; shift++)
        squares += pow(shift->rows - mean.rows, 2) + pow(shift->cols - mean.cols, 2);
    return squares / count;
}

bool lk_fixed_pattern_can_show(const lk_shift *shifts, int count)
{
    return count >= PERIODS && sqrt(variance_of(shifts, count)) >= limits.motion_pixels;
}

/* Returns the point near the shifts' mean from which they come closest to whole pixels. */
static lk_shift origin_of(const lk_shift *shifts, int count)
{
    const lk_shift mean = mean_shift(shifts, count);
    lk_shift sines = {0}, cosines = {0};
    for (const lk_shift *shift = shifts; shift < shifts + count; shift++) {
        const double down = 2 * M_PI * (shift->rows - mean.rows);
        const double across = 2 * M_PI * (shift->cols - mean.cols);
        sines = (lk_shift){sines.rows + sin(down), sines.cols + sin(across)};
        cosines = (lk_shift){cosines.rows + cos(down), cosines.cols + cos(across)};
    }
    return (lk_shift){mean.rows + atan2(sines.rows, cosines.rows) / (2 * M_PI),
                      mean.cols + atan2(sines.cols, cosines.cols) / (2 * M_PI)};
}

lk_fixed_pattern *lk_fixed_pattern_new(lk_shape shape, const lk_shift *shifts, int count)
{
    lk_fixed_pattern *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (lk_fixed_pattern){shape, .count = count};
    self->still_share =
        limits.still_share + limits.shift_variance / (float)variance_of(shifts, count);
    if (!(self->aligned = calloc((2 + PERIODS) * lk_pixel_count(self->shape), sizeof(float)))) {
        free(self);
        return NULL;
    }
    self->aligned_weights = self->aligned + lk_pixel_count(self->shape);
    for (int period = 0; period < PERIODS; period++)
        self->period_sums[period] = self->aligned + (2 + period) * lk_pixel_count(self->shape);
    const lk_shift origin = origin_of(shifts, count);
    for (int k = 0; k < count; k++)
        self->moves[k] = (lk_weighted_shift){.rows = (int)lround(shifts[k].rows - origin.rows),
                                             .cols = (int)lround(shifts[k].cols - origin.cols)};
    return self;
}

void lk_fixed_pattern_free(lk_fixed_pattern *self)
{
    if (!self)
        return;
    free(self->aligned);
    free(self->scales);
    free(self);
}

/* A pixel that is missing from a frame makes its sum on the sensor NaN, and so gets no pattern. */
void lk_fixed_pattern_sample(lk_fixed_pattern *self, int number, const float *frame,
                             lk_brightness brightness)
{
    lk_weighted_shift *move = &self->moves[number];
    const float weight = move->weight = (float)brightness.gain, offset = (float)brightness.offset;
    const lk_rect rect = lk_moved_rect(self->shape, *move, LK_TO_SENSOR);
    for (int y = rect.row; y < rect.row + rect.rows; y++) {
        const size_t on_sensor = (size_t)y * self->shape.cols + rect.col;
        const size_t in_scene = (size_t)(y - move->rows) * self->shape.cols + rect.col - move->cols;
        float *period_sums = self->period_sums[period_of(self, number)] + on_sensor;
        float *aligned = self->aligned + in_scene, *weights = self->aligned_weights + in_scene;
#pragma omp simd
        for (int x = 0; x < rect.cols; x++) {
            const float value = frame[on_sensor + x] - offset;
            period_sums[x] += value;
            aligned[x] += lk_is_finite(value) ? value : 0;
            weights[x] += lk_is_finite(value) ? weight : 0;
        }
    }
}

static void combine_weights(solver *self)
{
    for (int x = 0; x < self->sample->shape.cols; x++) {
        float sum = 0, squares = 0;
        int periods = 0;
        for (int period = 0; period < PERIODS; period++) {
            const float weight = self->weights[period][x];
            sum += weight;
            squares += weight * weight;
            periods += weight > 0;
        }
        self->per_weight[x] = periods > 1 ? 1 / sum : 0;
        self->per_error[x] = periods > 1 ? 1 / sqrtf(sum * sum - squares) : 0;
    }
}

/* Makes `row` the current row of the sensor. Most rows have the weights of the row before. */
static void load_row_weights(solver *self, int row)
{
    const lk_fixed_pattern *sample = self->sample;
    int64_t frames = 0;
    for (int k = 0; k < sample->count; k++) {
        const int in_scene = row - sample->moves[k].rows;
        frames |= (int64_t)(in_scene >= 0 && in_scene < sample->shape.rows) << k;
    }
    if (frames == self->frames)
        return;
    self->frames = frames;
    for (int period = 0; period < PERIODS; period++)
        memset(self->weights[period], 0, sample->shape.cols * sizeof(float));
    for (int k = 0; k < sample->count; k++) {
        const lk_rect rect = lk_moved_rect(sample->shape, sample->moves[k], LK_TO_SENSOR);
        for (int x = rect.col; frames >> k & 1 && x < rect.col + rect.cols; x++)
            self->weights[period_of(sample, k)][x] += sample->moves[k].weight;
    }
    combine_weights(self);
}

/* Fills `line` with a row of the sum of a plane's copies, moved as the frames are. */
static void sum_moved(const solver *self, const float *plane, int row, lk_direction direction)
{
    const lk_fixed_pattern *sample = self->sample;
    lk_moved_sum(self->line, row, plane, sample->shape, sample->moves, sample->count, direction);
}

LK_INLINE float finite_or_zero(float value)
{
    return lk_is_finite(value) ? value : 0;
}

static void update_scene(solver *self)
{
    const lk_fixed_pattern *sample = self->sample;
    const size_t cols = sample->shape.cols;
    for (int y = 0; y < sample->shape.rows; y++) {
        sum_moved(self, self->pattern, y, LK_TO_SCENE);
#pragma omp simd
        for (size_t x = 0; x < cols; x++)
            self->scene[y * cols + x] =
                finite_or_zero((sample->aligned[y * cols + x] - self->line[x]) /
                               sample->aligned_weights[y * cols + x]);
    }
}

static void update_estimate(solver *self)
{
    const lk_fixed_pattern *sample = self->sample;
    const size_t cols = sample->shape.cols;
    for (int y = 0; y < sample->shape.rows; y++) {
        load_row_weights(self, y);
        sum_moved(self, self->scene, y, LK_TO_SENSOR);
#pragma omp simd
        for (size_t x = 0; x < cols; x++) {
            float excess = -self->line[x];
            LK_UNROLL
            for (int period = 0; period < PERIODS; period++)
                excess += sample->period_sums[period][y * cols + x];
            self->estimate[y * cols + x] = finite_or_zero(excess * self->per_weight[x]);
        }
    }
}

/* One error is how far a period's own estimate lies from that of the whole sample. */
static void add_period_error(solver *self, int period)
{
    const lk_fixed_pattern *sample = self->sample;
    const size_t cols = sample->shape.cols;
    const int first = LK_CEIL_DIV(period * sample->count, PERIODS);
    const int end = LK_CEIL_DIV((period + 1) * sample->count, PERIODS);
    for (int y = 0; y < sample->shape.rows; y++) {
        load_row_weights(self, y);
        lk_moved_sum(self->line, y, self->scene, sample->shape, sample->moves + first, end - first,
                     LK_TO_SENSOR);
#pragma omp simd
        for (size_t x = 0; x < cols; x++) {
            const float misfit = sample->period_sums[period][y * cols + x] - self->line[x] -
                                 self->weights[period][x] * self->estimate[y * cols + x];
            self->error_sample[y * cols + x] = finite_or_zero(misfit * self->per_error[x]);
        }
    }
    lk_pattern_filter_add_error(self->filter, self->error_sample);
}

/* Fills `expected` with the mean light that the scene put on each pixel of the sensor. */
static void find_expected(solver *self, float *expected)
{
    const size_t cols = self->sample->shape.cols;
    for (int y = 0; y < self->sample->shape.rows; y++) {
        load_row_weights(self, y);
        sum_moved(self, self->scene, y, LK_TO_SENSOR);
#pragma omp simd
        for (size_t x = 0; x < cols; x++)
            expected[y * cols + x] = self->line[x] * self->per_weight[x];
    }
}

/*
 * Another error is the same in every period. A shift follows the sharpest detail, and the rest of
 * the scene moves less. So a share of the detail that the motion smears looks fixed. The
 * more the estimate resembles that detail, the larger the share is taken to be.
 */
static void add_still_scene_error(solver *self)
{
    const size_t pixels = lk_pixel_count(self->sample->shape);
    float *smeared = self->error_sample;
    double products = 0, squares = 0;
    find_expected(self, smeared);
    for (size_t i = 0; i < pixels; i++) {
        const bool is_known = self->estimate[i] != 0 && self->sample->aligned_weights[i] > 0;
        smeared[i] = is_known ? self->scene[i] - smeared[i] : 0;
        products += (double)smeared[i] * (self->estimate[i] - self->pattern[i]);
        squares += (double)smeared[i] * smeared[i];
    }
    const float measured = finite_or_zero((float)fabs(products / squares));
    const float share =
        self->sample->still_share + fminf(limits.measured_margin * measured, limits.max_measured);
    for (size_t i = 0; i < pixels; i++)
        smeared[i] *= share;
    lk_pattern_filter_add_error(self->filter, self->error_sample);
}

static void measure_errors(solver *self)
{
    lk_pattern_filter_clear_errors(self->filter);
    for (int period = 0; period < PERIODS; period++)
        add_period_error(self, period);
    add_still_scene_error(self);
}

static void extrapolate(solver *self, float momentum)
{
    float *pattern = self->pattern, *last = self->last_pattern;
    const size_t pixels = lk_pixel_count(self->sample->shape);
#pragma omp simd
    for (size_t i = 0; i < pixels; i++) {
        const float change = pattern[i] - last[i];
        last[i] = pattern[i];
        pattern[i] += momentum * change;
    }
}

/* Returns whether there is a pattern. */
static bool solve(solver *self)
{
    for (int round = 0; round < ROUNDS; round++) {
        extrapolate(self, round < ERROR_ROUNDS ? 0 : limits.momentum);
        update_scene(self);
        update_estimate(self);
        if (round < ERROR_ROUNDS)
            measure_errors(self);
        if (!lk_pattern_filter_apply(self->filter, self->estimate, self->pattern))
            return false;
    }
    return true;
}

static float mean_brightness(const lk_fixed_pattern *self)
{
    float sum = 0, count = 0;
    for (int k = 0; k < self->count; k++) {
        sum += self->moves[k].weight;
        count += (float)(self->moves[k].weight > 0);
    }
    return sum / count;
}

/* Splits the pattern into a gain, which is within a half of 1, and an offset for the rest. */
static void make_correction(lk_fixed_pattern *self, solver *solved, float black)
{
    const bool is_light = lk_is_finite(black);
    const float base = is_light ? black : 0, brightness = mean_brightness(self);
    const float dark = limits.dark_share * lk_lit_level(solved->scene, self->shape, base);
    float *expected = solved->error_sample;
    find_expected(solved, expected);
    for (size_t i = 0; i < lk_pixel_count(self->shape); i++) {
        const float excess = solved->pattern[i];
        const float light = is_light && expected[i] != 0 ? LK_MAX(expected[i] - base, 0) : 0;
        const float extra_gain =
            finite_or_zero(excess * light / (light * light + excess * excess + dark * dark));
        const float offset = brightness * (excess - extra_gain * light);
        self->scales[i] = 1 / (1 + extra_gain);
        self->offsets[i] = base - (base + offset) * self->scales[i];
    }
}

/* The caller frees `filter` and `scene`, whatever this returns. */
static bool open_solver(solver *self, const lk_fixed_pattern *sample)
{
    float **planes[] = {&self->scene, &self->pattern, &self->last_pattern, &self->estimate,
                        &self->error_sample};
    const size_t pixels = lk_pixel_count(sample->shape), cols = sample->shape.cols;
    *self = (solver){sample, lk_pattern_filter_new(sample->shape), .frames = -1};
    float *next = calloc(LK_LENGTH(planes) * pixels + (3 + PERIODS) * cols, sizeof *next);
    if (!next)
        return false;
    for (int i = 0; i < LK_LENGTH(planes); i++, next += pixels)
        *planes[i] = next;
    for (int period = 0; period < PERIODS; period++, next += cols)
        self->weights[period] = next;
    self->line = next;
    self->per_weight = next + cols;
    self->per_error = next + 2 * cols;
    return self->filter != NULL;
}

bool lk_fixed_pattern_find(lk_fixed_pattern *self, float black, lk_error *error)
{
    solver work;
    bool ok = open_solver(&work, self);
    const bool found = ok && solve(&work);
    free(work.filter);
    free(self->aligned);
    self->aligned = NULL;
    if (found &&
        (ok = (self->scales = malloc(2 * lk_pixel_count(self->shape) * sizeof(float))) != NULL)) {
        self->offsets = self->scales + lk_pixel_count(self->shape);
        make_correction(self, &work, black);
    }
    free(work.scene);
    return ok || lk_fail_memory(error);
}

void lk_fixed_pattern_remove(const lk_fixed_pattern *self, float *frame)
{
    const size_t pixels = self->scales ? lk_pixel_count(self->shape) : 0;
#pragma omp simd
    for (size_t i = 0; i < pixels; i++)
        frame[i] = frame[i] * self->scales[i] + self->offsets[i];
}
