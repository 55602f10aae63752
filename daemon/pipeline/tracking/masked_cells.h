/* The parts of the sensor that would mislead clarity, found from the cells of a burst's surveys. */
#pragma once

#include "daemon/pipeline/screening/frame_summary.h"

/* Some of a survey's cells: a word to a row of them, and a bit to a cell. Zeroed, it is empty. */
typedef struct lk_cell_mask {
    uint32_t rows[LK_GRID];
} lk_cell_mask;

/*
 * Adds the cells along strong edges that stay put while the scene moves by `motion_pixels` rms,
 * such as that of a field stop. Such an edge cuts the moving scene, which no fixed pattern
 * describes. Returns the share of the frame whose tiles they lie in, roughly.
 */
double lk_add_fixed_edges(lk_cell_mask *mask, const lk_frame_summaries *looks,
                          double motion_pixels);

/* Whether some frame has a far higher peak than the first or the last. A drifting spot gives none.
 */
bool lk_has_bright_flare(const lk_frame_summaries *looks);

/* Adds the cells that grew much brighter during the burst, as in a flare. False if none did. */
bool lk_add_brightenings(lk_cell_mask *mask, const lk_frame_summaries *looks, double motion_pixels);

/* Adds the cells that overlap those of `from` once they are moved by that many pixels. */
void lk_cell_mask_add_moved(lk_cell_mask *self, const lk_cell_mask *from, lk_grid grid, float down,
                            float across);

/* Adds the cells within about `pixels` of the mask. Returns the share of the cells now in it. */
float lk_cell_mask_widen(lk_cell_mask *self, lk_grid grid, int pixels);

/* Whether a pixel of the frame lies in the mask. */
bool lk_cell_mask_has(const lk_cell_mask *self, lk_grid grid, int row, int col);

/*
 * The part of `within` that has no cell of the mask and the most light in that look, favouring one
 * that is a tile wide. It has no rows if there is none. Both are in pixels.
 */
lk_rect lk_cell_mask_best_outside(const lk_cell_mask *self, const lk_frame_summary *look,
                                  lk_grid grid, lk_rect within);
