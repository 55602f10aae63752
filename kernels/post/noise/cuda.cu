/* Whitening on the GPU. The noise model is fitted there too, so the host never waits for it. */
#include <stdlib.h>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/median.cuh"
#include "kernels/post/noise/model.h"

namespace
{

constexpr int THREADS = LK_BLOCK_THREADS;
constexpr int PER_THREAD = 16;
constexpr int PER_BLOCK = PER_THREAD * THREADS;

/* Of the frame in hand, in device memory. */
struct findings {
    lk_census census;
    lk_scale scale;
    lk_tally tally;
    lk_cuda_median median;
    lk_whitening whitening;
    float mean_loss;
};

struct whitener {
    lk_cuda_queue queue;
    lk_noise_params params;
    lk_shape shape;
    int pixels, blocks;
    findings *found;
    lk_census *censuses; /* by block */
    double *losses;      /* likewise */
    float *medians, *details;
};

/* Where a thread's `step`th value lies. */
__device__ int place_of(int step)
{
    return blockIdx.x * PER_BLOCK + step * THREADS + threadIdx.x;
}

/* All at once, so that the loads overlap. Beyond the end are NaNs. */
__device__ void load(float (&values)[PER_THREAD], const float *plane, int pixels)
{
    for (int step = 0; step < PER_THREAD; step++)
        values[step] = place_of(step) < pixels ? plane[place_of(step)] : NAN;
}

/* Only thread 0 gets it. */
__device__ lk_census join_block(lk_census own)
{
    using reduce = cub::BlockReduce<lk_census, THREADS>;
    __shared__ typename reduce::TempStorage storage;
    return reduce(storage).Reduce(own,
                                  [](lk_census a, lk_census b) { return lk_census_join(a, b); });
}

/* The grid's y is the row. */
__global__ void find_medians(const float *frame, lk_shape shape, float *medians)
{
    const int row = blockIdx.y, col = blockIdx.x * THREADS + threadIdx.x;
    if (col < shape.cols)
        medians[row * shape.cols + col] = lk_median_around(frame, shape, row, col);
}

__global__ void count_pixels(const float *medians, int pixels, lk_census *censuses)
{
    float values[PER_THREAD];
    load(values, medians, pixels);
    lk_census own = lk_census_empty();
    for (const float pixel : values)
        if (lk_is_finite(pixel))
            own = lk_census_join(own, {pixel, pixel, pixel, 1});
    own = join_block(own);
    if (threadIdx.x == 0)
        censuses[blockIdx.x] = own;
}

/* One block. */
__global__ void find_scale(const lk_census *censuses, int count, lk_noise_params params,
                           findings *found)
{
    lk_census own = lk_census_empty();
    for (int i = threadIdx.x; i < count; i += THREADS)
        own = lk_census_join(own, censuses[i]);
    own = join_block(own);
    if (threadIdx.x == 0) {
        found->census = own;
        found->scale = lk_scale_of(own);
        if (lk_noise_is_given(&params))
            found->whitening = lk_whitening_given(&params, found->scale);
    }
}

__global__ void read_windows(const float *frame, const float *partner, int pitch, lk_shape windows,
                             float *details, findings *found)
{
    constexpr int CELLS = LK_LEVELS * LK_SIZES;
    constexpr int SUMS = CELLS + LK_LEVELS, EDGES = SUMS + LK_LEVELS * LK_WINDOW_SUMS;
    __shared__ uint32_t counts[EDGES + 1]; /* the tally's windows, steps, sums and edges */
    for (int i = threadIdx.x; i < LK_LENGTH(counts); i += THREADS)
        counts[i] = 0;
    __syncthreads();

    const lk_scale scale = found->scale;
#pragma unroll 2
    for (int step = 0; step < PER_THREAD && place_of(step) < windows.rows * windows.cols; step++) {
        const int i = place_of(step), row = i / windows.cols, col = i % windows.cols;
        const int corner = 2 * (row * pitch + col);
        const lk_window window =
            lk_window_at(frame + corner, partner ? partner + corner : nullptr, pitch, scale);
        details[i] = window.detail;
        if (!isnan(window.level)) {
            const lk_tally_place place = lk_tally_place_of(window.detail, window.level);
            atomicAdd(&counts[place.level * LK_SIZES + place.size], 1);
            atomicAdd(&counts[CELLS + place.level], place.step);
            for (int sum = 0; sum < LK_WINDOW_SUMS; sum++)
                atomicAdd(&counts[SUMS + place.level * LK_WINDOW_SUMS + sum], window.terms[sum]);
        } else if (!isnan(window.detail)) {
            atomicAdd(&counts[EDGES], 1);
        }
    }
    __syncthreads();

    for (int i = threadIdx.x; i < CELLS; i += THREADS)
        if (counts[i])
            atomicAdd(&found->tally.windows[i / LK_SIZES][i % LK_SIZES], counts[i]);
    if (threadIdx.x < LK_LEVELS)
        atomicAdd(&found->tally.steps[threadIdx.x], counts[CELLS + threadIdx.x]);
    for (int i = threadIdx.x; i < EDGES - SUMS; i += THREADS)
        if (counts[SUMS + i])
            atomicAdd(&found->tally.sums[i / LK_WINDOW_SUMS][i % LK_WINDOW_SUMS], counts[SUMS + i]);
    if (threadIdx.x == 0)
        atomicAdd(&found->tally.edges, counts[EDGES]);
}

constexpr int FIT_THREADS = 1024;

/* One block. */
__global__ __launch_bounds__(FIT_THREADS) void fit_model(bool stabilise, findings *found)
{
    __shared__ lk_reading totals[LK_LEVELS], readings[LK_LEVELS];
    __shared__ float constant;
    __shared__ unsigned long long best; /* the support's bits, then the pair's inverted */
    if (threadIdx.x < LK_LEVELS)
        totals[threadIdx.x] = lk_reading_of(&found->tally, threadIdx.x);
    if (threadIdx.x == 0)
        best = UINT32_MAX;
    __syncthreads();

    if (threadIdx.x < LK_LEVELS)
        readings[threadIdx.x] = lk_reading_of_noise(&found->tally, totals, threadIdx.x);
    if (threadIdx.x == LK_LEVELS)
        constant = lk_constant_variance(found->median.value, &found->tally, totals);
    __syncthreads();

    unsigned long long own = 0;
    for (uint32_t pair = threadIdx.x; stabilise && pair < LK_LEVEL_PAIRS; pair += FIT_THREADS) {
        const unsigned long long support = __float_as_uint(lk_pair_support(readings, pair));
        own = max(own, support << 32 | ~pair);
    }
    for (int distance = LK_WARP_THREADS / 2; distance > 0; distance /= 2)
        own = max(own, __shfl_xor_sync(~0U, own, distance));
    if (threadIdx.x % LK_WARP_THREADS == 0)
        atomicMax(&best, own);
    __syncthreads();

    if (threadIdx.x == 0)
        found->whitening = lk_whitening_estimated(found->scale, constant, &found->tally, readings,
                                                  ~(uint32_t)best);
}

__global__ void whiten_pixels(const float *frame, const float *medians, lk_shape shape,
                              const findings *found, float *white)
{
    const int pixels = shape.rows * shape.cols;
    const lk_whitening whitening = found->whitening;
    const bool noisy = whitening.sigma > 0;
    float values[PER_THREAD], middles[PER_THREAD];
    load(values, frame, pixels);
    load(middles, medians, pixels);
    unsigned holes = 0;
    for (int step = 0; step < PER_THREAD; step++) {
        if (place_of(step) < pixels) {
            const float tamed = lk_tame(whitening, values[step], middles[step]);
            white[place_of(step)] = noisy ? lk_whiten(whitening, tamed) : 0;
            holes |= !lk_is_finite(values[step]) << step;
        }
    }
    for (; noisy && holes; holes &= holes - 1) {
        const int i = place_of(__ffs(holes) - 1);
        white[i] = lk_whiten_hole(whitening, medians, shape, i / shape.cols, i % shape.cols);
    }
}

__global__ void weigh_losses(const float *frame, const float *medians, const float *plane,
                             int pixels, const findings *found, double *losses)
{
    const lk_whitening whitening = found->whitening;
    float before[PER_THREAD], middles[PER_THREAD], after[PER_THREAD], own = 0;
    load(before, frame, pixels);
    load(middles, medians, pixels);
    load(after, plane, pixels);
    for (int step = 0; step < PER_THREAD; step++)
        own += lk_loss(whitening, before[step], middles[step], after[step]);
    const double sum = lk_block_sum(own);
    if (threadIdx.x == 0)
        losses[blockIdx.x] = sum;
}

/* One block. */
__global__ void find_mean_loss(const double *losses, int count, findings *found)
{
    double own = 0;
    for (int i = threadIdx.x; i < count; i += THREADS)
        own += losses[i];
    const double sum = lk_block_sum(own);
    if (threadIdx.x == 0)
        found->mean_loss = (float)(sum / LK_MAX(found->census.count, 1));
}

__global__ void restore_pixels(const float *frame, const float *medians, float *plane, int pixels,
                               const findings *found)
{
    const lk_whitening whitening = found->whitening;
    const float mean_loss = found->mean_loss;
    float before[PER_THREAD], middles[PER_THREAD], after[PER_THREAD];
    load(before, frame, pixels);
    load(middles, medians, pixels);
    load(after, plane, pixels);
    for (int step = 0; step < PER_THREAD; step++)
        if (place_of(step) < pixels)
            plane[place_of(step)] =
                lk_restore(whitening, before[step], middles[step], after[step], mean_loss);
}

bool estimate(const whitener *self, const float *frame, const float *partner, lk_error *error)
{
    const cudaStream_t stream = self->queue.stream;
    const lk_shape windows = lk_windows_of(self->shape);
    const int count = windows.rows * windows.cols;
    findings *found = self->found;
    if (!lk_cuda_check(cudaMemsetAsync(&found->tally, 0, sizeof found->tally, stream),
                       "clear GPU memory", error))
        return false;
    if (count > 0)
        read_windows<<<LK_CEIL_DIV(count, PER_BLOCK), THREADS, 0, stream>>>(
            frame, partner, self->shape.cols, windows, self->details, found);
    if (!lk_cuda_median_magnitude(self->queue, self->details, count, &found->median, error))
        return false;
    fit_model<<<1, FIT_THREADS, 0, stream>>>(self->params.stabilise, found);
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
    count_pixels<<<self->blocks, THREADS, 0, stream>>>(self->medians, self->pixels, self->censuses);
    find_scale<<<1, THREADS, 0, stream>>>(self->censuses, self->blocks, params, self->found);
    if (!lk_noise_is_given(&params) && !estimate(self, frame, partner, error))
        return false;
    whiten_pixels<<<self->blocks, THREADS, 0, stream>>>(frame, self->medians, self->shape,
                                                        self->found, white);
    return lk_cuda_check(cudaGetLastError(), "whiten a frame", error);
}

bool restore(void *state, const float *frame, float *plane, lk_error *error)
{
    const whitener *self = static_cast<whitener *>(state);
    const cudaStream_t stream = self->queue.stream;
    weigh_losses<<<self->blocks, THREADS, 0, stream>>>(frame, self->medians, plane, self->pixels,
                                                       self->found, self->losses);
    find_mean_loss<<<1, THREADS, 0, stream>>>(self->losses, self->blocks, self->found);
    restore_pixels<<<self->blocks, THREADS, 0, stream>>>(frame, self->medians, plane, self->pixels,
                                                         self->found);
    return lk_cuda_check(cudaGetLastError(), "restore a frame", error);
}

bool give_noise(void *state, lk_noise *noise, lk_error *error)
{
    const whitener *self = static_cast<whitener *>(state);
    const cudaStream_t stream = self->queue.stream;
    lk_whitening whitening;
    if (!lk_cuda_check(cudaMemcpyAsync(&whitening, &self->found->whitening, sizeof whitening,
                                       cudaMemcpyDeviceToHost, stream),
                       "fetch the noise", error) ||
        !lk_cuda_check(cudaStreamSynchronize(stream), "finish a kernel", error))
        return false;
    *noise = lk_noise_of(whitening);
    return true;
}

void close_whitener(void *state)
{
    whitener *self = static_cast<whitener *>(state);
    cudaFree(self->details);
    cudaFree(self->medians);
    cudaFree(self->losses);
    cudaFree(self->censuses);
    cudaFree(self->found);
    free(self);
}

void *open_whitener(lk_backend *backend, const lk_post_params *params, lk_shape shape,
                    lk_error *error)
{
    whitener *self = static_cast<whitener *>(calloc(1, sizeof *self));
    if (!self) {
        lk_error_set(error, "out of memory");
        return nullptr;
    }
    const lk_shape windows = lk_windows_of(shape);
    self->queue = lk_cuda_queue_of(backend);
    self->params = params->noise;
    self->shape = shape;
    self->pixels = shape.rows * shape.cols;
    self->blocks = LK_CEIL_DIV(self->pixels, PER_BLOCK);
    if (lk_cuda_alloc(&self->found, 1, error) &&
        lk_cuda_alloc(&self->censuses, self->blocks, error) &&
        lk_cuda_alloc(&self->losses, self->blocks, error) &&
        lk_cuda_alloc(&self->medians, self->pixels, error) &&
        lk_cuda_alloc(&self->details, windows.rows * windows.cols + 1, error))
        return self;
    close_whitener(self);
    return nullptr;
}

} // namespace

const lk_whitener_ops lk_cuda_whitener = {open_whitener, close_whitener, whiten, restore,
                                          give_noise};
