/*
 * Coarse registration, for frames that have moved further than clarity's tiles can follow. It
 * correlates binned copies of whole frames on the host, and is good to a bin or two.
 */
#pragma once

#include "daemon/pipeline/burst.h"
#include "daemon/pipeline/tracking/masked_cells.h"

/*
 * Looks for each frame in `use` whose alignment is not placed or is doubtful, starting from frame
 * `anchor`. It applies `calibration`, which may be NULL, and leaves the `ignored` cells out.
 *
 * A frame that is found elsewhere is placed there.
 * One that is not found keeps its alignment if it is placed, and else takes the shift of the frame
 * before it. Fails if out of memory, or if a frame cannot be read again.
 */
bool lk_track(const lk_burst *burst, const lk_calibration *calibration, const bool *use, int anchor,
              const lk_cell_mask *ignored, lk_alignment *alignments, lk_error *error);
