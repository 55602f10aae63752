/*
 * Decides from the pixels whether three planes are the colours of one picture or three frames, for
 * FITS files whose header does not say. Any thread may call it.
 */
#pragma once

#include "kernels/base/image.h"

/*
 * Returns whether the three consecutive `planes` differ in brightness but were taken at one
 * instant. Separate frames differ in position, distortion or blur, even if cloud dims some of them.
 * In doubt it returns false. It overwrites `planes`.
 */
bool lk_planes_look_like_rgb(float *planes, lk_shape shape);
