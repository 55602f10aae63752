/*
 * Makes the final image of one colour from the frames' aligned mean and the mosaic of its tiles. It
 * filters the Laplacians of both, which can be 0 at holes and beyond the frame without making a
 * step, to find the detail that the mean lacks.
 *
 * Only one thread at a time may use a sharpener. A function that fails returns false or NULL.
 */
#pragma once

#include "kernels/base/backend.h"
#include "kernels/post/reconstruct/sharpen_kernels.h"

typedef struct lk_sharpener lk_sharpener;

/* Serves colours up to `shape`. It takes FFTW's planner lock. */
lk_sharpener *lk_sharpener_new(lk_backend *backend, lk_shape shape, lk_error *error);
/* `self` may be NULL. */
void lk_sharpener_free(lk_sharpener *self);

/* The memory that grows with `shape`. */
size_t lk_sharpener_bytes(lk_shape shape);

/* Queues the start of an image, which zeroes the mosaic. `mean` must last until its end. */
bool lk_sharpener_begin(lk_sharpener *self, lk_mean_image mean, lk_error *error);

/* Where the tiles are to be added. It has room around it for those that reach beyond the frame. */
lk_padded_plane lk_sharpener_mosaic(const lk_sharpener *self);

/*
 * Queues the writing of the image. It has the same sum as the mean, and does not ring below a
 * dark sky. `filters` are in host memory.
 */
bool lk_sharpener_finish(lk_sharpener *self, const lk_detail_filters *filters,
                         lk_colour_target target, lk_error *error);
