/*
 * Hides the hits of cosmic rays from registration and `clarity`. A hit of three pixels or more is
 * too wide for the repair of hot pixels. It can be sharper than anything in the scene, so that its
 * frame would rank first, and would be aligned on another frame's hit.
 *
 * One frame cannot tell a hit from an undersampled star, but a burst can, since the star is in
 * every frame. So only frames whose `spike` (see lk_alignment) stands far above the others' are
 * searched, which in most bursts is none. It runs on the thread that ranks the burst.
 */
#pragma once

#include "daemon/pipeline/burst.h"

/*
 * If `scores` lead to any hits, this sets the burst's `hit_mask`: a copy of `given`, which may be
 * NULL, in which their pixels are masked. The caller must then measure the burst again. Fails if
 * out of memory, or if a frame cannot be read again.
 */
bool lk_mask_cosmic_rays(lk_burst *burst, const lk_calibration *given, const lk_scores *scores,
                         lk_error *error);
