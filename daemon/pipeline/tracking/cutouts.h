/*
 * Clarity measures a frame as it arrives, in tiles that are fixed on the sensor. That serves nearly
 * every burst. This decides from the first scores whether one must be measured again, with tiles
 * that follow its scene or keep off what misleads them.
 */
#pragma once

#include "daemon/pipeline/burst.h"
#include "daemon/pipeline/screening/frame_summary.h"

/*
 * The first step. If a flare or wide hot spots mislead the tiles, gives the burst a
 * `self_calibration` that hides them. The burst must then be scored again before the second step.
 * Both steps fail if out of memory, or if a frame cannot be read again.
 */
bool lk_cutouts_mask(lk_burst *burst, const lk_calibration *calibration,
                     const lk_frame_summaries *looks, const lk_scores *scores, lk_error *error);

/*
 * The second step. Sets the burst's `tracked`, `follows` and `self_calibration` and its slots'
 * cutouts, or leaves them if the last measurement stands. `looks` may hold no frames.
 *
 * A frame that screening called off target is made unranked again, with its reason still on, if it
 * may only have moved.
 */
bool lk_cutouts_choose(lk_burst *burst, const lk_calibration *calibration,
                       const lk_frame_summaries *looks, const lk_scores *scores, lk_error *error);

/* Undoes both, but for the frames that were made unranked. */
void lk_cutouts_clear(lk_burst *burst);

/*
 * Calls off target the frames that show another scene, and those that screening suspected and that
 * are not placed. Returns whether there were any.
 */
bool lk_cutouts_reject_strays(lk_burst *burst, const lk_frame_summaries *looks,
                              const lk_scores *scores);

/* Makes the alignments those of whole frames, and not of their cutouts. */
void lk_cutouts_add_corners(const lk_burst *burst, lk_scores *scores);
