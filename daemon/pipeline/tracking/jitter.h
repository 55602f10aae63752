/*
 * Recognises a burst whose frames differ only by noise and by shifts of a fraction of a pixel, as
 * in nearly perfect seeing. The metric `clarity` tells the scene from the sensor's pattern by how
 * it blurs and moves. It takes such a scene for the pattern, and then finds shifts that are far too
 * large. It runs on the thread that ranks the burst.
 */
#pragma once

#include "daemon/pipeline/burst.h"

/*
 * Sets `rms` to the jitter along one axis, in pixels, or to NaN if the frames differ mostly in
 * other ways. Blur that varies makes it too high. It compares a few of the frames in `use`, in the
 * middle of `area`. `calibration` may be NULL. Fails if a frame cannot be read again.
 */
bool lk_measure_jitter(const lk_burst *burst, const lk_calibration *calibration, const bool *use,
                       lk_rect area, double *rms, lk_error *error);
