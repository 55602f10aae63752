/*
 * Models adaptive optics without delay or noise, which removes a share of the low-order modes of
 * the phase. Once it is open, any thread may use it.
 */
#pragma once

#include "tools/simulator/plane.h"

typedef struct lk_adaptive_optics {
    /* One mode is in each row. They are orthonormal over the aperture, and 0 outside it. */
    lk_plane modes;
    double share; /* of each mode that is removed, from 0 to 1 */
} lk_adaptive_optics;

/*
 * `aperture` is a square that is 1 where light passes. `lk_adaptive_optics_close` is safe after a
 * failure and on a zeroed struct.
 */
bool lk_adaptive_optics_open(lk_adaptive_optics *self, const lk_plane *aperture, double share,
                             lk_error *error);
void lk_adaptive_optics_close(lk_adaptive_optics *self);

/* Corrects `phase` in place. It has the shape of the aperture. */
void lk_adaptive_optics_correct(const lk_adaptive_optics *self, float *phase);
