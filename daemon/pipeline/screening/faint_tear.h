/* Torn frames in faint light, where noise hides the seams: a band of rows shows another place. */
#pragma once

#include "daemon/pipeline/screening/frame_summary.h"

/* Gives a fault to each frame in which a band matches the other frames only when it is moved. */
void lk_find_displaced_bands(lk_frame_summaries *looks);
