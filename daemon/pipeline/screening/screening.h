/*
 * Screening finds a burst's broken frames before the burst is scored. It works from the frames'
 * `lk_frame_stats` and never reads pixels. It runs on the thread that ranks the burst. The rules
 * are declared in rules.h.
 */
#pragma once

#include "daemon/pipeline/burst.h"
#include "daemon/pipeline/screening/frame_summary.h"

/*
 * Screens the unranked frames of `burst`. A broken frame becomes `LK_INVALID` and gets a `reason`.
 * `frame_stats` has one `lk_frame_stats` for each index, `lk_frame_stats_bytes` apart.
 *
 * On return, `summaries` describes the frames that passed, and points into `frame_stats`. If the
 * `screen` setting is off, no frame is rejected, but `summaries` is still filled. The caller sets
 * its `thread_pool`, which changes no result.
 */
void lk_screen(lk_burst *burst, const void *frame_stats, lk_frame_summaries *summaries);
