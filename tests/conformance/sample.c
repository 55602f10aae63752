#include "tests/conformance/sample.h"

#include <float.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/conformance/reference.h"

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

static double pixel(pattern kind, lk_pixel_type type, int frame, size_t i, unsigned short seed[3])
{
    static const double holes[] = {NAN, INFINITY, -INFINITY};
    const double chance = erand48(seed);
    const double texture = 100 + 40 * sin(0.21 * (double)i + frame) + (10 + 8 * frame) * chance;
    if (frame == EMPTY_FRAME)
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

lk_calibration *sample_calibration(lk_shape shape)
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

/* In floats, which is how calibration is defined. */
static double calibrated(const lk_recipe *recipe, double raw, size_t i)
{
    const lk_calibration *maps = recipe->calibration;
    if (recipe->saturation > 0 && raw >= recipe->saturation)
        return NAN;
    if (maps)
        return ((float)raw - maps->dark[i]) * maps->gain[i];
    return recipe->saturation > 0 ? (float)raw : raw;
}

bool sample_make(sample *self, const lk_recipe *recipe, lk_format format, pattern kind)
{
    const size_t page = sysconf(_SC_PAGESIZE), bytes = lk_format_bytes(format) * SAMPLE_FRAMES;
    const size_t frame_pixels = (size_t)format.shape.rows * format.shape.cols;
    *self = (sample){.recipe = *recipe, .format = format, .page_bytes = LK_ROUND_UP(bytes, page)};
    self->pages = mmap(NULL, self->page_bytes + page, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (self->pages == MAP_FAILED || mprotect(self->pages + self->page_bytes, page, PROT_NONE) != 0)
        return false;
    self->pixels = self->pages + self->page_bytes - bytes;

    double *values = calloc(frame_pixels * SAMPLE_FRAMES, sizeof *values);
    if (!values)
        return false;
    unsigned short seed[3] = {format.shape.rows, format.shape.cols, kind};
    for (size_t i = 0; i < frame_pixels * SAMPLE_FRAMES; i++) {
        lk_pixel_put(self->pixels, i, format.type,
                     pixel(kind, format.type, (int)(i / frame_pixels), i, seed));
        values[i] = calibrated(recipe, lk_pixel(self->pixels, i, format.type), i % frame_pixels);
    }
    for (int i = 0; i < SAMPLE_FRAMES; i++)
        self->use[i] = i != ABSENT_FRAME && i != UNUSED_FRAME;
    if (recipe->metric != LK_SURVEY)
        reference_score(recipe, format.shape, values, SAMPLE_FRAMES, self->use, self->expected);
    free(values);
    return true;
}

void sample_free(sample *self)
{
    munmap(self->pages, self->page_bytes + sysconf(_SC_PAGESIZE));
}
