/* Runs row kernels on the GPU, with a thread for each element. */
#include "kernels/cuda/block.cuh"
#include "kernels/cuda/kernel_api.cuh"
#include "kernels/post/row_kernels/list.h"

namespace
{

template <typename Args, void (*kernel)(const Args *, lk_span)>
__global__ void __launch_bounds__(LK_BLOCK_THREADS)
    run(const __grid_constant__ Args args, unsigned cols, unsigned count)
{
    const unsigned i = lk_thread_index();
    if (i < count)
        kernel(&args, {int(i / cols), int(i % cols), 1});
}

template <typename Args, void (*kernel)(const Args *, lk_span)>
void launch(cudaStream_t stream, const void *args, lk_shape extent)
{
    const unsigned count = lk_pixel_count(extent);
    run<Args, kernel><<<LK_CEIL_DIV(count, LK_BLOCK_THREADS), LK_BLOCK_THREADS, 0, stream>>>(
        *static_cast<const Args *>(args), extent.cols, count);
}

} // namespace

#define LAUNCHER(name) launch<name##_args, name>,

bool lk_cuda_run_row_kernel(lk_backend *backend, int kernel, const void *args, lk_shape extent,
                            lk_error *error)
{
    static void (*const launchers[])(cudaStream_t, const void *,
                                     lk_shape) = {LK_ROW_KERNELS(LAUNCHER)};
    if (lk_pixel_count(extent) > 0)
        launchers[kernel](lk_cuda_queue_of(backend).stream, args, extent);
    return lk_cuda_check(cudaGetLastError(), "start a kernel", error);
}
