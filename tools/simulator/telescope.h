/* A clear, round aperture in one colour: from the phase across it to the image of a point. */
#pragma once

#include "tools/simulator/plane.h"

typedef struct lk_telescope lk_telescope;

/*
 * The point's image is `side` cells wide, with `sampling` >= 2 of them per lambda / D. The aperture
 * is then side / sampling samples wide, and a phase is a square of that many, rounded up.
 */
lk_telescope *lk_telescope_new(int side, double sampling, lk_error *error);
void lk_telescope_free(lk_telescope *self);

/* 1 where it is open, in the shape of a phase. */
const lk_plane *lk_telescope_aperture(const lk_telescope *self);

/* How many cells the plane that best fits a phase moves the image. */
lk_offset lk_telescope_tilt(const lk_telescope *self, const float *phase);

/*
 * Makes the point's image, moved by a further `move` cells: it adds up to 1, and its origin is the
 * first cell. Returns the Strehl ratio: the peak, wherever that lies, over a perfect telescope's.
 */
double lk_telescope_image(lk_telescope *self, const float *phase, lk_offset move, lk_plane *psf);
