/*
 * Learns and removes a sensor's fixed pattern: dust, mottle, fringes, and rows or columns that read
 * high or low. The pattern stays in place while the scene moves, which separates the two in a
 * sample of a burst's frames. docs/methods/stack.md gives the method. Frames are floats in host
 * memory, and a pixel that is not finite is missing. Only one thread at a time may use an
 * lk_fixed_pattern.
 */
#pragma once

#include "kernels/base/post_ops.h"

/* The most frames in the sample. More would show a fainter pattern, but cost a read each. */
enum { LK_MAX_PATTERN_FRAMES = 32 };

typedef struct lk_fixed_pattern lk_fixed_pattern;

/* Returns whether `count` frames with these shifts are enough, and move enough, for a pattern. */
bool lk_fixed_pattern_can_show(const lk_shift *shifts, int count);

/*
 * `shifts` are those of the sample's frames in order of time, and must pass
 * lk_fixed_pattern_can_show. Returns NULL if out of memory.
 */
lk_fixed_pattern *lk_fixed_pattern_new(lk_shape shape, const lk_shift *shifts, int count);
/* `self` may be NULL. */
void lk_fixed_pattern_free(lk_fixed_pattern *self);

/* Adds the frame whose shift is `shifts[number]`. A frame that cannot be read may be left out. */
void lk_fixed_pattern_sample(lk_fixed_pattern *self, int number, const float *frame,
                             lk_brightness brightness);

/*
 * Ends the sample, and finds the pattern. `black` is the pixel value without light, or NaN if the
 * frames are not counts of light. Fails only for lack of memory.
 */
bool lk_fixed_pattern_find(lk_fixed_pattern *self, float black, lk_error *error);

/*
 * Corrects `frame` in place. The pattern is divided out where it was seen in light, and subtracted
 * where it was seen on dark sky.
 */
void lk_fixed_pattern_remove(const lk_fixed_pattern *self, float *frame);
