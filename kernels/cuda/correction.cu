#include "kernels/cuda/correction.cuh"

#include "kernels/cuda/block.cuh"

namespace
{

constexpr int ROWS_PER_THREAD = 4;

/*
 * Writes `convert(pixel, y, x)` for a thread's pixels of `from`. Adjacent threads take adjacent
 * pixels, so the maps, most of the bytes, load in whole lines. The grid's z is the frame.
 */
template <typename T, typename F>
__device__ __forceinline__ void convert_pixels(lk_frame_run to, lk_frame_run from, F convert)
{
    const lk_view in = lk_frame_run_at(from, blockIdx.z), out = lk_frame_run_at(to, blockIdx.z);
    const int x = lk_thread_index(), top = blockIdx.y * ROWS_PER_THREAD;
    if (x >= in.cols)
        return;
    using result = decltype(convert(T{}, 0, 0));
    result values[ROWS_PER_THREAD];
#pragma unroll
    for (int i = 0; i < ROWS_PER_THREAD; i++) {
        const int y = min(top + i, in.rows - 1);
        values[i] = convert(static_cast<const T *>(lk_view_row(in, y))[x], y, x);
    }
#pragma unroll
    for (int i = 0; i < ROWS_PER_THREAD; i++)
        if (top + i < in.rows)
            static_cast<result *>(const_cast<void *>(lk_view_row(out, top + i)))[x] = values[i];
}

template <lk_pixel_type, typename T>
__global__ void correct_frames(lk_frame_run to, lk_frame_run from, lk_correction correction)
{
    convert_pixels<T>(to, from,
                      [&](T raw, int y, int x) { return lk_correct(&correction, raw, y, x); });
}

template <lk_pixel_type, typename T> __global__ void copy_frames(lk_frame_run to, lk_frame_run from)
{
    convert_pixels<T>(to, from, [](T raw, int, int) { return raw; });
}

dim3 blocks_for(lk_frame_run frames)
{
    return dim3(LK_CEIL_DIV(frames.first.cols, LK_BLOCK_THREADS),
                LK_CEIL_DIV(frames.first.rows, ROWS_PER_THREAD), frames.count);
}

} // namespace

bool lk_cuda_correction_upload(const lk_cuda_queue &queue, lk_plan *plan, lk_error *error)
{
    const lk_correction host = plan->correction;
    const size_t rows = plan->area.rows, pitch = LK_ROUND_UP(plan->area.cols, 32);
    float *maps;
    plan->correction.dark = plan->correction.gain = nullptr;
    if (!host.dark)
        return true;
    if (!lk_cuda_alloc(&maps, 2 * rows * pitch, error))
        return false;
    plan->correction = {maps, maps + rows * pitch, int(pitch), host.saturation};

    const auto upload = [&](float *to, const float *from) {
        return lk_cuda_check(cudaMemcpy2DAsync(to, pitch * sizeof(float), from,
                                               host.pitch * sizeof(float),
                                               plan->area.cols * sizeof(float), rows,
                                               cudaMemcpyHostToDevice, queue.stream),
                             "upload the calibration", error);
    };
    return upload(maps, host.dark) && upload(maps + rows * pitch, host.gain) &&
           lk_cuda_check(cudaStreamSynchronize(queue.stream), "upload the calibration", error);
}

void lk_cuda_correction_free(lk_plan *plan)
{
    if (plan->correction.dark)
        cudaFree(const_cast<float *>(plan->correction.dark));
}

bool lk_cuda_correct(const lk_cuda_queue &queue, const lk_plan *plan, lk_frame_run to,
                     lk_frame_run from, lk_error *error)
{
    static void (*const kernels[])(lk_frame_run, lk_frame_run, lk_correction) =
        LK_CUDA_TYPED(correct_frames);
    kernels[from.first.type]<<<blocks_for(from), LK_BLOCK_THREADS, 0, queue.stream>>>(
        to, from, plan->correction);
    return lk_cuda_check(cudaGetLastError(), "calibrate a frame", error);
}

bool lk_cuda_copy_frames(const lk_cuda_queue &queue, lk_frame_run to, lk_frame_run from,
                         lk_error *error)
{
    static void (*const kernels[])(lk_frame_run, lk_frame_run) = LK_CUDA_TYPED(copy_frames);
    kernels[from.first.type]<<<blocks_for(from), LK_BLOCK_THREADS, 0, queue.stream>>>(to, from);
    return lk_cuda_check(cudaGetLastError(), "move a frame", error);
}
