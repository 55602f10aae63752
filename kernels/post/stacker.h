/*
 * Shift-and-add of frames of one shape. Frames are floats in host memory, in which a pixel that is
 * not finite is missing. One thread at a time.
 */
#pragma once

#include "kernels/backend.h"

typedef struct lk_stacker lk_stacker;

/* Borrows the back end. Slow, and on a GPU it holds up other streams: keep it between bursts. */
lk_stacker *lk_stacker_new(lk_backend *backend, const lk_post_recipe *recipe, lk_shape shape,
                           lk_error *error);
/* Accepts NULL. */
void lk_stacker_free(lk_stacker *self);

/* The next frame begins a new stack, and is the reference to which the others are moved. */
void lk_stacker_forget(lk_stacker *self);

bool lk_stacker_add(lk_stacker *self, const float *frame, lk_shift *shift, lk_error *error);

/* The mean of the frames added, of which there must be one. NaN where none had a pixel. */
bool lk_stacker_finish(lk_stacker *self, float *mean, lk_error *error);
