/*
 * Prepares the frames of a stack or a reconstruction, on either back end. From a sample of the
 * frames it learns the sensor's defects and fixed pattern, as two maps. It then measures each
 * frame's brightness. docs/methods/sensor.md gives the method.
 *
 * The caller provides each frame in the back end's memory when it is wanted, so one at a time is
 * enough. Only one thread at a time may use a correction. A function that fails returns false or
 * NULL and sets `error`, after which the next call must be `lk_sensor_correction_begin` or `_free`.
 */
#pragma once

#include "kernels/base/backend.h"
#include "kernels/post/frame_set.h"

typedef struct lk_sensor_correction lk_sensor_correction;

/* `backend` must outlive the correction. With `bayer`, `shape` is at least 2 x 2. */
lk_sensor_correction *lk_sensor_correction_new(lk_backend *backend, lk_shape shape, bool bayer,
                                               lk_error *error);
/* `self` may be NULL. */
void lk_sensor_correction_free(lk_sensor_correction *self);

/* The most memory that a correction takes, in bytes for each pixel of a large frame. */
enum { LK_SENSOR_CORRECTION_PIXEL_BYTES = 64 };

/* Starts to learn, and forgets earlier frames. It keeps no pointer, and does not use `pixels`. */
bool lk_sensor_correction_begin(lk_sensor_correction *self, const lk_frame_set *frames,
                                lk_error *error);

/* Returns the position in the set of the frame to learn from next, or -1 once all is learnt. */
int lk_sensor_correction_wanted(const lk_sensor_correction *self);

/*
 * Learns from the frame that is wanted. `pixels` is NULL if it cannot be read, and otherwise must
 * last until the back end's queue is finished.
 */
bool lk_sensor_correction_learn(lk_sensor_correction *self, const void *pixels, lk_error *error);

/*
 * Two planes of the frames' shape in the back end's memory. A corrected pixel is raw * scale +
 * offset, which includes the calibration. A pixel to leave out has a `scale` of NaN. Its `offset`
 * is then infinity if it is hot or dead, and otherwise what it read, or NaN.
 */
typedef struct lk_sensor_maps {
    float *scale, *offset;
} lk_sensor_maps;

/*
 * The maps' addresses never change. Their contents are valid, and the functions below may be
 * called, only once `lk_sensor_correction_wanted` returns -1.
 */
lk_sensor_maps lk_sensor_correction_maps(const lk_sensor_correction *self);

/*
 * Measures `count` frames, given by their `pixels` and `shifts`. Each gets a `brightness` relative
 * to the corrected reference for each colour of a Bayer frame, and otherwise only the first.
 */
bool lk_sensor_correction_measure(lk_sensor_correction *self, const void *const *pixels,
                                  const lk_shift *shifts, int count,
                                  lk_brightness (*brightness)[LK_BAYER_COLOURS], lk_error *error);

/*
 * Queues the correction of a frame of floats into another plane. Hot and dead pixels are
 * interpolated, and stray ones are missing.
 */
bool lk_sensor_correction_apply(lk_sensor_correction *self, const float *raw, float *corrected,
                                lk_error *error);

/*
 * Queues the filling of those missing pixels of `product` that were left out of every frame. Hot
 * and dead pixels are interpolated, and the others get what the sensor read.
 */
bool lk_sensor_correction_restore(lk_sensor_correction *self, float *product, lk_error *error);
