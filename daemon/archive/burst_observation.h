/*
 * Fills in a manifest's OBJECT card, light level, saturation, image motion, wavelength and
 * exposure. It reads a sample of the rows of the frames, which must all be in memory. Any thread
 * may call it.
 */
#pragma once

#include "daemon/archive/manifest.h"

/*
 * Sets the `object` and `observation` of `manifest`, which was made from `burst`, and each group's
 * `observation`. What cannot be found, even for lack of memory, stays unknown.
 */
void lk_manifest_describe_observation(lk_manifest *manifest, const lk_burst *burst);
