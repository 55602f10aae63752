/*
 * Coarse registration, for frames that have moved further than the metric `clarity` can follow
 * within its tiles. It correlates binned copies of whole frames, and is accurate to a bin or two.
 * It runs on the host, on the thread that ranks the burst.
 */
#pragma once

#include "daemon/pipeline/burst.h"
#include "daemon/pipeline/tracking/cell_mask.h"

/*
 * Corrects `alignments` for each frame in `use` that is doubtful or not placed, working outwards in
 * time from the frame at index `anchor`. It applies `calibration`, which may be NULL, and leaves
 * out the `ignored` cells. The threads of `thread_pool`, which may be NULL, change no result.
 *
 * A frame that is found at a new shift is placed there. A frame that is not found keeps its
 * alignment if it was placed, and otherwise gets the shift of the last frame that was found. Fails
 * if out of memory, or if a frame cannot be read again.
 */
bool lk_track(const lk_burst *burst, const lk_calibration *calibration, const bool *use, int anchor,
              const lk_cell_mask *ignored, lk_thread_pool *thread_pool, lk_alignment *alignments,
              lk_error *error);
