/* Sets broken frames aside before a burst is scored. docs/screening.md gives the rules. */
#pragma once

#include "daemon/pipeline/burst.h"
#include "daemon/pipeline/screening/frame_summary.h"

/*
 * Given a survey for each index, makes the broken ones among the unranked frames invalid, if the
 * burst's rules ask for that. Leaves in `looks` those that remain.
 */
void lk_screen(lk_burst *burst, const void *frame_stats, lk_frame_summaries *looks);
