#include "kernels/post/seeing/ring_fit.h"

#include <math.h>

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

static const double nyquist = 0.5; /* cycles per pixel */

enum { SEARCH_STEPS = 24, SEARCH_ROUNDS = 3 };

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
    const double scatter = 1 - coherent + ring->noise / ring->signal;
    return (point){ring->frequency / ring->signal / cutoff, ratio,
                   2 * coherent * scatter / (ring->samples * kept * kept) +
                       limits.model_error * limits.model_error +
                       pow(limits.kept_error * (1 - kept), 2)};
}

static curve measured_curve(const lk_seeing_rings *rings, lk_optics optics)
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
        if (self.at[self.count++].ratio < limits.min_ratio)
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

static double without_bias(double d_over_r0, double obstruction)
{
    const double position = (d_over_r0 - bias.good_seeing) / (bias.bad_seeing - bias.good_seeing);
    const double bad = fmin(fmax(position, 0), 1);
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
    curve measured = measured_curve(rings, optics);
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
    const double unbiased = without_bias(best, optics.obstruction);
    fit.d_over_r0 = fit.is_reliable ? unbiased : fmax(unbiased * exp(-error), LK_MIN_D_OVER_R0);
    return fit;
}
