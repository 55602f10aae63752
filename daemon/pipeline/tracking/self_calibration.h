/*
 * A calibration from the burst itself. Clarity fits the sensor's pattern in tiles that are fixed on
 * the sensor. Tiles that follow the scene need it taken out of the pixels beforehand.
 *
 * The functions go by the unranked frames of a burst. Those that return a calibration
 * give the calibration `given`, which may be NULL, with what they found added; held once. NULL if
 * out of memory, or if a frame cannot be read again.
 */
#pragma once

#include "daemon/pipeline/burst.h"
#include "daemon/pipeline/tracking/masked_cells.h"

/* Frames. Fewer would leave too much of themselves in a calibration. */
enum { LK_LEAST_CALIBRATING = 8 };

/* For a lit field, once the cutouts follow it: the flat. */
lk_calibration *lk_self_flat(const lk_burst *burst, const lk_calibration *given, lk_error *error);

/* For a target on dark sky, which lights no pixel often enough for that: the hot spots. */
lk_calibration *lk_self_dark(const lk_burst *burst, const lk_calibration *given, lk_error *error);

/* The cells in `mask` become missing. */
lk_calibration *lk_self_mask(const lk_burst *burst, const lk_calibration *given,
                             const lk_cell_mask *mask, lk_error *error);

/* Says whether the sky shows hot spots that are too wide for clarity to mend. */
bool lk_find_wide_hot_spots(const lk_burst *burst, const lk_calibration *given, bool *found,
                            lk_error *error);
