/*
 * Makes Kolmogorov phase screens that are exact at every scale within the aperture. One thread at a
 * time may use an `lk_turbulence`.
 *
 * Plain filtered noise lacks the scales beyond its grid, and so much of the tilt. This module uses
 * the embedding of Stein (2002) instead: a stationary field whose covariance ends at two diameters,
 * which an FFT makes exactly, plus a random plane that adds what the field lacks.
 */
#pragma once

#include "tools/simulator/plane.h"
#include "tools/simulator/random.h"

typedef struct lk_turbulence lk_turbulence;

/* `diameter` is the aperture's width in samples. Returns NULL on failure. */
lk_turbulence *lk_turbulence_new(double diameter, lk_random random, lk_error *error);
void lk_turbulence_free(lk_turbulence *self);

/*
 * Fills `phase`, a square of ceil(`diameter`) samples a side, with a new screen in radians, for D /
 * r0 = 1. The mean square difference of two points that are r <= D apart is 6.88 (r / D)^(5/3).
 */
void lk_turbulence_draw(lk_turbulence *self, float *phase);
