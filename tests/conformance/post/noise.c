/* The suite of kernels/post/noise: the whitener, on frames whose noise is known. */
#include <stdlib.h>

#include "tests/conformance/post/fixtures.h"

typedef enum scene_kind { CELLS, DISK, SMALL_DISK, CONSTANT, NOTHING } scene_kind;

enum {
    HOLES = 1,   /* single pixels, a column and a large corner are missing */
    PADDED = 2,  /* a border of zeros */
    CLIPPED = 4, /* the brightest part is saturated */
    HOT = 8,     /* a corner, a pair and single pixels are far too high or too low */
    LARGE = 16,
    NO_DATA = 32, /* a blob of -1e30 */
    GRAIN = 64, /* each pixel has an offset of its own, twice the noise, which the partner shares */
    SHARP = 128,        /* a scene whose finest detail is stronger than the noise */
    PARTNER = 256,      /* it comes with a second exposure, which has holes */
    FLATTER = 512,      /* the sharp scene's spectrum is nearly flat */
    MOVED = 1024,       /* in the partner, that scene lies a quarter of a pixel further on */
    FRAME_SIGMA = 2048, /* its sigma is passed with the frame, and not in the settings */
};

typedef struct noise_case {
    const char *name;
    lk_shape shape;
    scene_kind scene;
    double gain, read;    /* of the sensor; a gain of 0 has only read noise */
    double scale, offset; /* applied last */
    int flags;
    lk_noise_params params;
} noise_case;

enum { BIAS = 100 };

/* clang-format off */
#define ESTIMATE {.stabilise = true}
static const noise_case cases[] = {
    {"one pixel", {1, 1}, CELLS, 0, 5, 1, 0, 0, ESTIMATE},
    {"no window", {3, 50}, CELLS, 0, 5, 1, 0, 0, ESTIMATE},
    {"no window, given", {50, 1}, CELLS, 0, 5, 1, 0, 0, {.sigma = 5}},
    {"one window", {5, 5}, CELLS, 0, 5, 1, 0, 0, ESTIMATE},
    {"white", {131, 97}, CELLS, 0, 25, 1, 0, 0, ESTIMATE},
    {"white on a disk", {200, 211}, DISK, 0, 25, 1, 0, 0, ESTIMATE},
    {"pedestal", {70, 65}, CELLS, 0, 25, 1, 1e7, 0, ESTIMATE},
    {"tiny", {70, 65}, CELLS, 0, 25, 1e-36, 0, 0, ESTIMATE},
    {"huge", {70, 65}, CELLS, 0, 25, 1e35, -3e37, 0, ESTIMATE},
    {"holes", {131, 97}, CELLS, 0, 25, 1, 0, HOLES, ESTIMATE},
    {"padded", {131, 97}, CELLS, 0, 25, 1, 0, PADDED, ESTIMATE},
    {"hot pixels", {70, 65}, CELLS, 0, 25, 1, 0, HOT | HOLES, ESTIMATE},
    {"no data", {70, 65}, CELLS, 0, 25, 1, 0, NO_DATA, ESTIMATE},
    {"given", {70, 65}, CELLS, 0, 25, 1, 0, HOLES, {.sigma = 25}},
    {"given with the frame", {70, 65}, CELLS, 0, 25, 1, 0, FRAME_SIGMA, ESTIMATE},
    {"constant", {33, 40}, CONSTANT, 0, 0, 1, 0, HOLES, ESTIMATE},
    {"constant, given", {33, 40}, CONSTANT, 0, 0, 1, 0, 0, {.gain = 2}},
    {"nothing", {33, 40}, NOTHING, 0, 0, 1, 0, 0, ESTIMATE},
    {"photons, given", {200, 211}, DISK, 2, 3, 1, 0, HOLES, {.gain = 2, .bias = BIAS, .read = 3}},
    {"photons", {200, 211}, DISK, 2, 3, 1, 0, 0, ESTIMATE},
    {"photons, not stabilised", {200, 211}, DISK, 2, 3, 1, 0, 0, {.stabilise = false}},
    {"photons, scaled", {200, 211}, DISK, 2, 3, 1e-20, -1e-17, HOLES, ESTIMATE},
    {"photons, saturated", {200, 211}, DISK, 2, 3, 1, 0, CLIPPED | PADDED, ESTIMATE},
    {"photons, hot pixels", {200, 211}, DISK, 0.5, 10, 1, 0, HOT, ESTIMATE},
    {"white, with a partner", {131, 97}, CELLS, 0, 25, 1, 0, PARTNER, ESTIMATE},
    {"grain, with a partner", {200, 211}, CELLS, 0, 25, 1, 0, GRAIN | PARTNER, ESTIMATE},
    {"photons and grain", {300, 311}, DISK, 2, 3, 1e20, 0, GRAIN | PARTNER | HOT, ESTIMATE},
    {"sharp", {131, 97}, CELLS, 0, 2, 1, 0, SHARP, ESTIMATE},
    {"sharp, with a partner", {200, 211}, CELLS, 0, 2, 1, 0, SHARP | PARTNER, ESTIMATE},
    {"nearly flat, still", {200, 211}, CELLS, 0, 40, 1, 0, SHARP | FLATTER | PARTNER, ESTIMATE},
    {"nearly flat, moved", {200, 211}, CELLS, 0, 5, 1, 0, SHARP | FLATTER | PARTNER | MOVED, ESTIMATE},
    {"a planet", {700, 750}, SMALL_DISK, 2, 3, 1, 0, LARGE, ESTIMATE},
    {"a camera's frame", {2160, 2560}, DISK, 2, 3, 1, 0, LARGE | HOLES | PARTNER, ESTIMATE},
};
/* clang-format on */

typedef struct test_frame {
    const noise_case *spec;
    int count;
    float *pixels, *medians, *partner;
    float *truth, *sigma; /* `truth` is NaN where the noise is not the sensor's */
} test_frame;

static double light_at(const noise_case *spec, int row, int col)
{
    const lk_shape shape = spec->shape;
    const double cells = 1000 + 10 * scene_at(row, col);
    const double radius = shape.rows * (spec->scene == DISK ? 0.35 : 0.06);
    const double out = hypot(row - shape.rows / 2.0, col - shape.cols / 2.0) / radius;
    if (spec->scene == DISK || spec->scene == SMALL_DISK)
        return out < 1 ? cells * (0.4 + 0.6 * sqrt(1 - out * out)) : 0;
    return spec->scene == CELLS ? cells : spec->scene == CONSTANT ? 7 : NAN;
}

/* Returns a pixel with the flaws that the case's flags ask for. */
static double with_flaws(const noise_case *spec, int row, int col, double value)
{
    const lk_shape shape = spec->shape;
    if (spec->flags & HOLES && (col == 11 || (row < shape.rows / 4 && col < shape.cols / 3)))
        return NAN;
    if (spec->flags & HOLES && (row * 31 + col) % 211 == 0)
        return row % 2 ? INFINITY : -INFINITY;
    if (spec->flags & PADDED && col >= shape.cols - 14)
        return 0;
    if (spec->flags & HOT && (row + col == 0 || (row == 40 && col / 2 == 20)))
        return 30000;
    if (spec->flags & HOT && row == 50 && col % 30 == 0)
        return -60000;
    if (spec->flags & NO_DATA && hypot(row - 30, col - 30) < 12)
        return -1e30;
    return spec->flags & CLIPPED ? fmin(value, BIAS + 950) : value;
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Mirrors an index about the first and the last pixel. */
static int neighbour(int index, int length)
{
    return LK_MAX(index < length ? LK_MIN(abs(index), length - 1) : length - 2, 0);
}

static float median_at(const test_frame *self, int i)
{
    const lk_shape shape = self->spec->shape;
    double five[5];
    for (int k = 0; k < 5; k++) {
        const int row = neighbour(i / shape.cols + (k == 1) - (k == 2), shape.rows);
        const int col = neighbour(i % shape.cols + (k == 3) - (k == 4), shape.cols);
        const float pixel = self->pixels[row * shape.cols + col];
        five[k] = isfinite(pixel) ? pixel : self->pixels[i];
    }
    if (!isfinite(five[0]))
        return NAN;
    qsort(five, 5, sizeof *five, compare);
    return (float)five[2];
}

/* Random values under a slight blur, whose spectrum falls as that of a sharp scene does. */
static double texture_at(const noise_case *spec, int row, int col)
{
    const int middle = spec->flags & FLATTER ? 10 : 4;
    double sum = 0;
    for (int k = 0; spec->flags & SHARP && k < 9; k++) {
        uint64_t index = (uint64_t)(row + k / 3) * LK_MAX_SIDE + col + k % 3;
        index =
            (index * 0x9e3779b97f4a7c15U ^ index * 0x9e3779b97f4a7c15U >> 29) * 0xbf58476d1ce4e5b9U;
        sum += (k / 3 == 1 ? middle : 1) * (k % 3 == 1 ? middle : 1) * random_normal(&index);
    }
    return sum;
}

static test_frame generate(const noise_case *spec)
{
    const int count = spec->shape.rows * spec->shape.cols;
    const test_frame self = {spec,
                             count,
                             calloc_or_abort(count, sizeof(float)),
                             calloc_or_abort(count, sizeof(float)),
                             calloc_or_abort(count, sizeof(float)),
                             calloc_or_abort(count, sizeof(float)),
                             calloc_or_abort(count, sizeof(float))};
    uint64_t seed = count, other_seed = 1;
    for (int i = 0; i < count; i++) {
        const int row = i / spec->shape.cols, col = i % spec->shape.cols;
        const double texture = texture_at(spec, row, col),
                     light = light_at(spec, row, col) + texture;
        const double change =
            spec->flags & MOVED ? (texture_at(spec, row, col + 1) - texture) / 4 : 0;
        const double sigma = sqrt(spec->read * spec->read + (spec->gain ? light / spec->gain : 0));
        const double grain = spec->flags & GRAIN ? 2 * sigma * random_normal(&other_seed) : 0;
        const double noisy = BIAS + light + grain + sigma * random_normal(&seed);
        const double again =
            i % 997 ? BIAS + light + change + grain + sigma * random_normal(&other_seed) : NAN;
        self.partner[i] = (float)(with_flaws(spec, row, col, again) * spec->scale + spec->offset);
        const double high = BIAS + light + 4 * sigma;
        self.pixels[i] = (float)(with_flaws(spec, row, col, noisy) * spec->scale + spec->offset);
        self.truth[i] = with_flaws(spec, row, col, high) == high
                            ? (float)((BIAS + light) * spec->scale + spec->offset)
                            : NAN;
        self.sigma[i] = (float)(sigma * spec->scale);
    }
    for (int i = 0; i < count; i++)
        self.medians[i] = median_at(&self, i);
    return self;
}

/* The median of the finest diagonal details, by sorting. */
static double reference_sigma(const test_frame *self)
{
    const double q[] = {1, -3, 3, -1};
    const lk_shape shape = self->spec->shape;
    double low = INFINITY, high = -INFINITY,
           *details = calloc_or_abort(self->count, sizeof *details);
    for (int i = 0; i < self->count; i++) {
        low = fmin(low, self->medians[i]);
        high = fmax(high, self->medians[i]);
    }
    int count = 0;
    for (int y = 3; high > low && y < shape.rows; y += 2) {
        for (int x = 3; x < shape.cols; x += 2) {
            double d = 0;
            for (int i = 0; i < 16; i++)
                d += q[i / 4] * q[i % 4] / 20 * self->pixels[(y - i / 4) * shape.cols + x - i % 4];
            if (isfinite(d) && fabs(d) > 1e-6 * (high - low))
                details[count++] = fabs(d);
        }
    }
    qsort(details, count, sizeof *details, compare);
    const double sigma = count ? details[(count - 1) / 2] / 0.6744897501960817 : 0;
    free(details);
    return sigma;
}

static double sigma_at(lk_noise noise, double value)
{
    return sqrt(noise.sigma * noise.sigma + noise.slope * fmax(value - noise.base, 0));
}

static double without_outlier(const test_frame *self, lk_noise noise, int i)
{
    const double pixel = self->pixels[i], median = self->medians[i];
    return noise.sigma > 0 && fabs(pixel - median) > 12 * sigma_at(noise, median) ? median : pixel;
}

static bool check_model(const test_frame *self, lk_noise noise, double *max_error, lk_error *error)
{
    const noise_case *spec = self->spec;
    /* The scene hides the noise. */
    const bool is_hidden = spec->flags == SHARP || spec->flags & MOVED;
    const bool blank = spec->scene >= CONSTANT || spec->flags & NO_DATA || is_hidden;
    const bool is_constant = spec->gain == 0 || (spec->params.gain == 0 && !spec->params.stabilise);
    if (blank || (is_constant && !(spec->flags & (GRAIN | SHARP)))) {
        const double expected = blank                       ? 0
                                : spec->flags & FRAME_SIGMA ? spec->read
                                : spec->params.sigma        ? spec->params.sigma
                                                            : reference_sigma(self);
        const double gap = fabs(noise.sigma - expected);
        *max_error = fmax(*max_error, gap / expected);
        return (gap <= 1e-5 * expected && (blank || noise.slope == 0)) ||
               lk_fail(error, "sigma is %.9g with slope %g, not %.9g", noise.sigma, noise.slope,
                       expected);
    }
    const double tolerance = spec->params.gain ? 0.01 : 0.12;
    for (int i = 0; i < self->count; i++)
        if (!isnan(self->truth[i]) &&
            !(fabs(sigma_at(noise, self->truth[i]) / self->sigma[i] - 1) <= tolerance))
            return lk_fail(error, "at the level %g sigma is %g, not %g", self->truth[i],
                           sigma_at(noise, self->truth[i]), self->sigma[i]);
    return true;
}

/* Each pixel is the integral of 1 / sigma from the base, and a hole is like its neighbours. */
static bool check_white(const test_frame *self, lk_noise noise, const float *white,
                        double *max_error, lk_error *error)
{
    double *expected = calloc_or_abort(self->count, sizeof *expected), steps = 0;
    int holes = 0;
    for (int i = 0; noise.sigma > 0 && i < self->count; i++) {
        const double pixel = without_outlier(self, noise, i), above = pixel - noise.base;
        if (!isfinite(above)) {
            expected[i] = isfinite(white[i]) ? white[i] : 0;
            const double step = i ? white[i] - white[i - 1] : 0;
            steps += fmin(step * step, 16);
            holes++;
        } else if (noise.slope > 0 && above > 0) {
            expected[i] = 2 * (sigma_at(noise, pixel) - noise.sigma) / noise.slope;
        } else {
            expected[i] = above / noise.sigma;
        }
    }
    const bool ok = planes_agree(white, expected, self->spec->shape, 1e-5, max_error, error);
    free(expected);
    return ok && (holes == 0 || fabs(steps / holes - 2.2) < 0.5 ||
                  lk_fail(error, "steps into holes have a mean square of %g", steps / holes));
}

/* Lowering the whole white plane stands in for a filter that loses flux. */
static bool check_restored(const test_frame *self, lk_noise noise, const float *restored,
                           double *max_error, lk_error *error)
{
    double *expected = calloc_or_abort(self->count, sizeof *expected), loss = 0;
    int present = 0;
    for (int i = 0; i < self->count; i++) {
        const double pixel = without_outlier(self, noise, i), sigma = sigma_at(noise, pixel);
        const double lower = sigma - noise.slope / 2; /* the deviation one step down */
        if (!isfinite(pixel) || noise.sigma == 0)
            expected[i] = isfinite(pixel) ? pixel : NAN;
        else if (noise.slope == 0 || pixel <= noise.base || lower >= noise.sigma)
            expected[i] = pixel - (pixel > noise.base ? sigma - noise.slope / 4 : sigma);
        else
            expected[i] = noise.base - noise.sigma * (noise.sigma - lower) * 2 / noise.slope;
        if (isfinite(pixel) && pixel != self->pixels[i])
            expected[i] = self->pixels[i];
        loss += isfinite(pixel) ? self->pixels[i] - expected[i] : 0;
        present += isfinite(pixel) != 0;
    }
    for (int i = 0; i < self->count; i++)
        expected[i] += loss / LK_MAX(present, 1);
    const bool ok = planes_agree(restored, expected, self->spec->shape, noise.sigma > 0 ? 1e-6 : 0,
                                 max_error, error);
    free(expected);
    return ok;
}

static bool check_round_trip(lk_backend *backend, void *whitener, const test_frame *self,
                             double *max_error, lk_error *error)
{
    const lk_whitener_ops *ops = backend->ops->post->whitener;
    const lk_shape shape = self->spec->shape;
    float *host = calloc_or_abort(self->count, sizeof *host);
    guarded_plane frame = {0}, partner = {0}, plane = {0};
    const double sigma = self->spec->flags & FRAME_SIGMA ? self->spec->read : 0;
    lk_noise noise;
    bool ok = guarded_open(&frame, backend, shape, self->pixels, error) &&
              (!(self->spec->flags & PARTNER) ||
               guarded_open(&partner, backend, shape, self->partner, error)) &&
              guarded_open(&plane, backend, shape, NULL, error) &&
              ops->whiten(whitener, frame.plane, partner.plane, sigma, plane.plane, error) &&
              ops->noise(whitener, &noise, error) && guarded_read(&plane, host, error) &&
              check_model(self, noise, max_error, error) &&
              check_white(self, noise, host, max_error, error);
    for (int i = 0; i < self->count; i++)
        host[i] -= 1;
    ok = ok && backend->ops->copy(backend, plane.plane, host, self->count * sizeof *host, error) &&
         ops->restore(whitener, frame.plane, plane.plane, error) &&
         guarded_read(&plane, host, error) && check_restored(self, noise, host, max_error, error);
    guarded_close(&plane);
    guarded_close(&partner);
    guarded_close(&frame);
    free(host);
    return ok;
}

static bool check_case(lk_backend *backend, const void *context, double *max_error, lk_error *error)
{
    const test_frame *self = context;
    const lk_whitener_ops *ops = backend->ops->post->whitener;
    void *whitener = ops->open(backend, &(lk_post_params){.noise = self->spec->params},
                               self->spec->shape, error);
    if (!whitener)
        return false;
    bool ok = true;
    for (int use = 0; ok && use < (self->spec->flags & LARGE ? 1 : 2); use++)
        ok = check_round_trip(backend, whitener, self, max_error, error);
    ops->close(whitener);
    return ok;
}

void noise_suite(bool quick)
{
    for (const noise_case *spec = cases; spec < cases + LK_LENGTH(cases); spec++) {
        if (quick && spec->flags & LARGE)
            continue;
        const test_frame self = generate(spec);
        backends_run_case("noise", check_case, &self, "%s", spec->name);
        free(self.sigma);
        free(self.truth);
        free(self.partner);
        free(self.medians);
        free(self.pixels);
    }
}
