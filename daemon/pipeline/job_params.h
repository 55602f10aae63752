/* Derives what a scoring job measures from the settings, and from what ranking has found. */
#pragma once

#include "daemon/pipeline/burst.h"

/* Whether ranking looks for a region, or for a small target, in frames of `shape`. */
bool lk_seeks_region(const lk_channel_params *params, lk_shape shape);

/* Whether frames of `shape` get frame statistics (kernels/screen/frame_stats.h). */
bool lk_needs_frame_stats(const lk_channel_params *params, lk_shape shape);

/* Returns the settings alone, as they apply to the scored pixels: a Bayer frame's cells. */
lk_score_params lk_configured_params_of(const lk_burst *burst);

/* Returns the calibration to which a self-calibration adds, or NULL. */
const lk_calibration *lk_base_calibration_of(const lk_burst *burst);

/* Returns the params of the burst's next job, with its region, cutouts and masks so far. */
lk_score_params lk_job_params_of(const lk_burst *burst);
