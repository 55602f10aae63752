/* Turns a burst's scores into ranks and verdicts. It runs on the thread that ranks the burst. */
#pragma once

#include "daemon/pipeline/burst.h"

/*
 * Returns how many of `expected` frames to keep: `keep_count` if it is set, and otherwise the share
 * `keep`, rounded half up and at least 1.
 */
int lk_keep_count(const lk_channel_params *params, int expected);

/*
 * Gives each `LK_UNRANKED` frame its rank, score and alignment from `scores`. The best
 * `lk_keep_count` become `LK_GOOD`, with ties going to the lower index, and the rest `LK_BAD`. All
 * are bad if the burst's quality is under `min_quality`. A frame with no finite score becomes
 * `LK_INVALID`.
 */
void lk_select(lk_burst *burst, const lk_scores *scores);

/* Makes every frame that arrived `LK_UNRANKED`. `reason` must live as long as the burst. */
void lk_leave_unranked(lk_burst *burst, const char *reason);
