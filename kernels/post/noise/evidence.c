#include "kernels/post/noise/evidence.h"

#include "kernels/post/noise/window.h"

enum {
    WINDOW_PX = 4,
    FEW_WINDOWS = 1 << 13,  /* give a correlation to 0.01, and a ratio of variances to 4% */
    MANY_WINDOWS = 1 << 16, /* for a spectrum that those leave in doubt */
};

/* The corners of windows, spread evenly over a part of the frame. */
typedef struct sample {
    int top, left, bottom, right; /* the last two are beyond the last corner */
    int step;
} sample;

/* Of the windows of that side which also lie inside the frame when they are moved that far. */
static sample sample_of(lk_shape shape, int side, int rows, int cols, int most)
{
    sample self = {LK_MAX(-rows, 0), LK_MAX(-cols, 0), shape.rows - side + 1 - LK_MAX(rows, 0),
                   shape.cols - side + 1 - LK_MAX(cols, 0), 1};
    const double corners = (double)(self.bottom - self.top) * (self.right - self.left);
    while (corners > (double)most * self.step * self.step)
        self.step++;
    return self;
}

/* The standard error of a mean over windows, per deviation of one. Close windows count for less. */
static double error_of_mean(sample self, double count)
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

/* Of 8 x 8 pixels that are binned by two, scaled so that white noise gives what it does unbinned.
 */
static details binned_details_at(const float *corner, int pitch)
{
    float binned[WINDOW_PX * WINDOW_PX];
    for (int i = 0; i < LK_LENGTH(binned); i++) {
        const float *at = corner + 2 * (i / WINDOW_PX * pitch + i % WINDOW_PX);
        binned[i] = at[0] / 2 + at[1] / 2 + at[pitch] / 2 + at[pitch + 1] / 2;
    }
    return details_at(binned, WINDOW_PX);
}

/* Natural logarithms of a detail's variance over that of the finest. White noise gives 0. */
typedef struct spectrum {
    double coarse, binned; /* the coarse detail of a window, and of one that is twice as large */
    double error;          /* of either */
} spectrum;

/* Two normal values whose deviations are as r to 1 share their energy as r to 1 on average. */
static double log_variance_ratio(double mean_share)
{
    return 2 * log(mean_share / (1 - mean_share));
}

static spectrum spectrum_of(const float *frame, lk_shape shape, int most_windows)
{
    const sample windows = sample_of(shape, 2 * WINDOW_PX, 0, 0, most_windows);
    double count = 0, coarse_shares = 0, binned_shares = 0;
    for (int y = windows.top; y < windows.bottom; y += windows.step) {
        for (int x = windows.left; x < windows.right; x += windows.step) {
            const float *corner = frame + y * shape.cols + x;
            const details middle = details_at(corner + 2 * shape.cols + 2, shape.cols);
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
    return (spectrum){log_variance_ratio(coarse_shares / count),
                      log_variance_ratio(binned_shares / count),
                      deviation * error_of_mean(windows, count)};
}

/*
 * The most that `binned` is in a spectrum that never levels off. A power law has 2.5 times
 * `coarse`, and photographs of textures, which are steeper, up to 3.5 times.
 */
static double most_binned(double coarse)
{
    return (2.2 + 1.8 * coarse) * coarse;
}

/* Whether the spectrum falls gently all the way to the finest detail. Noise would level it off. */
static bool falls_to_the_end(const float *frame, lk_shape shape)
{
    const double least_binned = 0.33; /* below this the frame is as good as white */
    const double most_coarse = 0.9;   /* above this share.h sees the slope */
    const double sure_errors = 3;
    const spectrum rough = spectrum_of(frame, shape, FEW_WINDOWS);
    const double slack = sure_errors * rough.error;
    if (rough.binned + slack < least_binned ||
        rough.binned - slack > most_binned(rough.coarse + slack))
        return false;

    const spectrum self = spectrum_of(frame, shape, MANY_WINDOWS);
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
static likeness likeness_of(const float *frame, const float *partner, lk_shape shape, int rows,
                            int cols)
{
    const sample windows = sample_of(shape, WINDOW_PX, rows, cols, FEW_WINDOWS);
    double count = 0, same = 0, down = 0, across = 0, both = 0, energy_shares = 0;
    for (int y = windows.top; y < windows.bottom; y += windows.step) {
        for (int x = windows.left; x < windows.right; x += windows.step) {
            const details a = details_at(frame + y * shape.cols + x, shape.cols);
            const details b = details_at(partner + (y + rows) * shape.cols + x + cols, shape.cols);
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

/* Whether "no data" is written as values, such as -1e30, in more places than hot pixels would be.
 */
static bool has_wild_values(const float *frame, lk_shape shape)
{
    enum { OCTAVES = FLT_MAX_EXP - FLT_MIN_EXP + 1, WILD_OCTAVES = 32 };
    const double ordinary_share = 0.1, most_wild_share = 0.005;
    const sample pixels = sample_of(shape, 1, 0, 0, FEW_WINDOWS);
    int counts[OCTAVES] = {0}, total = 0;
    for (int y = pixels.top; y < pixels.bottom; y += pixels.step) {
        for (int x = pixels.left; x < pixels.right; x += pixels.step) {
            if (isnormal(frame[y * shape.cols + x])) {
                counts[ilogbf(frame[y * shape.cols + x]) + 1 - FLT_MIN_EXP]++;
                total++;
            }
        }
    }
    int octave = 0, wild = 0;
    for (int below = 0; below < ordinary_share * total; octave++)
        below += counts[octave];
    for (octave += WILD_OCTAVES; octave < OCTAVES; octave++)
        wild += counts[octave];
    return wild > most_wild_share * total;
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

/* Whether the frame's own spectrum, and its difference from the partner, may both be scene. */
static bool is_noise_hidden(const float *frame, lk_shape shape, likeness pair, double kept)
{
    const double least_errors = 5, surely_shared = 0.8;
    const double most_excess = 1.7; /* of the frames' difference over the noise; 2 does harm */
    const double all_scene = 0.92;  /* above this a filter loses as much as it gains */
    if (pair.at_best <= least_errors * pair.error)
        return falls_to_the_end(frame, shape);
    if (pair.in_place > all_scene || 1 - pair.in_place > most_excess * (1 - pair.at_best / kept))
        return true;
    /* A partner that is blurred leaves scene in the difference too. */
    return !pair.equally_strong && pair.in_place < surely_shared && falls_to_the_end(frame, shape);
}

lk_noise_evidence lk_noise_evidence_of(const float *frame, const float *partner, lk_shift shift,
                                       lk_shape shape)
{
    const double least_gain = 0.05, errors = 3; /* in correlation, for which the partner is moved */
    lk_noise_evidence self = {0};
    likeness pair = partner ? likeness_of(frame, partner, shape, 0, 0) : (likeness){0};
    double kept = 1;
    if (partner && fabs(shift.rows) < shape.rows && fabs(shift.cols) < shape.cols) {
        const int rows = (int)lround(shift.rows), cols = (int)lround(shift.cols);
        const bool is_near = rows == 0 && cols == 0;
        const likeness moved = is_near ? pair : likeness_of(frame, partner, shape, rows, cols);
        /* Unmoved, it has the sensor's fixed pattern in the same place, which may be more. */
        if (is_near || moved.at_best - errors * moved.error > pair.in_place + least_gain) {
            self = (lk_noise_evidence){.rows = rows, .cols = cols};
            pair = moved;
            kept = share_kept(shift.rows - rows, shift.cols - cols);
        }
    }
    self.is_noise_hidden =
        has_wild_values(frame, shape) || is_noise_hidden(frame, shape, pair, kept);
    return self;
}
