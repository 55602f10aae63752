#include "tests/conformance/post/stack_burst.h"

#include <stdlib.h>

#include "tests/conformance/post/post.h"

enum { BLUR_RADIUS = 10, SPECKS = 12 };

static const struct {
    const char *name;
    double tolerance; /* of a shift, in pixels */
} looks[LOOKS] = {
    {"plain", 0.03},    {"spot", 0.03}, {"limb", 0.05},  {"disk", 0.05},      {"gradient", 0.03},
    {"cloud", 0.03},    {"dust", 0.15}, {"sensor", 0.1}, {"stripes", 0.1},    {"holes", 0.1},
    {"pedestal", 0.03}, {"tiny", 0.03}, {"huge", 0.03},  {"noiseless", 0.03},
};

/* A deviate that belongs to a place: nearly normal, as the sum of four uniform ones. */
static double deviate_at(int row, int col, uint64_t kind)
{
    uint64_t bits = ((uint64_t)(uint32_t)row << 32 | (uint32_t)col) + kind * 0x9e3779b97f4a7c15U;
    for (int round = 0; round < 3; round++)
        bits = (bits ^ bits >> 31) * 0xbf58476d1ce4e5b9U;
    int sum = 0;
    for (; bits; bits >>= 16)
        sum += (uint16_t)bits;
    return (sum - 131070) / 37837.0;
}

/* White noise under a Gaussian, which can be drawn exactly at any shift. Its deviation is 1. */
static double *draw_granules(lk_shape shape, lk_shift shift)
{
    enum { TAPS = 2 * BLUR_RADIUS + 1 };
    const int top = (int)lround(shift.rows), left = (int)lround(shift.cols);
    double down[TAPS], across[TAPS];
    for (int i = 0; i < TAPS; i++) {
        down[i] = 0.53 * exp(-pow(i - BLUR_RADIUS + shift.rows - top, 2) / 8);
        across[i] = 0.53 * exp(-pow(i - BLUR_RADIUS + shift.cols - left, 2) / 8);
    }
    double *granules = room_for(area_of(shape), sizeof *granules);
    double *white = room_for(shape.cols + TAPS, sizeof *white);
    for (int y = 0; y < shape.rows + TAPS - 1; y++) {
        for (int x = 0; x < shape.cols + TAPS - 1; x++)
            white[x] = deviate_at(y - top, x - left, 1);
        for (int x = 0; x < shape.cols; x++) {
            double sum = 0;
            for (int i = 0; i < TAPS; i++)
                sum += across[i] * white[x + i];
            for (int i = LK_MAX(y - shape.rows + 1, 0); i < TAPS && i <= y; i++)
                granules[(size_t)(y - i) * shape.cols + x] += down[i] * sum;
        }
    }
    free(white);
    return granules;
}

static double inside(double y, double x, double radius)
{
    return 0.5 + 0.5 * tanh((radius - hypot(y, x)) / 2);
}

/* At a place that is measured from the middle of the scene. */
static double light_of(look kind, double granule, double y, double x)
{
    const double quiet = 1 + 0.05 * granule;
    switch (kind) {
    case SPOT:
        return quiet * (1 - 0.3 * inside(y, x, 50) - 0.5 * inside(y, x, 20));
    case LIMB:
        return 0.01 + quiet * inside(y + 600, x + 1900, 2010);
    case DISK:
        return 0.01 + (1 + 0.005 * granule) * inside(y, x, 45);
    default:
        return quiet;
    }
}

static double dust_at(int row, int col)
{
    double clear = 1;
    for (int i = 0; i < SPECKS; i++) {
        const double distance = pow(row - 10 - i * 67 % 140, 2) + pow(col - 10 - i * 101 % 190, 2);
        clear *= distance < 200 ? 1 - 0.3 * exp(-distance / (2 + 2 * i)) : 1;
    }
    return clear;
}

/* What the air and the camera do, none of which moves with the scene. */
static double counts_of(look kind, double light, int frame, int row, int col)
{
    static const double missing[] = {NAN, HUGE_VAL, -HUGE_VAL};
    switch (kind) {
    case GRADIENT:
        return light + 0.03 * col + 1e-4 * row * row;
    case CLOUD:
        return light / (1 + 3 * frame) * (1 + 0.002 * frame * col);
    case DUST:
        return light * dust_at(row, col);
    case SENSOR:
        return light * (1 + 0.04 * deviate_at(row, col, 2)) + 30 * (deviate_at(row, col, 3) > 2.7);
    case STRIPES:
        return light + 0.03 * deviate_at(0, col, 2) + 0.03 * deviate_at(row, 0, 3);
    case HOLES:
        return deviate_at(row, col, 2) > 2 || hypot(row - 40, col - 60) < 25 || row == 90 + frame
                   ? missing[col % LK_LENGTH(missing)]
                   : light;
    case PEDESTAL:
        return 1e6 + 200 * light;
    case TINY:
        return -1e-35 * light;
    case VAST:
        return 2e38 * light;
    default:
        return light;
    }
}

burst burst_of(lk_shape shape, look kind, double reach)
{
    burst self = {.name = looks[kind].name,
                  .shape = shape,
                  .expected = {{0, 0},
                               {0.37, -0.61},
                               {-2.5, 1.13},
                               {reach * shape.rows + 0.2, -reach * shape.cols - 0.45}},
                  .tolerance = looks[kind].tolerance};
    for (int frame = 0; frame < FRAMES; frame++) {
        lk_shift *shift = &self.expected[frame];
        *shift = (lk_shift){shape.rows > 3 ? shift->rows : 0, shape.cols > 3 ? shift->cols : 0};
        double *light = draw_granules(shape, *shift);
        float *pixels = self.frames[frame] = room_for(area_of(shape), sizeof *pixels);
        for (int row = 0, i = 0; row < shape.rows; row++) {
            for (int col = 0; col < shape.cols; col++, i++) {
                light[i] = light_of(kind, light[i], row - shift->rows - shape.rows / 2.0,
                                    col - shift->cols - shape.cols / 2.0);
                const double noise =
                    kind == NOISELESS ? 0 : 0.005 * deviate_at(row, col, 4 + frame);
                pixels[i] = (float)counts_of(kind, light[i] + noise, frame, row, col);
            }
        }
        if (kind == NOISELESS && frame == 0)
            self.scene = light;
        else
            free(light);
    }
    return self;
}

void burst_free(burst *self)
{
    for (int frame = 0; frame < FRAMES; frame++)
        free(self->frames[frame]);
    free(self->scene);
}

void burst_fill(burst *self, int frame, float value)
{
    for (size_t i = 0; i < area_of(self->shape); i++)
        self->frames[frame][i] = value;
    self->expected[frame] = (lk_shift){0, 0};
}
