/*
 * Scores a star that saturates the sensor. Such a star has a flat top however sharp it is, so no
 * peak tells its frames apart. But the sharper it is, the more of its light falls in that top and
 * is lost. This runs on the thread that ranks the burst.
 */
#pragma once

#include "daemon/pipeline/burst.h"
#include "daemon/pipeline/screening/frame_summary.h"
#include "kernels/base/metric.h"

/*
 * If `summaries` show a clipped star, blends clarity's `scores` with scores that rise with the
 * light that was lost. The more frames are clipped, the more those count. The mean score stays 1.
 * Fails if a frame cannot be read again.
 */
bool lk_score_clipped_star(const lk_burst *burst, const lk_frame_summaries *summaries,
                           lk_scores *scores, lk_error *error);
