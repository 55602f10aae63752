/*
 * Finds a mosaic of colours in a frame whose cards do not tell of one. Its mark is a repeating
 * pattern of gains: one that grows with the light, unlike a pattern in the bias, and is not made of
 * whole rows or columns, unlike that of a mono sensor's amplifiers, nor of stripes, unlike fringes.
 */
#pragma once

#include "daemon/pipeline/memory_budget.h"

/* An lk_raster's `unusable`, for quad Bayer, X-Trans and their like. */
#define LK_LARGE_BAYER_FRAME                                                                     \
    "it is a mosaic whose colours do not repeat every 2 pixels, such as X-Trans or quad Bayer; " \
    "bin or demosaic it first. If the sensor is mono, give BAYERPAT = 'NONE'"

/* Completes the frame's raster from its pixels, of which it reads under a million. */
void lk_bayer_detect(lk_frame *frame);

/* The same for a burst's first frame. A mosaic whose cells would not fit in memory is unusable. */
void lk_bayer_detect_within(lk_frame *frame, int count, const lk_channel_params *params,
                            lk_memory_limit limit);
