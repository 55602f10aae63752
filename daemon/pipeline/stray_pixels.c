#include "daemon/pipeline/stray_pixels.h"

#include "daemon/pipeline/pixel_range.h"
#include "daemon/pipeline/tracking/self_calibration.h"
#include "kernels/base/stray_pixel.h"
#include "kernels/screen/frame_stats.h"

static lk_view scored_frame(const lk_burst *burst, int index)
{
    return lk_view_of(lk_burst_scored_pixels(burst, index), lk_burst_scored_format(burst));
}

/* Searches frame `index`, which is loaded. */
static bool search_frame(lk_burst *burst, const lk_calibration *given, int index, float level,
                         lk_error *error)
{
    const lk_view frame = scored_frame(burst, index);
    const lk_shape shape = {frame.rows, frame.cols};
    for (int row = 0; row < frame.rows; row++) {
        if (!lk_may_have_strays(frame, row, 0, frame.cols, 1, level))
            continue;
        for (int col = 0; col < frame.cols; col++) {
            const size_t at = (size_t)row * frame.cols + col;
            if (!lk_is_stray(frame, row, col, level) || (given && isnan(given->gain[at])))
                continue;
            if (!burst->stray_mask &&
                !(burst->stray_mask = lk_self_calibration_new(given, shape, error)))
                return false;
            burst->stray_mask->gain[at] = NAN;
        }
    }
    return true;
}

bool lk_mask_stray_pixels(lk_burst *burst, const lk_calibration *given, const void *frame_stats,
                          lk_error *error)
{
    const lk_shape shape = lk_burst_scored_format(burst).shape;
    float level = 0;
    for (int i = 0; i < burst->count; i++) {
        if (burst->slots[i].verdict != LK_UNRANKED)
            continue;
        const lk_frame_stats *stats =
            (const void *)((const char *)frame_stats + i * lk_frame_stats_bytes(shape.rows));
        if (fmax(stats->highest, -stats->lowest) <= level)
            continue;
        if (!lk_burst_load_frame(burst, i, error))
            return false;
        /* The level is that of the latest frame to exceed it, since the first may be dim. */
        level = lk_stray_level(scored_frame(burst, i));
        if (level > 0 && fmax(stats->highest, -stats->lowest) > level &&
            !search_frame(burst, given, i, level, error))
            return false;
    }
    return true;
}
