/* The detail restorer on CUDA. In each kernel the grid's y is a row of cells or pixels. */
#include <initializer_list>
#include <stdlib.h>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/kernel_api.cuh"
#include "kernels/post/detail_restorer/detail_restorer.h"

namespace
{

struct detail_restorer {
    cudaStream_t stream;
    lk_detail_restorer planes;
};

template <lk_cell_pass PASS> __global__ void run_cells(lk_detail_restorer self)
{
    const int col = lk_thread_index();
    if (col < self.grid.cols)
        lk_cell_run(&self, PASS, blockIdx.y, col, false);
}

__global__ void adjust_pixels(lk_detail_restorer self)
{
    const int row = blockIdx.y, col = lk_thread_index(), cell = col / LK_CELL_SIDE;
    if (col >= self.shape.cols)
        return;
    const lk_adjustment adjustment = lk_adjustment_between(
        lk_adjustment_down(&self, row, LK_MAX(cell - 1, 0)), lk_adjustment_down(&self, row, cell),
        lk_adjustment_down(&self, row, LK_MIN(cell + 1, self.grid.cols - 1)), col % LK_CELL_SIDE);
    const int at = row * self.shape.cols + col;
    self.clean[at] = lk_adjusted(self.noisy[at], self.clean[at], adjustment);
}

dim3 blocks_for(lk_shape shape)
{
    return dim3(LK_CEIL_DIV(shape.cols, LK_BLOCK_THREADS), shape.rows);
}

bool apply(void *state, const float *noisy, float *clean, lk_error *error)
{
    const detail_restorer *self = static_cast<detail_restorer *>(state);
    lk_detail_restorer planes = self->planes;
    planes.noisy = noisy;
    planes.clean = clean;
    for (const auto pass : {run_cells<LK_CELLS_MEASURE>, run_cells<LK_CELLS_BLUR>,
                            run_cells<LK_CELLS_FIND_PEAKS>, run_cells<LK_CELLS_POOL>})
        pass<<<blocks_for(planes.grid), LK_BLOCK_THREADS, 0, self->stream>>>(planes);
    adjust_pixels<<<blocks_for(planes.shape), LK_BLOCK_THREADS, 0, self->stream>>>(planes);
    return lk_cuda_check(cudaGetLastError(), "safeguard a frame", error);
}

void close_detail_restorer(void *state)
{
    detail_restorer *self = static_cast<detail_restorer *>(state);
    cudaFree(self->planes.maps);
    free(self);
}

void *open_detail_restorer(lk_backend *backend, const lk_post_params *, lk_shape shape,
                           lk_error *error)
{
    detail_restorer *self = lk_cuda_new_state<detail_restorer>(error);
    if (!self)
        return nullptr;
    const lk_shape grid = lk_cell_grid_of(shape);
    self->stream = lk_cuda_queue_of(backend).stream;
    self->planes.shape = shape;
    self->planes.grid = grid;
    if (lk_cuda_alloc(&self->planes.maps, (size_t)LK_CELL_MAPS * grid.rows * grid.cols, error))
        return self;
    close_detail_restorer(self);
    return nullptr;
}

} // namespace

const lk_detail_restorer_ops lk_cuda_detail_restorer = {open_detail_restorer, close_detail_restorer,
                                                        apply};
