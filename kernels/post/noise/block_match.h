/*
 * Finds a frame's fine detail in another frame by block matching. Registration cannot do that for
 * detail with a white spectrum, which it takes for noise. Any thread may call it.
 */
#pragma once

#include "kernels/post/noise/window_sample.h"

/*
 * Returns the shift at which `partner` best matches the middle of `part`, in whole pixels and up to
 * 64 along each axis.
 */
lk_shift lk_block_match(lk_frame_part part, const float *partner);
