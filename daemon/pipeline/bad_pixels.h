/*
 * Finds the pixels of a master dark or flat that stand out from most of their eight neighbours of
 * the same Bayer colour. Glow, dust and edges are wider than that, and are left to the dark and the
 * flat to correct. The functions keep no state, so any thread may call them.
 */
#pragma once

#include "kernels/base/image.h"

/* Sets `is_bad` at hot, stuck and missing pixels. `noise` is that of a pixel in a single frame. */
void lk_mark_bad_in_dark(bool *is_bad, const float *dark, lk_shape shape, double noise);

/* Sets `is_bad` at dead, overactive and missing pixels of a flat whose lit pixels average 1. */
void lk_mark_bad_in_flat(bool *is_bad, const float *flat, lk_shape shape);
