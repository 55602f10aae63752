/*
 * A thread takes runs of eight differences along a row, whose nine medians share their columns. A
 * frame's features are its blocks' sums, which `score` adds up.
 */
#include "kernels/cuda/backend.cuh"
#include "kernels/cuda/block.cuh"
#include "kernels/metric/mfgs/mfgs.h"

namespace
{

constexpr int RUN = 8, MOST_BLOCKS = 1024;

__host__ __device__ int runs_across(int cols)
{
    return LK_CEIL_DIV(cols - 1, RUN);
}

int blocks_of(lk_rect area)
{
    return min(LK_CEIL_DIV(runs_across(area.cols) * area.rows, LK_BLOCK_THREADS), MOST_BLOCKS);
}

template <lk_pixel_type type, typename T>
__device__ __forceinline__ void add_run(lk_view area, int y, int left, lk_mfgs_sums *sums)
{
    /* In registers, from one column before the run, with the edges repeated. */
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

__device__ __forceinline__ lk_mfgs_sums sum_block(lk_mfgs_sums own)
{
    return {lk_block_sum(own.plain), lk_block_sum(own.filtered)};
}

template <lk_pixel_type type, typename T>
__global__ void __launch_bounds__(LK_BLOCK_THREADS) sum_frame(lk_view area, lk_mfgs_sums *sums)
{
    const int across = runs_across(area.cols);
    lk_mfgs_sums sum = {0, 0};
    for (int run = blockIdx.x * LK_BLOCK_THREADS + threadIdx.x; run < across * area.rows;
         run += gridDim.x * LK_BLOCK_THREADS)
        add_run<type, T>(area, run / across, run % across * RUN, &sum);
    sum = sum_block(sum);
    if (threadIdx.x == 0)
        sums[blockIdx.x] = sum;
}

/* One block per frame. */
__global__ void __launch_bounds__(LK_BLOCK_THREADS)
    score_frames(const lk_mfgs_sums *sums, int sums_per_frame, const bool *use, double *scores)
{
    sums += size_t{blockIdx.x} * sums_per_frame;
    lk_mfgs_sums sum = {0, 0};
    for (int i = threadIdx.x; i < sums_per_frame; i += LK_BLOCK_THREADS) {
        sum.plain += sums[i].plain;
        sum.filtered += sums[i].filtered;
    }
    sum = sum_block(sum);
    if (threadIdx.x == 0)
        scores[blockIdx.x] = lk_mfgs_score(sum, use[blockIdx.x]);
}

bool make_plan(const lk_cuda_queue &, lk_plan *plan, lk_error *)
{
    plan->feature_bytes = blocks_of(plan->area) * sizeof(lk_mfgs_sums);
    return true;
}

bool measure(const lk_cuda_queue &queue, const lk_plan *plan, lk_view area, void *features,
             lk_error *error)
{
    static void (*const kernels[])(lk_view, lk_mfgs_sums *) = LK_CUDA_TYPED(sum_frame);
    kernels[area.type]<<<blocks_of(plan->area), LK_BLOCK_THREADS, 0, queue.stream>>>(
        area, static_cast<lk_mfgs_sums *>(features));
    return lk_cuda_check(cudaGetLastError(), "measure mfgs", error);
}

bool score(const lk_cuda_queue &queue, const lk_plan *plan, void *features, int count,
           const bool *use, lk_scores *scores, lk_error *error)
{
    score_frames<<<count, LK_BLOCK_THREADS, 0, queue.stream>>>(
        static_cast<const lk_mfgs_sums *>(features), blocks_of(plan->area), use, scores->of);
    return lk_cuda_check(cudaGetLastError(), "score mfgs", error);
}

} // namespace

const lk_cuda_metric lk_cuda_mfgs = {make_plan, nullptr, measure, score, false};
