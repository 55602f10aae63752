/*
 * Learns from the frames of a stack what is fixed on the sensor and how bright they are, and then
 * mends and measures each. Frames are floats, in which a pixel that is not finite is missing. It
 * reads no file. One thread at a time.
 */
#pragma once

#include "daemon/core/mosaic.h"

typedef struct lk_mending lk_mending;

/*
 * `shifts` are those of the stack's frames, from the stack and in the order of time. A frame's
 * number is its place among them. NULL if out of memory.
 */
lk_mending *lk_mending_new(lk_shape shape, bool mosaic, const lk_shift *shifts, int count,
                           int reference);
/* Accepts NULL. */
void lk_mending_free(lk_mending *self);

/* The number of the frame to learn from next, starting with the reference; -1 once it is ready. */
int lk_mending_wanted(const lk_mending *self);

/*
 * Takes that frame and overwrites it. It is NULL if it cannot be read, which the reference must be
 * the first time. Fails only for lack of memory, and can then only be freed.
 */
bool lk_mending_learn(lk_mending *self, float *frame, lk_error *error);

/* Mends a frame, and gives its brightness: of a mosaic, in each colour. */
void lk_mending_apply(lk_mending *self, float *frame, lk_shift shift,
                      lk_brightness brightness[LK_COLOURS]);

/* Where the stack has no pixel since mending left all out, puts back what the sensor read. */
void lk_mending_restore(lk_mending *self, float *stack);
