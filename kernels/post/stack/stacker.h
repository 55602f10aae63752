/*
 * Shifts frames of one shape onto a reference and averages them, on either back end.
 * docs/methods/stack.md gives the method. Frames are floats in host memory or in the back end's,
 * and a pixel that is not finite is missing. Only one thread at a time may use a stacker. A
 * function that fails returns false or NULL and sets `error`.
 */
#pragma once

#include "kernels/base/backend.h"

typedef struct lk_stacker lk_stacker;

/*
 * `backend` must outlive the stacker. This call is slow, and on a GPU it stalls other streams, so
 * keep the stacker between bursts.
 */
lk_stacker *lk_stacker_new(lk_backend *backend, const lk_post_params *params, lk_shape shape,
                           lk_error *error);
/* `self` may be NULL. */
void lk_stacker_free(lk_stacker *self);

/* Empties the stack. */
void lk_stacker_reset(lk_stacker *self);

/*
 * Adds a frame. Its scene lies `shift` pixels from the reference's, at most LK_MAX_SIDE along
 * either axis, and `brightness` relates its values to the reference's.
 */
bool lk_stacker_add(lk_stacker *self, const float *frame, lk_shift shift, lk_brightness brightness,
                    lk_error *error);

/*
 * Writes the stack to `mean`, at the mean brightness of its frames, of which there must be at least
 * one. A pixel that every frame covers is their plain mean, and one that no frame covers is NaN.
 */
bool lk_stacker_finish(lk_stacker *self, float *mean, lk_error *error);
