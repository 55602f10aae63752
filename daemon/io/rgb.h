/* Tells the three colours of one picture from three frames, where no header says which they are. */
#pragma once

#include "kernels/image.h"

/*
 * Whether three planes, one after the other, differ in brightness and in nothing else. Frames also
 * differ in position and in blur, even where a cloud dims some of them.
 */
bool lk_planes_look_like_rgb(const float *planes, lk_shape shape);
