/*
 * The suite of kernels/post/wavelet, against its definition written out in float64. Only the taps
 * come from the product, and tests/end_to_end/post/test_wavelet.py checks those against PyWavelets.
 */
#include <stdlib.h>
#include <string.h>

#include "kernels/post/wavelet/bases.h"
#include "tests/conformance/post/fixtures.h"

#define TOLERANCE 1e-5
/* A hard threshold jumps, so a scene is drawn again if rounding could tip a coefficient over it. */
#define CLOSEST_TIE 2e-5

typedef struct plane {
    int rows, cols;
    double *at;
} plane;

typedef struct reference {
    lk_wavelet_params params;
    lk_wavelet_basis basis;
    bool has_tie;
} reference;

static plane plane_new(int rows, int cols)
{
    return (plane){rows, cols, calloc_or_abort((size_t)rows * cols, sizeof(double))};
}

static double mirrored(plane from, int row, int col)
{
    return from.at[mirror(row, from.rows) * from.cols + mirror(col, from.cols)];
}

/* Analyses along the rows. The result is transposed, so that a second call takes the other axis. */
static plane analyse(plane from, const float *taps, int length)
{
    const plane to = plane_new((from.cols + length - 1) / 2, from.rows);
    for (int row = 0; row < from.rows; row++)
        for (int o = 0; o < to.rows; o++)
            for (int k = 0; k < length; k++)
                to.at[o * to.cols + row] += taps[k] * mirrored(from, row, 2 * o + 1 - k);
    return to;
}

/* Inverts `analyse`, and frees the two halves. */
static plane synthesise(const lk_wavelet_basis *basis, const plane halves[2], int cols)
{
    const plane to = plane_new(halves[0].cols, cols);
    for (int pass = 0; pass < 2; pass++) {
        const plane from = halves[pass];
        for (int o = 0; o < from.rows; o++) {
            for (int k = 0; k < basis->length; k++) {
                const int col = k + 2 * o + 2 - basis->length;
                for (int row = 0; col >= 0 && col < cols && row < to.rows; row++)
                    to.at[row * cols + col] +=
                        basis->synthesis[pass][k] * from.at[o * from.cols + row];
            }
        }
        free(from.at);
    }
    return to;
}

/*
 * Returns the norm of the cascade of the low-pass filters before `level` and that level's `pass`.
 */
static double cascade_norm(const lk_wavelet_basis *basis, int level, int pass)
{
    const int count = basis->length << level;
    double *filter = calloc_or_abort(count, sizeof *filter), energy = 0;
    filter[0] = 1;
    for (int j = 0; j < level; j++) {
        const float *taps = basis->analysis[j + 1 == level ? pass : 0];
        for (int i = (basis->length << (j + 1)) - 1; i >= 0; i--) {
            filter[i] *= taps[0];
            for (int k = 1; k < basis->length && k << j <= i; k++)
                filter[i] += taps[k] * filter[i - (k << j)];
        }
    }
    for (int i = 0; i < count; i++)
        energy += filter[i] * filter[i];
    free(filter);
    return sqrt(energy);
}

static int by_magnitude(const void *a, const void *b)
{
    const double first = fabs(*(const double *)a), second = fabs(*(const double *)b);
    return (first > second) - (first < second);
}

static double level_threshold(plane diagonal, int level)
{
    const int count = diagonal.rows * diagonal.cols;
    double *sorted =
        memcpy(calloc_or_abort(count, sizeof *sorted), diagonal.at, count * sizeof *sorted);
    qsort(sorted, count, sizeof *sorted, by_magnitude);
    const double median = fabs(sorted[(count - 1) / 2]);
    free(sorted);
    return median / 0.67449 * sqrt(2 * log(count)) / log(level + 1);
}

static double band_threshold(const lk_wavelet_params *params, plane band, double noise)
{
    if (params->rule == LK_KSIGMA)
        return noise * (params->k > 0 ? params->k : params->function == LK_HARD ? 3 : 2);
    double signal = -noise * noise;
    for (int i = 0; i < band.rows * band.cols; i++)
        signal += band.at[i] * band.at[i] / (band.rows * band.cols);
    return signal > 0 ? noise * noise / sqrt(signal) : INFINITY;
}

static void shrink(reference *self, plane band, double threshold, int level)
{
    const lk_shrinkage function = self->params.function;
    const double tie = ldexp(CLOSEST_TIE, level); /* coefficients double at each level */
    for (int i = 0; threshold > 0 && i < band.rows * band.cols; i++) {
        const double excess = fabs(band.at[i]) - threshold;
        const double taken = function == LK_HARD   ? 0
                             : function == LK_SOFT ? 1
                                                   : exp(-self->params.mu * excess / threshold);
        band.at[i] = excess <= 0 ? 0 : band.at[i] - copysign(taken * threshold, band.at[i]);
        const bool is_steep = function == LK_HARD || self->params.mu > 100;
        self->has_tie |= is_steep && threshold > tie && fabs(excess) < tie;
    }
}

static void shrink_locally(plane *band, double noise)
{
    const plane to = plane_new(band->rows, band->cols);
    for (int i = 0; i < to.rows * to.cols; i++) {
        double energy = 0;
        for (int y = -2; y <= 2; y++)
            for (int x = -2; x <= 2; x++)
                energy += pow(mirrored(*band, i / to.cols + y, i % to.cols + x), 2);
        const double signal = fmax(energy / 25 - 1.4 * noise * noise, 0);
        to.at[i] = band->at[i] * signal / (signal + noise * noise);
    }
    free(band->at);
    *band = to;
}

static void shrink_details(reference *self, plane bands[2][2], int level)
{
    const lk_threshold_rule rule = self->params.rule;
    const double of_level = rule == LK_LEVEL ? level_threshold(bands[1][1], level) : NAN;
    const double norms[2] = {cascade_norm(&self->basis, level, 0),
                             cascade_norm(&self->basis, level, 1)};
    for (int i = 1; i < 4; i++) {
        plane *band = &bands[i / 2][i % 2];
        const double noise = norms[i / 2] * norms[i % 2];
        if (rule == LK_LOCAL)
            shrink_locally(band, noise);
        else if (rule == LK_LEVEL)
            shrink(self, *band, of_level, level);
        else
            shrink(self, *band, band_threshold(&self->params, *band, noise), level);
    }
}

/* Frees the image that it is given. */
static plane denoise_once(reference *self, plane image)
{
    const lk_wavelet_basis *basis = &self->basis;
    plane bands[LK_WAVELET_MAX_LEVELS][2][2];
    lk_shape shapes[LK_WAVELET_MAX_LEVELS];
    int level = 0;
    for (; level < self->params.levels; level++) {
        for (int across = 0; across < 2; across++) {
            const plane half = analyse(image, basis->analysis[across], basis->length);
            for (int down = 0; down < 2; down++)
                bands[level][across][down] = analyse(half, basis->analysis[down], basis->length);
            free(half.at);
        }
        shrink_details(self, bands[level], level + 1);
        shapes[level] = (lk_shape){image.rows, image.cols};
        free(image.at);
        image = bands[level][0][0];
    }
    while (level-- > 0) {
        bands[level][0][0] = image;
        const plane halves[2] = {synthesise(basis, bands[level][0], shapes[level].rows),
                                 synthesise(basis, bands[level][1], shapes[level].rows)};
        image = synthesise(basis, halves, shapes[level].cols);
    }
    return image;
}

static double *denoise(reference *self, const float *noisy, lk_shape shape)
{
    const int shifts = self->params.rule == LK_LEVEL ? 1 : self->params.shifts;
    const plane mean = plane_new(shape.rows, shape.cols);
    for (int t = 0; t < shifts; t++) {
        plane image = plane_new(shape.rows + t, shape.cols + t);
        for (int i = 0; i < image.rows * image.cols; i++)
            image.at[i] = noisy[mirror(i / image.cols - t, shape.rows) * shape.cols +
                                mirror(i % image.cols - t, shape.cols)];
        image = denoise_once(self, image);
        for (int i = 0; i < mean.rows * mean.cols; i++)
            mean.at[i] += mirrored(image, i / mean.cols + t, i % mean.cols + t) / shifts;
        free(image.at);
    }
    return mean.at;
}

static bool check_filter(lk_backend *backend, const void *context, double *max_error,
                         lk_error *error)
{
    const filter_case *self = context;
    float *clean = calloc_or_abort((size_t)self->shape.rows * self->shape.cols, sizeof *clean);
    const bool ok =
        filter_run(backend, LK_WAVELET, &self->params, self->shape, self->noisy, clean, error) &&
        planes_agree(clean, self->expected, self->shape, TOLERANCE, max_error, error);
    free(clean);
    return ok;
}

static void run_params(lk_wavelet_params params, lk_shape shape)
{
    filter_case self = {{.wavelet = params}, shape, NULL, NULL};
    reference plain = {params, lk_wavelet_basis_of(params.basis), .has_tie = true};
    for (uint64_t seed = 1; plain.has_tie; seed++) {
        free(self.noisy);
        free(self.expected);
        plain.has_tie = false;
        self.noisy = noisy_scene(shape, seed);
        self.expected = denoise(&plain, self.noisy, shape);
    }
    backends_run_case(
        "wavelet", check_filter, &self, "%d x %d, %s, %d levels, %d shifts, %s, %s, mu %g",
        shape.rows, shape.cols, lk_wavelet_names[params.basis], params.levels, params.shifts,
        lk_threshold_rule_names[params.rule], lk_shrinkage_names[params.function], params.mu);
    free(self.noisy);
    free(self.expected);
}

static lk_wavelet_params params_of(const char *basis, int levels, int shifts)
{
    lk_wavelet_params params = {0, levels, shifts, LK_SOFT, LK_BAYES, .mu = 1};
    while (strcmp(lk_wavelet_names[params.basis], basis) != 0)
        params.basis++;
    return params;
}

static void run_threshold_rules(lk_wavelet_params params, lk_shape shape)
{
    for (params.rule = 0; params.rule < LK_THRESHOLD_RULES; params.rule++)
        run_params(params, shape);
}

static void run_functions(lk_wavelet_params params, lk_shape shape)
{
    for (params.function = 0; params.function < LK_SHRINKAGES; params.function++)
        run_threshold_rules(params, shape);
}

static void run_mus_and_shifts(void)
{
    const double mus[] = {0, 0.3, 5, 1e6};
    lk_wavelet_params params = params_of("db2", 3, 2);
    params.function = LK_IMPROVED;
    params.k = 1.25;
    for (int i = 0; i < LK_LENGTH(mus); i++) {
        params.mu = mus[i];
        run_threshold_rules(params, (lk_shape){22, 31});
    }
    for (int shifts = 1; shifts <= LK_WAVELET_MAX_SHIFTS; shifts++)
        run_params(params_of("sym4", 2, shifts), (lk_shape){47, 60});
}

void wavelet_suite(bool quick)
{
    run_threshold_rules(params_of("bior2.4", 2, 2), (lk_shape){9, 67});
    run_params(params_of("db15", 1, 5), (lk_shape){25, 6});
    run_params(params_of("haar", 2, 1), (lk_shape){1, 1});
    if (quick)
        return;

    run_functions(params_of("bior2.4", 3, 3), (lk_shape){51, 67});
    run_functions(params_of("haar", 4, 2), (lk_shape){1, 1});
    run_threshold_rules(params_of("db15", 2, 6), (lk_shape){49, 66});
    run_threshold_rules(params_of("sym4", LK_WAVELET_MAX_LEVELS, 5), (lk_shape){3, 2});
    for (int basis = 0; basis < LK_WAVELET_BASES; basis++) {
        run_params(params_of(lk_wavelet_names[basis], 3, 2), (lk_shape){37, 70});
        run_params(params_of(lk_wavelet_names[basis], 2, 2), (lk_shape){8, 5});
    }
    run_mus_and_shifts();
    const lk_shape tiny[] = {{1, 1}, {1, 2}, {2, 1}, {2, 2}, {1, 75}, {75, 1}, {5, 7}};
    for (int i = 0; i < LK_LENGTH(tiny); i++) {
        run_threshold_rules(params_of("haar", LK_WAVELET_MAX_LEVELS, 4), tiny[i]);
        run_threshold_rules(params_of("bior4.4", 5, LK_WAVELET_MAX_SHIFTS), tiny[i]);
    }
    run_params(params_of("coif5", LK_WAVELET_MAX_LEVELS, 2), (lk_shape){2, 3});
    run_threshold_rules(params_of("sym4", 4, 4), (lk_shape){193, 531});
    run_params(params_of("db2", LK_WAVELET_MAX_LEVELS, 2), (lk_shape){2, LK_MAX_SIDE});
    run_params(params_of("db2", LK_WAVELET_MAX_LEVELS, 2), (lk_shape){LK_MAX_SIDE, 3});
}
