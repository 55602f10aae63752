/*
 * Models adaptive optics without delay or noise, which removes a share of the low-order modes of
 * the phase. Any thread may call these functions.
 */
#pragma once

#include "tools/simulator/plane.h"

/*
 * Opens `modes` with one mode in each row. They are orthonormal over `aperture`, a square that is 1
 * where light passes, and are 0 outside it.
 */
bool lk_adaptive_optics_modes(lk_plane *modes, const lk_plane *aperture, lk_error *error);

/* Subtracts `share` of the part of `phase` that lies along each of the first `count` modes. */
void lk_adaptive_optics_correct(const lk_plane *modes, int count, double share, float *phase);
