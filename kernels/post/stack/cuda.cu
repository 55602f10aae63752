/*
 * The CUDA back end's lk_stacker_ops. A block shifts one tile of the frame in shared memory, and
 * adds it to the stack.
 */
#include <stdlib.h>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/kernel_api.cuh"
#include "kernels/post/stack/lanczos.h"

namespace
{

constexpr int TILE_ROWS = 32, TILE_COLS = 64, MARGIN = LK_LANCZOS_TAPS - 1;

struct stacker {
    cudaStream_t stream;
    lk_shape shape;
    double *sums, *gains; /* Both are in device memory. */
};

__global__ void __launch_bounds__(LK_BLOCK_THREADS)
    shift_and_add(const float *__restrict__ frame, lk_shape shape, lk_lanczos down,
                  lk_lanczos across, lk_brightness brightness, double *__restrict__ sums,
                  double *__restrict__ gains)
{
    constexpr int ROWS = TILE_ROWS + MARGIN, COLS = TILE_COLS + MARGIN;
    constexpr int ROWS_AT_ONCE = LK_BLOCK_THREADS / TILE_COLS;
    __shared__ float pixels[ROWS][COLS], shifted[ROWS][TILE_COLS];
    const int top = blockIdx.y * TILE_ROWS, left = blockIdx.x * TILE_COLS;
    for (int i = threadIdx.x; i < ROWS * COLS; i += LK_BLOCK_THREADS) {
        const int row = top + down.first + i / COLS, col = left + across.first + i % COLS;
        const bool in_view = row >= 0 && row < shape.rows && col >= 0 && col < shape.cols;
        pixels[i / COLS][i % COLS] = in_view ? frame[row * shape.cols + col] : NAN;
    }
    __syncthreads();

    const int x = threadIdx.x % TILE_COLS;
    for (int y = threadIdx.x / TILE_COLS; y < ROWS; y += ROWS_AT_ONCE)
        shifted[y][x] = lk_lanczos_interpolate(&across, &pixels[y][x], 1);
    __syncthreads();

    const int rows = left + x < shape.cols ? min(TILE_ROWS, shape.rows - top) : 0;
    for (int y = threadIdx.x / TILE_COLS; y < rows; y += ROWS_AT_ONCE) {
        const int i = (top + y) * shape.cols + left + x;
        lk_stack_add(&sums[i], &gains[i], lk_lanczos_interpolate(&down, &shifted[y][x], TILE_COLS),
                     brightness);
    }
}

__global__ void take_mean(const double *sums, const double *gains, int cols,
                          lk_brightness brightness, float *mean)
{
    const int i = blockIdx.y * cols + lk_thread_index();
    if (lk_thread_index() < cols)
        mean[i] = lk_stack_mean(sums[i], gains[i], brightness);
}

bool begin(void *argument, lk_error *error)
{
    const stacker &self = *static_cast<stacker *>(argument);
    const size_t bytes = lk_pixel_count(self.shape) * sizeof(double);
    const char *const what = "begin a stack";
    return lk_cuda_check(cudaMemsetAsync(self.sums, 0, bytes, self.stream), what, error) &&
           lk_cuda_check(cudaMemsetAsync(self.gains, 0, bytes, self.stream), what, error);
}

bool add(void *argument, const float *frame, lk_shift shift, lk_brightness brightness,
         lk_error *error)
{
    const stacker &self = *static_cast<stacker *>(argument);
    const lk_shape shape = self.shape;
    const dim3 grid(LK_CEIL_DIV(shape.cols, TILE_COLS), LK_CEIL_DIV(shape.rows, TILE_ROWS));
    shift_and_add<<<grid, LK_BLOCK_THREADS, 0, self.stream>>>(
        frame, shape, lk_lanczos_for(shift.rows), lk_lanczos_for(shift.cols), brightness, self.sums,
        self.gains);
    return lk_cuda_check(cudaGetLastError(), "add a frame to a stack", error);
}

bool finish(void *argument, lk_brightness brightness, float *mean, lk_error *error)
{
    const stacker &self = *static_cast<stacker *>(argument);
    const dim3 grid(LK_CEIL_DIV(self.shape.cols, LK_BLOCK_THREADS), self.shape.rows);
    take_mean<<<grid, LK_BLOCK_THREADS, 0, self.stream>>>(self.sums, self.gains, self.shape.cols,
                                                          brightness, mean);
    return lk_cuda_check(cudaGetLastError(), "finish a stack", error);
}

void close_stacker(void *argument)
{
    stacker *self = static_cast<stacker *>(argument);
    lk_cuda_free(self->sums, self->gains);
    free(self);
}

void *open_stacker(lk_backend *backend, const lk_post_params *, lk_shape shape, lk_error *error)
{
    stacker *self = lk_cuda_new_state<stacker>(error);
    if (!self)
        return nullptr;
    self->stream = lk_cuda_queue_of(backend).stream;
    self->shape = shape;
    if (lk_cuda_alloc(&self->sums, lk_pixel_count(shape), error) &&
        lk_cuda_alloc(&self->gains, lk_pixel_count(shape), error))
        return self;
    close_stacker(self);
    return nullptr;
}

} // namespace

const lk_stacker_ops lk_cuda_stacker = {open_stacker, close_stacker, begin, add, finish};
