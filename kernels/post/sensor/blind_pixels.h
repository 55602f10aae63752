/*
 * Pixels that never see the scene: those behind a field stop or a hairline, or of a dead column.
 * Unlike dark sky, they stay dark when the scene moves light onto them. They are learnt from a
 * sample of a burst's frames. Frames are floats in host memory, in which a pixel that is not finite
 * is missing. One thread at a time.
 */
#pragma once

#include "kernels/base/post_ops.h"

typedef struct lk_blind_pixels lk_blind_pixels;

/* `shifts` are of all the stack's frames, from the stack. NULL if out of memory. */
lk_blind_pixels *lk_blind_pixels_new(lk_shape shape, const lk_shift *shifts, int count);
/* Accepts NULL. */
void lk_blind_pixels_free(lk_blind_pixels *self);

enum { LK_MOST_BLIND_FRAMES = 9 }; /* in the sample */

void lk_blind_pixels_sample(lk_blind_pixels *self, const float *frame, lk_shift shift);

/* Ends the sample, and finds the pixels. Fails only for lack of memory. */
bool lk_blind_pixels_find(lk_blind_pixels *self, lk_error *error);

/* Makes them missing. */
void lk_blind_pixels_mask(const lk_blind_pixels *self, float *frame);

/* Puts back what they read, wherever an image that was made of masked frames has no pixel. */
void lk_blind_pixels_restore(const lk_blind_pixels *self, float *image);
