/* What `lucky rank`, `reconstruct` and `denoise` do with a file, done with the call's array. */
#pragma once

#include "tools/python/library/call.h"

/* The result is the `ranked` event. */
lk_call_function lk_call_rank;

/*
 * Ranks the frames, and runs the argument `stage` on them. `pixels` get a plane for each group,
 * which is NaN if the group has no product. The result lists the planes' cards, or null for such.
 */
lk_call_function lk_call_combine;

/* Runs the argument `method` on each frame, into `pixels`. The result is null. */
lk_call_function lk_call_denoise;
