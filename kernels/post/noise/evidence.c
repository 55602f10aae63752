#include "kernels/post/noise/evidence.h"

#include <string.h>

#include "kernels/post/noise/levels.h"
#include "kernels/post/noise/match.h"
#include "kernels/post/noise/no_data.h"

enum { MANY_WINDOWS = 1 << 16 }; /* for a spectrum that fewer leave in doubt */

/* The standard error of a mean over windows, per deviation of one. Close windows count for less. */
static double error_of_mean(lk_sample self, double count)
{
    const double windows_per_independent_one = self.step == 1 ? 3 : 1;
    return sqrt(windows_per_independent_one / count);
}

/* In doubles, whose squares hold any float's. */
typedef struct details {
    double fine, down, across, coarse;
    double energy;
} details;

static details details_at(const float *corner, int pitch)
{
    const lk_scale scale = {.unit = 1.0F / 128, .span = 1}; /* so that no sum overflows */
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

/* Twice the mean of 2 x 2 pixels, of which some may be missing. */
static float bin_with_holes(const float *at, int pitch)
{
    const float upper = lk_present_or(at[0], at[1]) / 2 + lk_present_or(at[1], at[0]) / 2;
    const float lower =
        lk_present_or(at[pitch], at[pitch + 1]) / 2 + lk_present_or(at[pitch + 1], at[pitch]) / 2;
    return lk_present_or(upper, lower) + lk_present_or(lower, upper);
}

/* Of 8 x 8 pixels binned by two, and scaled so that white noise gives what it does unbinned. */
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
    double coarse, binned; /* the coarse detail of a window, and of one that is twice as large */
    double error;          /* of either */
    bool is_unknown;       /* because scattered missing pixels leave few windows whole */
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
    return corner[0] < part.least || corner[last] < part.least || below[0] < part.least ||
           below[last] < part.least;
}

static spectrum spectrum_of(lk_frame_part part, int most_windows)
{
    const lk_shape shape = part.shape;
    const lk_sample windows =
        lk_sample_of(part, 2 * LK_WINDOW_PX, (lk_moved_partner){0}, most_windows);
    double count = 0, spoilt = 0, coarse_shares = 0, binned_shares = 0;
    for (int y = windows.top; y < windows.bottom; y += windows.step) {
        for (int x = windows.left; x < windows.right; x += windows.step) {
            const float *corner = part.frame + y * shape.cols + x;
            const float *inner = corner + 2 * shape.cols + 2;
            const float mean = lk_window_mean(inner, shape.cols);
            spoilt += isfinite(*inner) && !isfinite(mean);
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
    const double deviation = sqrt(8); /* a share's root of 1/8, times the logarithm's slope */
    const double enough_windows = 1000, most_spoilt_per_whole = 4;
    return (spectrum){log_variance_ratio(coarse_shares / count),
                      log_variance_ratio(binned_shares / count),
                      deviation * error_of_mean(windows, count),
                      count < enough_windows && spoilt > most_spoilt_per_whole * count};
}

/*
 * The most that `binned` is in a spectrum that never levels off. A power law has 2.5 times
 * `coarse`, and photographs of textures, which are steeper, up to 3.5 times.
 */
static double most_binned(double coarse)
{
    return (2.2 + 1.8 * coarse) * coarse;
}

/* Whether the spectrum may fall gently to the finest detail. Noise would level it off. */
static bool falls_to_the_end(lk_frame_part part)
{
    const double least_binned = 0.33; /* below this the frame is as good as white */
    const double most_coarse = 0.9;   /* above this share.h sees the slope */
    const double sure_errors = 3;
    const spectrum rough = spectrum_of(part, LK_FEW_WINDOWS);
    const double slack = sure_errors * rough.error;
    if (!rough.is_unknown && (rough.binned + slack < least_binned ||
                              rough.binned - slack > most_binned(rough.coarse + slack)))
        return false;

    const spectrum self = spectrum_of(part, MANY_WINDOWS);
    if (self.is_unknown)
        return true;
    const double errors = LK_MIN(3.5 * self.binned, 2); /* more where there is more scene to lose */
    return self.binned > LK_MAX(least_binned, sure_errors * self.error) &&
           self.coarse < most_coarse &&
           self.binned < most_binned(self.coarse + errors * self.error);
}

/* How alike the details of a frame and its partner are. Each window counts the same. */
typedef struct likeness {
    double in_place; /* their correlation */
    double at_best;  /* what that would be without the motion, of under a pixel, between them */
    double error;    /* of either */
    bool equally_strong;
} likeness;

/* The two polynomials of a window are a sine and a cosine, so a move turns one into the other. */
static likeness likeness_of(lk_frame_part part, lk_moved_partner partner)
{
    if (!partner.pixels)
        return (likeness){0};
    const int pitch = part.shape.cols;
    const lk_sample windows = lk_sample_of(part, LK_WINDOW_PX, partner, LK_FEW_WINDOWS);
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
        return (likeness){0};
    const double deviation = 0.5, most_share_gap = 0.04; /* the latter is 20% in variance */
    return (likeness){same / count, hypot(hypot(same, both), hypot(down, across)) / count,
                      deviation * error_of_mean(windows, count),
                      fabs(energy_shares / count - 0.5) < most_share_gap};
}

/*
 * The least share of a scene's fine detail that two frames still have in common when they lie that
 * far apart. Detail that is finer than the pixels changes with any move. From binned textures.
 */
static double share_kept(double rows, double cols)
{
    const double least = 0.25, loss_per_square_px = 5;
    return LK_MAX(least, exp(-loss_per_square_px * (rows * rows + cols * cols)));
}

/* A frame and its partner, which is moved to where it has most of the frame's detail. */
typedef struct frame_pair {
    lk_frame_part whole;
    lk_levels levels;
    lk_moved_partner partner;
    double kept; /* share_kept, for the part of a pixel that remains between them */
} frame_pair;

/* Unmoved, the partner has the sensor's fixed pattern in the same place, which may be more. */
static bool is_more_alike_moved(lk_frame_part part, lk_moved_partner moved)
{
    const double least_gain = 0.05, errors = 3; /* in correlation */
    const likeness there = likeness_of(part, moved);
    return there.at_best - errors * there.error >
           likeness_of(part, (lk_moved_partner){.pixels = moved.pixels}).in_place + least_gain;
}

static frame_pair pair_of(const float *frame, const float *partner, lk_shape shape)
{
    const lk_frame_part whole = {frame, shape, {0, 0, shape.rows, shape.cols}, -INFINITY, INFINITY};
    return (frame_pair){whole, lk_levels_of(whole), {.pixels = partner}, 1};
}

/* Returns whether the partner is then where that shift has its scene. */
static bool move_partner(frame_pair *pair, lk_shift shift)
{
    const lk_shape shape = pair->whole.shape;
    if (!pair->partner.pixels || !(fabs(shift.rows) < shape.rows && fabs(shift.cols) < shape.cols))
        return false;
    const lk_moved_partner moved = {pair->partner.pixels, (int)lround(shift.rows),
                                    (int)lround(shift.cols)};
    if ((moved.rows || moved.cols) && !is_more_alike_moved(pair->whole, moved) &&
        !is_more_alike_moved(pair->levels.bright, moved))
        return false;
    pair->partner = moved;
    pair->kept = share_kept(shift.rows - moved.rows, shift.cols - moved.cols);
    return true;
}

/* Whether a part's own spectrum, and its difference from the partner, may both be scene. */
static bool is_noise_hidden(const frame_pair *pair, lk_frame_part part)
{
    const double least_errors = 5, surely_shared = 0.8;
    const double most_excess = 1.7; /* of the frames' difference over the noise; 2 does harm */
    const double all_scene = 0.92;  /* above this a filter loses as much as it gains */
    const likeness like = likeness_of(part, pair->partner);
    if (like.at_best <= least_errors * like.error)
        return falls_to_the_end(part);
    if (like.in_place > all_scene ||
        1 - like.in_place > most_excess * (1 - like.at_best / pair->kept))
        return true;
    /* A partner that is blurred leaves scene in the difference too. */
    return !like.equally_strong && like.in_place < surely_shared && falls_to_the_end(part);
}

/* Whether the bright part has more detail than the dark one, and that may well be scene. */
static bool rises_by_scene(const frame_pair *pair, lk_part_noise dark, lk_part_noise bright)
{
    const double least_rise = 2; /* in variance; less does no harm */
    const lk_levels *levels = &pair->levels;
    if (dark.detail == 0 || bright.detail < least_rise * dark.detail)
        return false;
    const lk_part_noise middle = lk_part_noise_of(levels->middle, pair->partner, levels->scale);
    const lk_rise rise = lk_rise_of(dark, middle, bright, pair->partner.pixels != NULL);
    return rise == LK_RISE_IN_DOUBT ? is_noise_hidden(pair, levels->bright)
                                    : rise == LK_RISE_BY_SCENE;
}

/* Whether the two share much of the detail that would pass for noise in the frame alone. */
static bool shares_white_detail(const frame_pair *pair)
{
    const double most_excess = 1.5; /* of the lone variance over the pair's; 2 does harm */
    const lk_levels *levels = &pair->levels;
    return lk_part_noise_of(levels->bright, (lk_moved_partner){0}, levels->scale).noise >
           most_excess * lk_part_noise_of(levels->bright, pair->partner, levels->scale).noise;
}

bool lk_noise_needs_partner(const float *frame, const float *partner, const lk_shift *shift,
                            lk_shape shape)
{
    if (memcmp(frame, partner, lk_format_bytes((lk_format){shape, LK_FLOAT32})) == 0)
        return false; /* a repeat has the frame's very noise */
    frame_pair pair = pair_of(frame, partner, shape);
    if (shift)
        move_partner(&pair, *shift);
    else if (move_partner(&pair, lk_best_match(pair.levels.bright, partner)))
        pair.kept = share_kept(0.5, 0.5); /* the search gives no part of a pixel */
    return shares_white_detail(&pair) || is_noise_hidden(&pair, pair.whole);
}

lk_noise_evidence lk_noise_evidence_of(const float *frame, lk_partner partner, lk_shape shape)
{
    const lk_noise_evidence hidden = {.is_noise_hidden = true};
    frame_pair pair = pair_of(frame, partner.pixels, shape);
    move_partner(&pair, partner.shift);
    if (lk_has_many_outliers(frame, (size_t)shape.rows * shape.cols) ||
        is_noise_hidden(&pair, pair.whole) || (partner.must_match && !shares_white_detail(&pair)))
        return hidden;
    const lk_levels *levels = &pair.levels;
    const lk_part_noise bright = lk_part_noise_of(levels->bright, pair.partner, levels->scale);
    if (!partner.pixels && lk_exceeds_counts(levels, bright))
        return hidden;
    const lk_part_noise dark = lk_part_noise_of(levels->dark, pair.partner, levels->scale);
    if (!rises_by_scene(&pair, dark, bright))
        return (lk_noise_evidence){.rows = pair.partner.rows, .cols = pair.partner.cols};
    return dark.noise == 0 || is_noise_hidden(&pair, levels->dark)
               ? hidden
               : (lk_noise_evidence){.sigma = sqrt(dark.noise)};
}
