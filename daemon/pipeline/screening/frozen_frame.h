/* Frozen frames: a stale buffer comes again, perhaps with a new counter or time stamp in it. */
#pragma once

#include "daemon/pipeline/screening/frame_summary.h"

/* Gives a fault to each frame that is, but for a few pixels, a copy of any earlier one. */
void lk_find_repeats(lk_frame_summaries *looks);
