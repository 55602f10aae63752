#include "daemon/pipeline/job_params.h"

#include "daemon/pipeline/bayer.h"

/*
 * Without a region, tiles that are spread over a large frame are gathered around a small target.
 * Frame statistics are not measured just for the probe's tiles, as they may cost more than the
 * metric.
 */
static bool seeks_small_target(const lk_channel_params *params, lk_shape shape)
{
    const lk_score_params *score_params = &params->scoring;
    return !score_params->region.automatic && !score_params->region.rect.rows &&
           (score_params->metric == LK_CLARITY || params->screen) &&
           lk_score_params_leaves_gaps(score_params, shape);
}

bool lk_seeks_region(const lk_channel_params *params, lk_shape shape)
{
    return params->scoring.region.automatic || seeks_small_target(params, shape);
}

/* Clarity needs them to avoid fixed edges and flares, unless a region is given for that. */
bool lk_needs_frame_stats(const lk_channel_params *params, lk_shape shape)
{
    const lk_score_params *score_params = &params->scoring;
    return params->screen || lk_seeks_region(params, shape) ||
           (score_params->metric == LK_CLARITY && !score_params->region.rect.rows);
}

lk_score_params lk_configured_params_of(const lk_burst *burst)
{
    return burst->pixel_layout.bayer ? lk_bayer_cells_params(&burst->params.scoring)
                                     : burst->params.scoring;
}

const lk_calibration *lk_base_calibration_of(const lk_burst *burst)
{
    return burst->hit_mask     ? burst->hit_mask
           : burst->stray_mask ? burst->stray_mask
                               : lk_configured_params_of(burst).calibration;
}

lk_score_params lk_job_params_of(const lk_burst *burst)
{
    lk_score_params score_params = lk_configured_params_of(burst);
    score_params.tracked = (lk_shape){burst->tracked.rows, burst->tracked.cols};
    score_params.cutouts_move = burst->cutouts_move;
    if (burst->stray_mask)
        score_params.calibration = burst->stray_mask;
    if (burst->self_calibration || burst->hit_mask)
        *(score_params.metric == LK_CLARITY ? &score_params.calibration
                                            : &score_params.probe_calibration) =
            burst->self_calibration ? burst->self_calibration : burst->hit_mask;
    if (score_params.metric != LK_CLARITY &&
        seeks_small_target(&burst->params, lk_burst_scored_format(burst).shape))
        score_params.probed = burst->region;
    else if (score_params.metric != LK_CLARITY || !score_params.tracked.rows)
        score_params.region.rect = burst->region;
    score_params.with_frame_stats =
        lk_needs_frame_stats(&burst->params, lk_burst_scored_format(burst).shape) &&
        !burst->is_screened;
    return score_params;
}
