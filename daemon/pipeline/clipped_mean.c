#include "daemon/pipeline/clipped_mean.h"

#include <stdlib.h>

#include "daemon/pipeline/statistics.h"
#include "kernels/cpu/median.h"

enum {
    MEDIAN_FRAMES = 7, /* spread over the series, so that a passing sunspot is in few of them */
    TILE = 32, /* pixels a side; the noise is measured in each tile, for each Bayer colour */
    COLOURS = 4,
};

static const struct {
    float max_sigmas; /* A value is left out if it is further from the median than this. */
    /* The limit grows by this over the count of frames: the median of a few is itself noisy. */
    float few_frames_sigmas;
    float min_whole_sigma; /* in counts; rounding hides any less noise */
    /* A dark's pixel is unreliable if this share of its values, and this many, are left out. */
    double noisy_share, min_noisy_count;
    double
        lit_quantile; /* The tile at this rank by noise is lit, even inside a small field stop. */
} limits = {.lit_quantile = 0.75,
            .max_sigmas = 5,
            .few_frames_sigmas = 12,
            .min_whole_sigma = 0.5F,
            .noisy_share = 0.25,
            .min_noisy_count = 3};

/* The mean magnitude of the difference of two normal deviates, in standard deviations. */
static const float mean_difference = 1.128F;

/* What one pixel has left out. A frame's weight is its `scale`. */
typedef struct omissions {
    float outlier_sum, outlier_weight;
    float missing_weight;
} omissions;

typedef struct work {
    const lk_clipped_mean_input *input;
    size_t pixels;
    int tiles_across;
    size_t sigma_count;
    float *sigmas; /* by tile, and then by colour */
    float *median;
    double *sums; /* of the values that were kept, less each frame's `offset` */
    omissions *omitted;
} work;

static float *sigmas_at(const work *self, int row, int col)
{
    return self->sigmas + ((size_t)(row / TILE) * self->tiles_across + col / TILE) * COLOURS +
           (size_t)(row % 2) * 2;
}

static bool read_at_common_level(const work *self, int number, float *plane, lk_error *error)
{
    const lk_clipped_mean_input *input = self->input;
    const float offset = (float)input->frames[number]->offset;
    const float gain = (float)(1 / input->frames[number]->scale);
    if (!input->read(input->context, number, plane, error))
        return false;
    for (size_t i = 0; i < self->pixels; i++)
        plane[i] = (plane[i] - offset) * gain;
    return true;
}

/* `row` and `col` are the first pixel of one colour in a tile. */
static float measure_sigma(const work *self, const float *one, const float *other, int row, int col)
{
    const lk_shape shape = self->input->shape;
    float differences[TILE * TILE / COLOURS] = {0};
    size_t count = 0;
    for (int y = row; y < LK_MIN(row + TILE, shape.rows); y += 2) {
        const size_t first = (size_t)y * shape.cols;
        for (int x = col; x < LK_MIN(col + TILE, shape.cols); x += 2)
            differences[count++] = one[first + x] - other[first + x];
    }
    /* The median of whole numbers is too coarse, so it only says which of them are outliers. */
    const float min_sigma = self->input->frames[0]->is_whole ? limits.min_whole_sigma : 0;
    const float limit =
        limits.max_sigmas * fmaxf(lk_median_magnitude(differences, count), min_sigma);
    float sum = 0, kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (fabsf(differences[i]) <= limit) {
            sum += fabsf(differences[i]);
            kept++;
        }
    }
    return fmaxf(sum / kept / mean_difference, min_sigma);
}

/* A narrow last tile reaches back into the one before, to have as many pixels as that. */
static void measure_sigmas(const work *self, const float *one, const float *other)
{
    const lk_shape shape = self->input->shape;
    const int last_row = LK_MAX(shape.rows - TILE, 0) & ~1,
              last_col = LK_MAX(shape.cols - TILE, 0) & ~1;
    for (int row = 0; row < shape.rows; row += TILE)
        for (int col = 0; col < shape.cols; col += TILE)
            for (int colour = 0; colour < COLOURS; colour++)
                sigmas_at(self, row, col)[colour] =
                    measure_sigma(self, one, other, LK_MIN(row, last_row) + colour / 2,
                                  LK_MIN(col, last_col) + colour % 2);
}

/*
 * Flats may show the moving Sun. A limit that changed from tile to tile would leave out a sunspot
 * in one tile and not in the next, and so draw squares. So each colour gets the noise of its lit
 * tiles.
 */
static bool level_sigmas(const work *self, lk_error *error)
{
    const size_t tiles = self->sigma_count / COLOURS;
    double *sorted = lk_alloc_zeroed(tiles * sizeof *sorted, error);
    if (!sorted)
        return false;
    for (int colour = 0; colour < COLOURS; colour++) {
        for (size_t i = 0; i < tiles; i++)
            sorted[i] = self->sigmas[i * COLOURS + colour];
        const float sigma = (float)lk_quantile_of_doubles(sorted, (int)tiles, limits.lit_quantile);
        for (size_t i = 0; i < tiles; i++)
            self->sigmas[i * COLOURS + colour] = sigma;
    }
    free(sorted);
    return true;
}

/* It is the lower median, since a cosmic ray only adds. It is NaN if every value is missing. */
static float median_across(const float *planes, size_t stride, int count)
{
    float sorted[MEDIAN_FRAMES];
    int present = 0;
    for (int i = 0; i < count; i++) {
        const float value = planes[i * stride];
        if (!lk_is_finite(value))
            continue;
        int at = present++;
        for (; at > 0 && sorted[at - 1] > value; at--)
            sorted[at] = sorted[at - 1];
        sorted[at] = value;
    }
    return present ? sorted[(present - 1) / 2] : NAN;
}

static bool find_median_and_noise(work *self, lk_error *error)
{
    const int all = self->input->count, count = LK_MIN(all, MEDIAN_FRAMES);
    float *planes = malloc(count * self->pixels * sizeof *planes);
    bool ok = planes || lk_fail_memory(error);
    for (int i = 0; ok && i < count; i++)
        ok = read_at_common_level(self, (int)((2 * i + 1) * (int64_t)all / (2 * (int64_t)count)),
                                  planes + i * self->pixels, error);
    if (ok) {
        measure_sigmas(self, planes + (count - 1) / 3 * self->pixels,
                       planes + 2 * count / 3 * self->pixels);
        for (size_t i = 0; i < self->pixels; i++)
            self->median[i] = median_across(planes + i, self->pixels, count);
    }
    free(planes);
    return ok && (self->input->kind != LK_FLAT || level_sigmas(self, error));
}

/*
 * A flat's bias and hot pixels do not follow the light, so `scale` misjudges a pixel by up to the
 * change of light times the pixel's distance from the mean level. The limit allows for that.
 */
static void add_row(work *self, const lk_frame_profile *frame, const float *plane, int row)
{
    const lk_clipped_mean_input *input = self->input;
    const float offset = (float)frame->offset, scale = (float)frame->scale;
    const float level = (float)(frame->level / frame->scale), slack = fabsf(scale - 1);
    const float sigmas =
        (limits.max_sigmas + limits.few_frames_sigmas / (float)input->count) * fmaxf(scale, 1);
    const float ceiling = input->kind == LK_FLAT ? (float)input->saturation : INFINITY;
    const size_t first = (size_t)row * input->shape.cols;
    for (int left = 0; left < input->shape.cols; left += TILE) {
        const float *sigma = sigmas_at(self, row, left);
        for (int col = left; col < LK_MIN(left + TILE, input->shape.cols); col++) {
            const size_t at = first + col;
            const float median = self->median[at], raw = plane[at];
            if (!(raw < ceiling && raw > -INFINITY)) {
                self->omitted[at].missing_weight += scale;
            } else if (fabsf(raw - offset - scale * median) >
                       sigmas * sigma[col & 1] + slack * fabsf(median - level)) {
                self->omitted[at].outlier_sum += raw - offset;
                self->omitted[at].outlier_weight += scale;
            } else {
                self->sums[at] += raw - frame->offset;
            }
        }
    }
}

static bool add_frames(work *self, float *plane, lk_error *error)
{
    const lk_clipped_mean_input *input = self->input;
    for (int i = 0; i < input->count; i++) {
        if (!input->read(input->context, i, plane, error))
            return false;
        for (int row = 0; row < input->shape.rows; row++)
            add_row(self, input->frames[i], plane, row);
    }
    return true;
}

/* Returns a pixel at the typical frame's level. If most values are outliers, none is left out. */
static double mean_at(const work *self, size_t at, double all_weight)
{
    const omissions *omitted = &self->omitted[at];
    const double weight = all_weight - omitted->missing_weight;
    if (self->input->kind == LK_FLAT ? 2 * weight < all_weight : weight < 1)
        return NAN;
    return 2 * omitted->outlier_weight > weight
               ? (self->sums[at] + omitted->outlier_sum) / weight
               : self->sums[at] / (weight - omitted->outlier_weight);
}

static void take_means(const work *self, lk_clipped_mean *result)
{
    const lk_clipped_mean_input *input = self->input;
    double offsets = 0, weight = 0;
    for (int i = 0; i < input->count; i++) {
        offsets += input->frames[i]->offset;
        weight += input->frames[i]->scale;
    }
    result->noise = lk_median_magnitude(self->sigmas, self->sigma_count);
    const double noisy = fmax(limits.noisy_share * input->count, limits.min_noisy_count);
    for (size_t i = 0; i < self->pixels; i++) {
        const float mean = (float)((mean_at(self, i, weight) * weight + offsets) / input->count);
        result->pixels[i] = mean;
        result->is_unreliable[i] =
            input->kind == LK_DARK &&
            (mean >= input->saturation - limits.max_sigmas * result->noise ||
             (result->noise > 0 && self->omitted[i].outlier_weight >= noisy));
    }
}

/* The sums are allocated only once the frames for the median have been freed. */
static bool compute(work *self, lk_clipped_mean *result, lk_error *error)
{
    if (!find_median_and_noise(self, error) ||
        !(self->sums = lk_alloc_zeroed(self->pixels * sizeof *self->sums, error)) ||
        !(self->omitted = lk_alloc_zeroed(self->pixels * sizeof *self->omitted, error)) ||
        !(result->pixels = lk_alloc_zeroed(self->pixels * sizeof(float), error)) ||
        !(result->is_unreliable = lk_alloc_zeroed(self->pixels * sizeof(bool), error)) ||
        !add_frames(self, result->pixels, error))
        return false;
    take_means(self, result);
    return true;
}

bool lk_clipped_mean_compute(lk_clipped_mean *self, const lk_clipped_mean_input *input,
                             lk_error *error)
{
    const lk_shape shape = input->shape;
    work state = {input, lk_pixel_count(shape), .tiles_across = LK_CEIL_DIV(shape.cols, TILE)};
    state.sigma_count = (size_t)LK_CEIL_DIV(shape.rows, TILE) * state.tiles_across * COLOURS;
    state.sigmas = calloc(state.sigma_count, sizeof *state.sigmas);
    state.median = calloc(state.pixels, sizeof *state.median);
    *self = (lk_clipped_mean){0};
    const bool ok =
        state.sigmas && state.median ? compute(&state, self, error) : lk_fail_memory(error);
    free(state.sigmas);
    free(state.median);
    free(state.sums);
    free(state.omitted);
    return ok;
}
