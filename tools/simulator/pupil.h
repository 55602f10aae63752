/*
 * Models a round aperture at one wavelength, and computes the point-spread function (PSF)
 * from the phase across it. One thread at a time may use an `lk_pupil`.
 */
#pragma once

#include "tools/simulator/plane.h"

typedef struct lk_pupil lk_pupil;

/*
 * The PSF is `side` cells wide, with `sampling` >= 2 cells per lambda / D. The aperture is then
 * `side` / `sampling` samples wide, and a `phase` is a square of that side, rounded up, in radians.
 * `obstruction` is as in lk_conditions. Returns NULL on failure.
 */
lk_pupil *lk_pupil_new(int side, double sampling, double obstruction, lk_error *error);
void lk_pupil_free(lk_pupil *self);

/* Returns a plane in the shape of a `phase`, which is 1 where the aperture is open. */
const lk_plane *lk_pupil_aperture(const lk_pupil *self);

/* Returns the image motion, in cells, that the plane which best fits `phase` causes. */
lk_offset lk_pupil_tilt(const lk_pupil *self, const float *phase);

/*
 * Writes the PSF to `psf`, displaced by a further `move` cells. It adds up to 1, and its origin is
 * the first cell. Returns the Strehl ratio: the PSF's peak, wherever that lies, over a perfect
 * telescope's.
 */
double lk_pupil_psf(lk_pupil *self, const float *phase, lk_offset move, lk_plane *psf);
