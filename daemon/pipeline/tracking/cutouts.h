/*
 * Decides whether a burst must be measured again, and in which part of each frame.
 *
 * The metric `clarity` measures a frame as it arrives, in tiles that are fixed on the sensor, which
 * suits nearly every burst. If the first scores show that the scene moves far, or that a flare, a
 * fixed edge or a nearly still scene (jitter.h) misleads the tiles, each frame gets a cutout: the
 * rectangle in which it is measured again.
 *
 * The functions run on the thread that ranks the burst. `calibration` is the one from the settings,
 * or NULL. `summaries` comes from `lk_screen`, and may hold no frames.
 */
#pragma once

#include "daemon/pipeline/burst.h"
#include "daemon/pipeline/screening/frame_summary.h"

/*
 * The first step. If a flare or wide hot spots mislead the tiles, this gives the burst a
 * `self_calibration` that hides them. The caller must then score the burst again before
 * `lk_cutouts_choose`. Fails if out of memory, or if a frame cannot be read again.
 */
bool lk_cutouts_mask(lk_burst *burst, const lk_calibration *calibration,
                     const lk_frame_summaries *summaries, const lk_scores *scores, lk_error *error);

/*
 * The second step. If the burst must be measured again, this sets its `tracked`, `cutouts_move` and
 * `self_calibration`, and each slot's `cutout`. Otherwise `tracked` keeps no rows. Fails if out of
 * memory, or if a frame cannot be read again.
 *
 * A frame that screening called off target, but that may only have moved, becomes `LK_UNRANKED`
 * again. It keeps its `reason`, by which `lk_cutouts_reject_off_target` recognises it.
 */
bool lk_cutouts_choose(lk_burst *burst, const lk_calibration *calibration,
                       const lk_frame_summaries *summaries, const lk_scores *scores,
                       lk_error *error);

/*
 * Returns whether the `scores` from inside fixed edges show that the scene moves. The first
 * measurement then took the edges for the scene, and its quality means nothing.
 */
bool lk_scene_moves_inside_edges(const lk_burst *burst, const lk_scores *scores);

/* Removes the burst's cutouts and `self_calibration`. It changes no verdict. */
void lk_cutouts_clear(lk_burst *burst);

/*
 * Rejects as off target the frames that show another scene, and those that screening suspected and
 * that registration did not place. Returns whether it rejected any.
 */
bool lk_cutouts_reject_off_target(lk_burst *burst, const lk_frame_summaries *summaries,
                                  const lk_scores *scores);

/* Adds each cutout's offset to its alignment in `scores`, which then applies to the whole frame. */
void lk_cutouts_add_offsets(const lk_burst *burst, lk_scores *scores);
