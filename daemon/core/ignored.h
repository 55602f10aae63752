/* The parts of the sensor that would mislead clarity, found from the cells of a burst's surveys. */
#pragma once

#include "daemon/core/look.h"
#include "kernels/cutout.h"

/*
 * Adds the cells along strong edges that stay put while the scene moves by `motion_pixels` rms,
 * such as that of a field stop. Such an edge cuts the moving scene, which no fixed pattern
 * describes. Returns the share of the frame whose tiles they lie in, roughly.
 */
double lk_ignore_fixed_edges(lk_cell_mask *mask, const lk_looks *looks, double motion_pixels);

/* Adds the cells that grew much brighter during the burst, as in a flare. */
void lk_ignore_brightenings(lk_cell_mask *mask, const lk_looks *looks, double motion_pixels);
