/*
 * Fits the noise model, which gives the noise's variance at each brightness, to a frame's 4 x 4
 * pixel windows (see window.h). Both back ends compile this, and any thread may call it.
 *
 * The windows go into a histogram by level, which is their brightness, and by the size of their
 * fine detail. The median size in each level gives a variance, and noise_vs_scene.h says how much
 * of that is noise. A line is then fitted to variance against level. Edges and saturation corrupt
 * some levels, so the fit starts from the best line through two levels and gives outliers little
 * weight. Levels and details are fractions of `lk_scale.span`.
 */
#pragma once

#include <string.h>

#include "kernels/post/noise/noise_vs_scene.h"

enum {
    LK_LEVEL_BINS = 64,   /* The bins are even in the square root, so a dark sky gets several. */
    LK_LEVEL_STEPS = 256, /* A level is resolved into this many steps within its bin. */
    LK_SIZE_BINS = 88,    /* There are four bins to the octave, from 2^-21 of the span. */
    LK_FIRST_SIZE_BIN = (127 - 21) * 4,
    LK_SIZE_SHIFT = 21, /* This shift leaves a float's exponent and two more bits. */
    /* Pair p is of the levels p / LK_LEVEL_BINS and p % LK_LEVEL_BINS. */
    LK_LEVEL_PAIRS = LK_LEVEL_BINS * LK_LEVEL_BINS,
};

/* The median magnitude of normal noise, in standard deviations. */
#define LK_MEDIAN_OF_NORMAL 0.6744897501960817
/* The squared relative error of a variance that comes from the median of n windows is this / n. */
#define LK_MEDIAN_ERROR_FACTOR 5.4

typedef struct lk_window_histogram {
    uint32_t windows[LK_LEVEL_BINS][LK_SIZE_BINS];
    /* This sums `lk_window_bin.step` over a level's windows. */
    unsigned long long steps[LK_LEVEL_BINS];
    /* These sum `lk_window.terms` over a level's windows. */
    unsigned long long sums[LK_LEVEL_BINS][LK_WINDOW_SUMS];
    uint32_t edges; /* This counts the windows that have a `detail` but no `level`. */
} lk_window_histogram;

/* Where a window falls in the histogram: its level's bin, its step there, and its size's bin. */
typedef struct lk_window_bin {
    int level, step, size;
} lk_window_bin;

/* Takes the members of an lk_window whose `level` is not NaN. */
LK_INLINE lk_window_bin lk_window_bin_of(float detail, float level)
{
    const int steps = LK_LEVEL_BINS * LK_LEVEL_STEPS;
    const int fine = LK_MIN((int)(sqrtf(LK_MAX(0, LK_MIN(level, 1))) * (float)steps), steps - 1);
    int32_t bits;
    memcpy(&bits, &detail, sizeof bits);
    const int size = (bits >> LK_SIZE_SHIFT) - LK_FIRST_SIZE_BIN;
    return (lk_window_bin){fine / LK_LEVEL_STEPS, fine % LK_LEVEL_STEPS,
                           LK_MAX(0, LK_MIN(size, LK_SIZE_BINS - 1))};
}

/* The statistics of the windows in one level's bin. */
typedef struct lk_level_stats {
    float level, variance;
    float precision; /* This is 1 over the squared relative error of `variance`. */
    float vote;      /* This is the level's weight in choosing a line, or 0 to leave it out. */
    float count;     /* This is the number of windows. */
} lk_level_stats;

LK_INLINE lk_level_stats lk_level_stats_of(const lk_window_histogram *histogram, int level)
{
    const float min_windows = 16;      /* Fewer give no useful median. */
    const float texture_error = 0.01F; /* Texture adds an error of 10%, which is squared here. */
    const uint32_t *windows = histogram->windows[level];
    float count = 0;
    for (int size = 0; size < LK_SIZE_BINS; size++)
        count += (float)windows[size];
    lk_level_stats self = {0, 0, 0, 0, count};
    if (count < min_windows)
        return self;

    int size = 0;
    float left = count / 2;
    while (left > (float)windows[size])
        left -= (float)windows[size++];
    const float quarters = (float)(size % 4) + left / (float)windows[size];
    const float median = ldexpf(1 + quarters / 4, (size + LK_FIRST_SIZE_BIN) / 4 - 127);
    const float step = (float)histogram->steps[level] / count + 0.5F;
    const float root = ((float)level + step / LK_LEVEL_STEPS) / LK_LEVEL_BINS;

    self.level = root * root;
    self.variance = median * median / (float)(LK_MEDIAN_OF_NORMAL * LK_MEDIAN_OF_NORMAL);
    self.precision = 1 / ((float)LK_MEDIAN_ERROR_FACTOR / count + texture_error);
    self.vote = sqrtf(count); /* A limb fills many levels, but with few windows each. */
    return self;
}

/* Returns lk_noise_fraction for the windows of all levels whose variance is in the given range. */
LK_INLINE float lk_noise_fraction_between(const lk_window_histogram *histogram,
                                          const lk_level_stats *levels, float min_variance,
                                          float max_variance)
{
    lk_window_means means = {0, {0}};
    for (int level = 0; level < LK_LEVEL_BINS; level++) {
        if (levels[level].variance >= min_variance && levels[level].variance <= max_variance) {
            means.count += levels[level].count;
            for (int i = 0; i < LK_WINDOW_SUMS; i++)
                means.of[i] += (float)histogram->sums[level][i];
        }
    }
    for (int i = 0; i < LK_WINDOW_SUMS; i++)
        means.of[i] /= LK_MAX(means.count, 1);
    return lk_noise_fraction(&means);
}

/*
 * Returns lk_noise_fraction for the levels whose variance is near `variance`. One level alone has
 * too few windows, while all levels together would mix a disk with its dark sky.
 */
LK_INLINE float lk_noise_fraction_near(const lk_window_histogram *histogram,
                                       const lk_level_stats *levels, float variance)
{
    const float max_ratio = 3;
    return lk_noise_fraction_between(histogram, levels, variance / max_ratio, variance * max_ratio);
}

/* Returns a level's statistics without the scene. A level that is all scene gets no `vote`. */
LK_INLINE lk_level_stats lk_level_noise_stats(const lk_window_histogram *histogram,
                                              const lk_level_stats *levels, int level)
{
    lk_level_stats self = levels[level];
    if (self.vote > 0)
        self.variance *= lk_noise_fraction_near(histogram, levels, self.variance);
    if (self.variance == 0)
        self.vote = 0;
    return self;
}

/* A straight line of variance against level. */
typedef struct lk_variance_line {
    float level, variance; /* The line passes through this point. */
    float slope;
} lk_variance_line;

/* Returns the line's variance at the level of `stats`. The result is always positive. */
LK_INLINE float lk_line_at(lk_variance_line self, lk_level_stats stats)
{
    const float min_share = 0.1F; /* The line is held above this share of the measured variance. */
    const float variance = self.variance + self.slope * (stats.level - self.level);
    return LK_MAX(variance, min_share * stats.variance);
}

/* Returns 1 for a level on the line, 1/2 at two standard errors from it, and less further away. */
LK_INLINE float lk_line_agreement(lk_variance_line self, lk_level_stats stats)
{
    const float fitted = lk_line_at(self, stats);
    const float half_gap = (stats.variance - fitted) / (stats.variance + fitted);
    return 1 / (1 + half_gap * half_gap * stats.precision);
}

/*
 * Sets `line` to pass through a pair of levels. Returns false unless both have a `vote` and the
 * first is the darker.
 */
LK_INLINE bool lk_line_through(const lk_level_stats *levels, int pair, lk_variance_line *line)
{
    const lk_level_stats dark = levels[pair / LK_LEVEL_BINS], bright = levels[pair % LK_LEVEL_BINS];
    if (dark.vote == 0 || bright.vote == 0 || bright.level <= dark.level)
        return false;
    line->level = dark.level;
    line->variance = dark.variance;
    line->slope = (bright.variance - dark.variance) / (bright.level - dark.level);
    return true;
}

/* Returns how well all levels agree with the line through `pair`, or 0 if there is no such line. */
LK_INLINE float lk_pair_support(const lk_level_stats *levels, int pair)
{
    lk_variance_line line;
    float support = 0;
    if (lk_line_through(levels, pair, &line))
        for (int i = 0; i < LK_LEVEL_BINS; i++)
            if (levels[i].vote > 0)
                support += levels[i].vote * lk_line_agreement(line, levels[i]);
    return support;
}

/* Does one round of reweighted least squares. Returns (slope / its standard error) squared. */
LK_INLINE double lk_line_refine(lk_variance_line *self, const lk_level_stats *levels)
{
    double w = 0, wx = 0, wy = 0, wxx = 0, wxy = 0;
    for (int i = 0; i < LK_LEVEL_BINS; i++) {
        const lk_level_stats each = levels[i];
        if (each.vote == 0)
            continue;
        const float agreement = lk_line_agreement(*self, each), fitted = lk_line_at(*self, each);
        const double weight = each.precision * agreement * agreement / (fitted * fitted);
        const double x = each.level - self->level;
        w += weight;
        wx += weight * x;
        wy += weight * each.variance;
        wxx += weight * x * x;
        wxy += weight * x * each.variance;
    }
    const double spread = wxx - wx * wx / w;
    if (!(spread > 0))
        return 0;
    const double slope = (wxy - wx * wy / w) / spread;
    self->level += (float)(wx / w);
    self->variance = (float)(wy / w);
    self->slope = (float)slope;
    return slope * slope * spread;
}

/*
 * Fits `line`, starting from `pair`, and moves its point to the darkest level that agrees with it.
 * Returns whether the noise clearly rises with brightness.
 */
LK_INLINE bool lk_line_fit(const lk_level_stats *levels, int pair, lk_variance_line *line)
{
    const int rounds = 5;
    const double min_slope_errors = 4; /* The slope must exceed this many standard errors. */
    const float min_agreement = 0.25F; /* A level with less is an outlier. */
    const float min_rise = 2;          /* The variance must rise by this factor. */
    if (!lk_line_through(levels, pair, line))
        return false;
    double significance = 0;
    for (int round = 0; round < rounds; round++)
        significance = lk_line_refine(line, levels);
    if (significance < min_slope_errors * min_slope_errors || line->slope <= 0)
        return false;

    float lowest = INFINITY, highest = 0;
    for (int i = 0; i < LK_LEVEL_BINS; i++) {
        if (levels[i].vote > 0 && lk_line_agreement(*line, levels[i]) > min_agreement) {
            lowest = LK_MIN(lowest, lk_line_at(*line, levels[i]));
            highest = LK_MAX(highest, lk_line_at(*line, levels[i]));
        }
    }
    line->level += (lowest - line->variance) / line->slope;
    line->variance = lowest;
    return highest >= min_rise * lowest;
}

/*
 * Builds the model from values in the units of the scaled frame. Noise that is below a float's
 * resolution of the span counts as none, and gives a `sigma` of 0.
 */
LK_INLINE lk_whitening lk_whitening_of(lk_scale scale, double variance, double slope, double base)
{
    const double min_sigma = 1e-7 * scale.span, max_sigma = 1e7 * scale.span;
    const double clamped_base = LK_MAX(scale.low, LK_MIN(base, scale.low + scale.span));
    variance += slope * LK_MAX(clamped_base - base, 0);
    lk_whitening self = {scale.unit, 0, (float)LK_MIN(slope, max_sigma), (float)clamped_base,
                         scale.mean};
    if (scale.span > 0 && variance + slope * scale.span > min_sigma * min_sigma)
        self.sigma = (float)LK_MAX(min_sigma, LK_MIN(sqrt(variance), max_sigma));
    return self;
}

/* Returns `params` with its `sigma` replaced, unless the argument `sigma` is 0. */
LK_INLINE lk_noise_params lk_noise_with_sigma(lk_noise_params params, double sigma)
{
    params.sigma = sigma > 0 ? sigma : params.sigma;
    return params;
}

/* Builds the model from settings for which lk_noise_is_given is true. */
LK_INLINE lk_whitening lk_whitening_given(const lk_noise_params *params, lk_scale scale)
{
    const double sigma = params->sigma * scale.unit, read = params->read * scale.unit;
    if (sigma > 0)
        return lk_whitening_of(scale, sigma * sigma, 0, scale.mean);
    const double anscombe_offset = 0.375; /* Anscombe's transform adds 3/8 of an electron. */
    const double electron = scale.unit / params->gain;
    return lk_whitening_of(scale, read * read + anscombe_offset * electron * electron, electron,
                           params->bias * scale.unit);
}

/*
 * Returns whether nearly all detail lies at the edges of flat areas. Such detail is not noise, but
 * the outline of a drawing, or of "no data" values in a frame that is otherwise flat.
 */
LK_INLINE bool lk_is_all_edges(const lk_window_histogram *histogram, const lk_level_stats *levels)
{
    const float max_edges_per_window = 100;
    float others = 0;
    for (int i = 0; i < LK_LEVEL_BINS; i++)
        others += levels[i].count;
    return (float)histogram->edges > max_edges_per_window * others;
}

/*
 * Returns the variance to use if the noise does not rise with brightness. `median_detail` is the
 * median of `lk_window.detail` over the frame.
 */
LK_INLINE float lk_constant_variance(float median_detail, const lk_window_histogram *histogram,
                                     const lk_level_stats *levels)
{
    const float sigma = median_detail / (float)LK_MEDIAN_OF_NORMAL, variance = sigma * sigma;
    const float near = lk_noise_fraction_near(histogram, levels, variance);
    const float overall = lk_noise_fraction_between(histogram, levels, 0, INFINITY);
    return variance * LK_MIN(near, overall);
}

/*
 * Builds the estimated model. `levels` come from lk_level_noise_stats. `pair` has the highest
 * lk_pair_support, or is 0 to take the noise as constant.
 */
LK_INLINE lk_whitening lk_whitening_estimated(lk_scale scale, float constant_variance,
                                              const lk_window_histogram *histogram,
                                              const lk_level_stats *levels, int pair)
{
    const double span = scale.span;
    lk_variance_line line;
    if (lk_is_all_edges(histogram, levels))
        return lk_whitening_of(scale, 0, 0, scale.mean);
    if (!lk_line_fit(levels, pair, &line))
        return lk_whitening_of(scale, constant_variance * span * span, 0, scale.mean);
    return lk_whitening_of(scale, line.variance * span * span, line.slope * span,
                           scale.low + line.level * span);
}
