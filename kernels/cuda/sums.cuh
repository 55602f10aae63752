/*
 * The CUDA code for a metric whose score is a function of two sums over the frame. Each block of
 * the metric's kernel stores a `Pair` of doubles in the frame's features, and scoring adds up the
 * pairs.
 */
#pragma once

#include "kernels/cuda/block_sum.cuh"
#include "kernels/cuda/kernel_api.cuh"

/* Sums both members of `own` over a block. Only thread 0 gets the result. */
template <typename Pair> __device__ __forceinline__ Pair lk_block_sum_pair(Pair own)
{
    const auto [first, second] = own;
    return {lk_block_sum(first), lk_block_sum(second)};
}

/* Stores the block's sum of `own` in `features`. All threads call it. The grid's y is the frame. */
template <typename Pair> __device__ __forceinline__ void lk_sums_store(Pair own, Pair *features)
{
    own = lk_block_sum_pair(own);
    if (threadIdx.x == 0)
        features[size_t{blockIdx.y} * gridDim.x + blockIdx.x] = own;
}

/* Takes one block for each frame, and sets its score from the sum of its pairs. */
template <typename Pair, double (*score_of)(Pair, bool)>
static __global__ void __launch_bounds__(LK_BLOCK_THREADS)
    lk_sums_add_up(const Pair *features, int pairs_per_frame, const bool *use, double *scores)
{
    features += size_t{blockIdx.x} * pairs_per_frame;
    Pair sum = {0, 0};
    for (int i = threadIdx.x; i < pairs_per_frame; i += LK_BLOCK_THREADS) {
        const auto [first, second] = sum;
        const auto [more_first, more_second] = features[i];
        sum = {first + more_first, second + more_second};
    }
    sum = lk_block_sum_pair(sum);
    if (threadIdx.x == 0)
        scores[blockIdx.x] = score_of(sum, use[blockIdx.x]);
}

/* Serves as `lk_cuda_metric.score`. `score_of` takes a frame's sums and its `use`. */
template <typename Pair, double (*score_of)(Pair, bool)>
static bool lk_sums_score(const lk_cuda_queue &queue, const lk_plan *plan, void *features,
                          int count, const bool *use, lk_scores *scores, lk_error *error)
{
    lk_sums_add_up<Pair, score_of><<<count, LK_BLOCK_THREADS, 0, queue.stream>>>(
        static_cast<const Pair *>(features), plan->feature_bytes / sizeof(Pair), use, scores->of);
    return lk_cuda_check(cudaGetLastError(), "add up a burst's sums", error);
}
