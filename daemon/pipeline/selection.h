/* Which frames are kept: the cut that follows the scores. */
#pragma once

#include "daemon/pipeline/burst.h"

/* How many frames of a burst of `expected` to keep: `keep` rounds half up, to at least 1. */
int lk_keep_count(const lk_channel_params *params, int expected);

/*
 * Judges the frames that are still unranked, given a score for every index. The best are good and
 * ties go to the lower index; one with no finite score is invalid.
 */
void lk_select(lk_burst *burst, const lk_scores *scores);

/* Leaves every frame that came unranked, for a reason that lives as long as the burst. */
void lk_select_none(lk_burst *burst, const char *reason);
