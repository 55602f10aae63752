/*
 * Finds pixels that never see the scene, such as those behind a field stop or a hairline, or in a
 * dead column. Unlike dark sky, they stay dark when the scene moves light onto them.
 * docs/methods/stack.md gives the method. Frames are floats in host memory, and a pixel that is not
 * finite is missing. Only one thread at a time may use an lk_blind_pixels.
 */
#pragma once

#include "kernels/base/post_ops.h"

typedef struct lk_blind_pixels lk_blind_pixels;

/*
 * `shifts` gives the scene's position in each of the stack's `count` frames, relative to the stack.
 * Returns NULL if out of memory.
 */
lk_blind_pixels *lk_blind_pixels_new(lk_shape shape, const lk_shift *shifts, int count);
/* `self` may be NULL. */
void lk_blind_pixels_free(lk_blind_pixels *self);

enum { LK_MAX_BLIND_FRAMES = 9 }; /* The sample has at most this many frames. */

/* Adds a frame to the sample that the blind pixels are learnt from. Its scene lies at `shift`. */
void lk_blind_pixels_sample(lk_blind_pixels *self, const float *frame, lk_shift shift);

/* Ends the sample, and finds the pixels. Fails only for lack of memory. */
bool lk_blind_pixels_find(lk_blind_pixels *self, lk_error *error);

/* Sets the blind pixels of `frame` to NaN. */
void lk_blind_pixels_mask(const lk_blind_pixels *self, float *frame);

/* Fills the missing pixels of `image`, a stack of masked frames, with the blind pixels' means. */
void lk_blind_pixels_restore(const lk_blind_pixels *self, float *image);
