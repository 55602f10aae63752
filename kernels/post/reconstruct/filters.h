/*
 * Decides how much of each spatial frequency a reconstruction restores, from the seeing and from
 * the signal and noise that the tiles measured. Any thread may call these functions.
 */
#pragma once

#include "kernels/post/reconstruct/equalise_kernels.h"
#include "kernels/post/reconstruct/sharpen_kernels.h"
#include "kernels/post/seeing/seeing_meter.h"

/* The summed rings of all the tiles of a colour, and the number of frames that they are from. */
typedef struct lk_burst_rings {
    lk_tile_rings sums;
    int frames;
} lk_burst_rings;

/* Returns `optics`, with a guess from the rings if its cutoff is unknown. */
lk_optics lk_complete_optics(lk_optics optics, const lk_burst_rings *rings);

/* Fills in `filters`. `optics` must have a cutoff, as after `lk_complete_optics`. */
void lk_design_filters(lk_detail_filters *filters, const lk_burst_rings *rings, lk_optics optics,
                       lk_seeing_fit seeing, bool remove_telescope);
