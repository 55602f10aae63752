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
constexpr int MAX_SUM_BLOCKS = LK_BLOCK_THREADS;

constexpr int ROWS_PER_THREAD = 8;

/*
 * A cuFFT plan is for a fixed number of frames. Small frames are transformed in a batch of about
 * `SMALL_BATCH_PIXELS`, even if fewer have come, since that costs a GPU hardly more than one does.
 * cuFFT is fastest with `LARGE_BATCH_FACTOR` times as many, if so many come at once.
 */
constexpr int SMALL_BATCH_PIXELS = 1 << 20, LARGE_BATCH_FACTOR = 10;

/*
 * For an odd width, cuFFT's real transform may pack two frames of a batch into one complex one, and
 * each would then get the other's rounding errors and NaN. So such frames are given to it as
 * complex numbers. Returns the floats in a pixel of its input.
 */
__host__ __device__ int input_floats(int cols)
{
    return cols % 2 ? 2 : 1;
}

/* Returns the complex numbers in a row of the transform's output. */
__host__ __device__ int spectrum_cols(int cols)
{
    return cols % 2 ? cols : cols / 2 + 1;
}

/* The buffers for a batch. This file's structs point only to device memory. */
struct workspace {
    int frames, sum_blocks;
    lk_cuda_transform transform;
    lk_spectral_sums *sums;
    lk_spectral_level *levels;
    float *input;
    cufftComplex *spectra;
};

struct state {
    workspace small, large; /* `large` is allocated when it is first needed. */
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
__global__ void __launch_bounds__(LK_BLOCK_THREADS) sum_area(lk_frame_run frames, workspace work)
{
    const lk_view area = lk_frame_run_at(frames, blockIdx.z);
    const int across = LK_CEIL_DIV(area.cols, LK_PACK_PIXELS);
    lk_spectral_sums sum = {0, 0, 0};
    for (int i = lk_thread_index(); i < across * area.rows; i += gridDim.x * LK_BLOCK_THREADS) {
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
        work.sums[blockIdx.z * gridDim.x + blockIdx.x] = sum;
}

__global__ void __launch_bounds__(LK_BLOCK_THREADS) find_level(workspace work)
{
    const lk_spectral_sums sum = sum_block(
        int(threadIdx.x) < work.sum_blocks ? work.sums[blockIdx.z * work.sum_blocks + threadIdx.x]
                                           : lk_spectral_sums{0, 0, 0});
    if (threadIdx.x == 0)
        work.levels[blockIdx.z] = lk_spectral_level_of(sum);
}

/* All loads come first, to be in flight together. Past the last row, that row is repeated. */
template <lk_pixel_type type, typename T>
__global__ void window_area(lk_frame_run frames, workspace work, const float *__restrict__ window)
{
    const lk_view area = lk_frame_run_at(frames, blockIdx.z);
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
    const int floats = input_floats(area.cols);
    float *input = work.input + ((size_t{blockIdx.z} * area.rows + top) * area.cols + x) * floats;
#pragma unroll
    for (int i = 0; i < ROWS_PER_THREAD; i++)
        if (top + i < area.rows)
            input[i * area.cols * floats] = values[i];
}

__global__ void pick_features(state self, workspace work, lk_rect area, float *features)
{
    const int i = lk_thread_index(), pitch = spectrum_cols(area.cols);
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
    const size_t floats = frames * area.rows * area.cols * input_floats(area.cols);
    const cufftType type = area.cols % 2 ? CUFFT_C2C : CUFFT_R2C;
    work->frames = frames;
    work->sum_blocks =
        min(blocks_for(LK_CEIL_DIV(area.cols, LK_PACK_PIXELS) * area.rows), MAX_SUM_BLOCKS);
    const bool ok =
        work->transform.make(queue.stream, {area.rows, area.cols}, type, frames, error) &&
        lk_cuda_alloc(&work->sums, frames * work->sum_blocks, error) &&
        lk_cuda_alloc(&work->levels, frames, error) && lk_cuda_alloc(&work->input, floats, error) &&
        lk_cuda_clear(queue.stream, work->input, floats * sizeof(float), error) &&
        lk_cuda_alloc(&work->spectra, frames * area.rows * spectrum_cols(area.cols), error);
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
    const int fitting = SMALL_BATCH_PIXELS / (plan->area.rows * plan->area.cols);
    const int frames = LK_MAX(LK_MIN(fitting, int{LK_RUN_FRAMES}), 1);
    plan->batch_frames = LARGE_BATCH_FACTOR * frames;
    return make_workspace(queue, &self->small, plan->area, frames, error) &&
           lk_cuda_alloc(&self->per_frame, LK_MAX_FRAMES, error) &&
           lk_cuda_alloc(&self->bin_sums, self->bin_count, error) &&
           lk_cuda_alloc(&self->factors, self->bin_count, error);
}

void unplan(void *argument)
{
    state *self = static_cast<state *>(argument);
    free_workspace(&self->small);
    free_workspace(&self->large);
    lk_cuda_free(self->bins, self->window, self->per_frame, self->bin_sums, self->factors);
    free(self);
}

cufftResult transform(const workspace &work, int cols)
{
    return cols % 2
               ? cufftExecC2C(work.transform.handle, reinterpret_cast<cufftComplex *>(work.input),
                              work.spectra, CUFFT_FORWARD)
               : cufftExecR2C(work.transform.handle, work.input, work.spectra);
}

bool measure_batch(const lk_cuda_queue &queue, const workspace &work, lk_measure_step step,
                   lk_frame_run frames, lk_error *error)
{
    static void (*const sum_kernels[])(lk_frame_run, workspace) = LK_CUDA_TYPED(sum_area);
    static void (*const window_kernels[])(lk_frame_run, workspace, const float *) =
        LK_CUDA_TYPED(window_area);
    const state &self = *static_cast<const state *>(step.plan->state);
    const lk_rect area = step.plan->area;
    const auto launch = [&](auto kernel, int across, int down, auto... arguments) {
        kernel<<<dim3(across, down, frames.count), LK_BLOCK_THREADS, 0, queue.stream>>>(
            arguments...);
    };
    launch(sum_kernels[frames.first.type], work.sum_blocks, 1, frames, work);
    launch(find_level, 1, 1, work);
    launch(window_kernels[frames.first.type], blocks_for(area.cols),
           LK_CEIL_DIV(area.rows, ROWS_PER_THREAD), frames, work, self.window);
    if (!lk_cuda_check(cudaGetLastError(), "window a frame", error) ||
        !lk_cuda_check(transform(work, area.cols), "transform a frame", error))
        return false;
    launch(pick_features, blocks_for(self.bin_count), 1, self, work, area,
           static_cast<float *>(step.features));
    return lk_cuda_check(cudaGetLastError(), "pick the ring's powers", error);
}

bool measure(const lk_cuda_queue &queue, lk_measure_step step, lk_frame_run frames, lk_error *error)
{
    const lk_plan *plan = step.plan;
    state &self = *static_cast<state *>(plan->state);
    workspace &work = frames.count == plan->batch_frames ? self.large : self.small;
    bool ok = work.transform.is_made ||
              make_workspace(queue, &work, plan->area, plan->batch_frames, error);
    for (int first = 0; ok && first < frames.count; first += work.frames)
        ok = measure_batch(queue, work, lk_measure_step_from(step, first),
                           lk_frame_run_part(frames, first, work.frames), error);
    return ok;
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

const lk_cuda_metric lk_cuda_spectral_ratio = {make_plan, unplan, measure, score, false, true};
