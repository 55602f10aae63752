/* Finds a frame's fine detail in another. Registration takes detail that is white for noise. */
#pragma once

#include "kernels/post/noise/sample.h"

/* The whole pixels, up to 64 each way, at which `partner` best matches the middle of the part. */
lk_shift lk_best_match(lk_frame_part part, const float *partner);
