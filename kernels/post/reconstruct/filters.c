#include "kernels/post/reconstruct/filters.h"

#include "kernels/post/seeing/speckle_model.h"

/* Frequencies are in cycles per pixel. */
static const struct {
    double crossover, faint_crossover; /* Below this frequency the image is the aligned mean. */
    double faint, bright; /* The latter holds up to, and the former from, this `light_of`. */

    /* The signal ends at the first ring that is below one of these. */
    double min_signal; /* P - N over N */
    /* Among this few frames the best may outweigh the rest, and its noise then seems coherent. */
    double few_frames, few_frames_signal;
    double min_coherence;   /* |A|^2 over V; few frames need only 1, plus a share for each */
    double frame_coherence; /* that share */
    double min_mean_power;  /* |A|^2 over P - N, which is otherwise noise that is not white */

    double reach_margin, min_reach; /* The image is cut off at this multiple of that frequency. */
    double max_guess, undersampled_guess; /* of the cutoff, if the signal ends and if it does not */

    /* The model's gain is raised to a power, its strength, which is less than 1 in calm air. */
    double calm_strength;    /* at the best seeing that a fit gives */
    double full_strength_at; /* D/r0 */
    double calm_variance;    /* Frames that vary by a smaller share of the signal get less still. */
    double strong_signal;    /* That is measured where P - N is this many times N. */

    /* The best frames exceed the mean contrast by this many deviations, */
    double best_frame_sigmas;
    double halo_frequency; /* above about this share of the cutoff. */

    double seeing_spread; /* the deviation of the logarithm of r0 within a burst */
    /*
     * Tiles lose a little contrast in all detail that is smaller than they are, and more in poor
     * seeing. This is that loss, as simulations show it, for a lambda / r0 of a whole tile.
     */
    double loss_per_blur, max_loss;
    /* Diffraction's halo has this share, over D/r0, of the light in the seeing's halo. */
    double halo_share, max_halo_share;
    double telescope_floor; /* The telescope is not undone where its squared transfer is less. */
} limits = {
    .crossover = 0.009,
    .faint_crossover = 0.06,
    .faint = 5,
    .bright = 8,
    .min_signal = 0.03,
    .few_frames = 4,
    .few_frames_signal = 1,
    .min_coherence = 3,
    .frame_coherence = 0.15,
    .min_mean_power = 0.2,
    .reach_margin = 1.4,
    .min_reach = 0.1,
    .max_guess = 0.5,
    .undersampled_guess = 0.75,
    .calm_strength = 0.25,
    .full_strength_at = 0.8,
    .calm_variance = 0.003,
    .strong_signal = 30,
    .best_frame_sigmas = 1.5,
    .halo_frequency = 0.08,
    .seeing_spread = 0.2,
    .loss_per_blur = 0.15,
    .max_loss = 0.04,
    .halo_share = 0.7,
    .max_halo_share = 0.1,
    .telescope_floor = 0.01,
};

/* Lower rings mostly hold what the window leaks, and the last lacks the Nyquist frequency. */
enum { FIRST_RING = 2, END_RING = LK_TILE_RINGS - 1 };

static bool has_signal(const lk_burst_rings *rings, int ring)
{
    const double signal = rings->sums.of[LK_RING_SIGNAL][ring];
    const double mean = rings->sums.of[LK_RING_MEAN_POWER][ring];
    const double coherence = fmin(limits.min_coherence, 1 + limits.frame_coherence * rings->frames);
    const double min_signal =
        rings->frames > limits.few_frames ? limits.min_signal : limits.few_frames_signal;
    return signal > min_signal * rings->sums.of[LK_RING_NOISE][ring] &&
           mean > coherence * rings->sums.of[LK_RING_VARIANCE][ring] &&
           mean > limits.min_mean_power * signal;
}

/* Returns the frequency at which to cut the image off, or infinity if the signal does not end. */
static double reach_of(const lk_burst_rings *rings)
{
    for (int ring = FIRST_RING; ring < END_RING; ring++)
        if (!has_signal(rings, ring))
            return fmax(limits.reach_margin * ring / LK_TILE, limits.min_reach);
    return INFINITY;
}

lk_optics lk_complete_optics(lk_optics optics, const lk_burst_rings *rings)
{
    const double reach = reach_of(rings);
    if (optics.cutoff == 0)
        optics.cutoff = isinf(reach) ? limits.undersampled_guess : fmin(reach, limits.max_guess);
    return optics;
}

/* Returns the share of the signal's power that differs between frames, or 1 if noise hides it. */
static double speckle_variance(const lk_burst_rings *rings)
{
    double signal = 0, varying = 0;
    for (int ring = FIRST_RING; ring < END_RING; ring++) {
        const double noise = rings->sums.of[LK_RING_NOISE][ring];
        if (rings->sums.of[LK_RING_SIGNAL][ring] > limits.strong_signal * noise) {
            signal += rings->sums.of[LK_RING_SIGNAL][ring];
            varying += (double)rings->frames * rings->sums.of[LK_RING_VARIANCE][ring] - noise;
        }
    }
    return signal > 0 ? fmax(varying / signal, 0) : 1;
}

/* The best seeing that a fit gives stands for all that is better, down to no air at all. */
static double strength_of(const lk_burst_rings *rings, lk_seeing_fit seeing)
{
    const double least =
        limits.calm_strength * fmin(speckle_variance(rings) / limits.calm_variance, 1);
    const double rise =
        (seeing.d_over_r0 - LK_MIN_D_OVER_R0) / (limits.full_strength_at - LK_MIN_D_OVER_R0);
    return fmin(least + rise * (1 - least), 1);
}

/* Returns how well a single frame shows its PSF: about the bins of a tile with signal, over pi. */
static double light_of(const lk_burst_rings *rings)
{
    double sum = 0;
    for (int ring = FIRST_RING; ring < LK_COARSE_SIDE / 2; ring++) {
        const double signal = rings->sums.of[LK_RING_SIGNAL][ring];
        if (signal > 0)
            sum += ring * pow(signal / (signal + rings->sums.of[LK_RING_NOISE][ring]), 2);
    }
    return sum;
}

/* In very faint light the tiles' weights follow the noise, and the plain mean is better. */
static double crossover_of(const lk_burst_rings *rings)
{
    const double rise = (light_of(rings) - limits.faint) / (limits.bright - limits.faint);
    return limits.faint_crossover +
           fmin(fmax(rise, 0), 1) * (limits.crossover - limits.faint_crossover);
}

static double shared_gain_at(const lk_tile_rings *sums, double frequency)
{
    const double position = fmin(frequency * LK_TILE, END_RING - 1);
    const int ring = (int)position;
    const double below = lk_shared_gain(sums, ring), above = lk_shared_gain(sums, ring + 1);
    return below + (position - ring) * (above - below);
}

/*
 * Returns the model's gain for a burst whose frames differ in their seeing, by Gauss-Hermite
 * quadrature. The better frames pass more of the middle frequencies, so one D/r0 for all would
 * restore those too much against the low ones, which draws a ring around a planet.
 */
static double gain_of_burst(double obstruction, double d_over_r0, double frequency)
{
    const double weights[] = {1.0 / 6, 2.0 / 3, 1.0 / 6}, step = sqrt(3) * limits.seeing_spread;
    double transfer_squared = 0;
    for (int i = 0; i < LK_LENGTH(weights); i++)
        transfer_squared +=
            weights[i] /
            pow(lk_speckle_gain(obstruction, d_over_r0 * exp((i - 1) * step), frequency), 2);
    return 1 / sqrt(transfer_squared);
}

/*
 * No frame is sharper than the truth, so the gain at least gives the best frames' contrast. That
 * exceeds the model's behind adaptive optics, whose residual halo hardly shows in the seeing.
 */
static double gain_for_air(lk_optics optics, lk_seeing_fit seeing, double strength,
                           double frequency)
{
    const double model = gain_of_burst(optics.obstruction, seeing.d_over_r0, frequency);
    const double to_best = limits.best_frame_sigmas * seeing.contrast_scatter *
                           (1 - exp(-pow(frequency / limits.halo_frequency, 2)));
    return model > 0 ? fmax(pow(model, strength), 1 + to_best) : 0;
}

/* Undoes the perfect telescope's blur as far as that is stable. It is 1 at frequency 0. */
static double inverse_of_telescope(double obstruction, double frequency)
{
    const double transfer = lk_telescope_transfer(obstruction, frequency);
    return (1 + limits.telescope_floor) * transfer / (transfer * transfer + limits.telescope_floor);
}

void lk_design_filters(lk_detail_filters *filters, const lk_burst_rings *rings, lk_optics optics,
                       lk_seeing_fit seeing, bool remove_telescope)
{
    const double strength = strength_of(rings, seeing);
    /* A gain near 1 amplifies no noise, so calm air keeps more of the detail of a sharp edge. */
    const double reach = reach_of(rings) * (2 - strength);
    const double crossover = crossover_of(rings);
    const double tile_loss =
        strength *
        fmin(limits.loss_per_blur * seeing.d_over_r0 / optics.cutoff / LK_TILE, limits.max_loss);
    for (int i = 1; i < LK_FILTER_SAMPLES; i++) {
        const double k = (double)i / LK_FILTER_SAMPLES_PER_CYCLE, q = k / optics.cutoff;
        const double low = exp(-pow(k / crossover, 2));
        const double gain = gain_for_air(optics, seeing, strength, q) * exp(-pow(k / reach, 8)) *
                            (remove_telescope ? inverse_of_telescope(optics.obstruction, q) : 1);
        const double lift = 1 + tile_loss * (1 - exp(-pow(k * LK_TILE, 2)));
        filters->mean[i] = (float)((lift * gain * low - 1) / (k * k));
        const double shared = pow(shared_gain_at(&rings->sums, k), strength);
        filters->mosaic[i] = (float)(lift * gain * shared * (1 - low) / (k * k));
    }
    filters->halo_share =
        remove_telescope ? 0
                         : (float)fmin(limits.halo_share / seeing.d_over_r0, limits.max_halo_share);
    filters->mean[0] = filters->mean[1];
    filters->mosaic[0] = filters->mosaic[1];
}
