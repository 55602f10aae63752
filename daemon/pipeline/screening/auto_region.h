/* The automatic region: where in a burst's frames the target is. */
#pragma once

#include "daemon/pipeline/screening/frame_summary.h"

/*
 * A rectangle inside a large target or around a small one, on a grid of sixteenths of the frame.
 * It has no rows if the whole field is lit, or if no target can be made out.
 */
lk_rect lk_find_region(const lk_frame_summaries *looks, lk_shape shape);

/* The box around a target if most of the field is empty sky; otherwise it has no rows. */
lk_rect lk_find_small_target(const lk_frame_summaries *looks, lk_shape shape);

/* Whether the burst shows only small things on a flat sky, at its start and at its end. */
bool lk_frame_summaries_are_mostly_sky(const lk_frame_summaries *looks);

/* The box around such a target in the one frame at that place among the looks. */
lk_rect lk_find_target_in_frame(const lk_frame_summaries *looks, int place, lk_shape shape);
