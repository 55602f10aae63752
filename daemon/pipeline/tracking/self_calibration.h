/*
 * Learns a calibration from a burst's own unranked frames. The metric `clarity` fits the sensor's
 * pattern only in tiles that are fixed on the sensor, so tiles that follow the scene need it
 * removed from the pixels beforehand. The functions run on the thread that ranks the burst.
 *
 * `given` is the calibration so far, or NULL. A function that returns a calibration returns a new
 * copy of `given` with its findings added, which the caller releases with `lk_calibration_unref`.
 * It returns NULL and sets `error` if out of memory, or if a frame cannot be read again.
 */
#pragma once

#include "daemon/pipeline/burst.h"
#include "daemon/pipeline/tracking/cell_mask.h"

/* With fewer frames, too much of their own speckle and noise would stay in a calibration. */
enum { LK_SELF_CALIBRATION_MIN_FRAMES = 8 };

/* Returns a calibration with no findings yet. */
lk_calibration *lk_self_calibration_new(const lk_calibration *given, lk_shape shape,
                                        lk_error *error);

/* Learns the flat from a lit field. The burst's cutouts must already follow the scene. */
lk_calibration *lk_self_calibrate_flat(const lk_burst *burst, const lk_calibration *given,
                                       lk_error *error);

/*
 * Learns the hot spots of the dark, for a target on dark sky, which lights no pixel often enough
 * for a flat.
 */
lk_calibration *lk_self_calibrate_dark(const lk_burst *burst, const lk_calibration *given,
                                       lk_error *error);

/* Masks the pixels in the cells of `mask`, so that they count as missing. */
lk_calibration *lk_self_calibrate_mask(const lk_burst *burst, const lk_calibration *given,
                                       const lk_cell_mask *mask, lk_error *error);

/*
 * Sets `found` to whether the sky shows hot spots that are too wide for clarity to repair. Fails if
 * out of memory, or if a frame cannot be read again.
 */
bool lk_find_wide_hot_spots(const lk_burst *burst, const lk_calibration *given, bool *found,
                            lk_error *error);
