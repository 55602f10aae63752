/*
 * Detects a colour filter array from the pixels of a frame whose FITS cards do not declare one. The
 * functions keep no state, so any thread may call them.
 *
 * Such an array gives a repeating pattern of gains. It grows with the light, unlike a pattern in
 * the bias. It is not made of whole rows or columns, unlike the pattern of a mono sensor's
 * amplifiers. And it is not made of stripes, unlike fringes.
 */
#pragma once

#include "daemon/pipeline/memory_budget.h"

/* The `unusable` text of an `lk_pixel_layout` whose colours repeat over more than 2 x 2 pixels. */
#define LK_UNSUPPORTED_COLOUR_PATTERN                                                            \
    "it is a mosaic whose colours do not repeat every 2 pixels, such as X-Trans or quad Bayer; " \
    "bin or demosaic it first. If the sensor is mono, give BAYERPAT = 'NONE'"

/*
 * Sets `bayer` or `unusable` in the frame's `pixel_layout` if its pixels show colours, unless the
 * cards have already decided. It reads fewer than a million pixels.
 */
void lk_bayer_detect(lk_frame *frame);

/*
 * Calls `lk_bayer_detect` on the first frame of a science burst of `count` frames. If the burst's
 * Bayer cells would not fit in `limit`, it makes the frame `unusable` instead.
 */
void lk_bayer_detect_within(lk_frame *frame, int count, const lk_channel_params *params,
                            lk_memory_limit limit);
