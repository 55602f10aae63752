/*
 * How much of the variance of some windows' finest detail is noise, and not scene.
 *
 * Two things give the scene away: another frame of the burst has it too, and its spectrum falls
 * toward the finest detail, where that of noise is flat. A filter that is told of twice the true
 * variance gains nothing, and one told of more does harm, while too little only costs some of the
 * gain. So every doubt is settled toward less noise.
 */
#pragma once

#include "kernels/post/noise/window.h"

/* The mean of each lk_window_sum's terms over `count` windows. */
typedef struct lk_window_means {
    float count;
    float of[LK_WINDOW_SUMS];
} lk_window_means;

/* The variance of the mixed and the coarse details, over that of the fine one. */
typedef struct lk_spectrum {
    float mixed, coarse;
    float error; /* the standard error of either, for white noise */
} lk_spectrum;

/* Near equal variances, the ratio of two mean shares of four is their ratio to the power 2/3. */
LK_INLINE lk_spectrum lk_spectrum_of(float fine_share, float coarse_share, float count)
{
    const float fine = LK_MAX(fine_share, 1), coarse = coarse_share / fine;
    const float mixed = LK_MAX(LK_WHOLE_SHARE - fine_share - coarse_share, 0) / 2 / fine;
    const lk_spectrum self = {mixed * sqrtf(mixed), coarse * sqrtf(coarse), 2.1F / sqrtf(count)};
    return self;
}

/*
 * The spectrum of a scene on coarse pixels levels off, so its finest detail is stronger than its
 * slope suggests, by this factor at most. The flatter the scene, the more so. The figures are from
 * binned granulation, sunspots and star fields.
 */
LK_INLINE float lk_aliasing_allowance(float steepness)
{
    const float least = 1.2F, most = 4, falls_from = 3; /* the last is a steepness */
    const float fall = falls_from / LK_MAX(steepness, falls_from);
    return LK_MAX(least, most * fall * fall);
}

/*
 * The share of the fine detail that a spectrum shows to be white.
 *
 * A scene whose variances are s, s k and s k^2 raises the mixed one by `rise` = s (k - 1), and the
 * coarse one by s (k^2 - 1). That gives s.
 */
LK_INLINE float lk_white_share(lk_spectrum self)
{
    const float least_steepness = 0.8F;         /* k - 1; a flatter scene cannot be measured */
    const float harmless = 0.3F, all_scene = 1; /* s at which the share is still 1, and is 0 */
    const float pattern_errors = 3, texture_errors = 2;

    /* The pattern of a colour mosaic has most in the finest detail. */
    const float unpatterned = LK_MIN(self.mixed + pattern_errors * self.error, 1);
    const float coarse_rise = self.coarse - 1, chance = texture_errors * self.error;
    if (coarse_rise <= chance || self.mixed + chance <= 1)
        return unpatterned * unpatterned;
    /* With k at least 1, the coarse detail rises twice as much or more, and is the better guide. */
    const float most_rise = (coarse_rise - chance * chance / coarse_rise) / 2;
    const float rise = LK_MIN(self.mixed + chance - 1, most_rise);
    const float steepness = LK_MAX(coarse_rise / rise - 2, least_steepness);
    const float scene = lk_aliasing_allowance(steepness) * rise / steepness;
    const float share = (all_scene - scene) / (all_scene - harmless);
    return unpatterned * unpatterned * LK_MAX(0, LK_MIN(share, 1));
}

/*
 * The correlation of two frames' fine details, from how often their signs match, or 0 if chance
 * could give as much. One minus it is half the variance of their difference, each scaled to a
 * variance of 1: so cloud, or a partner with other noise, does not mislead it.
 */
LK_INLINE float lk_correlation_of(const lk_window_means *means)
{
    const float least_errors = 3.5F, excess = fabsf(means->of[LK_SIGN_MATCH] - 1);
    const float error = sqrtf(LK_MAX(1 - excess * excess, 0) / means->count);
    return excess > least_errors * error ? sinf((float)M_PI / 2 * LK_MIN(excess + error, 1)) : 0;
}

/* Whether the scene has moved between the two frames, if only by a small part of a pixel. */
LK_INLINE bool lk_has_moved(const lk_window_means *means)
{
    const float least_errors = 3;
    const float down = means->of[LK_SIGN_DOWN] - 1, across = means->of[LK_SIGN_ACROSS] - 1;
    return (down * down + across * across) * means->count > least_errors * least_errors;
}

/*
 * What the partner lacks is at most the noise: seeing and motion leave scene in the difference too.
 * That shows in the difference's spectrum, unless the scene is nearly flat and has moved, since a
 * move weights a spectrum by the square of the frequency.
 */
LK_INLINE float lk_noise_share(const lk_window_means *means)
{
    const float steep = 2;          /* coarse over fine */
    const float least_share = 0.1F; /* under this, the share is lost in its own error */
    if (means->count == 0)
        return 1;
    const float *of = means->of, unshared = 1 - lk_correlation_of(means);
    const lk_spectrum own = lk_spectrum_of(of[LK_FINE_SHARE], of[LK_COARSE_SHARE], means->count);
    const float white = lk_white_share(own);
    const float share = white < least_share ? 0 : LK_MIN(white, unshared);
    if (unshared == 1 || (own.coarse < steep && lk_has_moved(means)))
        return share;
    const float difference = lk_white_share(
        lk_spectrum_of(of[LK_DIFFERENCE_FINE_SHARE], of[LK_DIFFERENCE_COARSE_SHARE], means->count));
    return difference < least_share ? share : LK_MAX(share, unshared * difference);
}
