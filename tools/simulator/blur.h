/*
 * Convolves one plane with a series of point-spread functions, by FFT. One thread at a time may use
 * an `lk_blur`.
 */
#pragma once

#include "tools/simulator/plane.h"

typedef struct lk_blur lk_blur;

lk_blur *lk_blur_new(int rows, int cols, lk_error *error);
void lk_blur_free(lk_blur *self);

/* Sets the image to blur, which is the part of `source` that starts at `row` and `col`. */
void lk_blur_load(lk_blur *self, const lk_plane *source, int row, int col);

/*
 * Returns the image convolved with `psf`, whose origin is its first cell. The result is valid until
 * the next call of `lk_blur_load` or `lk_blur_apply`.
 */
const lk_plane *lk_blur_apply(lk_blur *self, const lk_plane *psf);
