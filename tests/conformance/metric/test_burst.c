#include "tests/conformance/metric/test_burst.h"

#include <complex.h>
#include <float.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/conformance/metric/clarity_reference.h"
#include "tests/conformance/metric/reference.h"

const char *const pattern_names[PATTERNS] = {"texture", "extremes", "pedestal", "holes", "faint"};

/* A float64 stops where its square would overflow the reference too. */
static const struct {
    double low, high, pedestal;
} ranges[LK_PIXEL_TYPES] = {
    [LK_UINT8] = {0, UINT8_MAX, 250},
    [LK_UINT16] = {0, UINT16_MAX, 65530},
    [LK_INT16] = {INT16_MIN, INT16_MAX, -32768},
    [LK_INT32] = {INT32_MIN, INT32_MAX, -2147483648.0},
    [LK_UINT32] = {0, UINT32_MAX, 4294967290.0},
    [LK_FLOAT32] = {-FLT_MAX, FLT_MAX, 1e7},
    [LK_FLOAT64] = {-1e100, 1e100, 1e9},
};

/* Returns a value from 0 to 1 that is random at whole coordinates and smooth between them. */
static double blotches(double v, double u)
{
    double sum = 0;
    for (int corner = 0; corner < 4; corner++) {
        const int y = (int)(v + 9) + corner / 2, x = (int)(u + 9) + corner % 2;
        const uint32_t mixed = (y * 0x9e3779b1U ^ x * 0x85ebca6bU) * 0xc2b2ae35U;
        sum += (1 - fabs(v + 9 - y)) * (1 - fabs(u + 9 - x)) *
               ((mixed ^ mixed >> 15) * 0x27d4eb2fU) / UINT32_MAX;
    }
    return sum;
}

/* What a frame's pixels share, so that none of them costs a sine. */
typedef struct exposure {
    int frame;
    double down, across, detail; /* These are the scene's shift and the strength of its detail. */
    double complex wave; /* This is the texture's phase, which advances from pixel to pixel. */
} exposure;

static exposure exposure_of(int frame, size_t first_pixel)
{
    return (exposure){frame, 1.7 * sin(2.1 * frame), 1.3 * cos(1.3 * frame),
                      0.5 + 0.3 * sin(3.7 * frame), cexp(I * (0.21 * (double)first_pixel + frame))};
}

/*
 * Returns a value from 0 to 1 of a scene that moves and blurs, with noise and hot pixels. In noise
 * alone, rounding could decide which peak is highest.
 */
static double scene(const exposure *now, int y, int x, unsigned short seed[3])
{
    const double v = y + now->down, u = x + now->across;
    const double sum = blotches(v / 5, u / 5) + now->detail * blotches(v / 2, u / 2);
    const bool hot = (y * 31 + x * 17) % 211 == 0;
    return hot ? 1 : 0.15 + 0.2 * sum + 0.02 * erand48(seed);
}

static double scene_pixel(pattern kind, lk_pixel_type type, double shade, unsigned short seed[3])
{
    if (kind == EXTREMES)
        return ranges[type].low * (1 - shade) + ranges[type].high * shade;
    if (kind == PEDESTAL)
        return ranges[type].pedestal + (ranges[type].pedestal > 0 ? -40 : 40) * shade;
    if (kind == HOLES && erand48(seed) < 0.05)
        return shade < 0.3 ? NAN : INFINITY;
    return (50 + 200 * shade) * (kind == FAINT ? 1e-36 : 1);
}

static double pixel(pattern kind, lk_pixel_type type, exposure *now, size_t i,
                    unsigned short seed[3])
{
    static const double holes[] = {NAN, INFINITY, -INFINITY};
    const double chance = erand48(seed);
    const double texture = 100 + 40 * cimag(now->wave) + (10 + 8 * now->frame) * chance;
    now->wave *= cexp(0.21 * I);
    if (now->frame == EMPTY_FRAME)
        return kind == HOLES ? NAN : 0;
    switch (kind) {
    case EXTREMES:
        return chance < 0.3 ? ranges[type].low : ranges[type].high;
    case PEDESTAL:
        return ranges[type].pedestal + 4 * chance;
    case HOLES:
        return erand48(seed) < 0.05 ? holes[i % 3] : texture;
    case FAINT:
        return texture * 1e-36;
    default:
        return texture;
    }
}

lk_calibration *test_burst_calibration(lk_shape shape)
{
    unsigned short seed[3] = {shape.rows, shape.cols, 0};
    lk_calibration *self = lk_calibration_new(shape);
    if (!self)
        abort();
    for (int i = 0; i < shape.rows * shape.cols; i++) {
        self->dark[i] = (float)(20 * erand48(seed));
        self->gain[i] = erand48(seed) < 0.01 ? NAN : (float)(0.8 + 0.4 * erand48(seed));
    }
    return self;
}

/* Calibrates in floats, which is how calibration is defined. */
static double calibrated(const lk_score_params *params, double raw, size_t i)
{
    const lk_calibration *maps = params->calibration;
    if (params->saturation > 0 && raw >= params->saturation)
        return NAN;
    if (maps && raw == 0 && params->metric == LK_CLARITY)
        return 0 * maps->gain[i];
    if (maps)
        return ((float)raw - maps->dark[i]) * maps->gain[i];
    return params->saturation > 0 ? (float)raw : raw;
}

/*
 * A tracked burst has a corner of zeros and a few single ones, which would swamp a pedestal's
 * detail.
 */
static bool is_blanked(const test_burst *self, int y, int x)
{
    return self->params.tracked.rows > 0 && (2 * y + x < 50 || (y * 7 + x * 13) % 199 == 0);
}

/* The tiles of a tracked burst move about, and over the frame's edge. */
static lk_cutout cutout_of(const test_burst *self, int frame)
{
    return self->params.tracked.rows ? (lk_cutout){5 + frame % 4, 2 * (frame % 3) - 1}
                                     : (lk_cutout){0};
}

/* Fills the pixels, and `values` with what they are once calibrated. */
static void generate(test_burst *self, pattern kind, double *values)
{
    const lk_shape shape = self->format.shape;
    const lk_pixel_type type = self->format.type;
    unsigned short seed[3] = {shape.rows, shape.cols, kind};
    size_t i = 0;
    for (int frame = 0; frame < self->frames; frame++) {
        const bool is_scene = self->params.metric == LK_CLARITY && frame != EMPTY_FRAME;
        const size_t first = i;
        exposure now = exposure_of(frame, first);
        for (int y = 0; y < shape.rows; y++) {
            for (int x = 0; x < shape.cols; x++, i++) {
                lk_pixel_put(self->pixels, i, type,
                             is_scene && kind != PEDESTAL && is_blanked(self, y, x) ? 0
                             : is_scene ? scene_pixel(kind, type, scene(&now, y, x, seed), seed)
                                        : pixel(kind, type, &now, i, seed));
                values[i] = calibrated(&self->params, lk_pixel(self->pixels, i, type), i - first);
            }
        }
    }
}

bool test_burst_init(test_burst *self, const lk_score_params *params, lk_format format, int frames,
                     pattern kind)
{
    const size_t page = sysconf(_SC_PAGESIZE), bytes = lk_format_bytes(format) * frames;
    const size_t frame_pixels = (size_t)format.shape.rows * format.shape.cols;
    *self = (test_burst){.params = *params,
                         .format = format,
                         .frames = frames,
                         .page_bytes = LK_ROUND_UP(bytes, page)};
    self->pages = mmap(NULL, self->page_bytes + page, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (self->pages == MAP_FAILED || mprotect(self->pages + self->page_bytes, page, PROT_NONE) != 0)
        return false;
    self->pixels = self->pages + self->page_bytes - bytes;

    double *values = calloc(frame_pixels * frames, sizeof *values);
    if (!values)
        return false;
    generate(self, kind, values);
    for (int i = 0; i < frames; i++) {
        self->use[i] = i != ABSENT_FRAME && i != UNUSED_FRAME;
        self->cutouts[i] = cutout_of(self, i);
    }
    self->expected.quality = self->expected.spread_to_noise = NAN;
    if (params->metric == LK_CLARITY)
        reference_clarity(params, format.shape, values, self->cutouts, frames, self->use,
                          &self->expected);
    else if (params->metric != LK_FRAME_STATS)
        reference_score(params, format.shape, values, frames, self->use, self->expected.of);
    free(values);
    return true;
}

void test_burst_free(test_burst *self)
{
    munmap(self->pages, self->page_bytes + sysconf(_SC_PAGESIZE));
}
