/* The detail restorer on the CPU. In each pass, the pool's threads take bands of cells. */
#include <stdlib.h>

#include "kernels/cpu/backend.h"
#include "kernels/post/detail_restorer/detail_restorer.h"

enum { BAND_CELLS = 16, MAX_CELLS = LK_CEIL_DIV(LK_MAX_SIDE, LK_CELL_SIDE) };

typedef struct detail_restorer {
    lk_thread_pool *pool;
    lk_detail_restorer planes;
    lk_cell_pass pass; /* This is the current pass. */
    _Alignas(16) float maps[];
} detail_restorer;

/* The adjustments along one row of pixels, with the first and the last cell's twice. */
typedef lk_adjustment adjustment_line[MAX_CELLS + 2];

static int band_end(const lk_detail_restorer *self, int band)
{
    return LK_MIN((band + 1) * BAND_CELLS, self->grid.rows);
}

LK_INLINE void run_band(lk_detail_restorer self, lk_cell_pass pass, int band)
{
    const int cols = self.grid.cols, first = LK_MIN(LK_POOL_RADIUS, cols);
    const int end = LK_MAX(cols - LK_POOL_RADIUS, first);
    for (int row = band * BAND_CELLS; row < band_end(&self, band); row++) {
        for (int col = 0; col < first; col++)
            lk_cell_run(&self, pass, row, col, false);
#pragma omp simd
        for (int col = first; col < end; col++)
            lk_cell_run(&self, pass, row, col, true);
        for (int col = end; col < cols; col++)
            lk_cell_run(&self, pass, row, col, false);
    }
}

/* Makes the pass a constant, so that each pass gets its own vector loop. */
static void run_pass(void *context, int band, void *scratch)
{
    (void)scratch;
    const detail_restorer *self = context;
    if (self->pass == LK_CELLS_MEASURE)
        run_band(self->planes, LK_CELLS_MEASURE, band);
    else if (self->pass == LK_CELLS_BLUR)
        run_band(self->planes, LK_CELLS_BLUR, band);
    else if (self->pass == LK_CELLS_FIND_PEAKS)
        run_band(self->planes, LK_CELLS_FIND_PEAKS, band);
    else
        run_band(self->planes, LK_CELLS_POOL, band);
}

/* Adjusts the first `count` pixels in a row of a cell. `around` begins with the cell before. */
LK_INLINE void adjust_pixels(const float *restrict noisy, float *restrict clean,
                             const lk_adjustment *restrict around, int count)
{
#pragma omp simd
    for (int x = 0; x < count; x++)
        clean[x] = lk_adjusted(noisy[x], clean[x],
                               lk_adjustment_between(around[0], around[1], around[2], x));
}

static void adjust_band(void *context, int band, void *scratch)
{
    const lk_detail_restorer self = *(const lk_detail_restorer *)context;
    const int cols = self.shape.cols, last = self.grid.cols - 1, tail = last * LK_CELL_SIDE;
    const int end = LK_MIN(band_end(&self, band) * LK_CELL_SIDE, self.shape.rows);
    lk_adjustment *line = scratch;
    for (int row = band * BAND_CELLS * LK_CELL_SIDE; row < end; row++) {
        for (int col = 0; col <= last; col++)
            line[col + 1] = lk_adjustment_down(&self, row, col);
        line[0] = line[1];
        line[last + 2] = line[last + 1];

        const float *noisy = self.noisy + row * cols;
        float *clean = self.clean + row * cols;
        for (int col = 0; col < last; col++)
            adjust_pixels(noisy + col * LK_CELL_SIDE, clean + col * LK_CELL_SIDE, line + col,
                          LK_CELL_SIDE);
        adjust_pixels(noisy + tail, clean + tail, line + last, cols - tail);
    }
}

static bool apply(void *state, const float *noisy, float *clean, lk_error *error)
{
    (void)error;
    detail_restorer *self = state;
    const int bands = LK_CEIL_DIV(self->planes.grid.rows, BAND_CELLS);
    self->planes.noisy = noisy;
    self->planes.clean = clean;
    for (self->pass = LK_CELLS_MEASURE; self->pass <= LK_CELLS_POOL; self->pass++)
        lk_thread_pool_parallel_for(self->pool, run_pass, self, bands);
    lk_thread_pool_parallel_for(self->pool, adjust_band, &self->planes, bands);
    return true;
}

static void *open_detail_restorer(lk_backend *backend, const lk_post_params *params, lk_shape shape,
                                  lk_error *error)
{
    (void)params;
    if (!lk_thread_pool_reserve(lk_cpu_thread_pool(backend), sizeof(adjustment_line), error))
        return NULL;
    const lk_shape grid = lk_cell_grid_of(shape);
    const size_t floats = LK_CELL_MAPS * lk_pixel_count(grid);
    detail_restorer *self = lk_alloc_zeroed(sizeof *self + floats * sizeof(float), error);
    if (self)
        *self = (detail_restorer){lk_cpu_thread_pool(backend),
                                  .planes = {shape, grid, .maps = self->maps}};
    return self;
}

const lk_detail_restorer_ops lk_cpu_detail_restorer = {open_detail_restorer, free, apply};
