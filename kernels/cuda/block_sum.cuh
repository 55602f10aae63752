/*
 * A block's sum, in a reproducible order. It is apart from block.cuh because CUB's headers add
 * seconds to the compile time of each file that includes them.
 */
#pragma once

#include <cub/block/block_reduce.cuh>

#include "kernels/cuda/block.cuh"

/* Sums `value` over a block of LK_BLOCK_THREADS, in a fixed order. Only thread 0 gets the sum. */
__device__ __forceinline__ double lk_block_sum(double value)
{
    using reduce = cub::BlockReduce<double, LK_BLOCK_THREADS>;
    __shared__ typename reduce::TempStorage storage;
    const double sum = reduce(storage).Sum(value);
    __syncthreads(); /* The next call uses the same storage. */
    return sum;
}
