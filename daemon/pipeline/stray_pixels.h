/*
 * Hides stray pixels (kernels/base/stray_pixel.h) from the metric and from registration. Only
 * frames whose statistics show a value beyond the stray level are searched, which in most bursts is
 * none. It runs on the thread that ranks the burst.
 */
#pragma once

#include "daemon/pipeline/burst.h"

/*
 * If the burst's unranked frames have stray pixels, this sets its `stray_mask`: a copy of `given`,
 * which may be NULL, in which those are masked. The caller must then measure the burst again. Fails
 * if out of memory, or if a frame cannot be read again.
 */
bool lk_mask_stray_pixels(lk_burst *burst, const lk_calibration *given, const void *frame_stats,
                          lk_error *error);
