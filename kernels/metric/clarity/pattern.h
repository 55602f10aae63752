/*
 * Separates what is fixed on the sensor from the scene, in one tile's spectra. The model is
 *
 *     frame j = transfer j * scene + pattern + noise
 *
 * where a frame's transfer is its shift, as a phase ramp, times its amplitude. The change from one
 * frame to the next holds no pattern, whatever its form, and little of the scene's own evolution.
 * So a fit of the model to those changes gives the scene, and the part of the burst's mean that
 * this scene does not explain is the pattern.
 *
 * Each bin is fitted alone, and each ring then says how far such fits can be trusted. A power is a
 * mean over a ring's bins, unless it is said to be of a bin.
 */
#pragma once

#include "kernels/metric/clarity/layout.h"

LK_BEGIN_C

/* One bin of one tile, over the members. */
typedef struct lk_clarity_mean {
    lk_complex value;
    float variance; /* the mean power of the deviations from it */
    float unrest;   /* the mean power of the changes from one member to the next */
} lk_clarity_mean;

/* From the sums of the members' differences from the `first`, of their powers, and of the changes'.
 */
LK_INLINE lk_clarity_mean lk_clarity_mean_of(lk_complex first, lk_complex differences, float powers,
                                             float changes, int members)
{
    const lk_complex offset = lk_complex_scale(differences, 1 / (float)members);
    const float variance = powers / (float)members - lk_complex_power(offset);
    const lk_clarity_mean self = {lk_complex_add(first, 1, offset), LK_MAX(variance, 0),
                                  changes / (float)LK_MAX(members - 1, 1)};
    return self;
}

/* The powers of those three in a ring. */
typedef struct lk_clarity_powers {
    double of_mean, of_deviations, of_changes;
} lk_clarity_powers;

/* What a tile's floor says. Both powers are taken to be the same at every frequency. */
typedef struct lk_clarity_floor {
    float noise;         /* of one frame */
    float white_pattern; /* from gains and offsets that differ from pixel to pixel */
} lk_clarity_floor;

/* The mean of n frames has all of the pattern's power, and an n-th of the noise's. */
LK_INLINE lk_clarity_floor lk_clarity_floor_of(lk_clarity_powers floor, int members)
{
    const double noise = floor.of_deviations * members / LK_MAX(members - 1, 1);
    const lk_clarity_floor self = {(float)noise, (float)fmax(floor.of_mean - noise / members, 0.0)};
    return self;
}

/*
 * Whether the frames differ in a ring as seeing makes them: from one to the next by more than noise
 * or rounding can, and by more than a twentieth of what they do overall, unlike a scene that only
 * evolves.
 */
LK_INLINE bool lk_clarity_ring_varies(lk_clarity_powers ring, lk_clarity_powers floor, int bins,
                                      int members)
{
    const double chance = 1.3 + 12 / sqrt((double)bins * members);
    return ring.of_changes > chance * floor.of_changes + 1e-6 * ring.of_mean &&
           ring.of_changes - floor.of_changes > 0.1 * (ring.of_deviations - floor.of_deviations);
}

/*
 * A frame's amplitude in a ring. Blur leaves the lowest frequencies alone, and has its full effect
 * from a quarter of the Nyquist frequency.
 */
LK_INLINE float lk_clarity_blur_share(int ring, int side)
{
    return fminf(8 * LK_CLARITY_RING_WIDTH * ((float)ring + 0.5F) / (float)side, 1);
}

LK_INLINE float lk_clarity_amplitude(float of_frame, float blur_share)
{
    return 1 + (of_frame - 1) * blur_share;
}

/*
 * Sums over the members, for one bin. A `turn` is the phase ramp that undoes a frame's shift, and
 * times the amplitude it is the conjugate of the transfer.
 */
typedef struct lk_clarity_moments {
    lk_complex deviations, turns;                   /* each deviation times its turn */
    lk_complex weighted_deviations, weighted_turns; /* the same, times the amplitude */
    lk_complex covariance; /* the changes in the deviation, times those in the weighted turn */
    float spread;          /* the power of the latter */
} lk_clarity_moments;

/* One bin of one member. */
typedef struct lk_clarity_sample {
    lk_complex deviation, turn;
    float amplitude;
} lk_clarity_sample;

/* The first member is its own `before`. */
LK_INLINE lk_clarity_moments lk_clarity_add_member(lk_clarity_moments self, lk_clarity_sample own,
                                                   lk_clarity_sample before)
{
    const lk_complex aligned = lk_complex_times(own.deviation, own.turn);
    const lk_complex weighted_turn = lk_complex_scale(own.turn, own.amplitude);
    const lk_complex change = lk_complex_add(weighted_turn, -before.amplitude, before.turn);
    self.deviations = lk_complex_add(self.deviations, 1, aligned);
    self.turns = lk_complex_add(self.turns, 1, own.turn);
    self.weighted_deviations = lk_complex_add(self.weighted_deviations, own.amplitude, aligned);
    self.weighted_turns = lk_complex_add(self.weighted_turns, 1, weighted_turn);
    self.covariance = lk_complex_add(
        self.covariance, 1,
        lk_complex_times(lk_complex_add(own.deviation, -1, before.deviation), change));
    self.spread += lk_complex_power(change);
    return self;
}

/* The least-squares fit in one bin. */
typedef struct lk_clarity_fit {
    lk_complex scene;  /* its part in the burst's mean */
    float scene_error; /* the power of that estimate's error */
    float mean_error;  /* the power that noise and speckle leave in the burst's mean */
} lk_clarity_fit;

LK_INLINE lk_clarity_fit lk_clarity_fit_bin(lk_clarity_moments sums, float unrest, int members)
{
    const float per_member = 1 / (float)members, per_change = 1 / (float)LK_MAX(members - 1, 1);
    const lk_complex transfer = {sums.weighted_turns.re * per_member,
                                 -sums.weighted_turns.im * per_member};
    const lk_complex covariance = lk_complex_scale(sums.covariance, per_change);
    /* Transfers that hardly differ between frames say nothing, and must not be divided by. */
    const float per_spread = 1 / (sums.spread * per_change + 2e-3F);
    const float residual = unrest - lk_complex_power(covariance) * per_spread;
    const float error = LK_MAX(residual, 0) / (float)LK_MAX(members - 2, 1);
    /* A change has twice a frame's noise, and shares half of it with the next. */
    const lk_clarity_fit self = {
        lk_complex_scale(lk_complex_times(transfer, covariance), per_spread),
        lk_complex_power(transfer) * per_spread * 1.5F * error, error / 2};
    return self;
}

/* The means of a ring's fits. */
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

/* In each bin of a ring, the pattern is `of_mean` * mean - `of_scene` * fitted scene. */
typedef struct lk_clarity_split {
    float of_mean, of_scene;
    float power; /* of the pattern */
} lk_clarity_split;

/* Wiener's estimate: the mean less the scene, as far as that stands above the errors of both. */
LK_INLINE lk_clarity_split lk_clarity_split_by_fits(lk_clarity_fits fits, double mean_power,
                                                    lk_clarity_floor floor, int bins)
{
    const double tiny = LK_CLARITY_LEAST_POWER;
    const double independent = bins / 1.5; /* the window makes neighbouring bins alike */
    const double fitted = fits.scene_power + tiny;
    const double sure =
        fmax(fitted - fits.scene_error * (1 + 2 / sqrt(independent)), 0.0) + 1e-3 * fitted;

    /*
     * Wrong shifts or amplitudes give the scene a wrong scale or even sign. The mean corrects that,
     * unless its pattern is so strong that the scale's variance exceeds 1.
     */
    const double unexplained = mean_power - fits.scene_times_mean * fits.scene_times_mean / fitted;
    const double doubt = fitted * fmax(unexplained, 0.0) / (2 * independent * sure * sure);
    const double scale = (fits.scene_times_mean / sure + doubt) / (1 + doubt);

    const double scene = fmin(scale * scale * sure, mean_power), reliability = sure / fitted;
    const double pattern = fmax(mean_power - scene - fits.mean_error, (double)floor.white_pattern);
    const double share = pattern / (pattern + fits.mean_error + scene * (1 - reliability) + tiny);
    const lk_clarity_split self = {(float)share, (float)(share * scale * reliability),
                                   (float)pattern};
    return self;
}

/*
 * For frames that are all alike, in which only its spectrum can tell a scene from a pattern. An
 * image's falls steeply, so what is nearly as strong at half the Nyquist frequency or at the floor
 * is the sensor's; rather too much than too little, or it would pass for signal. A hot spot of 2 x
 * 2 pixels has under twice as much power at a sixth of the Nyquist frequency as at half. A perfect
 * star has four times as much, and then only the floor counts.
 */
LK_INLINE lk_clarity_split lk_clarity_split_by_spectrum(const lk_clarity_layout *layout, int ring,
                                                        const lk_clarity_powers *powers,
                                                        int members)
{
    const int outer = layout->rings * 5 / 7;
    const double doubt = sqrt(1.0 / lk_clarity_ring_bins(layout, ring) +
                              1.0 / lk_clarity_ring_bins(layout, layout->rings));
    const double at_floor = lk_clarity_floor_of(powers[layout->rings], members).white_pattern;
    const double at_outer = lk_clarity_floor_of(powers[outer], members).white_pattern;
    const double at_inner = lk_clarity_floor_of(powers[outer / 3], members).white_pattern;
    const double of_spots = fmin(fmax(7 * at_outer - 2 * at_inner, 0.0), 2 * at_outer);
    const double all = powers[ring].of_mean;
    const double pattern = fmin(fmax(at_floor, of_spots) * (1.5 + 2.5 * doubt), all);
    const lk_clarity_split self = {pattern > 0 ? (float)(1 - sqrt(1 - pattern / all)) : 0, 0,
                                   (float)pattern};
    return self;
}

/* `powers` is by ring, and `varies` is whether any ring of any tile does. */
LK_INLINE lk_clarity_split lk_clarity_split_ring(const lk_clarity_layout *layout, int ring,
                                                 lk_clarity_fits fits,
                                                 const lk_clarity_powers *powers, int members,
                                                 bool varies)
{
    const lk_clarity_split none = {0, 0, 0};
    if (members < LK_CLARITY_QUORUM || layout->follows)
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
