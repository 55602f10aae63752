/* The whitener, on frames whose noise is known. */
#include <stdlib.h>

#include "tests/conformance/post/post.h"

typedef enum scenery { CELLS, DISK, SMALL_DISK, CONSTANT, NOTHING } scenery;

enum {
    HOLES = 1,   /* single pixels, a column and a large corner are missing */
    PADDED = 2,  /* a border of zeros */
    CLIPPED = 4, /* the brightest part is saturated */
    HOT = 8,     /* a corner, a pair and single pixels are far too high or too low */
    LARGE = 16,
    NO_DATA = 32, /* a blob of -1e30 */
    GRAIN = 64, /* each pixel has an offset of its own, twice the noise, which the partner shares */
    SHARP = 128,   /* a scene whose finest detail is stronger than the noise */
    PARTNER = 256, /* it comes with a second exposure, which has holes */
    FLATTER = 512, /* the sharp scene's spectrum is nearly flat */
    MOVED = 1024,  /* in the partner, that scene lies a quarter of a pixel further on */
    TOLD = 2048,   /* its noise comes with the frame, and not with the recipe */
};

typedef struct story {
    const char *name;
    lk_shape shape;
    scenery scene;
    double gain, read;    /* of the sensor; a gain of 0 has only read noise */
    double scale, offset; /* applied last */
    int flags;
    lk_noise_params params;
} story;

enum { BIAS = 100 };

/* clang-format off */
#define ESTIMATE {.stabilise = true}
static const story stories[] = {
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
    {"given with the frame", {70, 65}, CELLS, 0, 25, 1, 0, TOLD, ESTIMATE},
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

typedef struct picture {
    const story *told;
    int count;
    float *pixels, *medians, *partner;
    float *truth, *sigma; /* `truth` is NaN where the noise is not the sensor's */
} picture;

static double light_at(const story *told, int row, int col)
{
    const lk_shape shape = told->shape;
    const double cells = 1000 + 10 * scene_at(row, col);
    const double radius = shape.rows * (told->scene == DISK ? 0.35 : 0.06);
    const double out = hypot(row - shape.rows / 2.0, col - shape.cols / 2.0) / radius;
    if (told->scene == DISK || told->scene == SMALL_DISK)
        return out < 1 ? cells * (0.4 + 0.6 * sqrt(1 - out * out)) : 0;
    return told->scene == CELLS ? cells : told->scene == CONSTANT ? 7 : NAN;
}

/* What the story's flags make of a pixel. */
static double spoil(const story *told, int row, int col, double value)
{
    const lk_shape shape = told->shape;
    if (told->flags & HOLES && (col == 11 || (row < shape.rows / 4 && col < shape.cols / 3)))
        return NAN;
    if (told->flags & HOLES && (row * 31 + col) % 211 == 0)
        return row % 2 ? INFINITY : -INFINITY;
    if (told->flags & PADDED && col >= shape.cols - 14)
        return 0;
    if (told->flags & HOT && (row + col == 0 || (row == 40 && col / 2 == 20)))
        return 30000;
    if (told->flags & HOT && row == 50 && col % 30 == 0)
        return -60000;
    if (told->flags & NO_DATA && hypot(row - 30, col - 30) < 12)
        return -1e30;
    return told->flags & CLIPPED ? fmin(value, BIAS + 950) : value;
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Mirrored about the first and the last. */
static int neighbour(int place, int length)
{
    return LK_MAX(place < length ? LK_MIN(abs(place), length - 1) : length - 2, 0);
}

static float median_at(const picture *self, int i)
{
    const lk_shape shape = self->told->shape;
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
static double texture_at(const story *told, int row, int col)
{
    const int middle = told->flags & FLATTER ? 10 : 4;
    double sum = 0;
    for (int k = 0; told->flags & SHARP && k < 9; k++) {
        uint64_t place = (uint64_t)(row + k / 3) * LK_MAX_SIDE + col + k % 3;
        place =
            (place * 0x9e3779b97f4a7c15U ^ place * 0x9e3779b97f4a7c15U >> 29) * 0xbf58476d1ce4e5b9U;
        sum += (k / 3 == 1 ? middle : 1) * (k % 3 == 1 ? middle : 1) * draw_normal(&place);
    }
    return sum;
}

static picture draw(const story *told)
{
    const int count = told->shape.rows * told->shape.cols;
    const picture self = {told,
                          count,
                          room_for(count, sizeof(float)),
                          room_for(count, sizeof(float)),
                          room_for(count, sizeof(float)),
                          room_for(count, sizeof(float)),
                          room_for(count, sizeof(float))};
    uint64_t seed = count, other_seed = 1;
    for (int i = 0; i < count; i++) {
        const int row = i / told->shape.cols, col = i % told->shape.cols;
        const double texture = texture_at(told, row, col),
                     light = light_at(told, row, col) + texture;
        const double change =
            told->flags & MOVED ? (texture_at(told, row, col + 1) - texture) / 4 : 0;
        const double sigma = sqrt(told->read * told->read + (told->gain ? light / told->gain : 0));
        const double grain = told->flags & GRAIN ? 2 * sigma * draw_normal(&other_seed) : 0;
        const double noisy = BIAS + light + grain + sigma * draw_normal(&seed);
        const double again =
            i % 997 ? BIAS + light + change + grain + sigma * draw_normal(&other_seed) : NAN;
        self.partner[i] = (float)(spoil(told, row, col, again) * told->scale + told->offset);
        const double high = BIAS + light + 4 * sigma;
        self.pixels[i] = (float)(spoil(told, row, col, noisy) * told->scale + told->offset);
        self.truth[i] = spoil(told, row, col, high) == high
                            ? (float)((BIAS + light) * told->scale + told->offset)
                            : NAN;
        self.sigma[i] = (float)(sigma * told->scale);
    }
    for (int i = 0; i < count; i++)
        self.medians[i] = median_at(&self, i);
    return self;
}

/* The median of the finest diagonal details, by sorting. */
static double plain_sigma(const picture *self)
{
    const double q[] = {1, -3, 3, -1};
    const lk_shape shape = self->told->shape;
    double low = INFINITY, high = -INFINITY, *details = room_for(self->count, sizeof *details);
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

static double tamed(const picture *self, lk_noise noise, int i)
{
    const double pixel = self->pixels[i], median = self->medians[i];
    return noise.sigma > 0 && fabs(pixel - median) > 12 * sigma_at(noise, median) ? median : pixel;
}

static bool check_model(const picture *self, lk_noise noise, double *worst, lk_error *error)
{
    const story *told = self->told;
    const bool is_hidden = told->flags == SHARP || told->flags & MOVED; /* by the scene */
    const bool blank = told->scene >= CONSTANT || told->flags & NO_DATA || is_hidden;
    const bool is_constant = told->gain == 0 || (told->params.gain == 0 && !told->params.stabilise);
    if (blank || (is_constant && !(told->flags & (GRAIN | SHARP)))) {
        const double expected = blank                ? 0
                                : told->flags & TOLD ? told->read
                                : told->params.sigma ? told->params.sigma
                                                     : plain_sigma(self);
        const double gap = fabs(noise.sigma - expected);
        *worst = fmax(*worst, gap / expected);
        return (gap <= 1e-5 * expected && (blank || noise.slope == 0)) ||
               lk_fail(error, "sigma is %.9g with slope %g, not %.9g", noise.sigma, noise.slope,
                       expected);
    }
    const double tolerance = told->params.gain ? 0.01 : 0.12;
    for (int i = 0; i < self->count; i++)
        if (fabs(sigma_at(noise, self->truth[i]) / self->sigma[i] - 1) > tolerance &&
            !isnan(self->truth[i]))
            return lk_fail(error, "at the level %g sigma is %g, not %g", self->truth[i],
                           sigma_at(noise, self->truth[i]), self->sigma[i]);
    return true;
}

/* Each pixel is the integral of 1 / sigma from the base, and a hole is like its neighbours. */
static bool check_white(const picture *self, lk_noise noise, const float *white, double *worst,
                        lk_error *error)
{
    double *expected = room_for(self->count, sizeof *expected), steps = 0;
    int holes = 0;
    for (int i = 0; noise.sigma > 0 && i < self->count; i++) {
        const double pixel = tamed(self, noise, i), above = pixel - noise.base;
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
    const bool ok = planes_agree(white, expected, self->told->shape, 1e-5, worst, error);
    free(expected);
    return ok && (holes == 0 || fabs(steps / holes - 2.2) < 0.5 ||
                  lk_fail(error, "steps into holes have a mean square of %g", steps / holes));
}

/* Lowering the whole white plane stands in for a filter that loses flux. */
static bool check_restored(const picture *self, lk_noise noise, const float *restored,
                           double *worst, lk_error *error)
{
    double *expected = room_for(self->count, sizeof *expected), loss = 0;
    int present = 0;
    for (int i = 0; i < self->count; i++) {
        const double pixel = tamed(self, noise, i), sigma = sigma_at(noise, pixel);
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
    const bool ok = planes_agree(restored, expected, self->told->shape, noise.sigma > 0 ? 1e-6 : 0,
                                 worst, error);
    free(expected);
    return ok;
}

static bool there_and_back(lk_backend *backend, void *whitener, const picture *self, double *worst,
                           lk_error *error)
{
    const lk_whitener_ops *ops = backend->ops->post->whitener;
    const lk_shape shape = self->told->shape;
    float *host = room_for(self->count, sizeof *host);
    guarded frame = {0}, partner = {0}, plane = {0};
    const double sigma = self->told->flags & TOLD ? self->told->read : 0;
    lk_noise noise;
    bool ok = guarded_open(&frame, backend, shape, self->pixels, error) &&
              (!(self->told->flags & PARTNER) ||
               guarded_open(&partner, backend, shape, self->partner, error)) &&
              guarded_open(&plane, backend, shape, NULL, error) &&
              ops->whiten(whitener, frame.plane, partner.plane, sigma, plane.plane, error) &&
              ops->noise(whitener, &noise, error) && guarded_read(&plane, host, error) &&
              check_model(self, noise, worst, error) &&
              check_white(self, noise, host, worst, error);
    for (int i = 0; i < self->count; i++)
        host[i] -= 1;
    ok = ok && backend->ops->copy(backend, plane.plane, host, self->count * sizeof *host, error) &&
         ops->restore(whitener, frame.plane, plane.plane, error) &&
         guarded_read(&plane, host, error) && check_restored(self, noise, host, worst, error);
    guarded_close(&plane);
    guarded_close(&partner);
    guarded_close(&frame);
    free(host);
    return ok;
}

static bool passes(lk_backend *backend, const void *context, double *worst, lk_error *error)
{
    const picture *self = context;
    const lk_whitener_ops *ops = backend->ops->post->whitener;
    void *whitener = ops->open(backend, &(lk_post_params){.noise = self->told->params},
                               self->told->shape, error);
    if (!whitener)
        return false;
    bool ok = true;
    for (int use = 0; ok && use < (self->told->flags & LARGE ? 1 : 2); use++)
        ok = there_and_back(backend, whitener, self, worst, error);
    ops->close(whitener);
    return ok;
}

void noise_trials(bool quick)
{
    for (const story *told = stories; told < stories + LK_LENGTH(stories); told++) {
        if (quick && told->flags & LARGE)
            continue;
        const picture self = draw(told);
        variants_try("noise", passes, &self, "%s", told->name);
        free(self.sigma);
        free(self.truth);
        free(self.partner);
        free(self.medians);
        free(self.pixels);
    }
}
