/*
 * Finds where the target lies in a burst's frames, from their summaries (frame_summary.h). The
 * functions run on the thread that ranks the burst. `shape` is that of a frame as it is scored.
 * Rectangles are in its pixels, with their edges on a grid of up to 16 x 16 blocks.
 */
#pragma once

#include "daemon/pipeline/screening/frame_summary.h"

/*
 * Returns the area to score for `region = "auto"`: a rectangle inside a large target, or around a
 * small one. It has no rows if the whole field is lit, or if no target is found.
 */
lk_rect lk_find_region(const lk_frame_summaries *summaries, lk_shape shape);

/*
 * Returns the box around the target if most of the field is empty sky, and otherwise a rectangle
 * with no rows.
 */
lk_rect lk_find_small_target(const lk_frame_summaries *summaries, lk_shape shape);

/* Returns whether the first and the last frame both show only small objects on a flat sky. */
bool lk_frame_summaries_are_mostly_sky(const lk_frame_summaries *summaries);

/* Does what `lk_find_small_target` does, from the one frame at `position` in `summaries`. */
lk_rect lk_find_target_in_frame(const lk_frame_summaries *summaries, int position, lk_shape shape);
