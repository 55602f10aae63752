/*
 * Measures the seeing of a ranked burst for its manifest, group by group. It reads only a few tiles
 * of the frames, which must all be in memory. Any thread may call it.
 */
#pragma once

#include "daemon/archive/manifest.h"

/*
 * Sets the `seeing` of `manifest`, which was made from `burst`, and of its groups, and touches no
 * other member. What cannot be measured, even for lack of memory, stays unknown.
 */
void lk_manifest_measure_seeing(lk_manifest *manifest, const lk_burst *burst);
