/*
 * Decides how much of each spatial frequency a reconstruction restores, from the seeing and from
 * the signal and noise that the tiles measured. Any thread may call these functions.
 */
#pragma once

#include "kernels/post/reconstruct/tiles.h"
#include "kernels/post/seeing/seeing_meter.h"

/* Returns `optics`, with a guess from the rings if its cutoff is unknown. */
lk_optics lk_complete_optics(lk_optics optics, const lk_ring_sums *rings);

void lk_design_filters(lk_detail_filters *filters, const lk_ring_sums *rings, lk_optics optics,
                       lk_seeing_fit seeing, bool remove_telescope);
