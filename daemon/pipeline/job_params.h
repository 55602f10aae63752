/* Derives what a scoring job measures from the settings, and from what ranking has found. */
#pragma once

#include "daemon/pipeline/burst.h"

/* Whether ranking looks for a region, or for a small target, in frames of `shape`. */
bool lk_seeks_region(const lk_channel_params *params, lk_shape shape);

/* Whether frames of `shape` get frame statistics (kernels/screen/frame_stats.h). */
bool lk_needs_frame_stats(const lk_channel_params *params, lk_shape shape);

/* Returns the burst's scoring settings, converted to cells (bayer.h) if it is a Bayer burst. */
lk_score_params lk_configured_params_of(const lk_burst *burst);

/*
 * Returns the `hit_mask`, else the `stray_mask`, else the configured calibration, or NULL. A
 * `self_calibration` is added to this one.
 */
const lk_calibration *lk_base_calibration_of(const lk_burst *burst);

/* Returns the params of the burst's next job, with its region, cutouts and masks so far. */
lk_score_params lk_job_params_of(const lk_burst *burst);
