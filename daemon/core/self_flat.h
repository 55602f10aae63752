/*
 * A flat field from the burst itself. Clarity fits the sensor's pattern in tiles that are fixed on
 * the sensor. Tiles that follow the scene need it taken out of the pixels beforehand.
 */
#pragma once

#include "daemon/core/burst.h"

/*
 * From the unranked frames of a burst whose cutouts follow the scene. Gives the calibration
 * `given`, which may be NULL, with the pattern that remains after it divided out; held once. NULL
 * if out of memory, or if a frame cannot be read again.
 */
lk_calibration *lk_self_flat(const lk_burst *burst, const lk_calibration *given, lk_error *error);
