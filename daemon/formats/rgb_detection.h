/* Tells the three colours of one picture from three frames, where no header says which they are. */
#pragma once

#include "kernels/base/image.h"

/*
 * Whether three planes, one after the other, differ in brightness but were taken at one instant.
 * Frames differ in position, distortion or blur, even where a cloud dims some of them. In doubt the
 * answer is no. Overwrites the planes.
 */
bool lk_planes_look_like_rgb(float *planes, lk_shape shape);
