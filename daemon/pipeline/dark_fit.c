#include "daemon/pipeline/dark_fit.h"

#include <stdlib.h>

enum {
    STEP_PX = 2,    /* to a pixel's neighbours, which in a mosaic have its colour */
    SAMPLES = 1024, /* of a frame, for its level and noise */
    FEWEST_PEAKS = 16,
    BYTE_RANGE = 255, /* the least that a dark of 0 to 1 was divided by */
};

/* A share of the dark counts if it is this many standard errors above 0. */
static const double least_significance = 8;
/* Shares that mean another scale. A noisy dark, or a shorter one, gives those in between. */
static const double lowest_share = 1.0 / 8, highest_share = 3;
/* A frame is far below the dark where it is under this share of it, and by more than noise. */
static const double lowest_level = 2.0 / 3, noise_margin_sigmas = 5;
/* So much of a frame may be that, and so much may lie below its floor. */
static const double most_below = 0.1;

static const double sigma_per_mad = 1.4826, median_error_per_sigma = 1.2533;

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Sorts the values. */
static double quantile(double *values, int count, double share)
{
    qsort(values, count, sizeof *values, ascending);
    return values[(int)(share * count)];
}

static double pixel_at(lk_view image, size_t at)
{
    return lk_pixel(image.pixels, at, image.type);
}

/* How far a pixel stands above its neighbours in the row, whatever the slope there. */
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

/* The pixel that stands highest above both its neighbours, or one of no height. */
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
    const size_t pixels = (size_t)self->shape.rows * self->shape.cols;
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

/* Each peak's height in the image over that in the dark, without those that may be saturated. */
static int list_shares(const lk_dark_traits *traits, lk_view image, double shares[LK_DARK_PEAKS])
{
    double highest = -HUGE_VAL;
    for (int i = 0; i < traits->peak_count; i++)
        highest = fmax(highest, pixel_at(image, traits->peaks[i].at));
    int count = 0;
    for (const lk_dark_peak *peak = traits->peaks; peak < traits->peaks + traits->peak_count;
         peak++) {
        shares[count] = height_at(image, peak->at) / peak->height;
        count += isfinite(shares[count]) && pixel_at(image, peak->at) < highest;
    }
    return count;
}

double lk_dark_share_in(const lk_calibration *self, lk_view image)
{
    double shares[LK_DARK_PEAKS], deviations[LK_DARK_PEAKS];
    const int listed = list_shares(&self->dark_traits, image, shares);

    /* A few hot pixels tell more than many that are hardly warm, so the highest are tried first. */
    double found = NAN, best = least_significance;
    for (int count = FEWEST_PEAKS; count <= listed;
         count = LK_MAX(LK_MIN(4 * count, listed), count + 1)) {
        const double share = quantile(shares, count, 0.5);
        for (int i = 0; i < count; i++)
            deviations[i] = fabs(shares[i] - share);
        const double sigma = sigma_per_mad * quantile(deviations, count, 0.5);
        const double significance = share * sqrt(count) / (median_error_per_sigma * sigma);
        if (significance > best) {
            best = significance;
            found = share;
        }
    }
    return found;
}

double lk_dark_share_by_least_squares(const lk_calibration *self, lk_view image)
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
    return xy * sqrt(count) > least_significance * sqrt(xx * yy) ? xy / xx : NAN;
}

/* Pixels from all over a frame, but none that is missing, or blanked or clipped to 0. */
typedef struct sample {
    int count;
    bool is_whole; /* every value is a whole number */
    double raw[SAMPLES], dark[SAMPLES];
    double roughness[SAMPLES]; /* the size of the raw pixel's height */
} sample;

static void take_sample(sample *self, const lk_calibration *maps, lk_view frame)
{
    static const double golden_ratio = 0.6180339887498949; /* whose multiples fall evenly */
    self->count = 0;
    self->is_whole = true;
    const int inner = frame.cols - 2 * STEP_PX;
    for (int i = 0; inner > 0 && i < SAMPLES; i++) {
        const size_t at = (size_t)(i * frame.rows / SAMPLES) * frame.cols + STEP_PX +
                          (size_t)(fmod(i * golden_ratio, 1) * inner);
        const double raw = pixel_at(frame, at), height = height_at(frame, at);
        if (raw == 0 || !isfinite(height + maps->dark[at] + maps->gain[at]))
            continue;
        self->is_whole &= raw == floor(raw);
        self->raw[self->count] = raw;
        self->dark[self->count] = maps->dark[at];
        self->roughness[self->count++] = fabs(height);
    }
}

static bool lies_below_dark(sample *self)
{
    const double margin =
        noise_margin_sigmas * sigma_per_mad * quantile(self->roughness, self->count, 0.5);
    int below = 0;
    for (int i = 0; i < self->count; i++)
        below += self->raw[i] < fmin(lowest_level * self->dark[i], self->dark[i] - margin);
    return below > most_below * self->count;
}

bool lk_dark_check(const lk_calibration *self, lk_view frame, lk_error *error)
{
    if (!self->dark_traits.is_given)
        return true;
    sample seen;
    take_sample(&seen, self, frame);
    if (seen.count == 0)
        return true;
    const bool too_high = lies_below_dark(&seen);
    const double level = quantile(seen.dark, seen.count, 0.5);
    const double lowest = quantile(seen.raw, seen.count, most_below);
    if (too_high)
        return lk_fail(error,
                       "the dark does not fit: it is at %.4g, and a tenth of the frame at %.4g or "
                       "less; it has another bit depth or offset, or was subtracted already",
                       level, lowest);

    /* A dark that is too small would, at its right scale, still lie under the frame. */
    const double room = level > 0 ? lowest / lowest_level / level : 0;
    const double share = lk_dark_share_in(self, frame);
    if (share < lowest_share || (share > highest_share && share <= room))
        return lk_fail(error,
                       "the dark does not fit: its hot pixels are %.5g times as high in the frame; "
                       "give it the frames' scale and bit depth",
                       share);
    if (self->dark_traits.is_within_1 && seen.is_whole && isnan(share) && room >= BYTE_RANGE)
        return lk_fail(
            error,
            "the dark does not fit: it is scaled from 0 to 1, and the frame is in counts "
            "of %.4g and more; give it the frames' scale",
            lowest);
    return true;
}
