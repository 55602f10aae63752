/*
 * Keeps a copy of each calibration that a stored burst was ranked with, so that whatever processes
 * the burst later gets the same one, bit for bit. The copy is named by its digest, which manifests
 * record, and is never changed or deleted:
 *
 *     calibration/CHANNEL/applied/DIGEST.fits          two planes, the dark and the gain
 *     calibration/CHANNEL/applied/DIGEST.cells.fits    the same for a Bayer frame's cells
 *
 * Any thread may call these functions, and several processes may share the files.
 */
#pragma once

#include "daemon/archive/layout.h"
#include "daemon/archive/manifest.h"

/* Returns the folder of the channel's masters and calibrations, which is always in the root. */
lk_path lk_layout_calibration(const lk_layout *layout);

/*
 * Sets the `root` and `channel` of `layout`, which is all that reading needs, for a burst whose
 * settings are unknown. The manifests may lie outside the root, so it also looks where the frames
 * and the masters are listed.
 */
void lk_stored_calibration_locate(lk_layout *layout, const char *manifest_path,
                                  const lk_manifest *manifest);

/* Durably writes those calibrations of a ranked burst that the archive does not have yet. */
bool lk_stored_calibration_write(const lk_layout *layout, const lk_burst *burst, lk_error *error);

/*
 * Returns the calibration of a `record` that has a digest, for frames of `shape`. The caller drops
 * the reference. If the copy is gone or damaged it returns NULL, and the error names the file.
 */
lk_calibration *lk_stored_calibration_read(const lk_layout *layout,
                                           const lk_calibration_record *record, lk_shape shape,
                                           lk_error *error);
