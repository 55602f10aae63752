/*
 * Device code by which a block filters one tile along both axes in shared memory. A tile is made of
 * quads. A quad is 2 x 2 pixels, or one coefficient of each band, so the same code does both
 * analysis and synthesis. Every thread of the block must call `load` and `filter`.
 */
#pragma once

#include "kernels/cuda/block.cuh"
#include "kernels/post/wavelet/plan.h"

struct lk_quad_tile {
    static constexpr int WARPS = LK_BLOCK_THREADS / LK_WARP_THREADS;
    /* Each thread computes this many quads, in one column. */
    static constexpr int PER_THREAD = 3;
    static constexpr int ROWS = WARPS * PER_THREAD, COLS = LK_WARP_THREADS;
    static constexpr int INPUT_ROWS = ROWS + LK_BANK_MAX_PAIRS - 1;
    static constexpr int INPUT_COLS = COLS + LK_BANK_MAX_PAIRS - 1;

    float4 quads[INPUT_ROWS * INPUT_COLS];

    static dim3 grid(lk_shape quads, int depth)
    {
        return dim3(LK_CEIL_DIV(quads.cols, COLS), LK_CEIL_DIV(quads.rows, ROWS), depth);
    }

    /* `top` and `left` give the tile's first quad, and `own_row` and `own_col` a thread's in it. */
    static __device__ int top()
    {
        return blockIdx.y * ROWS;
    }

    static __device__ int left()
    {
        return blockIdx.x * COLS;
    }

    static __device__ int own_row(int i)
    {
        return threadIdx.x / COLS + i * WARPS;
    }

    static __device__ int own_col()
    {
        return threadIdx.x % COLS;
    }

    /* Fills the quads that `bank` reads with `fetch(row, col)`, AT_ONCE per thread at a time. */
    template <int AT_ONCE, typename Fetch> __device__ void load(const lk_bank &bank, Fetch fetch)
    {
        const unsigned cols = COLS + bank.pairs - 1, count = cols * (ROWS + bank.pairs - 1);
        /* Multiplying by this and shifting divides exactly, since `count` is small. */
        const unsigned reciprocal = LK_CEIL_DIV(1U << 20, cols);
        /* The tile may still be in use, and what `fetch` reads may be unwritten. */
        __syncthreads();
#pragma unroll 1
        for (unsigned first = threadIdx.x; first < count; first += AT_ONCE * LK_BLOCK_THREADS) {
            float4 fetched[AT_ONCE];
            unsigned indices[AT_ONCE];
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) {
                const unsigned at = min(first + i * LK_BLOCK_THREADS, count - 1);
                const unsigned row = at * reciprocal >> 20, col = at - row * cols;
                fetched[i] = fetch(row, col);
                indices[i] = row * INPUT_COLS + col;
            }
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++)
                if (first + i * LK_BLOCK_THREADS < count)
                    quads[indices[i]] = fetched[i];
        }
        __syncthreads();
    }

    /* Filters the tile into this thread's `results`. It overwrites `quads`. */
    __device__ void filter(const lk_bank &bank, float4 (&results)[PER_THREAD])
    {
        float4 *own = &quads[own_row(0) * INPUT_COLS + own_col()];
        pass<1>(bank, own, results);
        __syncwarp(); /* A row belongs to one warp, which may now overwrite it. */
#pragma unroll
        for (int i = 0; i < PER_THREAD; i++)
            own[i * WARPS * INPUT_COLS] = results[i];
        for (int i = PER_THREAD; own_row(i) < ROWS + bank.pairs - 1; i++) {
            float4 below[1];
            pass<1>(bank, own + i * WARPS * INPUT_COLS, below);
            __syncwarp();
            own[i * WARPS * INPUT_COLS] = below[0];
        }
        __syncthreads();
        pass<INPUT_COLS>(bank, own, results);
    }

  private:
    /* Filters the pairs (x, y) and (z, w), and transposes each quad for the other axis's pass. */
    template <int STEP, int COUNT>
    static __device__ void pass(const lk_bank &bank, const float4 *from, float4 (&sums)[COUNT])
    {
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            sums[i] = {};
#pragma unroll 1
        for (int pair = 0; pair < bank.pairs; pair++) {
            const float *a = bank.taps[2 * pair], *b = bank.taps[2 * pair + 1];
#pragma unroll
            for (int i = 0; i < COUNT; i++) {
                const float4 quad = from[i * WARPS * INPUT_COLS + pair * STEP];
                sums[i].x = fmaf(a[0], quad.x, fmaf(b[0], quad.y, sums[i].x));
                sums[i].y = fmaf(a[0], quad.z, fmaf(b[0], quad.w, sums[i].y));
                sums[i].z = fmaf(a[1], quad.x, fmaf(b[1], quad.y, sums[i].z));
                sums[i].w = fmaf(a[1], quad.z, fmaf(b[1], quad.w, sums[i].w));
            }
        }
    }
};
