/* Adaptive optics without delay or noise: it removes a share of the phase's low orders. */
#pragma once

#include "tools/simulator/plane.h"

typedef struct lk_adaptive_optics {
    lk_plane modes; /* one to a row: orthonormal over the aperture, and 0 outside it */
    double share;
} lk_adaptive_optics;

/* `aperture` is a square, 1 where it is open. Closing is safe after a failure, and on all zeros. */
bool lk_adaptive_optics_open(lk_adaptive_optics *self, const lk_plane *aperture, double share,
                             lk_error *error);
void lk_adaptive_optics_close(lk_adaptive_optics *self);

/* `phase` has the aperture's shape. */
void lk_adaptive_optics_correct(const lk_adaptive_optics *self, float *phase);
