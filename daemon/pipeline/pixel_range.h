/*
 * Handles frames whose pixel values are very large or very small. The post-stages' products are
 * 32-bit floats, which limits the values that a frame may have. The stack and the reconstruction
 * also square pixels, so frames far from ordinary counts are scaled by a power of two, which rounds
 * nothing, and the product is scaled back. Any thread.
 *
 * A frame's magnitude is that of its typical pixel, without missing pixels and constant areas.
 */
#pragma once

#include "kernels/base/calibration.h"

/* Fails if a product of 32-bit floats cannot hold the pixels of `frame`. */
bool lk_pixel_range_check(lk_view frame, lk_error *error);

/* Returns the power of two by which to multiply `frame`. It is 1 for any camera's counts. */
float lk_pixel_range_scale(lk_view frame);

/*
 * Returns the absolute value beyond which a pixel of frames like this one may be stray
 * (kernels/base/stray_pixel.h), or 0 if none can be, as in frames of up to 16 bits.
 */
float lk_stray_level(lk_view frame);

/*
 * Returns a new calibration that also multiplies by `scale`, or NULL if out of memory. `given` may
 * be NULL. The result has no `cells`, and names no files.
 */
lk_calibration *lk_pixel_range_calibration(const lk_calibration *given, lk_shape shape,
                                           float scale);
