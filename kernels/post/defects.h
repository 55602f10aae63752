/*
 * Flaws that stay on the sensor, and would leave trails when frames are moved: hot and dead pixels,
 * and areas that a hard edge holds constant, as where a pipeline has written zeros. They are learnt
 * from a sample of a burst's frames. Frames are floats in host memory, in which a pixel that is not
 * finite is missing. One thread at a time.
 */
#pragma once

#include "kernels/base/post_ops.h"

typedef struct lk_defects lk_defects;

/* A mosaic has its colours in cells of 2 x 2. NULL if out of memory. */
lk_defects *lk_defects_new(lk_shape shape, bool bayer);
/* Accepts NULL. */
void lk_defects_free(lk_defects *self);

/* Takes a frame of the sample, and where its scene lay. */
void lk_defects_sample(lk_defects *self, const float *frame, lk_shift shift);

/* Ends the sample, and finds the defects: none in a single frame. Fails only for lack of memory. */
bool lk_defects_find(lk_defects *self, lk_error *error);

/* Gives hot and dead pixels the mean of their neighbours, and makes constant areas missing. */
void lk_defects_repair(const lk_defects *self, float *frame);

/* Puts the constant areas back wherever an image that was made of mended frames has no pixel. */
void lk_defects_restore_areas(const lk_defects *self, float *image);
