/*
 * Learns from the frames of a stack what is fixed on the sensor and how bright they are, and then
 * mends and measures each. Frames are floats, in which a pixel that is not finite is missing. It
 * reads no file. One thread at a time.
 */
#pragma once

#include "daemon/pipeline/bayer.h"

typedef struct lk_sensor_correction lk_sensor_correction;

/*
 * `shifts` are those of the stack's frames, from the stack and in the order of time. A frame's
 * number is its place among them. NULL if out of memory.
 */
lk_sensor_correction *lk_sensor_correction_new(lk_shape shape, bool bayer, const lk_shift *shifts,
                                               int count, int reference);
/* Accepts NULL. */
void lk_sensor_correction_free(lk_sensor_correction *self);

/* The number of the frame to learn from next, starting with the reference; -1 once it is ready. */
int lk_sensor_correction_wanted(const lk_sensor_correction *self);

/*
 * Takes that frame and overwrites it. It is NULL if it cannot be read, which the reference must be
 * the first time. Fails only for lack of memory, and can then only be freed.
 */
bool lk_sensor_correction_learn(lk_sensor_correction *self, float *frame, lk_error *error);

/* Mends a frame, and gives its brightness: of a mosaic, in each colour. */
void lk_sensor_correction_apply(lk_sensor_correction *self, float *frame, lk_shift shift,
                                lk_brightness brightness[LK_COLOURS]);

/* Where the stack has no pixel since mending left all out, puts back what the sensor read. */
void lk_sensor_correction_restore(lk_sensor_correction *self, float *stack);
