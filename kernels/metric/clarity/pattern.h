/*
 * Separates what is fixed on the sensor from the scene, in one tile's spectra. The CPU and CUDA
 * share this arithmetic. It keeps no state, so any thread may use it. The model is
 *
 *     frame j = transfer j * scene + pattern + noise
 *
 * where a frame's transfer is the phase ramp of its shift times its amplitude. The change from one
 * frame to the next holds no pattern, and little of the scene's own evolution. So a fit of the
 * model to those changes gives the scene, and the part of the burst's mean that this scene does not
 * explain is the pattern.
 *
 * Each bin is fitted alone, and each ring then decides how far those fits can be trusted. The power
 * of a ring is the mean over its bins. records.h defines members.
 */
#pragma once

#include "kernels/metric/clarity/layout.h"

LK_BEGIN_C

/* The thresholds are macros, since device code cannot read a host's struct. */

/*
 * A ring varies if its changes exceed the floor ring's by the factor `VARY_RATIO` plus
 * `VARY_SIGMAS` standard errors.
 */
#define LK_CLARITY_VARY_RATIO 1.3
#define LK_CLARITY_VARY_SIGMAS 12
/* Changes of up to this share of the mean's power are attributed to rounding. */
#define LK_CLARITY_VARY_ROUNDING 1e-6
/*
 * To count as seeing, and not as a scene that only evolves, changes must have over this share of
 * the deviations' power. Independent frames give 2.
 */
#define LK_CLARITY_VARY_CHANGE_SHARE 0.1
/* Blur has its full effect on periods of up to this many pixels: a quarter of Nyquist. */
#define LK_CLARITY_FULL_BLUR_PERIOD 8
/*
 * This is added to the power of the transfers' changes. It avoids dividing by nearly 0 when the
 * transfers hardly change.
 */
#define LK_CLARITY_MIN_SPREAD 2e-3F
/* The window makes neighbouring bins alike, so this many count as one independent sample. */
#define LK_CLARITY_BINS_PER_SAMPLE 1.5
/*
 * A fitted scene counts as far as it exceeds its error by `SCENE_SIGMAS` standard errors.
 * `MIN_SCENE_SHARE` of it always counts, which keeps divisions finite.
 */
#define LK_CLARITY_SCENE_SIGMAS 2
#define LK_CLARITY_MIN_SCENE_SHARE 1e-3
/*
 * A spectrum is taken to show hot spots if it has under `SPOT_RATIO` times as much power at a sixth
 * of the Nyquist frequency as at half. Their estimated power is `SPOT_SLOPE` times the power by
 * which a spectrum falls short of that ratio.
 */
#define LK_CLARITY_SPOT_RATIO 3.5
#define LK_CLARITY_SPOT_SLOPE 2
/* The estimated power of hot spots is at most this many times the power at half of Nyquist. */
#define LK_CLARITY_SPOT_GAIN 2
/*
 * A pattern that is estimated from the spectrum is raised by the factor `PATTERN_MARGIN` plus
 * `PATTERN_SIGMAS` standard errors, since any that is left would look like signal.
 */
#define LK_CLARITY_PATTERN_MARGIN 1.5
#define LK_CLARITY_PATTERN_SIGMAS 2.5

/* The statistics of one bin of one tile, over the members. */
typedef struct lk_clarity_mean {
    lk_complex value;
    float variance;     /* The mean power of the members' deviations from `value`. */
    float change_power; /* The mean power of the changes from one member to the next. */
} lk_clarity_mean;

/*
 * `differences` is the sum of the members' differences from the `first` member, `powers` is the sum
 * of the powers of those differences, and `changes` is the sum of the powers of the changes.
 */
LK_INLINE lk_clarity_mean lk_clarity_mean_of(lk_complex first, lk_complex differences, float powers,
                                             float changes, int members)
{
    const lk_complex offset = lk_complex_scale(differences, 1 / (float)members);
    const float variance = powers / (float)members - lk_complex_power(offset);
    return (lk_clarity_mean){lk_complex_add(first, 1, offset), LK_MAX(variance, 0),
                             changes / (float)LK_MAX(members - 1, 1)};
}

/* The means over a ring of the power of `value`, of `variance` and of `change_power`. */
typedef struct lk_clarity_powers {
    double of_mean, of_deviations, of_changes;
} lk_clarity_powers;

/* The powers that a tile's floor ring measures. Both are assumed equal at every frequency. */
typedef struct lk_clarity_floor {
    float noise;         /* The noise in one frame. */
    float white_pattern; /* The pattern of gains and offsets that differ from pixel to pixel. */
} lk_clarity_floor;

/* The mean of n frames has all of the pattern's power, and an n-th of the noise's. */
LK_INLINE lk_clarity_floor lk_clarity_floor_of(lk_clarity_powers floor, int members)
{
    const double noise = floor.of_deviations * members / LK_MAX(members - 1, 1);
    return (lk_clarity_floor){(float)noise, (float)fmax(floor.of_mean - noise / members, 0.0)};
}

/*
 * Returns whether the members differ in a ring as seeing makes them differ: from one to the next,
 * and by more than noise or rounding can.
 */
LK_INLINE bool lk_clarity_ring_varies(lk_clarity_powers ring, lk_clarity_powers floor, int bins,
                                      int members)
{
    const double chance =
        LK_CLARITY_VARY_RATIO + LK_CLARITY_VARY_SIGMAS / sqrt((double)bins * members);
    return ring.of_changes > chance * floor.of_changes + LK_CLARITY_VARY_ROUNDING * ring.of_mean &&
           ring.of_changes - floor.of_changes >
               LK_CLARITY_VARY_CHANGE_SHARE * (ring.of_deviations - floor.of_deviations);
}

/* Returns the share of blur's full effect on a ring. Blur leaves the lowest frequencies alone. */
LK_INLINE float lk_clarity_blur_share(int ring, int side)
{
    return fminf(LK_CLARITY_FULL_BLUR_PERIOD * LK_CLARITY_RING_WIDTH * ((float)ring + 0.5F) /
                     (float)side,
                 1);
}

/* Returns a frame's amplitude in a ring, from its `amplitude` and the ring's `blur_share`. */
LK_INLINE float lk_clarity_amplitude(float of_frame, float blur_share)
{
    return 1 + (of_frame - 1) * blur_share;
}

/*
 * Sums over the members, for one bin. A deviation is a member's difference from the mean. A ramp is
 * the phase factor that undoes a member's shift; times the amplitude, it is the conjugate of the
 * transfer.
 */
typedef struct lk_clarity_moments {
    lk_complex deviations, ramps; /* The sums of deviation times ramp, and of the ramps. */
    /* Those sums, with each term times the amplitude. */
    lk_complex weighted_deviations, weighted_ramps;
    /* The changes in the deviation, times the changes in the weighted ramp. */
    lk_complex covariance;
    float spread; /* The power of the changes in the weighted ramp. */
} lk_clarity_moments;

/* One bin of one member. */
typedef struct lk_clarity_sample {
    lk_complex deviation, ramp;
    float amplitude;
} lk_clarity_sample;

/* Adds the member `own` to the sums. `before` is the previous member, or `own` for the first. */
LK_INLINE lk_clarity_moments lk_clarity_add_member(lk_clarity_moments self, lk_clarity_sample own,
                                                   lk_clarity_sample before)
{
    const lk_complex aligned = lk_complex_times(own.deviation, own.ramp);
    const lk_complex weighted_ramp = lk_complex_scale(own.ramp, own.amplitude);
    const lk_complex change = lk_complex_add(weighted_ramp, -before.amplitude, before.ramp);
    self.deviations = lk_complex_add(self.deviations, 1, aligned);
    self.ramps = lk_complex_add(self.ramps, 1, own.ramp);
    self.weighted_deviations = lk_complex_add(self.weighted_deviations, own.amplitude, aligned);
    self.weighted_ramps = lk_complex_add(self.weighted_ramps, 1, weighted_ramp);
    self.covariance = lk_complex_add(
        self.covariance, 1,
        lk_complex_times(lk_complex_add(own.deviation, -1, before.deviation), change));
    self.spread += lk_complex_power(change);
    return self;
}

/* The least-squares fit in one bin. */
typedef struct lk_clarity_fit {
    lk_complex scene;  /* The scene's part in the burst's mean. */
    float scene_error; /* The power of the error in `scene`. */
    float mean_error;  /* The power that noise and speckle leave in the burst's mean. */
} lk_clarity_fit;

LK_INLINE lk_clarity_fit lk_clarity_fit_bin(lk_clarity_moments sums, float change_power,
                                            int members)
{
    const float per_member = 1 / (float)members, per_change = 1 / (float)LK_MAX(members - 1, 1);
    const lk_complex transfer = {sums.weighted_ramps.re * per_member,
                                 -sums.weighted_ramps.im * per_member};
    const lk_complex covariance = lk_complex_scale(sums.covariance, per_change);
    const float per_spread = 1 / (sums.spread * per_change + LK_CLARITY_MIN_SPREAD);
    const float residual = change_power - lk_complex_power(covariance) * per_spread;
    const float error = LK_MAX(residual, 0) / (float)LK_MAX(members - 2, 1);
    /*
     * A change has twice a frame's noise, and shares half of it with the next change, which gives
     * the factors 1/2 and 1.5.
     */
    return (lk_clarity_fit){lk_complex_scale(lk_complex_times(transfer, covariance), per_spread),
                            lk_complex_power(transfer) * per_spread * 1.5F * error, error / 2};
}

/* The means over a ring of its bins' fits. */
typedef struct lk_clarity_fits {
    double scene_power, scene_times_mean, scene_error, mean_error;
} lk_clarity_fits;

LK_INLINE void lk_clarity_add_fit(lk_clarity_fits *self, lk_clarity_fit fit, lk_complex mean,
                                  double per_bin)
{
    self->scene_power += per_bin * lk_complex_power(fit.scene);
    self->scene_times_mean += per_bin * lk_complex_dot(fit.scene, mean);
    self->scene_error += per_bin * fit.scene_error;
    self->mean_error += per_bin * fit.mean_error;
}

/*
 * How a ring's mean splits into pattern and scene. In each of its bins, the pattern is `of_mean`
 * times the mean, less `of_scene` times the fitted scene.
 */
typedef struct lk_clarity_split {
    float of_mean, of_scene;
    float power; /* The pattern's power. */
} lk_clarity_split;

/*
 * Returns the Wiener estimate of the pattern: the mean less the scene, as far as that exceeds the
 * errors of both.
 */
LK_INLINE lk_clarity_split lk_clarity_split_by_fits(lk_clarity_fits fits, double mean_power,
                                                    lk_clarity_floor floor, int bins)
{
    const double tiny = LK_CLARITY_MIN_POWER;
    const double independent = bins / LK_CLARITY_BINS_PER_SAMPLE;
    const double fitted = fits.scene_power + tiny;
    const double significant =
        fmax(fitted - fits.scene_error * (1 + LK_CLARITY_SCENE_SIGMAS / sqrt(independent)), 0.0) +
        LK_CLARITY_MIN_SCENE_SHARE * fitted;

    /*
     * Wrong shifts or amplitudes give the scene a wrong scale or even sign. The mean corrects that,
     * unless its pattern is so strong that the scale's variance exceeds 1.
     */
    const double unexplained = mean_power - fits.scene_times_mean * fits.scene_times_mean / fitted;
    const double scale_variance =
        fitted * fmax(unexplained, 0.0) / (2 * independent * significant * significant);
    const double scale =
        (fits.scene_times_mean / significant + scale_variance) / (1 + scale_variance);

    const double scene = fmin(scale * scale * significant, mean_power),
                 reliability = significant / fitted;
    const double pattern = fmax(mean_power - scene - fits.mean_error, (double)floor.white_pattern);
    const double share = pattern / (pattern + fits.mean_error + scene * (1 - reliability) + tiny);
    return (lk_clarity_split){(float)share, (float)(share * scale * reliability), (float)pattern};
}

/*
 * Estimates the pattern in members that are all alike, where only the shape of the spectrum can
 * tell it from the scene. An image's spectrum falls steeply, so what is nearly as strong at half
 * the Nyquist frequency (`outer`), or in the floor ring, is the sensor's. A hot spot of 2 x 2
 * pixels has under twice as much power at a sixth of the Nyquist frequency (`inner`) as at half. A
 * perfect star has four times as much, and then only the floor ring counts.
 */
LK_INLINE lk_clarity_split lk_clarity_split_by_spectrum(const lk_clarity_layout *layout, int ring,
                                                        const lk_clarity_powers *powers,
                                                        int members)
{
    const int outer = layout->rings * 5 / 7; /* The rings reach 0.7 of the Nyquist frequency. */
    const double relative_error = sqrt(1.0 / lk_clarity_ring_bins(layout, ring) +
                                       1.0 / lk_clarity_ring_bins(layout, layout->rings));
    const double at_floor = lk_clarity_floor_of(powers[layout->rings], members).white_pattern;
    const double at_outer = lk_clarity_floor_of(powers[outer], members).white_pattern;
    const double at_inner = lk_clarity_floor_of(powers[outer / 3], members).white_pattern;
    const double of_spots = fmin(fmax(LK_CLARITY_SPOT_SLOPE * LK_CLARITY_SPOT_RATIO * at_outer -
                                          LK_CLARITY_SPOT_SLOPE * at_inner,
                                      0.0),
                                 LK_CLARITY_SPOT_GAIN * at_outer);
    const double all = powers[ring].of_mean;
    const double pattern =
        fmin(fmax(at_floor, of_spots) *
                 (LK_CLARITY_PATTERN_MARGIN + LK_CLARITY_PATTERN_SIGMAS * relative_error),
             all);
    return (lk_clarity_split){pattern > 0 ? (float)(1 - sqrt(1 - pattern / all)) : 0, 0,
                              (float)pattern};
}

/*
 * Chooses how to split a ring. `powers` has an element for each ring, and `varies` says whether any
 * ring of any tile varies. Tiles that follow the scene have no fixed pattern.
 */
LK_INLINE lk_clarity_split lk_clarity_split_ring(const lk_clarity_layout *layout, int ring,
                                                 lk_clarity_fits fits,
                                                 const lk_clarity_powers *powers, int members,
                                                 bool varies)
{
    const lk_clarity_split none = {0, 0, 0};
    if (members < LK_CLARITY_MIN_FRAMES || layout->cutouts_move)
        return none;
    if (!varies)
        return lk_clarity_split_by_spectrum(layout, ring, powers, members);
    return lk_clarity_split_by_fits(fits, powers[ring].of_mean,
                                    lk_clarity_floor_of(powers[layout->rings], members),
                                    lk_clarity_ring_bins(layout, ring));
}

LK_INLINE lk_complex lk_clarity_pattern(lk_clarity_split split, lk_complex mean, lk_complex scene)
{
    return lk_complex_add(lk_complex_scale(mean, split.of_mean), -split.of_scene, scene);
}

LK_END_C
