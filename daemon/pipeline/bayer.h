/*
 * Prepares Bayer frames for scoring and for the post-stages. The functions keep no state, so any
 * thread may call them.
 *
 * The step from one colour to the next would look like the sharpest detail. So a Bayer frame is
 * scored on its cells, the means of each 2 x 2 pixels, and its four colours are denoised and
 * stacked separately. An odd last row or column is in no cell.
 */
#pragma once

#include "kernels/base/metric.h"
#include "kernels/post/denoiser.h"
#include "kernels/post/frame_set.h"

/* Returns the format of a frame's cells, with a floating-point type wide enough for their means. */
lk_format lk_bayer_cells_format(lk_format frame);

/*
 * Writes the cells of `frame`, which has `format`. A cell with a pixel at or above `saturation`
 * takes that pixel's value, so it is saturated too. A `saturation` of 0 means none.
 */
void lk_bayer_make_cells(void *cells, const void *frame, lk_format format, double saturation);

/*
 * Converts the parameters for scoring a frame into those for scoring its cells. The result borrows
 * its `calibration` from `frame`.
 */
lk_score_params lk_bayer_cells_params(const lk_score_params *frame);

/* Returns the pixels that a rectangle of cells covers. */
lk_rect lk_bayer_cells_to_pixels(lk_rect cells);

/*
 * Returns the shape of one colour plane. If the frame has an odd side, the colours that are a row
 * or column short repeat their last one.
 */
lk_shape lk_bayer_plane_shape(lk_shape bayer);

/*
 * These copy one colour plane out of a Bayer frame, and back into it. `colour` is from 0 to 3, row
 * by row within a cell. `shape` is the frame's, and is at least 2 x 2.
 */
void lk_bayer_extract_plane(float *plane, const float *bayer, lk_shape shape, int colour);
void lk_bayer_insert_plane(const float *plane, float *bayer, lk_shape shape, int colour);

/* Returns the size of the `scratch` that `lk_bayer_denoise` needs: two colour planes. */
size_t lk_bayer_scratch_bytes(lk_shape bayer);

/*
 * Denoises `bayer` in place, by calling `lk_denoiser_run` on each colour plane. `denoiser` must be
 * made for the shape of a plane. `noise` receives the last colour's estimate.
 */
bool lk_bayer_denoise(lk_denoiser *denoiser, lk_shape shape, float *bayer, lk_partner partner,
                      float *scratch, lk_noise *noise, lk_error *error);

/*
 * Calls `lk_noise_needs_partner` on two frames or, if `bayer` is set, on one colour of each. It may
 * overwrite both frames.
 */
bool lk_frames_need_partners(float *frame, float *partner, const lk_shift *shift, lk_shape shape,
                             bool bayer);
