/*
 * The metric `mfgs` in CUDA, on the thread that owns the queue. A thread sums runs of eight
 * differences along a row, whose nine medians share their columns. A frame's features are its
 * blocks' sums, which `lk_sums_score` adds up.
 */
#include "kernels/cuda/sums.cuh"
#include "kernels/metric/mfgs/mfgs.h"

namespace
{

constexpr int RUN = 8, MAX_BLOCKS = 1024;

__host__ __device__ int runs_across(int cols)
{
    return LK_CEIL_DIV(cols - 1, RUN);
}

int blocks_of(lk_rect area)
{
    return min(LK_CEIL_DIV(runs_across(area.cols) * area.rows, LK_BLOCK_THREADS), MAX_BLOCKS);
}

template <lk_pixel_type type, typename T>
__device__ __forceinline__ void add_run(lk_view area, int y, int left, lk_mfgs_sums *sums)
{
    /* The pixels are held in registers, from one column before the run, with the edges repeated. */
    T near[3][RUN + 3];
    const void *rows[3];
    lk_rows_around(area, y, rows);
#pragma unroll
    for (int i = 0; i < 3; i++) {
#pragma unroll
        for (int x = 0; x < RUN + 3; x++)
            near[i][x] = static_cast<const T *>(rows[i])[min(max(left + x - 1, 0), area.cols - 1)];
    }

    const void *const held[3] = {near[0], near[1], near[2]};
    double median = lk_median_at(held, 1, RUN + 3, type);
#pragma unroll
    for (int x = 1; x <= RUN; x++) {
        const double next = lk_median_at(held, x + 1, RUN + 3, type);
        const lk_mfgs_sums terms = lk_mfgs_terms(held[1], x, median, next, type);
        if (left + x < area.cols) {
            sums->plain += terms.plain;
            sums->filtered += terms.filtered;
        }
        median = next;
    }
}

template <lk_pixel_type type, typename T>
__global__ void __launch_bounds__(LK_BLOCK_THREADS)
    sum_frame(lk_frame_run frames, lk_mfgs_sums *sums)
{
    const lk_view area = lk_frame_run_at(frames, blockIdx.y);
    const int across = runs_across(area.cols);
    lk_mfgs_sums sum = {0, 0};
    for (int run = lk_thread_index(); run < across * area.rows; run += gridDim.x * LK_BLOCK_THREADS)
        add_run<type, T>(area, run / across, run % across * RUN, &sum);
    lk_sums_store(sum, sums);
}

bool make_plan(const lk_cuda_queue &, lk_plan *plan, lk_error *)
{
    plan->feature_bytes = blocks_of(plan->area) * sizeof(lk_mfgs_sums);
    return true;
}

bool measure(const lk_cuda_queue &queue, lk_measure_step step, lk_frame_run frames, lk_error *error)
{
    static void (*const kernels[])(lk_frame_run, lk_mfgs_sums *) = LK_CUDA_TYPED(sum_frame);
    const dim3 blocks(blocks_of(step.plan->area), frames.count);
    kernels[frames.first.type]<<<blocks, LK_BLOCK_THREADS, 0, queue.stream>>>(
        frames, static_cast<lk_mfgs_sums *>(step.features));
    return lk_cuda_check(cudaGetLastError(), "measure mfgs", error);
}

} // namespace

const lk_cuda_metric lk_cuda_mfgs = {
    make_plan, nullptr, measure, lk_sums_score<lk_mfgs_sums, lk_mfgs_score>, false, false};
