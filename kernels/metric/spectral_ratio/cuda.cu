/*
 * The metric `spectral_ratio` in CUDA, on the thread that owns the queue.
 *
 * For each frame it finds the level, applies the window, transforms with cuFFT and picks the ring's
 * powers. A burst's features are a matrix with a column for each frame. So the burst's sum at each
 * frequency, and each frame's sum over the ring, are two matrix-vector products in cuBLAS.
 */
#include <stdlib.h>

#include "kernels/cuda/block_sum.cuh"
#include "kernels/cuda/kernel_api.cuh"
#include "kernels/metric/spectral_ratio/spectral_ratio.h"

namespace
{

/* Each block leaves one sum, and one block of as many threads adds those up. */
constexpr int SUM_BLOCKS = LK_BLOCK_THREADS;

constexpr int ROWS_PER_THREAD = 8;
constexpr int BATCH = 10; /* cuFFT is fastest with this many frames, if so many come at once. */

/* The buffers for a fixed number of frames. This file's structs point only to device memory. */
struct workspace {
    lk_cuda_transform transform;
    lk_spectral_sums *sums;
    lk_spectral_level *levels;
    float *input;
    cufftComplex *spectra;
};

struct state {
    workspace single, batch; /* `batch` is allocated when it is first needed. */
    int bin_count;
    lk_ring_bin *bins;
    float *window;
    float *per_frame; /* It has `LK_MAX_FRAMES` elements. */
    float *bin_sums, *factors;
};

int blocks_for(int threads)
{
    return LK_CEIL_DIV(threads, LK_BLOCK_THREADS);
}

__device__ __forceinline__ lk_spectral_sums sum_block(lk_spectral_sums own)
{
    return {lk_block_sum(own.values), lk_block_sum(own.magnitudes), lk_block_sum(own.pixels)};
}

/* In `sum_area`, `find_level`, `window_area` and `pick_features`, the grid's z is the frame. */
template <lk_pixel_type type, typename T>
__global__ void __launch_bounds__(LK_BLOCK_THREADS) sum_area(lk_cuda_frames frames, workspace work)
{
    const lk_view area = frames[blockIdx.z];
    const int across = LK_CEIL_DIV(area.cols, LK_PACK_PIXELS);
    lk_spectral_sums sum = {0, 0, 0};
    for (int i = lk_thread_index(); i < across * area.rows; i += SUM_BLOCKS * LK_BLOCK_THREADS) {
        const int left = i % across * LK_PACK_PIXELS;
        const lk_pack<T> pack = lk_pack_load<T>(area, i / across, left);
#pragma unroll
        for (int x = 0; x < LK_PACK_PIXELS; x++) {
            const double value = pack.at[x];
            if (left + x < area.cols && lk_pixel_is_present(value, type)) {
                sum.values += value;
                sum.magnitudes += fabs(value);
                sum.pixels += 1;
            }
        }
    }
    sum = sum_block(sum);
    if (threadIdx.x == 0)
        work.sums[blockIdx.z * SUM_BLOCKS + blockIdx.x] = sum;
}

__global__ void __launch_bounds__(LK_BLOCK_THREADS) find_level(workspace work)
{
    const lk_spectral_sums sum = sum_block(work.sums[blockIdx.z * SUM_BLOCKS + threadIdx.x]);
    if (threadIdx.x == 0)
        work.levels[blockIdx.z] = lk_spectral_level_of(sum);
}

/* All loads come first, to be in flight together. Past the last row, that row is repeated. */
template <lk_pixel_type type, typename T>
__global__ void window_area(lk_cuda_frames frames, workspace work, const float *__restrict__ window)
{
    const lk_view area = frames[blockIdx.z];
    const int x = lk_thread_index(), top = blockIdx.y * ROWS_PER_THREAD;
    if (x >= area.cols)
        return;
    const lk_spectral_level level = work.levels[blockIdx.z];
    float values[ROWS_PER_THREAD];
#pragma unroll
    for (int i = 0; i < ROWS_PER_THREAD; i++) {
        const int y = min(top + i, area.rows - 1);
        values[i] = lk_spectral_input(static_cast<const T *>(lk_view_row(area, y))[x], type, level,
                                      window[y] * window[area.rows + x]);
    }
    float *input = work.input + (size_t{blockIdx.z} * area.rows + top) * area.cols + x;
#pragma unroll
    for (int i = 0; i < ROWS_PER_THREAD; i++)
        if (top + i < area.rows)
            input[i * area.cols] = values[i];
}

__global__ void pick_features(state self, workspace work, lk_rect area, float *features)
{
    const int i = lk_thread_index(), pitch = area.cols / 2 + 1;
    if (i >= self.bin_count)
        return;
    const lk_ring_bin *bin = &self.bins[i];
    const lk_spectral_level level = work.levels[blockIdx.z];
    const cufftComplex *spectrum = work.spectra + size_t{blockIdx.z} * area.rows * pitch;
    const cufftComplex zero = spectrum[0], value = spectrum[bin->row * pitch + bin->col];
    features[size_t{blockIdx.z} * self.bin_count + i] = lk_spectral_feature(
        lk_spectral_power(bin, value.x, value.y, level),
        lk_spectral_power(self.bins, zero.x, zero.y, level), double(area.rows) * area.cols);
}

__global__ void mark_used(state self, const bool *use, int count)
{
    const int i = lk_thread_index();
    if (i < count)
        self.per_frame[i] = use[i];
}

__global__ void make_factors(state self)
{
    const int i = lk_thread_index();
    if (i < self.bin_count)
        self.factors[i] = lk_spectral_factor(&self.bins[i], self.bin_sums[i], self.bin_sums[0]);
}

__global__ void finish_scores(state self, const float *features, const bool *use, int count,
                              double *scores)
{
    const int i = lk_thread_index();
    if (i < count)
        scores[i] =
            lk_spectral_score(self.per_frame[i], features[size_t(i) * self.bin_count], use[i]);
}

bool upload_ring(const lk_cuda_queue &queue, state *self, const lk_plan *plan, lk_error *error)
{
    lk_ring ring;
    const bool ok =
        lk_ring_init(&ring, plan, error) &&
        lk_cuda_upload(queue, &self->bins, ring.bins, ring.count, error) &&
        lk_cuda_upload(queue, &self->window, ring.window, plan->area.rows + plan->area.cols, error);
    self->bin_count = ring.count;
    lk_ring_free(&ring);
    return ok;
}

void free_workspace(workspace *work)
{
    work->transform.destroy();
    lk_cuda_free(work->sums, work->levels, work->input, work->spectra);
    *work = {};
}

bool make_workspace(const lk_cuda_queue &queue, workspace *work, lk_rect area, size_t frames,
                    lk_error *error)
{
    const bool ok =
        work->transform.make(queue.stream, {area.rows, area.cols}, CUFFT_R2C, frames, error) &&
        lk_cuda_alloc(&work->sums, frames * SUM_BLOCKS, error) &&
        lk_cuda_alloc(&work->levels, frames, error) &&
        lk_cuda_alloc(&work->input, frames * area.rows * area.cols, error) &&
        lk_cuda_alloc(&work->spectra, frames * area.rows * (area.cols / 2 + 1), error);
    if (!ok)
        free_workspace(work);
    return ok;
}

bool make_plan(const lk_cuda_queue &queue, lk_plan *plan, lk_error *error)
{
    state *self = static_cast<state *>(plan->state = calloc(1, sizeof *self));
    if (!self)
        return lk_fail_memory(error);
    if (!upload_ring(queue, self, plan, error))
        return false;
    plan->feature_bytes = self->bin_count * sizeof(float);
    return make_workspace(queue, &self->single, plan->area, 1, error) &&
           lk_cuda_alloc(&self->per_frame, LK_MAX_FRAMES, error) &&
           lk_cuda_alloc(&self->bin_sums, self->bin_count, error) &&
           lk_cuda_alloc(&self->factors, self->bin_count, error);
}

void unplan(void *argument)
{
    state *self = static_cast<state *>(argument);
    free_workspace(&self->single);
    free_workspace(&self->batch);
    lk_cuda_free(self->bins, self->window, self->per_frame, self->bin_sums, self->factors);
    free(self);
}

bool measure(const lk_cuda_queue &queue, const lk_plan *plan, lk_cuda_frames frames, void *features,
             lk_error *error)
{
    static void (*const sum_kernels[])(lk_cuda_frames, workspace) = LK_CUDA_TYPED(sum_area);
    static void (*const window_kernels[])(lk_cuda_frames, workspace, const float *) =
        LK_CUDA_TYPED(window_area);
    state &self = *static_cast<state *>(plan->state);
    workspace &work = frames.count == 1 ? self.single : self.batch;
    const lk_rect area = plan->area;
    if (!work.transform.is_made && !make_workspace(queue, &work, area, BATCH, error))
        return false;

    const auto launch = [&](auto kernel, int across, int down, auto... arguments) {
        kernel<<<dim3(across, down, frames.count), LK_BLOCK_THREADS, 0, queue.stream>>>(
            arguments...);
    };
    launch(sum_kernels[frames.first.type], SUM_BLOCKS, 1, frames, work);
    launch(find_level, 1, 1, work);
    launch(window_kernels[frames.first.type], blocks_for(area.cols),
           LK_CEIL_DIV(area.rows, ROWS_PER_THREAD), frames, work, self.window);
    if (!lk_cuda_check(cudaGetLastError(), "window a frame", error) ||
        !lk_cuda_check(cufftExecR2C(work.transform.handle, work.input, work.spectra),
                       "transform a frame", error))
        return false;
    launch(pick_features, blocks_for(self.bin_count), 1, self, work, area,
           static_cast<float *>(features));
    return lk_cuda_check(cudaGetLastError(), "pick the ring's powers", error);
}

bool score(const lk_cuda_queue &queue, const lk_plan *plan, void *features, int count,
           const bool *use, lk_scores *scores, lk_error *error)
{
    const state &self = *static_cast<const state *>(plan->state);
    const float *matrix = static_cast<const float *>(features);
    const auto multiply = [&](cublasOperation_t operation, const float *vector, float *product) {
        const float one = 1, zero = 0;
        return lk_cuda_check(cudaGetLastError(), "prepare the ring's sums", error) &&
               lk_cuda_check(cublasSgemv(queue.blas, operation, self.bin_count, count, &one, matrix,
                                         self.bin_count, vector, 1, &zero, product, 1),
                             "sum the ring", error);
    };

    mark_used<<<blocks_for(count), LK_BLOCK_THREADS, 0, queue.stream>>>(self, use, count);
    if (!multiply(CUBLAS_OP_N, self.per_frame, self.bin_sums))
        return false;
    make_factors<<<blocks_for(self.bin_count), LK_BLOCK_THREADS, 0, queue.stream>>>(self);
    if (!multiply(CUBLAS_OP_T, self.factors, self.per_frame))
        return false;
    finish_scores<<<blocks_for(count), LK_BLOCK_THREADS, 0, queue.stream>>>(self, matrix, use,
                                                                            count, scores->of);
    return lk_cuda_check(cudaGetLastError(), "score the spectral ratio", error);
}

} // namespace

const lk_cuda_metric lk_cuda_spectral_ratio = {make_plan, unplan, measure, score, false, BATCH};
