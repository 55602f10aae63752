#include "kernels/post/seeing/ring_fit.h"

#include <math.h>

#include "kernels/base/common.h"
#include "kernels/post/seeing/speckle_model.h"

static const struct {
    double first_ring;    /* in cycles per window; lower ones mostly hold leakage */
    double min_ratio;     /* The fit ends at the first ring below this, where speckles take over, */
    double min_signal;    /* or before one with less signal than this, over the noise, */
    double min_kept;      /* or one where the errors of the tilts leave less of the ratio. */
    double model_error;   /* of a ring's ratio, however many frames there are */
    double kept_error;    /* the uncertain share of what the tilts' errors take from it */
    double max_error;     /* of the logarithm of a reliable D/r0 */
    double min_resolved;  /* A first ring with a lower ratio means a blur too wide for the tile. */
    double min_d_over_r0; /* Less cannot be told from a scene that does not change at all. */
    double max_blur;      /* A reliable lambda / r0 is at most this share of the window, */
    int min_window;       /* which has at least this many pixels. */
    int few_frames;       /* With so few, one frame of another r0 reads as worse seeing for all, */
    double few_error;     /* which adds this to the error. */
    /* For guessing the cutoff: the signal over the noise where it starts to fade, and ends. */
    double fading_signal, end_signal;
    double slow_fade; /* A fade over this share of the frequencies is the scene's or the air's. */
} limits = {
    .first_ring = 2,
    .min_ratio = 0.5,
    .min_signal = 0.5,
    .min_kept = 0.5,
    .model_error = 0.03,
    .kept_error = 0.5,
    .max_error = 0.08,
    .min_resolved = 0.4,
    .min_d_over_r0 = 0.7,
    .max_blur = 0.45,
    .min_window = 32,
    .few_frames = 4,
    .few_error = 0.25,
    .fading_signal = 3,
    .end_signal = 0.03,
    .slow_fade = 0.3,
};

/* The measured tilts are not quite the model's. These allow for that, and come from simulations. */
static const struct {
    double good_seeing, factor; /* Up to this D/r0, the fit is multiplied by this, */
    double bad_seeing,
        per_obstruction; /* and from this on, by 1 plus this times the obstruction. */
} bias = {.good_seeing = 3, .factor = 0.96, .bad_seeing = 5, .per_obstruction = 0.13};

/*
 * Image motion that differs across a tile, the warp, lowers the ratio too. It starts to do so at
 * lower frequencies than the blur does, and then falls more gently, so a fit can tell them apart.
 * An r0 that varies from frame to frame gives the same shape. But that changes only amplitudes,
 * whereas a warp changes phases as much.
 */
static const struct {
    double min_ratio;  /* That fit goes on to this ratio. */
    double max_rms;    /* It tries warps up to this share of lambda / r0, */
    double max_excess; /* and lets them explain up to this factor in D/r0. */
    /* It counts from the first of each pair of values, and fully from the second: */
    double improvement[2];     /* of the misfit; */
    double amplitude_share[2]; /* see that function, */
    double low_ring_ratio;     /* which takes the rings above this ratio. */
} warp = {
    .min_ratio = 0.25,
    .max_rms = 0.2,
    .max_excess = 2.5,
    .improvement = {3, 9},
    .amplitude_share = {0.5, 0.3},
    .low_ring_ratio = 0.6,
};

/*
 * In good seeing the ratio falls too little for that fit. But the blur then changes amplitudes far
 * more than phases, so frames that vary in both alike have less blur than their ratio says.
 */
static const struct {
    double max_frequency; /* The rings up to this share of the cutoff are compared. */
    double min_share;     /* Blur gives a clear pupil a larger `amplitude_share` than this, */
    double seeing[2];     /* which counts from the first D/r0 down, and fully from the second. */
    double sigmas;        /* The measured share is raised by this many standard errors. */
    double exponent;      /* D/r0 grows as this power of what the blur takes from the ratio. */
} good_seeing_bound = {
    .max_frequency = 0.3,
    .min_share = 0.4,
    .seeing = {8, 4},
    .sigmas = 2,
    .exponent = 0.31,
};

/* `contrast_scatter` is measured between these shares of the cutoff. */
static const struct {
    double low, high;
    double floor;  /* Frames without any air seem to differ by this much, */
    double sigmas; /* and noise adds up to this many standard errors to the square. */
} contrast_band = {.low = 0.08, .high = 0.2, .floor = 0.022, .sigmas = 2};

static const double nyquist = 0.5; /* cycles per pixel */

enum { SEARCH_STEPS = 24, SEARCH_ROUNDS = 3, WARP_STEPS = 48, MIN_WARP_POINTS = 3 };
enum { AMPLITUDE_PERIOD_PIXELS = 8 }; /* Finer detail has no `amplitude_excess`. */

typedef struct point {
    double frequency; /* over the cutoff */
    double ratio, variance;
} point;

typedef struct curve {
    double obstruction;
    int count;
    point at[LK_SEEING_MAX_RINGS];
} curve;

static int first_ring(const lk_seeing_rings *rings)
{
    return (int)lround(limits.first_ring * rings->fft_side / rings->window);
}

/* The frequency at which the signal falls to `share` of the noise, in cycles per pixel. */
static double reach_of(const lk_seeing_rings *rings, double share)
{
    int i = first_ring(rings);
    while (i < rings->fft_side / 2 && rings->at[i].signal > share * rings->at[i].noise)
        i++;
    return (double)i / rings->fft_side;
}

/*
 * A signal that ends abruptly does so at the cutoff. One that fades slowly says only that the
 * cutoff lies beyond, so the guess is then halfway from there to the Nyquist frequency.
 */
static double guess_cutoff(const lk_seeing_rings *rings)
{
    const double end = reach_of(rings, limits.end_signal);
    const double fade = 1 - reach_of(rings, limits.fading_signal) / end;
    return end * pow(nyquist / end, fmin(fade / limits.slow_fade, 1) / 2);
}

static point point_of(const lk_seeing_ring *ring, double cutoff)
{
    const double ratio = ring->coherent / ring->ideal, kept = ring->ideal / ring->signal;
    const double coherent = fmin(fmax(ratio, limits.min_ratio), 1);
    const double incoherent = 1 - coherent + ring->noise / ring->signal;
    return (point){ring->frequency / ring->signal / cutoff, ratio,
                   2 * coherent * incoherent / (ring->samples * kept * kept) +
                       limits.model_error * limits.model_error +
                       pow(limits.kept_error * (1 - kept), 2)};
}

/* The curve ends with the first ring below `min_ratio`. */
static curve measured_curve(const lk_seeing_rings *rings, lk_optics optics, double min_ratio)
{
    curve self = {.obstruction = optics.obstruction};
    for (int i = first_ring(rings); i < rings->fft_side / 4; i++) {
        const lk_seeing_ring *ring = &rings->at[i];
        if (i >= optics.cutoff * rings->fft_side)
            break;
        if (!(ring->signal > limits.min_signal * ring->noise &&
              ring->ideal > limits.min_kept * ring->signal))
            break;
        self.at[self.count] = point_of(ring, optics.cutoff);
        if (self.at[self.count++].ratio < min_ratio)
            break;
    }
    return self;
}

static double misfit(const curve *self, double d_over_r0)
{
    double sum = 0;
    for (const point *p = self->at; p < self->at + self->count; p++) {
        const double model = lk_spectral_ratio_model(self->obstruction, d_over_r0, p->frequency);
        sum += (p->ratio - model) * (p->ratio - model) / p->variance;
    }
    return sum;
}

/* Searches a grid, and then finer grids around its best point. */
static double best_d_over_r0(const curve *self)
{
    double low = LK_MIN_D_OVER_R0, high = LK_MAX_D_OVER_R0, best = low, least = INFINITY;
    for (int round = 0; round < SEARCH_ROUNDS; round++) {
        const double step = pow(high / low, 1.0 / SEARCH_STEPS);
        for (int i = 0; i <= SEARCH_STEPS; i++) {
            const double trial = low * pow(step, i), value = misfit(self, trial);
            if (value < least) {
                least = value;
                best = trial;
            }
        }
        low = fmax(best / step, LK_MIN_D_OVER_R0);
        high = fmin(best * step, LK_MAX_D_OVER_R0);
    }
    return best;
}

/* The standard error of the logarithm of D/r0, from the model's slope below the fitted value. */
static double fit_error(const curve *self, double d_over_r0)
{
    const double lower = d_over_r0 * exp(-limits.max_error);
    double information = 0;
    for (const point *p = self->at; p < self->at + self->count; p++) {
        const double change = lk_spectral_ratio_model(self->obstruction, lower, p->frequency) -
                              lk_spectral_ratio_model(self->obstruction, d_over_r0, p->frequency);
        information += change * change / p->variance;
    }
    return limits.max_error / sqrt(information);
}

/* The least misfit with any warp. `plain` is the D/r0 that fits without one. */
static double misfit_with_warp(const curve *self, double d_over_r0, double plain)
{
    double sums[WARP_STEPS] = {0}, least = INFINITY;
    for (const point *p = self->at; p < self->at + self->count; p++) {
        const double model = lk_spectral_ratio_model(self->obstruction, d_over_r0, p->frequency);
        const double radians_per_step = 2 * M_PI * p->frequency * plain * warp.max_rms / WARP_STEPS;
        for (int i = 0; i < WARP_STEPS; i++) {
            const double phase = i * radians_per_step,
                         miss = p->ratio - model / (1 + phase * phase);
            sums[i] += miss * miss / p->variance;
        }
    }
    for (int i = 0; i < WARP_STEPS; i++)
        least = fmin(least, sums[i]);
    return least;
}

/* How much of the frames' variance in the low rings is in their amplitudes alone, from 0 to 1. */
static double amplitude_share(const lk_seeing_rings *rings, const curve *measured)
{
    double in_amplitude = 0, total = 0;
    for (int i = 0; i < measured->count && (i < 2 || measured->at[i].ratio > warp.low_ring_ratio);
         i++) {
        const lk_seeing_ring *ring = &rings->at[first_ring(rings) + i];
        in_amplitude += ring->amplitude_excess / ring->ideal;
        total += 1 - measured->at[i].ratio;
    }
    return total > 0 ? in_amplitude / total : 1;
}

/* Goes from 0 to 1 as `value` goes from the first of `ends` to the second. */
static double ramp(double value, const double ends[2])
{
    return fmin(fmax((value - ends[0]) / (ends[1] - ends[0]), 0), 1);
}

/*
 * Returns `plain`, or a lower D/r0 if a warp explains the rings better. A ratio that
 * never falls to a half is that of adaptive optics, which neither model describes.
 */
static double without_warp(const lk_seeing_rings *rings, lk_optics optics, double plain)
{
    const curve longer = measured_curve(rings, optics, warp.min_ratio);
    if (longer.count < MIN_WARP_POINTS || longer.at[longer.count - 1].ratio > limits.min_ratio)
        return plain;
    double best = plain, least = INFINITY, least_without = INFINITY;
    for (int i = 0; i <= WARP_STEPS; i++) {
        const double trial = plain * pow(warp.max_excess, -(double)i / WARP_STEPS);
        const double value = misfit_with_warp(&longer, trial, plain);
        least_without = fmin(least_without, misfit(&longer, trial));
        if (value < least) {
            least = value;
            best = trial;
        }
    }
    const double belief = ramp(least_without - least, warp.improvement) *
                          ramp(amplitude_share(rings, &longer), warp.amplitude_share);
    return plain * pow(best / plain, belief);
}

/* Returns how many points lie below `frequency`, and in rings that have an `amplitude_excess`. */
static int points_with_amplitudes(const lk_seeing_rings *rings, const curve *measured,
                                  double frequency)
{
    const int most =
        LK_MIN(measured->count, rings->fft_side / AMPLITUDE_PERIOD_PIXELS - first_ring(rings));
    int count = 0;
    while (count < most && measured->at[count].frequency < frequency)
        count++;
    return count;
}

/* Returns `plain`, or the lower D/r0 that the variance of the amplitudes allows. */
static double bounded_by_amplitudes(const lk_seeing_rings *rings, const curve *measured,
                                    double plain)
{
    double in_amplitude = 0, total = 0, variance = 0;
    const int points = points_with_amplitudes(rings, measured, good_seeing_bound.max_frequency);
    for (int i = 0; i < points; i++) {
        const lk_seeing_ring *ring = &rings->at[first_ring(rings) + i];
        const double lost = 1 - measured->at[i].ratio;
        in_amplitude += ring->amplitude_excess / ring->ideal;
        total += lost;
        variance += pow(lost + ring->noise / ring->signal, 2) / ring->samples;
    }
    const double found = fmax(in_amplitude, 0) + good_seeing_bound.sigmas * sqrt(variance);
    const double expected = good_seeing_bound.min_share * (1 - measured->obstruction) *
                            ramp(plain, good_seeing_bound.seeing) * total;
    return found < expected ? plain * pow(found / expected, good_seeing_bound.exponent) : plain;
}

static double contrast_scatter(const lk_seeing_rings *rings, const curve *measured)
{
    double variance = 0, error = 0, count = 0;
    const int points = points_with_amplitudes(rings, measured, contrast_band.high);
    for (int i = 0; i < points; i++) {
        const lk_seeing_ring *ring = &rings->at[first_ring(rings) + i];
        if (measured->at[i].frequency > contrast_band.low) {
            variance += ring->amplitude_excess / ring->ideal;
            error += pow(ring->noise / ring->signal, 2) / ring->samples;
            count++;
        }
    }
    const double sure = count > 0 ? (variance - contrast_band.sigmas * sqrt(error)) / count : 0;
    return sqrt(fmax(sure - contrast_band.floor * contrast_band.floor, 0));
}

static double without_bias(double d_over_r0, double obstruction)
{
    const double bad = ramp(d_over_r0, (const double[]){bias.good_seeing, bias.bad_seeing});
    const double factor = (1 - bad) * bias.factor + bad * (1 + bias.per_obstruction * obstruction);
    return fmax(factor * d_over_r0, LK_MIN_D_OVER_R0);
}

lk_seeing_fit lk_seeing_fit_rings(const lk_seeing_rings *rings, lk_optics optics)
{
    if (optics.cutoff == 0)
        optics.cutoff = rings->fft_side ? guess_cutoff(rings) : nyquist;
    lk_seeing_fit fit = {.d_over_r0 = LK_MIN_D_OVER_R0, .cutoff = optics.cutoff};
    if (!rings->fft_side)
        return fit;
    curve measured = measured_curve(rings, optics, limits.min_ratio);
    if (measured.count == 0)
        return fit;
    fit.needs_larger_tiles = measured.at[0].ratio < limits.min_resolved;
    if (fit.needs_larger_tiles)
        measured.at[0].ratio = limits.min_resolved;

    const double best = best_d_over_r0(&measured), error = fit_error(&measured, best);
    const bool is_resolved = !fit.needs_larger_tiles && rings->window >= limits.min_window &&
                             best / optics.cutoff <= limits.max_blur * rings->window;
    fit.is_reliable = is_resolved && rings->frames >= LK_MIN_SEEING_FRAMES &&
                      error <= limits.max_error && best >= limits.min_d_over_r0 &&
                      best < LK_MAX_D_OVER_R0;
    const double of_blur =
        fmin(without_warp(rings, optics, best), bounded_by_amplitudes(rings, &measured, best));
    const double unbiased = without_bias(of_blur, optics.obstruction);
    const double margin = error + (rings->frames <= limits.few_frames ? limits.few_error : 0);
    fit.d_over_r0 = fit.is_reliable ? unbiased : fmax(unbiased * exp(-margin), LK_MIN_D_OVER_R0);
    fit.contrast_scatter = contrast_scatter(rings, &measured);
    return fit;
}
