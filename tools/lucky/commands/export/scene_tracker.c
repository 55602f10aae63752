#include "tools/lucky/commands/export/scene_tracker.h"

#include <complex.h>
#include <fftw3.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/pipeline/statistics.h"
#include "kernels/base/parabola.h"

enum { SAMPLES = 4096 /* of the gradients, for their median */ };

static const struct {
    int smoothing_passes; /* of 1 2 1 along each axis; four make a Gaussian of 1.4 pixels */
    /* Gradients saturate at their median, or on empty sky at this share of the largest. */
    float min_saturation;
    float taper_share; /* of each side, over which the gradients fade towards an edge */
    float
        latest_weight; /* of an image in the reference; less steadies it, and more keeps it fresh */
    /* A match has either this correlation coefficient, or a peak of this many times the rms. */
    double sure_correlation, min_significance;
} tuning = {.smoothing_passes = 4,
            .min_saturation = 0.01F,
            .taper_share = 1.0F / 16,
            .latest_weight = 0.4F,
            .sure_correlation = 0.5,
            .min_significance = 6};

struct lk_scene_tracker {
    lk_shape shape;
    size_t count;    /* of pixels */
    int images;      /* that have been added */
    lk_shift latest; /* of the image that was matched last, which is where `reference` lies */
    /* Spectra of gradients, which have their two components as real and imaginary part. */
    fftwf_complex *current, *reference;
    fftwf_complex *unmatched; /* of the previous image if it matched nothing, and else zeros */
    fftwf_complex *correlation;
    fftwf_plan forward, backward;
};

lk_scene_tracker *lk_scene_tracker_new(lk_shape shape, lk_error *error)
{
    lk_scene_tracker *self = lk_alloc_zeroed(sizeof *self, error);
    if (!self)
        return NULL;
    self->shape = shape;
    self->count = lk_pixel_count(shape);
    if ((self->current = fftwf_alloc_complex(4 * self->count))) {
        memset(self->current, 0, 4 * self->count * sizeof *self->current);
        self->reference = self->current + self->count;
        self->unmatched = self->reference + self->count;
        self->correlation = self->unmatched + self->count;
        self->forward = fftwf_plan_dft_2d(shape.rows, shape.cols, self->current, self->current,
                                          FFTW_FORWARD, FFTW_ESTIMATE);
        self->backward = fftwf_plan_dft_2d(shape.rows, shape.cols, self->correlation,
                                           self->correlation, FFTW_BACKWARD, FFTW_ESTIMATE);
    }
    if (self->forward && self->backward)
        return self;
    lk_scene_tracker_free(self);
    lk_error_set(error, "out of memory");
    return NULL;
}

void lk_scene_tracker_free(lk_scene_tracker *self)
{
    if (!self)
        return;
    fftwf_destroy_plan(self->forward);
    fftwf_destroy_plan(self->backward);
    fftwf_free(self->current);
    free(self);
}

/* Two passes of neighbours' means, one forward and one back, make the filter 1 2 1 in place. */
static void smooth(float *image, size_t count, size_t step)
{
    for (int pass = 0; pass < tuning.smoothing_passes; pass++) {
        for (size_t i = 0; i + step < count; i++)
            image[i] = (image[i] + image[i + step]) / 2;
        for (size_t i = count; i-- > step;)
            image[i] = (image[i] + image[i - step]) / 2;
    }
}

/* A gradient is 0 at the image's border, and near a pixel that is not finite. */
static void find_gradients(const lk_scene_tracker *self, float *image)
{
    const size_t rows = self->shape.rows, cols = self->shape.cols;
    for (size_t row = 0; row < rows; row++)
        smooth(image + row * cols, cols, 1);
    smooth(image, self->count, cols);
    memset(self->current, 0, self->count * sizeof *self->current);
    for (size_t row = 1; row + 1 < rows; row++) {
        for (size_t at = row * cols + 1; at + 1 < (row + 1) * cols; at++) {
            const float across = image[at + 1] - image[at - 1],
                        down = image[at + cols] - image[at - cols];
            if (lk_is_finite(across + down))
                self->current[at] = across + I * down;
        }
    }
}

static double power_of(fftwf_complex value)
{
    return (double)crealf(value) * crealf(value) + (double)cimagf(value) * cimagf(value);
}

static double saturation_of(const lk_scene_tracker *self)
{
    float sample[SAMPLES];
    double largest = 0;
    for (size_t i = 0; i < SAMPLES; i++) /* The golden ratio spreads them over rows and columns. */
        sample[i] = cabsf(
            self->current[(size_t)(fmod((double)i * 0.6180339887498949, 1) * (double)self->count)]);
    for (size_t i = 0; i < self->count; i++)
        largest = fmax(largest, power_of(self->current[i]));
    return fmax(lk_quantile(sample, SAMPLES, 0.5F), tuning.min_saturation * sqrt(largest));
}

static float taper(int position, int length)
{
    const float from_edge = (float)LK_MIN(position, length - 1 - position);
    return fminf(from_edge / (tuning.taper_share * (float)length), 1);
}

static void transform(const lk_scene_tracker *self, float *image)
{
    find_gradients(self, image);
    const double saturation = saturation_of(self);
    fftwf_complex *at = self->current;
    for (int row = 0; saturation > 0 && row < self->shape.rows; row++)
        for (int col = 0; col < self->shape.cols; col++, at++)
            *at *= taper(row, self->shape.rows) * taper(col, self->shape.cols) /
                   (float)sqrt(power_of(*at) + saturation * saturation);
    fftwf_execute(self->forward);
}

/* Returns an index of a transform as a signed frequency or shift. */
static int centred(int index, int length)
{
    return 2 * index > length ? index - length : index;
}

/* Returns the position of a peak along one axis, from a parabola through it and its neighbours. */
static double refine(const fftwf_complex *line, int peak, int length, size_t step)
{
    return centred(peak, length) +
           lk_parabola_top(crealf(line[(peak + length - 1) % length * step]),
                           crealf(line[peak * step]), crealf(line[(peak + 1) % length * step]));
}

/* Finds how far the current image lies from `earlier`. Returns whether the two match. */
static bool correlate(const lk_scene_tracker *self, const fftwf_complex *earlier, lk_shift *shift)
{
    fftwf_complex *map = self->correlation;
    double own_power = 0, earlier_power = 0, squares = 0;
    for (size_t i = 0; i < self->count; i++) {
        map[i] = self->current[i] * conjf(earlier[i]);
        own_power += power_of(self->current[i]);
        earlier_power += power_of(earlier[i]);
    }
    fftwf_execute(self->backward);
    size_t best = 0;
    for (size_t i = 0; i < self->count; i++) {
        squares += (double)crealf(map[i]) * crealf(map[i]);
        best = crealf(map[i]) > crealf(map[best]) ? i : best;
    }
    const size_t cols = self->shape.cols, row = best / cols, col = best % cols;
    *shift = (lk_shift){refine(map + col, (int)row, self->shape.rows, cols),
                        refine(map + row * cols, (int)col, self->shape.cols, 1)};
    return crealf(map[best]) > fmin(tuning.sure_correlation * sqrt(own_power * earlier_power),
                                    tuning.min_significance * sqrt(squares / (double)self->count));
}

/* Makes the reference from `earlier`, moved by `shift` onto the current image, and that image. */
static void update_reference(const lk_scene_tracker *self, const fftwf_complex *earlier,
                             lk_shift shift)
{
    const int rows = self->shape.rows, cols = self->shape.cols;
    fftwf_complex *across = self->correlation;
    for (int col = 0; col < cols; col++)
        across[col] = (fftwf_complex)cexp(-2 * M_PI * I * shift.cols * centred(col, cols) / cols);
    for (size_t row = 0, at = 0; row < (size_t)rows; row++) {
        const fftwf_complex down =
            (1 - tuning.latest_weight) *
            (fftwf_complex)cexp(-2 * M_PI * I * shift.rows * centred((int)row, rows) / rows);
        for (int col = 0; col < cols; col++, at++)
            self->reference[at] =
                earlier[at] * down * across[col] + tuning.latest_weight * self->current[at];
    }
}

/* One image of cloud is passed over, but two that match only each other begin a new scene. */
bool lk_scene_tracker_add(lk_scene_tracker *self, float *image, lk_shift *shift)
{
    const size_t bytes = self->count * sizeof *self->current;
    transform(self, image);
    lk_shift step;
    const bool continues = correlate(self, self->reference, &step),
               matches = continues || correlate(self, self->unmatched, &step);
    if (matches) {
        update_reference(self, continues ? self->reference : self->unmatched, step);
        self->latest = (lk_shift){self->latest.rows + step.rows, self->latest.cols + step.cols};
        memset(self->unmatched, 0, bytes);
    } else {
        memcpy(self->images == 0 ? self->reference : self->unmatched, self->current, bytes);
    }
    *shift = self->latest;
    return self->images++ == 0 || matches;
}
