/*
 * Tells noise from real detail in the scene, so that the noise is not overestimated. It gives the
 * fraction of the finest detail's variance that is noise, in a set of 4 x 4 pixel windows (see
 * window.h). Both back ends compile this, and any thread may call it.
 *
 * Two things identify scene: another frame of the burst, the partner, has it too, and its spectrum
 * falls toward the finest detail, where that of noise is flat. A filter that is given twice the
 * true variance gains nothing, and with more it does harm, while too low a variance only costs some
 * of the gain. So every uncertain case is decided toward less noise.
 */
#pragma once

#include "kernels/post/noise/window.h"

/* The mean of each lk_window_sum's terms over `count` windows. */
typedef struct lk_window_means {
    float count;
    float of[LK_WINDOW_SUMS];
} lk_window_means;

/*
 * The variances of the coarser details, as multiples of the fine detail's variance.
 * `mixed` stands for both `lk_details.down` and `lk_details.across`.
 */
typedef struct lk_detail_spectrum {
    float mixed, coarse;
    float error; /* This is the standard error of either ratio for white noise. */
} lk_detail_spectrum;

/*
 * Takes the mean LK_FINE_SHARE and LK_COARSE_SHARE of `count` windows. While the four variances are
 * nearly equal, the ratio of two mean shares is the ratio of their variances to the power 2/3.
 */
LK_INLINE lk_detail_spectrum lk_detail_spectrum_of(float fine_share, float coarse_share,
                                                   float count)
{
    const float window_error = 2.1F; /* This is the standard error that one window would give. */
    const float fine = LK_MAX(fine_share, 1), coarse = coarse_share / fine;
    const float mixed = LK_MAX(LK_SHARE_SCALE - fine_share - coarse_share, 0) / 2 / fine;
    return (lk_detail_spectrum){mixed * sqrtf(mixed), coarse * sqrtf(coarse),
                                window_error / sqrtf(count)};
}

/*
 * Aliasing flattens the spectrum of an undersampled scene, so its finest detail is stronger than
 * its slope suggests. Returns the largest factor by which it is, which is higher for a flatter
 * spectrum. The figures come from binned granulation, sunspots and star fields.
 */
LK_INLINE float lk_aliasing_allowance(float steepness)
{
    const float min_factor = 1.2F, max_factor = 4, knee_steepness = 3;
    const float fall = knee_steepness / LK_MAX(steepness, knee_steepness);
    return LK_MAX(min_factor, max_factor * fall * fall);
}

/*
 * Returns the share of the fine detail's variance, from 0 to 1, that the spectrum shows to be
 * white.
 *
 * Suppose that the scene adds s, s k and s k^2 to the fine, mixed and coarse variances. The mixed
 * one then exceeds the fine one by `rise` = s (k - 1), and the coarse one by s (k^2 - 1). Those two
 * equations give s, which is `scene`, and k - 1, which is `steepness`.
 */
LK_INLINE float lk_white_share(lk_detail_spectrum self)
{
    const float min_steepness = 0.8F; /* A flatter scene cannot be measured. */
    /* The share is 1 up to the first s, and 0 from the second. */
    const float harmless_scene = 0.3F, all_scene = 1;
    /* A pattern or a texture must be this many standard errors strong to count. */
    const float pattern_errors = 3, texture_errors = 2;

    /* A Bayer pattern is strongest in the finest detail, which puts `mixed` under 1. */
    const float unpatterned = LK_MIN(self.mixed + pattern_errors * self.error, 1);
    const float coarse_rise = self.coarse - 1, margin = texture_errors * self.error;
    if (coarse_rise <= margin || self.mixed + margin <= 1)
        return unpatterned * unpatterned;
    /* With k at least 1, the coarse detail rises twice as much or more, and is the better guide. */
    const float max_rise = (coarse_rise - margin * margin / coarse_rise) / 2;
    const float rise = LK_MIN(self.mixed + margin - 1, max_rise);
    const float steepness = LK_MAX(coarse_rise / rise - 2, min_steepness);
    const float scene = lk_aliasing_allowance(steepness) * rise / steepness;
    const float share = (all_scene - scene) / (all_scene - harmless_scene);
    return unpatterned * unpatterned * LK_MAX(0, LK_MIN(share, 1));
}

/*
 * Returns the correlation of two frames' fine details, from how often their signs match, or 0 if
 * chance could explain it. One minus the correlation is half the variance of the frames' difference
 * after each is scaled to a variance of 1. So neither cloud nor a partner with different noise
 * biases it.
 */
LK_INLINE float lk_correlation_of(const lk_window_means *means)
{
    const float min_standard_errors = 3.5F, excess = fabsf(means->of[LK_SIGN_MATCH] - 1);
    const float error = sqrtf(LK_MAX(1 - excess * excess, 0) / means->count);
    return excess > min_standard_errors * error ? sinf((float)M_PI / 2 * LK_MIN(excess + error, 1))
                                                : 0;
}

/* Whether the scene has moved between the two frames, if only by a small part of a pixel. */
LK_INLINE bool lk_has_moved(const lk_window_means *means)
{
    const float min_standard_errors = 3;
    const float down = means->of[LK_SIGN_DOWN] - 1, across = means->of[LK_SIGN_ACROSS] - 1;
    return (down * down + across * across) * means->count >
           min_standard_errors * min_standard_errors;
}

/*
 * Returns the share of the fine detail's variance that is noise, from 0 to 1.
 *
 * The detail that the partner lacks is only an upper bound on the noise, since seeing and motion
 * leave scene in the difference too. The spectrum of the difference reveals that scene, unless the
 * scene is nearly white and has moved: motion weights a spectrum by the square of the frequency.
 */
LK_INLINE float lk_noise_fraction(const lk_window_means *means)
{
    const float steep = 2;        /* A spectrum whose `coarse` is lower is nearly white. */
    const float min_share = 0.1F; /* A smaller share is lost in its own error. */
    if (means->count == 0)
        return 1;
    const float *of = means->of, unshared = 1 - lk_correlation_of(means);
    const lk_detail_spectrum own =
        lk_detail_spectrum_of(of[LK_FINE_SHARE], of[LK_COARSE_SHARE], means->count);
    const float white = lk_white_share(own);
    const float share = white < min_share ? 0 : LK_MIN(white, unshared);
    if (unshared == 1 || (own.coarse < steep && lk_has_moved(means)))
        return share;
    const float difference = lk_white_share(lk_detail_spectrum_of(
        of[LK_DIFFERENCE_FINE_SHARE], of[LK_DIFFERENCE_COARSE_SHARE], means->count));
    return difference < min_share ? share : LK_MAX(share, unshared * difference);
}
