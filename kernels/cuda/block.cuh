/* Device code that the CUDA kernels share: wide loads, and sums whose order is reproducible. */
#pragma once

#include "kernels/base/image.h"

constexpr int LK_BLOCK_THREADS = 256;
constexpr int LK_WARP_THREADS = 32;
constexpr int LK_PACK_PIXELS = 8;

/* Returns this thread's index along x, in a grid of blocks of LK_BLOCK_THREADS. */
__device__ __forceinline__ int lk_thread_index()
{
    return blockIdx.x * LK_BLOCK_THREADS + threadIdx.x;
}

/* Adjacent pixels that are loaded together, which for uint16 takes one 16-byte load. */
template <typename T> struct alignas(LK_MIN(16, LK_PACK_PIXELS * sizeof(T))) lk_pack {
    T at[LK_PACK_PIXELS];
};

/* `col` is a multiple of LK_PACK_PIXELS. The last pack of a row may extend into its padding. */
template <typename T>
__device__ __forceinline__ lk_pack<T> lk_pack_load(lk_view area, int row, int col)
{
    return static_cast<const lk_pack<T> *>(lk_view_row(area, row))[col / LK_PACK_PIXELS];
}

/* Sums `value` over a whole warp, in a fixed order. Every thread gets the result. */
template <typename T> __device__ __forceinline__ T lk_warp_sum(T value)
{
    for (int distance = LK_WARP_THREADS / 2; distance > 0; distance /= 2)
        value += __shfl_xor_sync(~0U, value, distance);
    return value;
}
