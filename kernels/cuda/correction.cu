#include "kernels/cuda/correction.cuh"

#include "kernels/cuda/block.cuh"

namespace
{

constexpr int ROWS_PER_THREAD = 4;

/* Adjacent threads take adjacent pixels, so the maps, most of the bytes, load in whole lines. */
template <lk_pixel_type, typename T>
__global__ void correct_area(lk_correction correction, lk_view raw, float *__restrict__ copy,
                             size_t pitch)
{
    const int x = lk_thread_index(), top = blockIdx.y * ROWS_PER_THREAD;
    if (x >= raw.cols)
        return;
    float values[ROWS_PER_THREAD];
#pragma unroll
    for (int i = 0; i < ROWS_PER_THREAD; i++) {
        const int y = min(top + i, raw.rows - 1);
        values[i] = lk_correct(&correction, static_cast<const T *>(lk_view_row(raw, y))[x], y, x);
    }
#pragma unroll
    for (int i = 0; i < ROWS_PER_THREAD; i++)
        if (top + i < raw.rows)
            copy[(top + i) * pitch + x] = values[i];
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

bool lk_cuda_correct(const lk_cuda_queue &queue, const lk_plan *plan, lk_view raw, lk_view copy,
                     lk_error *error)
{
    static void (*const kernels[])(lk_correction, lk_view, float *, size_t) =
        LK_CUDA_TYPED(correct_area);
    const dim3 blocks(LK_CEIL_DIV(raw.cols, LK_BLOCK_THREADS),
                      LK_CEIL_DIV(raw.rows, ROWS_PER_THREAD));
    kernels[raw.type]<<<blocks, LK_BLOCK_THREADS, 0, queue.stream>>>(
        plan->correction, raw, static_cast<float *>(const_cast<void *>(copy.pixels)),
        copy.pitch_bytes / sizeof(float));
    return lk_cuda_check(cudaGetLastError(), "calibrate a frame", error);
}
