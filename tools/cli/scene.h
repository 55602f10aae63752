/*
 * A plain moving, blurring scene: a tile of granulation-like texture, repeated to any size, with a
 * random Gaussian blur, a random shift and noise in each frame. The same seed gives the same
 * frames.
 */
#pragma once

#include "kernels/image.h"

typedef struct lk_scene lk_scene;

/* NULL if out of memory. It plans with FFTW, so no other thread may be opening a plan. */
lk_scene *lk_scene_new(uint64_t seed);
void lk_scene_free(lk_scene *self);

/* Draws the next frame. Returns its blur, as the Gaussian's sigma in pixels. */
double lk_scene_draw(lk_scene *self, lk_format format, void *pixels);
