/* Convolves a plane with one point-spread function after another. */
#pragma once

#include "tools/simulator/plane.h"

typedef struct lk_blur lk_blur;

lk_blur *lk_blur_new(int rows, int cols, lk_error *error);
void lk_blur_free(lk_blur *self);

/* Takes what is to be blurred: the part of `source` from that row and column on. */
void lk_blur_load(lk_blur *self, const lk_plane *source, int row, int col);

/* The origin of `psf` is its first cell. The result lasts until the next call of either. */
const lk_plane *lk_blur_apply(lk_blur *self, const lk_plane *psf);
