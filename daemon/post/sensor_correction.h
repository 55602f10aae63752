/*
 * Prepares the frames of one stack. It first learns the sensor's defects, the sensor's fixed
 * pattern and the scene's brightness from a sample of the frames. It then repairs each frame and
 * measures its brightness. Frames are floats, in which a pixel that is not finite is missing. The
 * caller reads the frames. One thread at a time may use a correction.
 */
#pragma once

#include "daemon/pipeline/bayer.h"

typedef struct lk_sensor_correction lk_sensor_correction;

/*
 * `shifts` gives the shift from the stack of each of its `count` frames, in the order of time, and
 * is copied. A frame's number is its position in `shifts`, and `reference` is the number of the
 * stack's reference frame. Returns NULL if out of memory.
 */
lk_sensor_correction *lk_sensor_correction_new(lk_shape shape, bool bayer, const lk_shift *shifts,
                                               int count, int reference);
/* Accepts NULL. */
void lk_sensor_correction_free(lk_sensor_correction *self);

/*
 * Returns the number of the frame that `lk_sensor_correction_learn` needs next, or -1 when learning
 * is complete. The first frame needed is the reference.
 */
int lk_sensor_correction_wanted(const lk_sensor_correction *self);

/*
 * Learns from the frame that `lk_sensor_correction_wanted` names, and overwrites its pixels.
 * `frame` is NULL if it cannot be read, which is not allowed in the first call. Fails only for lack
 * of memory, after which the correction can only be freed.
 */
bool lk_sensor_correction_learn(lk_sensor_correction *self, float *frame, lk_error *error);

/*
 * Repairs `frame` in place and measures its `brightness`: one value for each colour of a Bayer
 * frame, and otherwise only the first. Learning must be complete.
 */
void lk_sensor_correction_apply(lk_sensor_correction *self, float *frame, lk_shift shift,
                                lk_brightness brightness[LK_BAYER_COLOURS]);

/* Where every frame had a pixel masked, fills the finished `stack` with what the sensor read. */
void lk_sensor_correction_restore(lk_sensor_correction *self, float *stack);
