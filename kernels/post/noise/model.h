/*
 * From a frame's windows to its noise. Windows are counted by level and by the size of their
 * detail; each level's median gives a variance, of which share.h says how much is noise; and a line
 * is fitted to those. Edges and saturation spoil some levels, so the fit starts from the best line
 * through two of them and discounts the far ones.
 */
#pragma once

#include <string.h>

#include "kernels/post/noise/share.h"

enum {
    LK_LEVELS = 64,       /* even in the square root, so that a dark sky has some to itself */
    LK_LEVEL_STEPS = 256, /* within one */
    LK_SIZES = 88,        /* four to the octave, from 2^-21 of the span */
    LK_FIRST_SIZE = (127 - 21) * 4,
    LK_SIZE_SHIFT = 21, /* leaves a float's exponent and two more bits */
    LK_LEVEL_PAIRS = LK_LEVELS * LK_LEVELS,
};

#define LK_MEDIAN_OF_NORMAL 0.6744897501960817 /* of its magnitude */

typedef struct lk_tally {
    uint32_t windows[LK_LEVELS][LK_SIZES];
    unsigned long long steps[LK_LEVELS];                /* summed over the level's windows */
    unsigned long long sums[LK_LEVELS][LK_WINDOW_SUMS]; /* likewise */
    uint32_t edges; /* windows that have a detail but no level */
} lk_tally;

typedef struct lk_tally_place {
    int level, step, size;
} lk_tally_place;

/* For a window that has a level. */
LK_INLINE lk_tally_place lk_tally_place_of(float detail, float level)
{
    const int steps = LK_LEVELS * LK_LEVEL_STEPS;
    const int fine = LK_MIN((int)(sqrtf(LK_MAX(0, LK_MIN(level, 1))) * (float)steps), steps - 1);
    int32_t bits;
    memcpy(&bits, &detail, sizeof bits);
    const int size = (bits >> LK_SIZE_SHIFT) - LK_FIRST_SIZE;
    const lk_tally_place place = {fine / LK_LEVEL_STEPS, fine % LK_LEVEL_STEPS,
                                  LK_MAX(0, LK_MIN(size, LK_SIZES - 1))};
    return place;
}

/* What one level says. */
typedef struct lk_reading {
    float level, variance;
    float precision; /* 1 / the square of the variance's relative error */
    float vote;      /* 0 if the level has too few windows */
    float count;     /* of its windows */
} lk_reading;

LK_INLINE lk_reading lk_reading_of(const lk_tally *tally, int level)
{
    const uint32_t *windows = tally->windows[level];
    float count = 0;
    for (int size = 0; size < LK_SIZES; size++)
        count += (float)windows[size];
    lk_reading self = {0, 0, 0, 0, count};
    if (count < 16)
        return self;

    int size = 0;
    float left = count / 2;
    while (left > (float)windows[size])
        left -= (float)windows[size++];
    const float quarters = (float)(size % 4) + left / (float)windows[size];
    const float median = ldexpf(1 + quarters / 4, (size + LK_FIRST_SIZE) / 4 - 127);
    const float step = (float)tally->steps[level] / count + 0.5F;
    const float root = ((float)level + step / LK_LEVEL_STEPS) / LK_LEVELS;

    self.level = root * root;
    self.variance = median * median / (float)(LK_MEDIAN_OF_NORMAL * LK_MEDIAN_OF_NORMAL);
    self.precision = 1 / (5.4F / count + 0.01F); /* a median's own error, and 10% for texture */
    self.vote = sqrtf(count);                    /* a limb fills many levels, but thinly */
    return self;
}

/* The share of noise in the levels whose variance lies in that range, taken together. */
LK_INLINE float lk_noise_share_between(const lk_tally *tally, const lk_reading *readings,
                                       float least, float most)
{
    lk_window_means means = {0, {0}};
    for (int level = 0; level < LK_LEVELS; level++) {
        if (readings[level].variance >= least && readings[level].variance <= most) {
            means.count += readings[level].count;
            for (int i = 0; i < LK_WINDOW_SUMS; i++)
                means.of[i] += (float)tally->sums[level][i];
        }
    }
    for (int i = 0; i < LK_WINDOW_SUMS; i++)
        means.of[i] /= LK_MAX(means.count, 1);
    return lk_noise_share(&means);
}

/* One level has too few windows to tell, while all of them would mix a disk with its dark sky. */
LK_INLINE float lk_noise_share_near(const lk_tally *tally, const lk_reading *readings,
                                    float variance)
{
    const float alike = 3; /* the largest ratio of variances */
    return lk_noise_share_between(tally, readings, variance / alike, variance * alike);
}

/* A level's reading with the scene taken out. If that is all of it, the level has no vote. */
LK_INLINE lk_reading lk_reading_of_noise(const lk_tally *tally, const lk_reading *readings,
                                         int level)
{
    lk_reading self = readings[level];
    if (self.vote > 0)
        self.variance *= lk_noise_share_near(tally, readings, self.variance);
    if (self.variance == 0)
        self.vote = 0;
    return self;
}

/* Variance against level. */
typedef struct lk_line {
    float level, variance; /* a point on it */
    float slope;
} lk_line;

/* Never under a tenth of the reading, so that it can divide. */
LK_INLINE float lk_line_at(lk_line self, lk_reading reading)
{
    const float variance = self.variance + self.slope * (reading.level - self.level);
    return LK_MAX(variance, 0.1F * reading.variance);
}

/* From 1 for a reading on the line, through a half at two standard errors, toward 0. */
LK_INLINE float lk_line_agreement(lk_line self, lk_reading reading)
{
    const float fitted = lk_line_at(self, reading);
    const float half_gap = (reading.variance - fitted) / (reading.variance + fitted);
    return 1 / (1 + half_gap * half_gap * reading.precision);
}

/* The line through a pair of levels, numbered below LK_LEVEL_PAIRS. False if there is none. */
LK_INLINE bool lk_line_through(const lk_reading *readings, int pair, lk_line *line)
{
    const lk_reading dark = readings[pair / LK_LEVELS], bright = readings[pair % LK_LEVELS];
    if (dark.vote == 0 || bright.vote == 0 || bright.level <= dark.level)
        return false;
    line->level = dark.level;
    line->variance = dark.variance;
    line->slope = (bright.variance - dark.variance) / (bright.level - dark.level);
    return true;
}

/* How well the readings bear out the line through that pair, or 0. */
LK_INLINE float lk_pair_support(const lk_reading *readings, int pair)
{
    lk_line line;
    float support = 0;
    if (lk_line_through(readings, pair, &line))
        for (int i = 0; i < LK_LEVELS; i++)
            if (readings[i].vote > 0)
                support += readings[i].vote * lk_line_agreement(line, readings[i]);
    return support;
}

/* One round of weighted least squares. Returns the square of the slope over its error. */
LK_INLINE double lk_line_refine(lk_line *self, const lk_reading *readings)
{
    double w = 0, wx = 0, wy = 0, wxx = 0, wxy = 0;
    for (int i = 0; i < LK_LEVELS; i++) {
        const lk_reading each = readings[i];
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
 * Fits the line from the best pair, and moves its point to the darkest level. Returns whether the
 * noise clearly rises: by four standard errors, and to twice the variance.
 */
LK_INLINE bool lk_line_fit(const lk_reading *readings, int pair, lk_line *line)
{
    if (!lk_line_through(readings, pair, line))
        return false;
    double significance = 0;
    for (int round = 0; round < 5; round++)
        significance = lk_line_refine(line, readings);
    if (significance < 4 * 4 || line->slope <= 0)
        return false;

    float least = INFINITY, most = 0;
    for (int i = 0; i < LK_LEVELS; i++) {
        if (readings[i].vote > 0 && lk_line_agreement(*line, readings[i]) > 0.25F) {
            least = LK_MIN(least, lk_line_at(*line, readings[i]));
            most = LK_MAX(most, lk_line_at(*line, readings[i]));
        }
    }
    line->level += (least - line->variance) / line->slope;
    line->variance = least;
    return most >= 2 * least;
}

/* Noise that a float could not tell from the frame's span is none. */
LK_INLINE lk_whitening lk_whitening_of(lk_scale scale, double variance, double slope, double base)
{
    const double least = 1e-7 * scale.span, most = 1e7 * scale.span;
    const double inside = LK_MAX(scale.low, LK_MIN(base, scale.low + scale.span));
    variance += slope * LK_MAX(inside - base, 0);
    lk_whitening self = {scale.unit, 0, (float)LK_MIN(slope, most), (float)inside, scale.mean};
    if (scale.span > 0 && variance + slope * scale.span > least * least)
        self.sigma = (float)LK_MAX(least, LK_MIN(sqrt(variance), most));
    return self;
}

/* A `sigma` of 0 leaves the recipe as it is. */
LK_INLINE lk_noise_params lk_noise_with_sigma(lk_noise_params params, double sigma)
{
    params.sigma = sigma > 0 ? sigma : params.sigma;
    return params;
}

LK_INLINE lk_whitening lk_whitening_given(const lk_noise_params *params, lk_scale scale)
{
    const double sigma = params->sigma * scale.unit, read = params->read * scale.unit;
    if (sigma > 0)
        return lk_whitening_of(scale, sigma * sigma, 0, scale.mean);
    const double electron = scale.unit / params->gain;
    return lk_whitening_of(scale, read * read + 0.375 * electron * electron, electron,
                           params->bias * scale.unit);
}

/*
 * Whether next to all of the detail lies at the edges of flat areas. It is then no noise, but the
 * outline of a drawing, or of "no data" values beside which the rest of the frame is flat.
 */
LK_INLINE bool lk_is_all_edges(const lk_tally *tally, const lk_reading *readings)
{
    float others = 0;
    for (int i = 0; i < LK_LEVELS; i++)
        others += readings[i].count;
    return (float)tally->edges > 100 * others;
}

/* The one variance of a frame whose noise does not rise, from the median of all its details. */
LK_INLINE float lk_constant_variance(float median_detail, const lk_tally *tally,
                                     const lk_reading *readings)
{
    const float sigma = median_detail / (float)LK_MEDIAN_OF_NORMAL, variance = sigma * sigma;
    const float near = lk_noise_share_near(tally, readings, variance);
    const float overall = lk_noise_share_between(tally, readings, 0, INFINITY);
    return variance * LK_MIN(near, overall);
}

/*
 * `readings` are of the noise alone. `pair` is the one with the most support, or 0 to take the
 * noise as constant.
 */
LK_INLINE lk_whitening lk_whitening_estimated(lk_scale scale, float constant_variance,
                                              const lk_tally *tally, const lk_reading *readings,
                                              int pair)
{
    const double span = scale.span;
    lk_line line;
    if (lk_is_all_edges(tally, readings))
        return lk_whitening_of(scale, 0, 0, scale.mean);
    if (!lk_line_fit(readings, pair, &line))
        return lk_whitening_of(scale, constant_variance * span * span, 0, scale.mean);
    return lk_whitening_of(scale, line.variance * span * span, line.slope * span,
                           scale.low + line.level * span);
}
