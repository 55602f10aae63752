#include "kernels/post/reconstruct/sharpener.h"

#include <stdlib.h>

#include "kernels/cpu/median.h"
#include "kernels/post/buffers.h"
#include "kernels/post/row_kernels/list.h"

enum {
    PADDING = LK_TILE, /* pixels; the tiles fit in it, and the filters hardly reach across it */
    SAMPLE_SIDE = 64,  /* The sky is looked for in a grid of this many pixels a side. */
    SAMPLES = SAMPLE_SIDE * SAMPLE_SIDE,
    MIN_SKY_SAMPLES = 20,
};

static const struct {
    float sky_share;      /* This share of the pixels, the darkest in the mean, is sky */
    float max_sky_height; /* if it lies within this share of the mean's range from its bottom. */
    float sky_deviations; /* Noise may take the image this far below the sky. */
    float deviations_per_median; /* for the magnitude of normal noise */
} limits = {
    .sky_share = 0.1F,
    .max_sky_height = 0.05F,
    .sky_deviations = 3,
    .deviations_per_median = 1.4826F,
};

struct lk_sharpener {
    lk_backend *backend;
    void *fft;
    lk_shape padded; /* the shape of that transform */
    lk_mean_image mean;

    lk_buffers buffers;
    lk_complex *planes; /* two: the mean's Laplacian, which becomes the detail, and the mosaic */
    lk_detail_filters *filters;
    lk_image_sample *samples;
    lk_detail_sum *sums;

    lk_image_sample host_samples[SAMPLES];
    float sky[SAMPLES];
    lk_detail_sum host_sums[];
};

/* Returns the first even length from `pixels` on that has only small factors, for a fast FFT. */
static int fft_length(int pixels)
{
    for (int length = LK_ROUND_UP(pixels, 2);; length += 2) {
        int rest = length;
        for (int factor = 2; factor <= 5; factor++)
            while (rest % factor == 0)
                rest /= factor;
        if (rest == 1)
            return length;
    }
}

static lk_shape padded_shape(lk_shape shape)
{
    return (lk_shape){fft_length(shape.rows + PADDING), fft_length(shape.cols + PADDING)};
}

static lk_shape bands_of(lk_shape shape)
{
    return (lk_shape){LK_CEIL_DIV(shape.rows, LK_DETAIL_BAND_ROWS), shape.cols};
}

lk_sharpener *lk_sharpener_new(lk_backend *backend, lk_shape shape, lk_error *error)
{
    const size_t sums = lk_pixel_count(bands_of(shape));
    lk_sharpener *self = lk_alloc_zeroed(sizeof *self + sums * sizeof(lk_detail_sum), error);
    if (!self)
        return NULL;
    self->backend = self->buffers.backend = backend;
    self->padded = padded_shape(shape);
    if (LK_ADD_BUFFER(&self->buffers, self->planes, 2 * lk_fft_bins(self->padded), error) &&
        LK_ADD_BUFFER(&self->buffers, self->filters, 1, error) &&
        LK_ADD_BUFFER(&self->buffers, self->samples, SAMPLES, error) &&
        LK_ADD_BUFFER(&self->buffers, self->sums, sums, error) &&
        (self->fft = backend->ops->post->fft->open(backend, self->padded, 1, error)))
        return self;
    lk_sharpener_free(self);
    return NULL;
}

void lk_sharpener_free(lk_sharpener *self)
{
    if (!self)
        return;
    if (self->fft)
        self->backend->ops->post->fft->close(self->fft);
    lk_buffers_free(&self->buffers);
    free(self);
}

size_t lk_sharpener_bytes(lk_shape shape)
{
    return 2 * sizeof(lk_complex) * lk_fft_bins(padded_shape(shape)) +
           2 * sizeof(lk_detail_sum) * lk_pixel_count(bands_of(shape));
}

static lk_padded_plane plane_at(const lk_sharpener *self, int number)
{
    const int pitch = self->padded.cols + 2;
    float *corner = (float *)(self->planes + number * lk_fft_bins(self->padded));
    return (lk_padded_plane){corner + (size_t)LK_TILE_MARGIN * pitch + LK_TILE_MARGIN, pitch};
}

lk_padded_plane lk_sharpener_mosaic(const lk_sharpener *self)
{
    return plane_at(self, 1);
}

bool lk_sharpener_begin(lk_sharpener *self, lk_mean_image mean, lk_error *error)
{
    const size_t bytes = 2 * lk_fft_bins(self->padded) * sizeof *self->planes;
    self->mean = mean;
    return self->backend->ops->clear(self->backend, self->planes, bytes, error) &&
           LK_RUN_KERNEL(self->backend, lk_mean_laplacian, mean.shape, error, mean,
                         plane_at(self, 0));
}

static bool copy(const lk_sharpener *self, void *to, const void *from, size_t bytes,
                 lk_error *error)
{
    return self->backend->ops->copy(self->backend, to, from, bytes, error);
}

static bool find_detail(const lk_sharpener *self, const lk_detail_filters *filters, lk_error *error)
{
    const lk_fft_ops *fft = self->backend->ops->post->fft;
    const lk_shape bins = {self->padded.rows, self->padded.cols / 2 + 1};
    return copy(self, self->filters, filters, sizeof *filters, error) &&
           fft->run(self->fft, LK_FFT_FORWARD, self->planes, 2, error) &&
           LK_RUN_KERNEL(self->backend, lk_filter_spectra, bins, error, self->filters, self->padded,
                         self->planes, self->planes + lk_fft_bins(self->padded)) &&
           fft->run(self->fft, LK_FFT_INVERSE, self->planes, 1, error);
}

static int compare_means(const void *left, const void *right)
{
    const lk_image_sample *a = left, *b = right;
    return (a->mean > b->mean) - (a->mean < b->mean);
}

static lk_sky_floor floor_of_samples(lk_sharpener *self)
{
    lk_image_sample *samples = self->host_samples;
    int count = 0;
    for (int i = 0; i < SAMPLES; i++)
        if (lk_is_finite(samples[i].image))
            samples[count++] = samples[i];
    qsort(samples, count, sizeof *samples, compare_means);
    const int darkest = (int)(limits.sky_share * (float)count);
    const float bottom = self->mean.lowest * self->mean.unit;
    if (darkest < MIN_SKY_SAMPLES || samples[darkest].mean > bottom + limits.max_sky_height)
        return (lk_sky_floor){.level = -INFINITY};

    /* The median is of magnitudes, so it is taken from a whole range below the bottom. */
    for (int i = 0; i < darkest; i++)
        self->sky[i] = samples[i].image - (bottom - 1);
    const float median = lk_median_magnitude(self->sky, darkest);
    for (int i = 0; i < darkest; i++)
        self->sky[i] -= median;
    const float noise = limits.deviations_per_median * lk_median_magnitude(self->sky, darkest);
    return (lk_sky_floor){.level = median + (bottom - 1),
                          .noise_depth = limits.sky_deviations * noise};
}

static bool find_floor(lk_sharpener *self, lk_sky_floor *floor, lk_error *error)
{
    const lk_shape grid = {SAMPLE_SIDE, SAMPLE_SIDE};
    if (!LK_RUN_KERNEL(self->backend, lk_sample_image, grid, error, self->mean, plane_at(self, 0),
                       SAMPLE_SIDE, self->samples) ||
        !copy(self, self->host_samples, self->samples, sizeof self->host_samples, error))
        return false;
    *floor = floor_of_samples(self);
    return true;
}

/* Applies `floor`, and finds the `excess` that the detail then adds to an average pixel. */
static bool limit_detail(lk_sharpener *self, lk_sky_floor floor, float *excess, lk_error *error)
{
    const lk_shape bands = bands_of(self->mean.shape);
    const size_t count = lk_pixel_count(bands);
    if (!LK_RUN_KERNEL(self->backend, lk_limit_detail, bands, error, self->mean, plane_at(self, 0),
                       floor, self->sums) ||
        !copy(self, self->host_sums, self->sums, count * sizeof *self->sums, error))
        return false;
    double detail = 0, weight = 0;
    for (size_t i = 0; i < count; i++) {
        detail += self->host_sums[i].detail;
        weight += self->host_sums[i].weight;
    }
    *excess = weight > 0 ? (float)(detail / weight) : 0;
    return true;
}

bool lk_sharpener_finish(lk_sharpener *self, const lk_detail_filters *filters,
                         lk_colour_target target, lk_error *error)
{
    lk_sky_floor floor;
    float excess;
    if (!find_detail(self, filters, error) || !find_floor(self, &floor, error))
        return false;
    floor.halo_share = filters->halo_share;
    return limit_detail(self, floor, &excess, error) &&
           LK_RUN_KERNEL(self->backend, lk_add_detail, self->mean.shape, error, self->mean,
                         plane_at(self, 0), excess, target);
}
