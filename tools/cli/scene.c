#include "tools/cli/scene.h"

#include <complex.h>
#include <fftw3.h>
#include <stdlib.h>

enum { TILE = 512, HALF = TILE / 2 + 1, NOISE_LENGTH = 1 << 16 };

static const double granule_pixels = 24, contrast = 0.08, noise_share = 0.002;
static const double median_blur_pixels = 1.5, blur_spread = 0.35, motion_pixels = 2;

struct lk_scene {
    uint64_t random;
    fftwf_plan plan;
    float complex *sharp, *blurred; /* spectra, of mean 1 */
    float *tile;
    float noise[NOISE_LENGTH + LK_MAX_SIDE]; /* each row takes a stretch from a random start */
};

/* SplitMix64. */
static uint64_t next_random(lk_scene *self)
{
    uint64_t z = self->random += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}

static double uniform(lk_scene *self)
{
    return (double)((next_random(self) >> 11) + 1) * 0x1p-53;
}

static double normal(lk_scene *self)
{
    const double radius = sqrt(-2 * log(uniform(self)));
    return radius * cos(2 * M_PI * uniform(self));
}

/* In cycles per pixel. */
static double frequency(int k)
{
    return (double)(k <= TILE / 2 ? k : k - TILE) / TILE;
}

static void make_texture(lk_scene *self)
{
    double variance = 0;
    for (int i = 0; i < TILE * HALF; i++) {
        const double scaled = hypot(frequency(i / HALF), frequency(i % HALF)) * granule_pixels;
        const double amplitude = i % HALF ? scaled / (1 + pow(scaled, 3)) : 0;
        self->sharp[i] = (float complex)(amplitude * cexp(2 * M_PI * I * uniform(self)));
        variance += 2 * amplitude * amplitude;
    }
    for (int i = 0; i < TILE * HALF; i++)
        self->sharp[i] *= (float)(contrast / sqrt(variance));
    self->sharp[0] = 1;
    for (int i = 0; i < LK_LENGTH(self->noise); i++)
        self->noise[i] = (float)(noise_share * normal(self));
}

lk_scene *lk_scene_new(uint64_t seed)
{
    lk_scene *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    self->random = seed;
    self->sharp = fftwf_alloc_complex((size_t)TILE * HALF);
    self->blurred = fftwf_alloc_complex((size_t)TILE * HALF);
    self->tile = fftwf_alloc_real((size_t)TILE * TILE);
    if (!self->sharp || !self->blurred || !self->tile ||
        !(self->plan =
              fftwf_plan_dft_c2r_2d(TILE, TILE, self->blurred, self->tile, FFTW_ESTIMATE))) {
        lk_scene_free(self);
        return NULL;
    }
    make_texture(self);
    return self;
}

void lk_scene_free(lk_scene *self)
{
    if (!self)
        return;
    fftwf_destroy_plan(self->plan);
    fftwf_free(self->sharp);
    fftwf_free(self->blurred);
    fftwf_free(self->tile);
    free(self);
}

/* Blur and shift along one axis. The floor keeps products clear of slow subnormal numbers. */
static void make_transfer(float complex transfer[TILE], double blur, double shift)
{
    for (int k = 0; k < TILE; k++) {
        const double angle = 2 * M_PI * frequency(k);
        transfer[k] =
            (float complex)cexp(fmax(-0.5 * pow(angle * blur, 2), -20) - I * angle * shift);
    }
}

static void draw_row(lk_scene *self, int y, lk_format format, void *row)
{
    const float *tile = self->tile + (size_t)(y % TILE) * TILE;
    const float *noise = self->noise + next_random(self) % NOISE_LENGTH;
    const float level = format.type == LK_UINT8 ? 150 : 20000;

    for (int left = 0; left < format.shape.cols; left += TILE) {
        const int count = LK_MIN(TILE, format.shape.cols - left);
        if (format.type == LK_UINT16) /* at a camera's pace; the values are far from its limits */
            for (int x = 0; x < count; x++)
                ((uint16_t *)row)[left + x] = (uint16_t)(level * (tile[x] + noise[left + x]));
        else
            for (int x = 0; x < count; x++)
                lk_pixel_put(row, left + x, format.type, level * (tile[x] + noise[left + x]));
    }
}

double lk_scene_draw(lk_scene *self, lk_format format, void *pixels)
{
    const double blur = median_blur_pixels * exp(blur_spread * normal(self));
    float complex down[TILE], across[TILE];
    make_transfer(down, blur, motion_pixels * normal(self));
    make_transfer(across, blur, motion_pixels * normal(self));
    for (int y = 0; y < TILE; y++)
        for (int x = 0; x < HALF; x++)
            self->blurred[y * HALF + x] = self->sharp[y * HALF + x] * down[y] * across[x];
    fftwf_execute(self->plan);

    const size_t row_bytes = format.shape.cols * lk_pixel_bytes(format.type);
    for (int y = 0; y < format.shape.rows; y++)
        draw_row(self, y, format, (char *)pixels + y * row_bytes);
    return blur;
}
