/* Torn frames: a displaced band of rows leaves a seam at each of its edges. */
#pragma once

#include "daemon/pipeline/screening/frame_summary.h"

/* Gives a fault to each frame with a seam that the other frames do not account for. */
void lk_find_torn(lk_frame_summaries *looks);
