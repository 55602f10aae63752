/*
 * Which pixels of one frame clarity measures, when the burst has shown that its tiles should follow
 * the scene or keep off some part of the sensor. Zeroed, it changes nothing.
 */
#pragma once

#include "kernels/survey/survey.h"

/* Some of the cells of a frame's survey. */
typedef struct lk_cell_mask {
    lk_grid grid;           /* zeroed for an empty mask */
    uint32_t rows[LK_GRID]; /* a word to a row of cells, and a bit to a cell */
} lk_cell_mask;

typedef struct lk_cutout {
    int down, across;     /* pixels by which the tiles are moved; beyond the area all is missing */
    lk_cell_mask ignored; /* these pixels count as missing */
} lk_cutout;

/* Of `cells` that share `length` as lk_grid_row and lk_grid_run do, the one that holds `at`. */
LK_INLINE int lk_cell_at(int at, int length, int cells)
{
    return ((at + 1) * cells - 1) / length;
}

/* Whether any pixel of `rect`, which lies inside the frame, is in the mask. */
LK_INLINE bool lk_cell_mask_touches(const lk_cell_mask *self, lk_rect rect)
{
    const lk_grid grid = self->grid;
    if (grid.down == 0)
        return false;
    const int left = lk_cell_at(rect.col / LK_RUN_PIXELS, grid.runs, grid.across);
    const int right =
        lk_cell_at((rect.col + rect.cols - 1) / LK_RUN_PIXELS, grid.runs, grid.across);
    const int bottom = lk_cell_at(rect.row + rect.rows - 1, grid.rows, grid.down);
    uint32_t cells = 0;
    for (int y = lk_cell_at(rect.row, grid.rows, grid.down); y <= bottom; y++)
        cells |= self->rows[y];
    return (cells >> left << (LK_GRID - 1 - right + left)) != 0;
}

static inline void lk_cell_mask_add(lk_cell_mask *self, const lk_cell_mask *more)
{
    if (more->grid.down > 0)
        self->grid = more->grid;
    for (int y = 0; y < LK_GRID; y++)
        self->rows[y] |= more->rows[y];
}
