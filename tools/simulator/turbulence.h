/*
 * Kolmogorov phase screens, exact at every scale within the aperture.
 *
 * The usual filtered noise lacks the scales beyond its grid, and so much of the tilt. This is the
 * embedding of Stein (2002) instead: a stationary field whose covariance ends at two diameters,
 * which a transform makes exactly, and a random plane that supplies just what that lacks.
 */
#pragma once

#include "tools/simulator/plane.h"
#include "tools/simulator/random.h"

typedef struct lk_turbulence lk_turbulence;

/* For an aperture that is `diameter` samples wide. */
lk_turbulence *lk_turbulence_new(double diameter, lk_random random, lk_error *error);
void lk_turbulence_free(lk_turbulence *self);

/*
 * Fills a square of ceil(diameter) samples a side with a new screen, in radians, for D / r0 = 1.
 * Two points that are r <= D apart differ by 6.88 (r / D)^(5/3) in the mean square.
 */
void lk_turbulence_draw(lk_turbulence *self, float *phase);
