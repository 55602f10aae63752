/*
 * The metric `gradient` in CUDA, on the thread that owns the queue. It makes one pass over the
 * frame in its own pixel type. A thread sums a strip of 8 x 8 terms, and loads each of its rows
 * once, as an `lk_pack`. A frame's features are its blocks' sums, which `lk_sums_score` adds up.
 */
#include "kernels/cuda/sums.cuh"
#include "kernels/metric/gradient/gradient.h"

namespace
{

constexpr int STRIP_ROWS = 8;

__host__ __device__ int strips_across(int cols)
{
    return LK_CEIL_DIV(cols - 1, LK_PACK_PIXELS);
}

int blocks_of(lk_rect area)
{
    const int strips = strips_across(area.cols) * LK_CEIL_DIV(area.rows - 1, STRIP_ROWS);
    return LK_CEIL_DIV(strips, LK_BLOCK_THREADS);
}

/* The hardware's square root is accurate to 2^-22, and unlike sqrtf takes one instruction. */
__device__ __forceinline__ float quick_sqrt(float value)
{
    float root;
    asm("sqrt.approx.ftz.f32 %0, %1;" : "=f"(root) : "f"(value));
    return root;
}

template <lk_pixel_type type, typename T>
__device__ __forceinline__ lk_gradient_sum sum_strip(lk_view area, int top, int left)
{
    const int rows = min(STRIP_ROWS, area.rows - 1 - top);
    const int cols = min(LK_PACK_PIXELS, area.cols - 1 - left);

    /* All loads come first, to be in flight together. Past an edge, the last pixel is repeated. */
    lk_pack<T> packs[STRIP_ROWS + 1];
    T beyond[STRIP_ROWS]; /* The pixel to the right of each pack. */
#pragma unroll
    for (int y = 0; y <= STRIP_ROWS; y++) {
        const int row = top + min(y, rows);
        packs[y] = lk_pack_load<T>(area, row, left);
        if (y < STRIP_ROWS)
            beyond[y] = static_cast<const T *>(lk_view_row(area, row))[left + cols];
    }

    float narrow_total = 0;
    lk_gradient_sum sum = {0, 0};
#pragma unroll
    for (int y = 0; y < STRIP_ROWS; y++) {
#pragma unroll
        for (int x = 0; x < LK_PACK_PIXELS; x++) {
            const T here = packs[y].at[x], below = packs[y + 1].at[x];
            const T right = x + 1 < LK_PACK_PIXELS ? packs[y].at[x + 1] : beyond[y];
            if (y >= rows || x >= cols)
                continue;
            if (lk_pixel_is_narrow(type)) {
                narrow_total += quick_sqrt(lk_gradient_square_narrow(here, below, right));
            } else if (lk_gradient_has_term(here, below, right, type)) {
                sum.total += sqrt(lk_gradient_square(here, below, right));
                sum.terms += 1;
            }
        }
    }
    return lk_pixel_is_narrow(type) ? lk_gradient_sum{narrow_total, double(rows * cols)} : sum;
}

template <lk_pixel_type type, typename T>
__global__ void __launch_bounds__(LK_BLOCK_THREADS)
    sum_frame(lk_frame_run frames, lk_gradient_sum *sums)
{
    const lk_view area = lk_frame_run_at(frames, blockIdx.y);
    const int strip = lk_thread_index();
    const int top = strip / strips_across(area.cols) * STRIP_ROWS;
    const int left = strip % strips_across(area.cols) * LK_PACK_PIXELS;

    lk_gradient_sum sum = {0, 0};
    if (top < area.rows - 1)
        sum = sum_strip<type, T>(area, top, left);
    lk_sums_store(sum, sums);
}

bool make_plan(const lk_cuda_queue &, lk_plan *plan, lk_error *)
{
    plan->feature_bytes = blocks_of(plan->area) * sizeof(lk_gradient_sum);
    return true;
}

bool measure(const lk_cuda_queue &queue, lk_measure_step step, lk_frame_run frames, lk_error *error)
{
    static void (*const kernels[])(lk_frame_run, lk_gradient_sum *) = LK_CUDA_TYPED(sum_frame);
    const dim3 blocks(blocks_of(step.plan->area), frames.count);
    kernels[frames.first.type]<<<blocks, LK_BLOCK_THREADS, 0, queue.stream>>>(
        frames, static_cast<lk_gradient_sum *>(step.features));
    return lk_cuda_check(cudaGetLastError(), "measure the gradient", error);
}

} // namespace

const lk_cuda_metric lk_cuda_gradient = {
    make_plan, nullptr, measure, lk_sums_score<lk_gradient_sum, lk_gradient_score>, false, true};
