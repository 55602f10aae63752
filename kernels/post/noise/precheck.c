#include "kernels/post/noise/precheck.h"

#include <string.h>

#include "kernels/post/noise/block_match.h"
#include "kernels/post/noise/no_data.h"
#include "kernels/post/noise/photon_noise_check.h"

enum { MANY_WINDOWS = 1 << 16 }; /* A spectrum is measured again on so many if it is ambiguous. */

/* "Errors" are standard errors. `coarse` and `binned` are the members of `spectrum`, below. */
static const struct {
    /* So many windows at a step of 1 pixel count as one independent window. */
    double overlapping_windows;
    /* A spectrum is unknown with fewer whole windows, if so many per whole one have holes. */
    double min_whole_windows, max_holed_per_whole;
    /* A spectrum with less `binned` is as good as white. */
    double min_binned;
    /* With more `coarse`, lk_noise_fraction finds the slope by itself. */
    double max_coarse;
    /* A difference of this many errors is certain. */
    double certain_errors;
    /* The margin on `coarse`, in errors, grows with `binned`, as more scene is at risk. */
    double margin_per_binned, max_margin;
    /* Two frames are equally strong if a frame's share of their energy is this near to a half. */
    double max_share_gap;
    /* See share_kept. The figures come from binned textures. */
    double min_share_kept, loss_per_square_px;
    /* Moving the partner must raise the correlation by this much. */
    double min_correlation_gain;
    /* Two frames share detail if their correlation exceeds this many errors. */
    double shared_errors;
    /* Above this correlation, even a partner of another sharpness is trusted. */
    double trusted_correlation;
    /* Above this correlation, a filter loses as much as it gains. */
    double max_correlation;
    /* The frames' difference may have this multiple of the noise's variance. Twice does harm. */
    double max_difference_excess;
    /* A frame alone may show this multiple of the pair's variance. Twice does harm. */
    double max_lone_excess;
    /* A bright part with less than this multiple of the dark part's variance does no harm. */
    double min_rise;
} limits = {
    .overlapping_windows = 3,
    .min_whole_windows = 1000,
    .max_holed_per_whole = 4,
    .min_binned = 0.33,
    .max_coarse = 0.9,
    .certain_errors = 3,
    .margin_per_binned = 3.5,
    .max_margin = 2,
    .max_share_gap = 0.04, /* This is 20% in variance. */
    .min_share_kept = 0.25,
    .loss_per_square_px = 5,
    .min_correlation_gain = 0.05,
    .shared_errors = 5,
    .trusted_correlation = 0.8,
    .max_correlation = 0.92,
    .max_difference_excess = 1.7,
    .max_lone_excess = 1.5,
    .min_rise = 2,
};

/* Returns the standard error of a mean over `count` windows whose standard deviation is 1. */
static double error_of_mean(lk_sample_grid self, double count)
{
    const double windows_per_independent_one = self.step == 1 ? limits.overlapping_windows : 1;
    return sqrt(windows_per_independent_one / count);
}

/* A window's lk_details in doubles, in which the square of any float is finite. */
typedef struct details {
    double fine, down, across, coarse;
    double energy;
} details;

LK_INLINE details details_at(const float *corner, int pitch)
{
    /* This unit keeps the sums from overflowing. */
    const lk_scale scale = {.unit = 1.0F / 128, .span = 1};
    const lk_details found = lk_details_at(corner, pitch, scale);
    details self = {found.fine, found.down, found.across, found.coarse, 0};
    self.energy = self.fine * self.fine + self.down * self.down + self.across * self.across +
                  self.coarse * self.coarse;
    return self;
}

static bool has_detail(details self)
{
    return self.energy > 0 && self.energy < INFINITY;
}

/* Returns twice the mean of 2 x 2 pixels, of which some may be missing. */
static float bin_with_holes(const float *at, int pitch)
{
    const float upper = lk_finite_or(at[0], at[1]) / 2 + lk_finite_or(at[1], at[0]) / 2;
    const float lower =
        lk_finite_or(at[pitch], at[pitch + 1]) / 2 + lk_finite_or(at[pitch + 1], at[pitch]) / 2;
    return lk_finite_or(upper, lower) + lk_finite_or(lower, upper);
}

/* Returns the details of 8 x 8 pixels binned by two, scaled so white noise keeps its variance. */
static details binned_details_at(const float *corner, int pitch)
{
    float binned[LK_WINDOW_PX * LK_WINDOW_PX], sum = 0;
    for (int y = 0; y < LK_WINDOW_PX; y++) {
#pragma omp simd reduction(+ : sum)
        for (int x = 0; x < LK_WINDOW_PX; x++) {
            const float *at = corner + 2 * (y * pitch + x);
            const float bin = at[0] / 2 + at[1] / 2 + at[pitch] / 2 + at[pitch + 1] / 2;
            binned[y * LK_WINDOW_PX + x] = bin;
            sum += bin;
        }
    }
    for (int i = 0; !isfinite(sum) && i < LK_LENGTH(binned); i++)
        binned[i] =
            bin_with_holes(corner + 2 * (i / LK_WINDOW_PX * pitch + i % LK_WINDOW_PX), pitch);
    return details_at(binned, LK_WINDOW_PX);
}

/* Natural logarithms of a detail's variance over that of the finest. White noise gives 0. */
typedef struct spectrum {
    /* These are of the coarse detail of a window, and of one twice as wide. */
    double coarse, binned;
    double error;    /* This is the standard error of either. */
    bool is_unknown; /* It is set if scattered missing pixels leave few windows whole. */
} spectrum;

/* Two normal values whose deviations are as r to 1 share their energy as r to 1 on average. */
static double log_variance_ratio(double mean_share)
{
    return 2 * log(mean_share / (1 - mean_share));
}

/* Whether a corner of a window of 8 x 8 pixels is darker than the part, as at a limb. */
static bool crosses_edge(lk_frame_part part, const float *corner)
{
    const int last = 2 * LK_WINDOW_PX - 1;
    const float *below = corner + last * part.shape.cols;
    return corner[0] < part.min_level || corner[last] < part.min_level ||
           below[0] < part.min_level || below[last] < part.min_level;
}

static spectrum spectrum_of(lk_frame_part part, int max_windows)
{
    const lk_shape shape = part.shape;
    const lk_sample_grid windows =
        lk_sample_grid_of(part, 2 * LK_WINDOW_PX, (lk_moved_partner){0}, max_windows);
    double count = 0, holed = 0, coarse_shares = 0, binned_shares = 0;
    for (int y = windows.top; y < windows.bottom; y += windows.step) {
        for (int x = windows.left; x < windows.right; x += windows.step) {
            const float *corner = part.frame + y * shape.cols + x;
            const float *inner = corner + 2 * shape.cols + 2;
            const float mean = lk_window_mean(inner, shape.cols);
            holed += isfinite(*inner) && !isfinite(mean);
            if (!lk_part_has_level(part, mean) || crosses_edge(part, corner))
                continue;
            const details middle = details_at(inner, shape.cols);
            const double fine = pow(middle.fine, 2), coarse = pow(middle.coarse, 2);
            const double binned = pow(binned_details_at(corner, shape.cols).coarse, 2);
            const double coarse_share = coarse / (coarse + fine);
            const double binned_share = binned / (binned + fine);
            if (isfinite(coarse_share + binned_share)) {
                count++;
                coarse_shares += coarse_share;
                binned_shares += binned_share;
            }
        }
    }
    /* A share has a standard deviation of sqrt(1/8), and log_variance_ratio a slope of 8. */
    const double deviation = sqrt(8);
    return (spectrum){
        log_variance_ratio(coarse_shares / count), log_variance_ratio(binned_shares / count),
        deviation * error_of_mean(windows, count),
        count < limits.min_whole_windows && holed > limits.max_holed_per_whole * count};
}

/*
 * Returns the largest `binned` of a spectrum that never levels off. A power law has 2.5 times
 * `coarse`, and photographs of textures, which are steeper, have up to 3.5 times.
 */
static double max_binned(double coarse)
{
    return (2.2 + 1.8 * coarse) * coarse;
}

/* Whether the spectrum may fall gently to the finest detail. Noise would level it off. */
static bool falls_to_finest_detail(lk_frame_part part)
{
    const spectrum rough = spectrum_of(part, LK_SAMPLE_WINDOWS);
    const double slack = limits.certain_errors * rough.error;
    if (!rough.is_unknown && (rough.binned + slack < limits.min_binned ||
                              rough.binned - slack > max_binned(rough.coarse + slack)))
        return false;

    const spectrum self = spectrum_of(part, MANY_WINDOWS);
    if (self.is_unknown)
        return true;
    const double errors = LK_MIN(limits.margin_per_binned * self.binned, limits.max_margin);
    return self.binned > LK_MAX(limits.min_binned, limits.certain_errors * self.error) &&
           self.coarse < limits.max_coarse &&
           self.binned < max_binned(self.coarse + errors * self.error);
}

/* How similar the details of a frame and its partner are. Every window has the same weight. */
typedef struct similarity {
    double in_place; /* This is their correlation. */
    double aligned;  /* This is their correlation without the sub-pixel motion between them. */
    double error;    /* This is the standard error of either. */
    bool equally_strong;
} similarity;

/* The two polynomials of a window are a sine and a cosine, so a move turns one into the other. */
static similarity similarity_of(lk_frame_part part, lk_moved_partner partner)
{
    if (!partner.pixels)
        return (similarity){0};
    const int pitch = part.shape.cols;
    const lk_sample_grid windows =
        lk_sample_grid_of(part, LK_WINDOW_PX, partner, LK_SAMPLE_WINDOWS);
    double count = 0, same = 0, down = 0, across = 0, both = 0, energy_shares = 0;
    for (int y = windows.top; y < windows.bottom; y += windows.step) {
        for (int x = windows.left; x < windows.right; x += windows.step) {
            if (!lk_part_has_level(part, lk_window_mean(part.frame + y * pitch + x, pitch)))
                continue;
            const details a = details_at(part.frame + y * pitch + x, pitch);
            const details b = details_at(lk_partner_at(partner, pitch, y, x), pitch);
            if (!has_detail(a) || !has_detail(b))
                continue;
            const double weight = 1 / sqrt(a.energy * b.energy);
            same += weight *
                    (a.fine * b.fine + a.down * b.down + a.across * b.across + a.coarse * b.coarse);
            down += weight *
                    (a.fine * b.across - a.across * b.fine + a.down * b.coarse - a.coarse * b.down);
            across += weight * (a.fine * b.down - a.down * b.fine + a.across * b.coarse -
                                a.coarse * b.across);
            both += weight *
                    (a.fine * b.coarse + a.coarse * b.fine - a.down * b.across - a.across * b.down);
            energy_shares += a.energy / (a.energy + b.energy);
            count++;
        }
    }
    if (count == 0)
        return (similarity){0};
    const double deviation = 0.5; /* One window of unrelated frames correlates by this much rms. */
    return (similarity){same / count, hypot(hypot(same, both), hypot(down, across)) / count,
                        deviation * error_of_mean(windows, count),
                        fabs(energy_shares / count - 0.5) < limits.max_share_gap};
}

/*
 * Returns the smallest share of a scene's fine detail that two frames have in common when they lie
 * `rows` and `cols` pixels apart. Detail that is finer than the pixels changes with any shift.
 */
static double share_kept(double rows, double cols)
{
    return LK_MAX(limits.min_share_kept,
                  exp(-limits.loss_per_square_px * (rows * rows + cols * cols)));
}

/* A frame and its partner, which is moved to where it has most of the frame's detail. */
typedef struct frame_pair {
    lk_frame_part whole;
    lk_brightness_split parts;
    lk_moved_partner partner;
    double kept; /* This is share_kept for the sub-pixel shift that remains. */
} frame_pair;

/* An unmoved partner shares the sensor's fixed pattern, which may be the stronger detail. */
static bool correlates_better_moved(lk_frame_part part, lk_moved_partner moved)
{
    const similarity when_moved = similarity_of(part, moved);
    return when_moved.aligned - limits.certain_errors * when_moved.error >
           similarity_of(part, (lk_moved_partner){.pixels = moved.pixels}).in_place +
               limits.min_correlation_gain;
}

static frame_pair pair_of(const float *frame, const float *partner, lk_shape shape)
{
    const lk_frame_part whole = {frame, shape, {0, 0, shape.rows, shape.cols}, -INFINITY, INFINITY};
    return (frame_pair){whole, lk_brightness_split_of(whole), {.pixels = partner}, 1};
}

/*
 * Moves the partner by `shift`, rounded, unless it correlates better unmoved. Returns whether the
 * partner is now at that shift.
 */
static bool move_partner(frame_pair *pair, lk_shift shift)
{
    const lk_shape shape = pair->whole.shape;
    if (!pair->partner.pixels || !(fabs(shift.rows) < shape.rows && fabs(shift.cols) < shape.cols))
        return false;
    const lk_moved_partner moved = {pair->partner.pixels, (int)lround(shift.rows),
                                    (int)lround(shift.cols)};
    if ((moved.rows || moved.cols) && !correlates_better_moved(pair->whole, moved) &&
        !correlates_better_moved(pair->parts.bright, moved))
        return false;
    pair->partner = moved;
    pair->kept = share_kept(shift.rows - moved.rows, shift.cols - moved.cols);
    return true;
}

/* Whether a part's own spectrum, and its difference from the partner, may both be scene. */
static bool is_noise_hidden(const frame_pair *pair, lk_frame_part part)
{
    const similarity similar = similarity_of(part, pair->partner);
    if (similar.aligned <= limits.shared_errors * similar.error)
        return falls_to_finest_detail(part);
    if (similar.in_place > limits.max_correlation ||
        1 - similar.in_place > limits.max_difference_excess * (1 - similar.aligned / pair->kept))
        return true;
    /* A partner that is blurred leaves scene in the difference too. */
    return !similar.equally_strong && similar.in_place < limits.trusted_correlation &&
           falls_to_finest_detail(part);
}

/* Whether the bright part has more detail than the dark one, and that may well be scene. */
static bool rises_by_scene(const frame_pair *pair, lk_part_noise dark, lk_part_noise bright)
{
    const lk_brightness_split *parts = &pair->parts;
    if (dark.detail == 0 || bright.detail < limits.min_rise * dark.detail)
        return false;
    const lk_part_noise middle = lk_part_noise_of(parts->middle, pair->partner, parts->scale);
    const lk_rise_cause rise = lk_rise_cause_of(dark, middle, bright, pair->partner.pixels != NULL);
    return rise == LK_RISE_AMBIGUOUS ? is_noise_hidden(pair, parts->bright)
                                     : rise == LK_RISE_BY_SCENE;
}

/* Whether the two share much of the detail that would pass for noise in the frame alone. */
static bool shares_white_detail(const frame_pair *pair)
{
    const lk_brightness_split *parts = &pair->parts;
    return lk_part_noise_of(parts->bright, (lk_moved_partner){0}, parts->scale).noise >
           limits.max_lone_excess *
               lk_part_noise_of(parts->bright, pair->partner, parts->scale).noise;
}

bool lk_noise_needs_partner(const float *frame, const float *partner, const lk_shift *shift,
                            lk_shape shape)
{
    if (memcmp(frame, partner, lk_format_bytes((lk_format){shape, LK_FLOAT32})) == 0)
        return false; /* A duplicate has the same noise, so it shows nothing. */
    frame_pair pair = pair_of(frame, partner, shape);
    if (shift)
        move_partner(&pair, *shift);
    else if (move_partner(&pair, lk_block_match(pair.parts.bright, partner)))
        pair.kept = share_kept(0.5, 0.5); /* The search leaves up to half a pixel. */
    return shares_white_detail(&pair) || is_noise_hidden(&pair, pair.whole);
}

lk_noise_precheck lk_noise_precheck_of(const float *frame, lk_partner partner, lk_shape shape)
{
    const lk_noise_precheck hidden = {.is_noise_hidden = true};
    frame_pair pair = pair_of(frame, partner.pixels, shape);
    move_partner(&pair, partner.shift);
    if (lk_has_many_outliers(frame, lk_pixel_count(shape)) || is_noise_hidden(&pair, pair.whole) ||
        (partner.must_match && !shares_white_detail(&pair)))
        return hidden;
    const lk_brightness_split *parts = &pair.parts;
    const lk_part_noise bright = lk_part_noise_of(parts->bright, pair.partner, parts->scale);
    if (!partner.pixels && lk_exceeds_sensor_noise(parts, bright))
        return hidden;
    const lk_part_noise dark = lk_part_noise_of(parts->dark, pair.partner, parts->scale);
    if (!rises_by_scene(&pair, dark, bright))
        return (lk_noise_precheck){.rows = pair.partner.rows, .cols = pair.partner.cols};
    return dark.noise == 0 || is_noise_hidden(&pair, parts->dark)
               ? hidden
               : (lk_noise_precheck){.sigma = sqrt(dark.noise)};
}
