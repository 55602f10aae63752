/*
 * Gives back what a filter took from a whitened plane and cannot have been noise. With `r` the
 * plane less the filter's result, the output is the plane less share * (r - smooth(r)).
 *
 * The smooth part of r holds the light of faint stars, which every filter spreads or drops.
 *
 * The share is under 1 where the filter has taken scene. For the best possible filter of noise of
 * variance 1, the mean of r^2 is at most 1, and the mean of r times the plane is 1 (Stein's lemma).
 *
 * Both are found on a grid of cells, and interpolated.
 */
#pragma once

#include "kernels/post/ops.h"

enum {
    LK_CELL_SIDE = 4,  /* in pixels */
    LK_POOL_REACH = 2, /* in cells: over 20 x 20 pixels, chance moves those means by 7% */
};

LK_INLINE lk_shape lk_cell_grid_of(lk_shape plane)
{
    const lk_shape grid = {LK_CEIL_DIV(plane.rows, LK_CELL_SIDE),
                           LK_CEIL_DIV(plane.cols, LK_CELL_SIDE)};
    return grid;
}

/* Means over a cell: of r, of r^2, and of r times the plane less the cell's mean. */
typedef struct lk_removal {
    float mean, energy, covariance;
} lk_removal;

typedef struct lk_adjustment {
    float share, smooth;
} lk_adjustment;

/* The planes and grids of one call, in the back end's memory. */
typedef struct lk_safeguard {
    lk_shape shape, grid;
    const float *noisy;
    float *clean;
    lk_removal *removals;
    lk_adjustment *adjustments;
} lk_safeguard;

LK_INLINE int lk_nearest_inside(int index, int count)
{
    return LK_MAX(0, LK_MIN(index, count - 1));
}

/* A cell that overhangs the plane repeats its last row and column. `is_whole` spares that check. */
LK_INLINE lk_removal lk_removal_at(const lk_safeguard *self, int row, int col, bool is_whole)
{
    const int top = row * LK_CELL_SIDE, left = col * LK_CELL_SIDE, cols = self->shape.cols;
    const float origin = self->noisy[top * cols + left];
    float values = 0, removed = 0, squares = 0, products = 0;
    LK_UNROLL
    for (int y = 0; y < LK_CELL_SIDE; y++) {
        const int line = LK_MIN(top + y, self->shape.rows - 1) * cols;
        LK_UNROLL
        for (int x = 0; x < LK_CELL_SIDE; x++) {
            const int at = line + (is_whole ? left + x : LK_MIN(left + x, cols - 1));
            const float value = self->noisy[at] - origin, r = self->noisy[at] - self->clean[at];
            values += value;
            removed += r;
            squares += r * r;
            products += r * value;
        }
    }
    const float per_pixel = 1.0F / (LK_CELL_SIDE * LK_CELL_SIDE);
    const lk_removal removal = {removed * per_pixel, squares * per_pixel,
                                (products - removed * values * per_pixel) * per_pixel};
    return removal;
}

/* The grid's edge cells are repeated beyond it. `is_inner` spares that check along the row. */
LK_INLINE lk_adjustment lk_adjustment_at(const lk_safeguard *self, int row, int col, bool is_inner)
{
    /* With the cells and the interpolation, this is near a Gaussian of deviation 2.8 pixels. */
    const float blur[2 * LK_POOL_REACH + 1] = {0, 0.075F, 0.85F, 0.075F, 0};
    const float most_removed = 1.1F; /* the bound of 1, and room for chance */
    float smooth = 0, energy = 0, covariance = 0;
    LK_UNROLL
    for (int y = -LK_POOL_REACH; y <= LK_POOL_REACH; y++) {
        const lk_removal *line =
            self->removals + lk_nearest_inside(row + y, self->grid.rows) * self->grid.cols;
        LK_UNROLL
        for (int x = -LK_POOL_REACH; x <= LK_POOL_REACH; x++) {
            const lk_removal *each =
                line + (is_inner ? col + x : lk_nearest_inside(col + x, self->grid.cols));
            const float weight = blur[y + LK_POOL_REACH] * blur[x + LK_POOL_REACH];
            if (weight > 0)
                smooth += weight * each->mean;
            energy += each->energy;
            covariance += each->covariance;
        }
    }
    /* The ratio itself suits a linear filter. Diffusion through dense detail needs its cube. */
    const float bound = most_removed * (2 * LK_POOL_REACH + 1) * (2 * LK_POOL_REACH + 1);
    const float ratio = bound / LK_MAX(bound, LK_MAX(energy, covariance));
    const lk_adjustment adjustment = {ratio * ratio * ratio, smooth};
    return adjustment;
}

/* A quadratic B-spline through three cells in a line, at a pixel of the middle one. */
LK_INLINE lk_adjustment lk_adjustment_between(lk_adjustment before, lk_adjustment own,
                                              lk_adjustment after, int pixel)
{
    const float t = ((float)pixel + 0.5F) / LK_CELL_SIDE;
    const float back = (1 - t) * (1 - t) / 2, on = t * t / 2, middle = 1 - back - on;
    const lk_adjustment mixed = {back * before.share + middle * own.share + on * after.share,
                                 back * before.smooth + middle * own.smooth + on * after.smooth};
    return mixed;
}

/* At a row of pixels, in a column of cells. */
LK_INLINE lk_adjustment lk_adjustment_down(const lk_safeguard *self, int pixel_row, int col)
{
    const int row = pixel_row / LK_CELL_SIDE, cols = self->grid.cols;
    const lk_adjustment *column = self->adjustments + col;
    return lk_adjustment_between(column[LK_MAX(row - 1, 0) * cols], column[row * cols],
                                 column[LK_MIN(row + 1, self->grid.rows - 1) * cols],
                                 pixel_row % LK_CELL_SIDE);
}

LK_INLINE float lk_adjusted(float noisy, float clean, lk_adjustment adjustment)
{
    return noisy - adjustment.share * (noisy - clean - adjustment.smooth);
}
