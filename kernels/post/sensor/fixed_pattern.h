/*
 * Dust, mottle, fringes, and rows or columns that read high or low. They stay on the sensor while
 * the scene moves, which tells them from it in a sample of a burst's frames. Frames are floats in
 * host memory, in which a pixel that is not finite is missing. One thread at a time.
 */
#pragma once

#include "kernels/base/post_ops.h"

/* The largest sample. More frames would show a fainter pattern, but each is read once more. */
enum { LK_MOST_PATTERN_FRAMES = 32 };

typedef struct lk_fixed_pattern lk_fixed_pattern;

/* Whether frames with these shifts are enough, and move enough, to show a pattern. */
bool lk_fixed_pattern_can_show(const lk_shift *shifts, int count);

/* For a sample that can show one. Its shifts are in the order of time. NULL if out of memory. */
lk_fixed_pattern *lk_fixed_pattern_new(lk_shape shape, const lk_shift *shifts, int count);
/* Accepts NULL. */
void lk_fixed_pattern_free(lk_fixed_pattern *self);

/* Takes the frame that has shift `number`. One that cannot be read may be left out. */
void lk_fixed_pattern_sample(lk_fixed_pattern *self, int number, const float *frame,
                             lk_brightness brightness);

/*
 * Ends the sample, and finds the pattern. `black` is the level of no light, or NaN if the frames
 * are not counts of light. Fails only for lack of memory.
 */
bool lk_fixed_pattern_find(lk_fixed_pattern *self, float black, lk_error *error);

/* Divides by the pattern where it was seen in light, and subtracts it where it was on dark sky. */
void lk_fixed_pattern_remove(const lk_fixed_pattern *self, float *frame);
