/*
 * Corrects a denoising filter's oversmoothing: restores the detail and flux that it removed but
 * that cannot have been noise. The setting `noise.safeguard` turns this on, and
 * docs/methods/noise.md gives the method. The plane is whitened, so its noise has a standard
 * deviation of 1. Both back ends compile this. Threads may run different cells of one pass at once.
 *
 * Let `r` be the plane less the filter's result. The output is the plane less share * (r - flux).
 *
 * `flux` is the smooth part of r, which holds the light of faint stars that a filter spreads or
 * drops. It also holds noise, so it is restored only around peaks of the plane.
 *
 * `share` is under 1 where the filter has removed scene. For the best possible filter of noise of
 * variance 1, the mean of r^2 is at most 1, and the mean of r times the plane is 1 (Stein's lemma).
 *
 * `share` is also under 1 where r is a bias that hardly depends on the noise. The share with the
 * least error is the filter's divergence, which is how far r follows a change of the plane, over
 * the mean of r^2 (Stein's risk estimate). Measuring the divergence would take a second run of the
 * filter, so it is estimated from how far r follows the plane's finest detail, where a filter
 * removes most.
 *
 * Both are computed on a grid of cells and interpolated, which blurs with a sigma of 2.3 pixels.
 */
#pragma once

#include <float.h>

#include "kernels/base/post_ops.h"

enum {
    LK_CELL_SIDE = 4, /* A cell has this many pixels along each side. */
    /* Means are pooled over this radius in cells: 20 x 20 pixels, where their error is 7%. */
    LK_POOL_RADIUS = 2,
};

LK_INLINE lk_shape lk_cell_grid_of(lk_shape plane)
{
    return (lk_shape){LK_CEIL_DIV(plane.rows, LK_CELL_SIDE), LK_CEIL_DIV(plane.cols, LK_CELL_SIDE)};
}

/* The maps, which have one float for each cell, in the order in which they are computed. */
typedef enum lk_cell_map {
    LK_MAP_LEVEL,      /* This is the mean of the plane. */
    LK_MAP_REMOVED,    /* This is the mean of r. */
    LK_MAP_ENERGY,     /* This is the mean of r^2. */
    LK_MAP_COVARIANCE, /* This is the mean of r times (the plane less its level). */
    LK_MAP_DIVERGENCE, /* This is the slope of r's finest details against the plane's. */
    LK_MAP_BLURRED,    /* This is the level, blurred to about the size of a star. */
    LK_MAP_PEAK,       /* This is the confidence, from 0 to 1, that the blurred level peaks here. */
    LK_MAP_SHARE,
    LK_MAP_FLUX,
    LK_CELL_MAPS
} lk_cell_map;

/* The passes over the grid, each of which needs the one before to be complete. */
typedef enum lk_cell_pass {
    LK_CELLS_MEASURE,
    LK_CELLS_BLUR,
    LK_CELLS_FIND_PEAKS,
    LK_CELLS_POOL
} lk_cell_pass;

/* The share of the filter's change to keep, and the flux to restore, at one cell or pixel. */
typedef struct lk_adjustment {
    float share, flux;
} lk_adjustment;

/* The planes and grids of one call, in the back end's memory. */
typedef struct lk_detail_restorer {
    lk_shape shape, grid;
    const float *noisy;
    float *clean;
    float *maps; /* The LK_CELL_MAPS maps follow each other without gaps. */
} lk_detail_restorer;

/*
 * A cell of the grid. If `is_inner` is set, nothing beyond the left or right edge will be read, so
 * the bounds checks are skipped.
 */
typedef struct lk_cell {
    int row, col;
    bool is_inner;
} lk_cell;

LK_INLINE int lk_clamp_index(int index, int count)
{
    return LK_MAX(0, LK_MIN(index, count - 1));
}

/* Returns a map's element `y` rows and `x` columns from `cell`. The grid's edge cells repeat. */
LK_INLINE float *lk_map_at(const lk_detail_restorer *self, lk_cell_map map, lk_cell cell, int y,
                           int x)
{
    const lk_shape grid = self->grid;
    const int row = (int)map * grid.rows + lk_clamp_index(cell.row + y, grid.rows);
    return self->maps + (ptrdiff_t)row * grid.cols +
           (cell.is_inner ? cell.col + x : lk_clamp_index(cell.col + x, grid.cols));
}

LK_INLINE float lk_map_pooled(const lk_detail_restorer *self, lk_cell_map map, lk_cell cell)
{
    float sum = 0;
    LK_UNROLL
    for (int y = -LK_POOL_RADIUS; y <= LK_POOL_RADIUS; y++) {
        LK_UNROLL
        for (int x = -LK_POOL_RADIUS; x <= LK_POOL_RADIUS; x++)
            sum += *lk_map_at(self, map, cell, y, x);
    }
    return sum / ((2 * LK_POOL_RADIUS + 1) * (2 * LK_POOL_RADIUS + 1));
}

/* A cell that overhangs the plane repeats its last row and column. */
LK_INLINE void lk_cell_measure(const lk_detail_restorer *self, lk_cell cell)
{
    const int top = cell.row * LK_CELL_SIDE, left = cell.col * LK_CELL_SIDE;
    const int cols = self->shape.cols;
    const float origin = self->noisy[top * cols + left];
    float values = 0, removed = 0, squares = 0, products = 0;
    /* The orthonormal polynomials of degree two and three give the cell's four finest details. */
    const float taps[2][LK_CELL_SIDE] = {{0.5F, -0.5F, -0.5F, 0.5F},
                                         {0.2236068F, -0.6708204F, 0.6708204F, -0.2236068F}};
    float fine[4] = {0}, fine_removed[4] = {0};
    LK_UNROLL
    for (int y = 0; y < LK_CELL_SIDE; y++) {
        const int line = LK_MIN(top + y, self->shape.rows - 1) * cols;
        LK_UNROLL
        for (int x = 0; x < LK_CELL_SIDE; x++) {
            const int at = line + (cell.is_inner ? left + x : LK_MIN(left + x, cols - 1));
            const float value = self->noisy[at] - origin, r = self->noisy[at] - self->clean[at];
            values += value;
            removed += r;
            squares += r * r;
            products += r * value;
            LK_UNROLL
            for (int i = 0; i < 4; i++) {
                fine[i] += taps[i / 2][y] * taps[i % 2][x] * value;
                fine_removed[i] += taps[i / 2][y] * taps[i % 2][x] * r;
            }
        }
    }
    /* Noise gives `fine_squares` about 4. This term gives a cell without detail a slope of 1. */
    const float tiny = 0.01F;
    float fine_products = tiny, fine_squares = tiny;
    LK_UNROLL
    for (int i = 0; i < 4; i++) {
        fine_products += fine[i] * fine_removed[i];
        fine_squares += fine[i] * fine[i];
    }
    *lk_map_at(self, LK_MAP_DIVERGENCE, cell, 0, 0) = fine_products / fine_squares;
    const float per_pixel = 1.0F / (LK_CELL_SIDE * LK_CELL_SIDE), level = values * per_pixel;
    *lk_map_at(self, LK_MAP_LEVEL, cell, 0, 0) = origin + level;
    *lk_map_at(self, LK_MAP_REMOVED, cell, 0, 0) = removed * per_pixel;
    *lk_map_at(self, LK_MAP_ENERGY, cell, 0, 0) = squares * per_pixel;
    *lk_map_at(self, LK_MAP_COVARIANCE, cell, 0, 0) = (products - removed * level) * per_pixel;
}

LK_INLINE void lk_cell_blur(const lk_detail_restorer *self, lk_cell cell)
{
    /* With the cell's own width, these taps give a sigma of 2 pixels. */
    const float taps[3] = {0.08F, 0.84F, 0.08F};
    float sum = 0;
    LK_UNROLL
    for (int y = -1; y <= 1; y++) {
        LK_UNROLL
        for (int x = -1; x <= 1; x++)
            sum += taps[y + 1] * taps[x + 1] * *lk_map_at(self, LK_MAP_LEVEL, cell, y, x);
    }
    *lk_map_at(self, LK_MAP_BLURRED, cell, 0, 0) = sum;
}

/* Returns the mean blurred level of the two cells at the offsets (y, x) and (-y, -x). */
LK_INLINE float lk_blurred_beside(const lk_detail_restorer *self, lk_cell cell, int y, int x)
{
    return (*lk_map_at(self, LK_MAP_BLURRED, cell, y, x) +
            *lk_map_at(self, LK_MAP_BLURRED, cell, -y, -x)) /
           2;
}

/* A peak stands above its surroundings in all four directions, which no slope or edge does. */
LK_INLINE void lk_cell_find_peak(const lk_detail_restorer *self, lk_cell cell)
{
    /*
     * `noise` is the standard deviation of the height along one direction. The confidence rises
     * from 0 to 1 between the two other figures, which are multiples of `noise`.
     */
    const float noise = 0.22F, min_height = 1, certain_height = 1.75F;
    const float down = lk_blurred_beside(self, cell, 2, 0),
                across = lk_blurred_beside(self, cell, 0, 2);
    const float falling = lk_blurred_beside(self, cell, 2, 2),
                rising = lk_blurred_beside(self, cell, 2, -2);
    const float straight = LK_MAX(down, across), diagonal = LK_MAX(falling, rising);
    const float height = *lk_map_at(self, LK_MAP_BLURRED, cell, 0, 0) - LK_MAX(straight, diagonal);
    const float peak = (height / noise - min_height) / (certain_height - min_height);
    *lk_map_at(self, LK_MAP_PEAK, cell, 0, 0) = LK_MAX(0, LK_MIN(peak, 1));
}

LK_INLINE void lk_cell_pool(const lk_detail_restorer *self, lk_cell cell)
{
    /* This is the bound of 1, with a margin for sampling error. */
    const float max_removed = 1.1F;
    float peak = 0;
    LK_UNROLL
    for (int y = -1; y <= 1; y++) {
        LK_UNROLL
        for (int x = -1; x <= 1; x++) {
            const float near = *lk_map_at(self, LK_MAP_PEAK, cell, y, x);
            peak = LK_MAX(peak, near);
        }
    }
    const float flux = peak * *lk_map_at(self, LK_MAP_REMOVED, cell, 0, 0);
    const float energy = lk_map_pooled(self, LK_MAP_ENERGY, cell);
    const float covariance = lk_map_pooled(self, LK_MAP_COVARIANCE, cell);
    /* The ratio itself suits a linear filter. Diffusion through dense detail needs its cube. */
    const float ratio = max_removed / LK_MAX(max_removed, LK_MAX(energy, covariance));
    const float divergence = lk_map_pooled(self, LK_MAP_DIVERGENCE, cell);
    const float best = max_removed * LK_MAX(divergence, 0) / LK_MAX(energy, FLT_MIN);
    *lk_map_at(self, LK_MAP_SHARE, cell, 0, 0) = LK_MIN(ratio * ratio * ratio, best);
    *lk_map_at(self, LK_MAP_FLUX, cell, 0, 0) = flux;
}

/* Runs one pass for one cell. */
LK_INLINE void lk_cell_run(const lk_detail_restorer *self, lk_cell_pass pass, int row, int col,
                           bool is_inner)
{
    const lk_cell cell = {row, col, is_inner};
    if (pass == LK_CELLS_MEASURE)
        lk_cell_measure(self, cell);
    else if (pass == LK_CELLS_BLUR)
        lk_cell_blur(self, cell);
    else if (pass == LK_CELLS_FIND_PEAKS)
        lk_cell_find_peak(self, cell);
    else
        lk_cell_pool(self, cell);
}

/* Interpolates three cells in a line by a quadratic B-spline, at `pixel` of the middle cell. */
LK_INLINE lk_adjustment lk_adjustment_between(lk_adjustment before, lk_adjustment own,
                                              lk_adjustment after, int pixel)
{
    const float t = ((float)pixel + 0.5F) / LK_CELL_SIDE;
    const float back = (1 - t) * (1 - t) / 2, on = t * t / 2, middle = 1 - back - on;
    return (lk_adjustment){back * before.share + middle * own.share + on * after.share,
                           back * before.flux + middle * own.flux + on * after.flux};
}

LK_INLINE lk_adjustment lk_adjustment_at(const lk_detail_restorer *self, lk_cell cell, int y)
{
    return (lk_adjustment){*lk_map_at(self, LK_MAP_SHARE, cell, y, 0),
                           *lk_map_at(self, LK_MAP_FLUX, cell, y, 0)};
}

/* Interpolates vertically to `pixel_row`, in a column of cells that is inside the grid. */
LK_INLINE lk_adjustment lk_adjustment_down(const lk_detail_restorer *self, int pixel_row, int col)
{
    const lk_cell cell = {pixel_row / LK_CELL_SIDE, col, true};
    return lk_adjustment_between(lk_adjustment_at(self, cell, -1), lk_adjustment_at(self, cell, 0),
                                 lk_adjustment_at(self, cell, 1), pixel_row % LK_CELL_SIDE);
}

LK_INLINE float lk_adjusted(float noisy, float clean, lk_adjustment adjustment)
{
    return noisy - adjustment.share * (noisy - clean - adjustment.flux);
}
