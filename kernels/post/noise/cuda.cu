/* The CUDA back end's lk_whitener_ops. The GPU fits the noise model, so the host never waits. */
#include <stdlib.h>

#include "kernels/cuda/block_sum.cuh"
#include "kernels/cuda/median.cuh"
#include "kernels/post/noise/model.h"

namespace
{

constexpr int THREADS = LK_BLOCK_THREADS;
constexpr int PER_THREAD = 16;
constexpr int PER_BLOCK = PER_THREAD * THREADS;

/* What the kernels have found out about the current frame. It lies in device memory. */
struct frame_state {
    lk_pixel_summary summary;
    lk_scale scale;
    lk_window_histogram histogram;
    lk_cuda_median median;
    lk_whitening whitening;
    float mean_loss;
};

struct whitener {
    lk_cuda_queue queue;
    lk_noise_params params;
    lk_shape shape;
    int pixels, blocks;
    frame_state *current;
    lk_pixel_summary *summaries; /* There is one for each block. */
    double *losses;              /* There is one for each block. */
    float *medians, *details;
};

/* Returns the index of this thread's value number `step`. */
__device__ int index_of(int step)
{
    return blockIdx.x * PER_BLOCK + step * THREADS + threadIdx.x;
}

/* Loads all of a thread's values at once, so that the loads overlap. Those past the end are NaN. */
__device__ void load(float (&values)[PER_THREAD], const float *plane, int pixels)
{
    for (int step = 0; step < PER_THREAD; step++)
        values[step] = index_of(step) < pixels ? plane[index_of(step)] : NAN;
}

/* Merges the summaries of a block's threads. Only thread 0 gets the result. */
__device__ lk_pixel_summary merge_block(lk_pixel_summary own)
{
    using reduce = cub::BlockReduce<lk_pixel_summary, THREADS>;
    __shared__ typename reduce::TempStorage storage;
    return reduce(storage).Reduce(
        own, [](lk_pixel_summary a, lk_pixel_summary b) { return lk_pixel_summary_merge(a, b); });
}

/* The grid's y is the row. */
__global__ void find_medians(const float *frame, lk_shape shape, float *medians)
{
    const int row = blockIdx.y, col = blockIdx.x * THREADS + threadIdx.x;
    if (col < shape.cols)
        medians[row * shape.cols + col] = lk_median_around(frame, shape, row, col);
}

__global__ void summarise_pixels(const float *medians, int pixels, lk_pixel_summary *summaries)
{
    float values[PER_THREAD];
    load(values, medians, pixels);
    lk_pixel_summary own = lk_pixel_summary_empty();
    for (const float pixel : values)
        if (lk_is_finite(pixel))
            own = lk_pixel_summary_merge(own, {pixel, pixel, pixel, 1});
    own = merge_block(own);
    if (threadIdx.x == 0)
        summaries[blockIdx.x] = own;
}

/* It is launched as one block. */
__global__ void find_scale(const lk_pixel_summary *summaries, int count, lk_noise_params params,
                           frame_state *current)
{
    lk_pixel_summary own = lk_pixel_summary_empty();
    for (int i = threadIdx.x; i < count; i += THREADS)
        own = lk_pixel_summary_merge(own, summaries[i]);
    own = merge_block(own);
    if (threadIdx.x == 0) {
        current->summary = own;
        current->scale = lk_scale_of(own);
        if (lk_noise_is_given(&params))
            current->whitening = lk_whitening_given(&params, current->scale);
    }
}

__global__ void measure_windows(const float *frame, const float *partner, int pitch,
                                lk_shape windows, float *details, frame_state *current)
{
    constexpr int CELLS = LK_LEVEL_BINS * LK_SIZE_BINS;
    constexpr int SUMS = CELLS + LK_LEVEL_BINS, EDGES = SUMS + LK_LEVEL_BINS * LK_WINDOW_SUMS;
    /* These are the histogram's windows, steps, sums and edges. */
    __shared__ uint32_t counts[EDGES + 1];
    for (int i = threadIdx.x; i < LK_LENGTH(counts); i += THREADS)
        counts[i] = 0;
    __syncthreads();

    const lk_scale scale = current->scale;
#pragma unroll 2
    for (int step = 0; step < PER_THREAD && index_of(step) < windows.rows * windows.cols; step++) {
        const int i = index_of(step), row = i / windows.cols, col = i % windows.cols;
        const int corner = 2 * (row * pitch + col);
        const lk_window window =
            lk_window_at(frame + corner, partner ? partner + corner : nullptr, pitch, scale);
        details[i] = window.detail;
        if (!isnan(window.level)) {
            const lk_window_bin bin = lk_window_bin_of(window.detail, window.level);
            atomicAdd(&counts[bin.level * LK_SIZE_BINS + bin.size], 1);
            atomicAdd(&counts[CELLS + bin.level], bin.step);
            for (int sum = 0; sum < LK_WINDOW_SUMS; sum++)
                atomicAdd(&counts[SUMS + bin.level * LK_WINDOW_SUMS + sum], window.terms[sum]);
        } else if (!isnan(window.detail)) {
            atomicAdd(&counts[EDGES], 1);
        }
    }
    __syncthreads();

    for (int i = threadIdx.x; i < CELLS; i += THREADS)
        if (counts[i])
            atomicAdd(&current->histogram.windows[i / LK_SIZE_BINS][i % LK_SIZE_BINS], counts[i]);
    if (threadIdx.x < LK_LEVEL_BINS)
        atomicAdd(&current->histogram.steps[threadIdx.x], counts[CELLS + threadIdx.x]);
    for (int i = threadIdx.x; i < EDGES - SUMS; i += THREADS)
        if (counts[SUMS + i])
            atomicAdd(&current->histogram.sums[i / LK_WINDOW_SUMS][i % LK_WINDOW_SUMS],
                      counts[SUMS + i]);
    if (threadIdx.x == 0)
        atomicAdd(&current->histogram.edges, counts[EDGES]);
}

constexpr int FIT_THREADS = 1024;

/* It is launched as one block. */
__global__ __launch_bounds__(FIT_THREADS) void fit_model(bool stabilise, frame_state *current)
{
    __shared__ lk_level_stats totals[LK_LEVEL_BINS], levels[LK_LEVEL_BINS];
    __shared__ float constant;
    /* It holds the support's bits, then the pair's inverted bits. */
    __shared__ unsigned long long best;
    if (threadIdx.x < LK_LEVEL_BINS)
        totals[threadIdx.x] = lk_level_stats_of(&current->histogram, threadIdx.x);
    if (threadIdx.x == 0)
        best = UINT32_MAX;
    __syncthreads();

    if (threadIdx.x < LK_LEVEL_BINS)
        levels[threadIdx.x] = lk_level_noise_stats(&current->histogram, totals, threadIdx.x);
    if (threadIdx.x == LK_LEVEL_BINS)
        constant = lk_constant_variance(current->median.value, &current->histogram, totals);
    __syncthreads();

    unsigned long long own = 0;
    for (uint32_t pair = threadIdx.x; stabilise && pair < LK_LEVEL_PAIRS; pair += FIT_THREADS) {
        const unsigned long long support = __float_as_uint(lk_pair_support(levels, pair));
        own = max(own, support << 32 | ~pair);
    }
    for (int distance = LK_WARP_THREADS / 2; distance > 0; distance /= 2)
        own = max(own, __shfl_xor_sync(~0U, own, distance));
    if (threadIdx.x % LK_WARP_THREADS == 0)
        atomicMax(&best, own);
    __syncthreads();

    if (threadIdx.x == 0)
        current->whitening = lk_whitening_estimated(current->scale, constant, &current->histogram,
                                                    levels, ~(uint32_t)best);
}

__global__ void whiten_pixels(const float *frame, const float *medians, lk_shape shape,
                              const frame_state *current, float *white)
{
    const int pixels = shape.rows * shape.cols;
    const lk_whitening whitening = current->whitening;
    const bool noisy = whitening.sigma > 0;
    float values[PER_THREAD], own_medians[PER_THREAD];
    load(values, frame, pixels);
    load(own_medians, medians, pixels);
    unsigned holes = 0;
    for (int step = 0; step < PER_THREAD; step++) {
        if (index_of(step) < pixels) {
            const float value = lk_replace_outlier(whitening, values[step], own_medians[step]);
            white[index_of(step)] = noisy ? lk_whiten(whitening, value) : 0;
            holes |= !lk_is_finite(values[step]) << step;
        }
    }
    for (; noisy && holes; holes &= holes - 1) {
        const int i = index_of(__ffs(holes) - 1);
        white[i] = lk_whiten_missing(whitening, medians, shape, i / shape.cols, i % shape.cols);
    }
}

__global__ void sum_losses(const float *frame, const float *medians, const float *plane, int pixels,
                           const frame_state *current, double *losses)
{
    const lk_whitening whitening = current->whitening;
    float before[PER_THREAD], own_medians[PER_THREAD], after[PER_THREAD], own = 0;
    load(before, frame, pixels);
    load(own_medians, medians, pixels);
    load(after, plane, pixels);
    for (int step = 0; step < PER_THREAD; step++)
        own += lk_flux_loss(whitening, before[step], own_medians[step], after[step]);
    const double sum = lk_block_sum(own);
    if (threadIdx.x == 0)
        losses[blockIdx.x] = sum;
}

/* It is launched as one block. */
__global__ void find_mean_loss(const double *losses, int count, frame_state *current)
{
    double own = 0;
    for (int i = threadIdx.x; i < count; i += THREADS)
        own += losses[i];
    const double sum = lk_block_sum(own);
    if (threadIdx.x == 0)
        current->mean_loss = (float)(sum / LK_MAX(current->summary.count, 1));
}

__global__ void restore_pixels(const float *frame, const float *medians, float *plane, int pixels,
                               const frame_state *current)
{
    const lk_whitening whitening = current->whitening;
    const float mean_loss = current->mean_loss;
    float before[PER_THREAD], own_medians[PER_THREAD], after[PER_THREAD];
    load(before, frame, pixels);
    load(own_medians, medians, pixels);
    load(after, plane, pixels);
    for (int step = 0; step < PER_THREAD; step++)
        if (index_of(step) < pixels)
            plane[index_of(step)] =
                lk_restore(whitening, before[step], own_medians[step], after[step], mean_loss);
}

bool estimate(const whitener *self, const float *frame, const float *partner, lk_error *error)
{
    const cudaStream_t stream = self->queue.stream;
    const lk_shape windows = lk_window_grid_of(self->shape);
    const int count = windows.rows * windows.cols;
    frame_state *current = self->current;
    if (!lk_cuda_clear(stream, &current->histogram, sizeof current->histogram, error))
        return false;
    if (count > 0)
        measure_windows<<<LK_CEIL_DIV(count, PER_BLOCK), THREADS, 0, stream>>>(
            frame, partner, self->shape.cols, windows, self->details, current);
    if (!lk_cuda_median_magnitude(self->queue, self->details, count, &current->median, error))
        return false;
    fit_model<<<1, FIT_THREADS, 0, stream>>>(self->params.stabilise, current);
    return true;
}

bool whiten(void *state, const float *frame, const float *partner, double sigma, float *white,
            lk_error *error)
{
    const whitener *self = static_cast<whitener *>(state);
    const cudaStream_t stream = self->queue.stream;
    const lk_noise_params params = lk_noise_with_sigma(self->params, sigma);
    const dim3 rows(LK_CEIL_DIV(self->shape.cols, THREADS), self->shape.rows);
    find_medians<<<rows, THREADS, 0, stream>>>(frame, self->shape, self->medians);
    summarise_pixels<<<self->blocks, THREADS, 0, stream>>>(self->medians, self->pixels,
                                                           self->summaries);
    find_scale<<<1, THREADS, 0, stream>>>(self->summaries, self->blocks, params, self->current);
    if (!lk_noise_is_given(&params) && !estimate(self, frame, partner, error))
        return false;
    whiten_pixels<<<self->blocks, THREADS, 0, stream>>>(frame, self->medians, self->shape,
                                                        self->current, white);
    return lk_cuda_check(cudaGetLastError(), "whiten a frame", error);
}

bool restore(void *state, const float *frame, float *plane, lk_error *error)
{
    const whitener *self = static_cast<whitener *>(state);
    const cudaStream_t stream = self->queue.stream;
    sum_losses<<<self->blocks, THREADS, 0, stream>>>(frame, self->medians, plane, self->pixels,
                                                     self->current, self->losses);
    find_mean_loss<<<1, THREADS, 0, stream>>>(self->losses, self->blocks, self->current);
    restore_pixels<<<self->blocks, THREADS, 0, stream>>>(frame, self->medians, plane, self->pixels,
                                                         self->current);
    return lk_cuda_check(cudaGetLastError(), "restore a frame", error);
}

bool get_noise(void *state, lk_noise *noise, lk_error *error)
{
    const whitener *self = static_cast<whitener *>(state);
    const cudaStream_t stream = self->queue.stream;
    lk_whitening whitening;
    if (!lk_cuda_check(cudaMemcpyAsync(&whitening, &self->current->whitening, sizeof whitening,
                                       cudaMemcpyDeviceToHost, stream),
                       "fetch the noise", error) ||
        !lk_cuda_wait(stream, error))
        return false;
    *noise = lk_noise_of(whitening);
    return true;
}

void close_whitener(void *state)
{
    whitener *self = static_cast<whitener *>(state);
    lk_cuda_free(self->details, self->medians, self->losses, self->summaries, self->current);
    free(self);
}

void *open_whitener(lk_backend *backend, const lk_post_params *params, lk_shape shape,
                    lk_error *error)
{
    whitener *self = lk_cuda_new_state<whitener>(error);
    if (!self)
        return nullptr;
    const lk_shape windows = lk_window_grid_of(shape);
    self->queue = lk_cuda_queue_of(backend);
    self->params = params->noise;
    self->shape = shape;
    self->pixels = shape.rows * shape.cols;
    self->blocks = LK_CEIL_DIV(self->pixels, PER_BLOCK);
    if (lk_cuda_alloc(&self->current, 1, error) &&
        lk_cuda_alloc(&self->summaries, self->blocks, error) &&
        lk_cuda_alloc(&self->losses, self->blocks, error) &&
        lk_cuda_alloc(&self->medians, self->pixels, error) &&
        lk_cuda_alloc(&self->details, windows.rows * windows.cols + 1, error))
        return self;
    close_whitener(self);
    return nullptr;
}

} // namespace

const lk_whitener_ops lk_cuda_whitener = {open_whitener, close_whitener, whiten, restore,
                                          get_noise};
