/*
 * Models a clear, round aperture at one wavelength, and computes the point-spread function (PSF)
 * from the phase across it. One thread at a time may use an `lk_telescope`.
 */
#pragma once

#include "tools/simulator/plane.h"

typedef struct lk_telescope lk_telescope;

/*
 * The PSF is `side` cells wide, with `sampling` >= 2 cells per lambda / D. The aperture is then
 * `side` / `sampling` samples wide, and a `phase` is a square of that side, rounded up, in radians.
 * Returns NULL on failure.
 */
lk_telescope *lk_telescope_new(int side, double sampling, lk_error *error);
void lk_telescope_free(lk_telescope *self);

/* Returns a plane in the shape of a `phase`, which is 1 where the aperture is open. */
const lk_plane *lk_telescope_aperture(const lk_telescope *self);

/* Returns the image motion, in cells, that the plane which best fits `phase` causes. */
lk_offset lk_telescope_tilt(const lk_telescope *self, const float *phase);

/*
 * Writes the PSF to `psf`, displaced by a further `move` cells. It adds up to 1, and its origin is
 * the first cell. Returns the Strehl ratio: the PSF's peak, wherever that lies, over a perfect
 * telescope's.
 */
double lk_telescope_psf(lk_telescope *self, const float *phase, lk_offset move, lk_plane *psf);
