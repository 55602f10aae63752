/*
 * Finds and repairs flaws that are fixed on the sensor, and would leave trails in a stack: hot and
 * dead pixels, and constant areas with a hard edge, as where a pipeline has written zeros.
 * docs/methods/stack.md gives the method. Frames are floats in host memory, and a pixel that is not
 * finite is missing. Only one thread at a time may use an lk_defects.
 */
#pragma once

#include "kernels/base/post_ops.h"

typedef struct lk_defects lk_defects;

/* With `bayer`, a pixel is compared only with its own colour. Returns NULL if out of memory. */
lk_defects *lk_defects_new(lk_shape shape, bool bayer);
/* `self` may be NULL. */
void lk_defects_free(lk_defects *self);

/* Adds a frame to the sample that the defects are learnt from. Its scene lies at `shift`. */
void lk_defects_sample(lk_defects *self, const float *frame, lk_shift shift);

/* Ends the sample and finds the defects, which takes two frames. Fails if out of memory. */
bool lk_defects_find(lk_defects *self, lk_error *error);

/* Gives hot and dead pixels the mean of their neighbours, and makes constant areas missing. */
void lk_defects_repair(const lk_defects *self, float *frame);

/* Fills the missing pixels of `image`, a stack of repaired frames, from the constant areas. */
void lk_defects_restore_areas(const lk_defects *self, float *image);
