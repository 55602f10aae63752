/*
 * A star that saturates the sensor has a flat top however sharp it is, so no peak tells its frames
 * apart. But the sharper it is, the more of its light falls in that top and is lost.
 */
#pragma once

#include "daemon/pipeline/burst.h"
#include "daemon/pipeline/screening/frame_summary.h"
#include "kernels/base/metric.h"

/*
 * If the looks show such a star, moves clarity's scores toward an order by the light that was lost,
 * as far as the frames are clipped. Their mean stays 1. Fails if a frame cannot be read again.
 */
bool lk_score_clipped_star(const lk_burst *burst, const lk_frame_summaries *looks,
                           lk_scores *scores, lk_error *error);
