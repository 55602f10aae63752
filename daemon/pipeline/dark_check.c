#include "daemon/pipeline/dark_check.h"

#include <stdlib.h>

#include "daemon/pipeline/statistics.h"

enum {
    /* A pixel is compared with those this far away, which in a Bayer frame have its colour. */
    STEP_PX = 2,
    SAMPLES = 1024, /* This many pixels give a frame's level and noise. */
};

static const struct {
    /*
     * The dark's scale is measured on the `min_peaks` highest hot pixels, and then on `peak_growth`
     * times as many at each step.
     */
    int min_peaks, peak_growth;
    double min_significance; /* A scale counts if it is this many standard errors above 0. */
    /*
     * A scale outside this range means other units. A noisy dark, or one of a shorter exposure,
     * stays inside.
     */
    double min_scale, max_scale;
    /*
     * A pixel is far below the dark if it is under `min_level` times the dark, and below it by
     * `noise_margin_sigmas` times the noise.
     */
    double min_level, noise_margin_sigmas;
    /* This share of a frame may be far below the dark, and does not count as its lowest level. */
    double max_below_share;
    /* A dark that runs from 0 to 1 was divided by at least the range of a byte. */
    double min_full_scale;
} limits = {
    .min_peaks = 16,
    .peak_growth = 4,
    .min_significance = 8,
    .min_scale = 1.0 / 8,
    .max_scale = 3,
    .min_level = 2.0 / 3,
    .noise_margin_sigmas = 5,
    .max_below_share = 0.1,
    .min_full_scale = 255,
};

/*
 * For a normal distribution: the standard deviation over the median absolute deviation, and the
 * standard error of a median over that of a mean.
 */
static const double sigma_per_mad = 1.4826, median_error_per_sigma = 1.2533;

static double pixel_at(lk_view image, size_t at)
{
    return lk_pixel(image.pixels, at, image.type);
}

/* Returns how far a pixel stands above its neighbours in the row. A slope does not change it. */
static double height_at(lk_view image, size_t at)
{
    return pixel_at(image, at) -
           (pixel_at(image, at - STEP_PX) + pixel_at(image, at + STEP_PX)) / 2;
}

static int highest_first(const void *a, const void *b)
{
    const lk_dark_peak *one = a, *other = b;
    return (one->height < other->height) - (one->height > other->height);
}

/*
 * Returns the pixel from `from` to `to` - 1 that stands highest above both its neighbours. Its
 * `height` is 0 if there is none.
 */
static lk_dark_peak find_peak(const lk_calibration *self, size_t from, size_t to)
{
    const float *dark = self->dark;
    lk_dark_peak peak = {0};
    float best = 0;
    for (size_t at = from; at < to; at++) {
        const float left = dark[at] - dark[at - STEP_PX], right = dark[at] - dark[at + STEP_PX];
        if (left > best && right > best && isfinite(left + right)) {
            best = fminf(left, right);
            peak = (lk_dark_peak){at, (left + right) / 2};
        }
    }
    return peak;
}

void lk_dark_find_traits(lk_calibration *self)
{
    lk_dark_traits *traits = &self->dark_traits;
    const size_t pixels = lk_pixel_count(self->shape);
    *traits = (lk_dark_traits){.is_given = true};
    bool has_fraction = false, is_within_1 = true;
    for (size_t i = 0; i < pixels && is_within_1; i++) {
        is_within_1 = !(fabsf(self->dark[i]) > 1);
        has_fraction |= self->dark[i] > 0 && self->dark[i] < 1;
    }
    traits->is_within_1 = is_within_1 && has_fraction;

    const size_t inner = pixels - LK_MIN(pixels, 2 * (size_t)STEP_PX);
    for (size_t i = 0; i < LK_DARK_PEAKS; i++) {
        const lk_dark_peak peak = find_peak(self, STEP_PX + inner * i / LK_DARK_PEAKS,
                                            STEP_PX + inner * (i + 1) / LK_DARK_PEAKS);
        if (peak.height > 0)
            traits->peaks[traits->peak_count++] = peak;
    }
    qsort(traits->peaks, traits->peak_count, sizeof *traits->peaks, highest_first);
}

/*
 * Writes each hot pixel's height in `image` over its height in the dark, and returns how many it
 * wrote. It leaves out those that may be saturated.
 */
static int list_scales(const lk_dark_traits *traits, lk_view image, double scales[LK_DARK_PEAKS])
{
    double highest = -HUGE_VAL;
    for (int i = 0; i < traits->peak_count; i++)
        highest = fmax(highest, pixel_at(image, traits->peaks[i].at));
    int count = 0;
    for (const lk_dark_peak *peak = traits->peaks; peak < traits->peaks + traits->peak_count;
         peak++) {
        scales[count] = height_at(image, peak->at) / peak->height;
        count += isfinite(scales[count]) && pixel_at(image, peak->at) < highest;
    }
    return count;
}

double lk_dark_scale_by_hot_pixels(const lk_calibration *self, lk_view image)
{
    double scales[LK_DARK_PEAKS], deviations[LK_DARK_PEAKS];
    const int listed = list_scales(&self->dark_traits, image, scales);

    /* A few hot pixels tell more than many that are hardly warm, so the highest are tried first. */
    double found = NAN, best = limits.min_significance;
    for (int count = limits.min_peaks; count <= listed;
         count = LK_MAX(LK_MIN(limits.peak_growth * count, listed), count + 1)) {
        const double scale = lk_quantile_of_doubles(scales, count, 0.5);
        for (int i = 0; i < count; i++)
            deviations[i] = fabs(scales[i] - scale);
        const double sigma = sigma_per_mad * lk_quantile_of_doubles(deviations, count, 0.5);
        const double significance = scale * sqrt(count) / (median_error_per_sigma * sigma);
        if (significance > best) {
            best = significance;
            found = scale;
        }
    }
    return found;
}

double lk_dark_scale_by_least_squares(const lk_calibration *self, lk_view image)
{
    const lk_view dark = lk_view_of(self->dark, (lk_format){self->shape, LK_FLOAT32});
    const size_t pixels = (size_t)image.rows * image.cols;
    double xx = 0, xy = 0, yy = 0, count = 0;
    for (size_t at = STEP_PX; at + STEP_PX < pixels; at++) {
        const double x = height_at(dark, at), y = height_at(image, at);
        if (!isfinite(x + y))
            continue;
        xx += x * x;
        xy += x * y;
        yy += y * y;
        count++;
    }
    return xy * sqrt(count) > limits.min_significance * sqrt(xx * yy) ? xy / xx : NAN;
}

/* Pixels from all over a frame, leaving out those that are missing, or blanked or clipped to 0. */
typedef struct sample {
    int count;
    bool is_whole; /* Every raw value is a whole number. */
    double raw[SAMPLES], dark[SAMPLES];
    double roughness[SAMPLES]; /* The magnitude of `height_at` in the raw frame. */
} sample;

static void take_sample(sample *self, const lk_calibration *calibration, lk_view frame)
{
    static const double golden_ratio = 0.6180339887498949; /* Its multiples spread evenly. */
    self->count = 0;
    self->is_whole = true;
    const int inner = frame.cols - 2 * STEP_PX;
    for (int i = 0; inner > 0 && i < SAMPLES; i++) {
        const size_t at = (size_t)(i * frame.rows / SAMPLES) * frame.cols + STEP_PX +
                          (size_t)(fmod(i * golden_ratio, 1) * inner);
        const double raw = pixel_at(frame, at), height = height_at(frame, at);
        if (raw == 0 || !isfinite(height + calibration->dark[at] + calibration->gain[at]))
            continue;
        self->is_whole &= raw == floor(raw);
        self->raw[self->count] = raw;
        self->dark[self->count] = calibration->dark[at];
        self->roughness[self->count++] = fabs(height);
    }
}

static bool lies_below_dark(sample *self)
{
    const double margin = limits.noise_margin_sigmas * sigma_per_mad *
                          lk_quantile_of_doubles(self->roughness, self->count, 0.5);
    int below = 0;
    for (int i = 0; i < self->count; i++)
        below += self->raw[i] < fmin(limits.min_level * self->dark[i], self->dark[i] - margin);
    return below > limits.max_below_share * self->count;
}

bool lk_dark_check(const lk_calibration *self, lk_view frame, lk_error *error)
{
    if (!self->dark_traits.is_given)
        return true;
    sample pixels;
    take_sample(&pixels, self, frame);
    if (pixels.count == 0)
        return true;
    const bool too_high = lies_below_dark(&pixels);
    const double level = lk_quantile_of_doubles(pixels.dark, pixels.count, 0.5);
    const double lowest = lk_quantile_of_doubles(pixels.raw, pixels.count, limits.max_below_share);
    if (too_high)
        return lk_fail(error,
                       "the dark does not fit: it is at %.4g, and a tenth of the frame at %.4g or "
                       "less; it has another bit depth or offset, or was subtracted already",
                       level, lowest);

    /* At its right scale, which is at most this, the dark would still lie under the frame. */
    const double headroom = level > 0 ? lowest / limits.min_level / level : 0;
    const double scale = lk_dark_scale_by_hot_pixels(self, frame);
    if (scale < limits.min_scale || (scale > limits.max_scale && scale <= headroom))
        return lk_fail(error,
                       "the dark does not fit: its hot pixels are %.5g times as high in the frame; "
                       "give it the frames' scale and bit depth",
                       scale);
    if (self->dark_traits.is_within_1 && pixels.is_whole && isnan(scale) &&
        headroom >= limits.min_full_scale)
        return lk_fail(
            error,
            "the dark does not fit: it is scaled from 0 to 1, and the frame is in counts "
            "of %.4g and more; give it the frames' scale",
            lowest);
    return true;
}
