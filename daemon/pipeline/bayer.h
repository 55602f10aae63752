/*
 * A Bayer mosaic is scored on the means of its 2 x 2 cells, since the step from one colour to the
 * next would pass for the sharpest detail. An odd last row or column is in no cell. For the same
 * reason its four colours are denoised and stacked apart.
 */
#pragma once

#include "kernels/base/metric.h"
#include "kernels/post/denoiser.h"

/* Of a frame's cells, as floats that hold their means well. */
lk_format lk_cells_format(lk_format frame);

/* A cell that has a saturated pixel is saturated too. `saturation` is 0 for no such level. */
void lk_cells_make(void *cells, const void *frame, lk_format format, double saturation);

/* The recipe that does to the cells what this one does to a frame. It holds no calibration. */
lk_score_params lk_cells_params(const lk_score_params *frame);

/* The pixels that a rectangle of cells covers. */
lk_rect lk_cells_cover(lk_rect cells);

enum { LK_COLOURS = 4 };

/* Of each colour of a mosaic. One that is a row or column short has its last twice. */
lk_shape lk_colour_shape(lk_shape bayer);

/* Copy a colour out of a mosaic of that shape, which has at least one cell, and back. */
void lk_colour_take(float *part, const float *bayer, lk_shape shape, int colour);
void lk_colour_put(const float *part, float *bayer, lk_shape shape, int colour);

/* The size of lk_bayer_denoise's `room`: one colour of a frame, and of its partner. */
size_t lk_bayer_room_bytes(lk_shape bayer);

/* lk_denoiser_run on each colour in turn, in place. `noise` is the last colour's. */
bool lk_bayer_denoise(lk_denoiser *denoiser, lk_shape shape, float *bayer, lk_partner partner,
                      float *room, lk_noise *noise, lk_error *error);

/* lk_noise_needs_partner, for frames that may be mosaics. It overwrites both. */
bool lk_frames_need_partners(float *frame, float *partner, const lk_shift *shift, lk_shape shape,
                             bool bayer);
