/*
 * Shift-and-add of frames of one shape. Frames are floats in host memory, in which a pixel that is
 * not finite is missing. One thread at a time.
 */
#pragma once

#include "kernels/base/backend.h"

typedef struct lk_stacker lk_stacker;

/* Borrows the back end. Slow, and on a GPU it holds up other streams: keep it between bursts. */
lk_stacker *lk_stacker_new(lk_backend *backend, const lk_post_params *params, lk_shape shape,
                           lk_error *error);
/* Accepts NULL. */
void lk_stacker_free(lk_stacker *self);

/* The next frame begins a new stack. */
void lk_stacker_forget(lk_stacker *self);

/* Moves the frame back by `shift`, which is at most LK_MAX_SIDE along either axis. */
bool lk_stacker_add(lk_stacker *self, const float *frame, lk_shift shift, lk_brightness brightness,
                    lk_error *error);

/*
 * The stack of the frames added, of which there must be one, at their mean brightness. So where
 * every frame has a pixel it is their plain mean. NaN where none had.
 */
bool lk_stacker_finish(lk_stacker *self, float *mean, lk_error *error);
