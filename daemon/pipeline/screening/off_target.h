/* Frames that are off target: much of the field is suddenly dark, or shows another place. */
#pragma once

#include "daemon/pipeline/screening/frame_summary.h"

#define LK_OFF_TARGET "off target"

/* Gives a fault to each frame that does not show what most of the burst does. */
void lk_find_off_target(lk_frame_summaries *looks);
