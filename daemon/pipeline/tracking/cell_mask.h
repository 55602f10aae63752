/*
 * Finds flares and fixed edges, which would mislead the metric `clarity` in the tiles that contain
 * them. They are marked in a mask on the coarse grid of cells that kernels/screen/frame_stats.h
 * defines. The functions run on the thread that ranks the burst.
 */
#pragma once

#include "daemon/pipeline/screening/frame_summary.h"

/* A set of cells, with a word for each row and a bit for each column. A zeroed mask is empty. */
typedef struct lk_cell_mask {
    uint32_t rows[LK_GRID];
} lk_cell_mask;

typedef struct lk_fixed_edges {
    lk_cell_mask cells;
    double share_of_tiles; /* roughly, of those that hold such an edge */
    double share_of_edges; /* of all the strong edges in the field, fixed or not */
} lk_fixed_edges;

/*
 * Finds strong edges that stay still while the scene moves by `motion_pixels` rms, such as the edge
 * of a field stop. Such an edge cuts the moving scene, which clarity's model of a fixed pattern
 * cannot describe. All is zero if there are none.
 */
lk_fixed_edges lk_find_fixed_edges(const lk_frame_summaries *summaries, double motion_pixels);

/*
 * Returns whether some frame has a far higher `peak` than the first or the last frame. A drifting
 * sunspot does not cause that.
 */
bool lk_has_bright_flare(const lk_frame_summaries *summaries);

/*
 * Adds to `mask` the cells that grew much brighter during the burst, as in a flare, beyond what
 * motion of `motion_pixels` rms explains. Returns whether there were any.
 */
bool lk_cell_mask_add_brightenings(lk_cell_mask *mask, const lk_frame_summaries *summaries,
                                   double motion_pixels);

/* Adds the cells that `from` overlaps after it is moved by `down` and `across` pixels. */
void lk_cell_mask_add_moved(lk_cell_mask *self, const lk_cell_mask *from, lk_grid grid, float down,
                            float across);

/* Adds the cells within about `pixels` of the mask. Returns the share of the grid now masked. */
float lk_cell_mask_widen(lk_cell_mask *self, lk_grid grid, int pixels);

/* Returns whether the pixel at `row` and `col` lies in a masked cell. */
bool lk_cell_mask_has(const lk_cell_mask *self, lk_grid grid, int row, int col);

/*
 * Returns the rectangle inside `within` that has no masked cell and the most light in `frame`,
 * favouring one that is at least a tile wide. Both rectangles are in pixels. The result has no rows
 * if there is no such rectangle.
 */
lk_rect lk_cell_mask_best_outside(const lk_cell_mask *self, const lk_frame_summary *frame,
                                  lk_grid grid, lk_rect within);
