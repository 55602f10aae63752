/*
 * The CUDA back end's wavelet filter. One launch does one level for a batch of shifts. Details are
 * shrunk as the synthesis loads them. At the finest level a block takes the batch's shifts in turn,
 * so that their mean is written once.
 */
#include <stdlib.h>

#include "kernels/cuda/block_sum.cuh"
#include "kernels/cuda/kernel_api.cuh"
#include "kernels/cuda/median.cuh"
#include "kernels/post/wavelet/shrink.h"
#include "kernels/post/wavelet/tile.cuh"

namespace
{

using tile = lk_quad_tile;

constexpr int LOADS_AT_ONCE = 4; /* This loads a whole tile, for up to 8 taps. */
constexpr int BLOCKS_PER_SM = 4;
/* A thread of the `local` rule takes this many rows of one column. */
constexpr int LOCAL_ROWS = 8;

/* Each shift of a batch has its own pyramid, so a large frame has smaller batches. */
constexpr size_t MAX_BATCH_SHIFTS = 4, MAX_BATCH_BYTES = 512 * LK_MIB;

/* One level of a batch of shifts. */
struct batch {
    int number, count; /* These are the level's number, and how many shifts there are. */
    lk_wavelet_level of[MAX_BATCH_SHIFTS];
    float *details[MAX_BATCH_SHIFTS]; /* The synthesis finds the three detail bands here. */
    float (*thresholds)[LK_BANDS];    /* There is one set for each shift. */
};

struct wavelet {
    lk_cuda_queue queue;
    lk_wavelet_plan plan;
    int batch_shifts;
    float *pyramids;
    /* It holds one level's details for the `local` rule, which cannot work in place. */
    float *shrunk;
    float (*energies)[LK_BANDS];   /* There is one set for each block of the latest analysis. */
    float (*thresholds)[LK_BANDS]; /* There is one set for each level and shift. */
    lk_cuda_median *median;
};

/* Adds up the threads' energies in a fixed order. */
__device__ void store_energies(const float (&own)[LK_BANDS], float *total)
{
    __shared__ float of_warp[tile::WARPS][LK_BANDS];
#pragma unroll
    for (int band = LK_LH; band < LK_BANDS; band++) {
        const float sum = lk_warp_sum(own[band]);
        if (threadIdx.x % LK_WARP_THREADS == 0)
            of_warp[threadIdx.x / LK_WARP_THREADS][band] = sum;
    }
    __syncthreads();
    if (threadIdx.x >= LK_LH && threadIdx.x < LK_BANDS) {
        float sum = 0;
        for (int warp = 0; warp < tile::WARPS; warp++)
            sum += of_warp[warp][threadIdx.x];
        total[threadIdx.x] = sum;
    }
}

__global__ void __launch_bounds__(LK_BLOCK_THREADS, BLOCKS_PER_SM)
    analyse(const __grid_constant__ lk_bank bank, const __grid_constant__ batch shifts,
            const float *noisy, float (*energies)[LK_BANDS])
{
    __shared__ tile loaded;
    __shared__ int row_starts[2 * tile::INPUT_ROWS], cols[2 * tile::INPUT_COLS];
    const lk_wavelet_level &level = shifts.of[blockIdx.z];
    const float *image = shifts.number == 0 ? noisy : level.image;
    if (const int i = threadIdx.x; i < LK_LENGTH(row_starts))
        row_starts[i] = level.shape.cols * lk_wavelet_source(&bank, 2 * tile::top() + i,
                                                             level.shape.rows, level.shift);
    if (const int i = threadIdx.x; i < LK_LENGTH(cols))
        cols[i] = lk_wavelet_source(&bank, 2 * tile::left() + i, level.shape.cols, level.shift);

    loaded.load<LOADS_AT_ONCE>(bank, [&](int row, int col) {
        const int upper = row_starts[2 * row], lower = row_starts[2 * row + 1];
        const int left = cols[2 * col], right = cols[2 * col + 1];
        return float4{image[upper + left], image[upper + right], image[lower + left],
                      image[lower + right]};
    });
    float4 quads[tile::PER_THREAD];
    loaded.filter(bank, quads);

    float own[LK_BANDS] = {};
#pragma unroll
    for (int i = 0; i < tile::PER_THREAD; i++) {
        const int row = tile::top() + tile::own_row(i), col = tile::left() + tile::own_col();
        if (row >= level.band.rows || col >= level.band.cols)
            break;
        const float values[LK_BANDS] = {quads[i].x, quads[i].y, quads[i].z, quads[i].w};
#pragma unroll
        for (int band = 0; band < LK_BANDS; band++) {
            lk_wavelet_band(&level, band)[row * level.band.cols + col] = values[band];
            own[band] += values[band] * values[band];
        }
    }
    store_energies(own, energies[(blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x]);
}

/* Takes one block for each detail band and shift. */
__global__ void __launch_bounds__(LK_BLOCK_THREADS)
    choose_thresholds(const __grid_constant__ lk_wavelet_plan plan,
                      const __grid_constant__ batch shifts, const float (*energies)[LK_BANDS],
                      int tiles, const lk_cuda_median *median)
{
    const int band = LK_LH + blockIdx.x, shift = blockIdx.y;
    double energy = 0;
#pragma unroll 8
    for (int i = threadIdx.x; i < tiles; i += LK_BLOCK_THREADS)
        energy += energies[shift * tiles + i][band];
    energy = lk_block_sum(energy);
    if (threadIdx.x == 0)
        shifts.thresholds[shift][band] =
            lk_wavelet_threshold(&plan, shifts.number, band,
                                 {lk_wavelet_band_size(&shifts.of[shift]), energy,
                                  plan.rule == LK_LEVEL ? median->value : 0});
}

/* The grid's depth counts the detail bands of each shift. */
__global__ void __launch_bounds__(LK_BLOCK_THREADS)
    shrink_locally(const __grid_constant__ lk_wavelet_plan plan,
                   const __grid_constant__ batch shifts)
{
    const int shift = blockIdx.z / LK_DETAILS, band = LK_LH + blockIdx.z % LK_DETAILS;
    const lk_shape shape = shifts.of[shift].band;
    const int top = blockIdx.y * LOCAL_ROWS, col = lk_thread_index();
    if (top >= shape.rows || col >= shape.cols)
        return;
    const float *values = lk_wavelet_band(&shifts.of[shift], band);
    float *shrunk = shifts.details[shift] + (band - LK_LH) * shape.rows * shape.cols;

    int cols[LK_LOCAL_SIDE], starts[LOCAL_ROWS + 2 * LK_LOCAL_RADIUS];
#pragma unroll
    for (int x = 0; x < LK_LENGTH(cols); x++)
        cols[x] = lk_mirrored(col + x - LK_LOCAL_RADIUS, shape.cols);
#pragma unroll
    for (int y = 0; y < LK_LENGTH(starts); y++)
        starts[y] = lk_mirrored(top + y - LK_LOCAL_RADIUS, shape.rows) * shape.cols;

    float across[LK_LENGTH(starts)] = {}, centres[LK_LENGTH(starts)];
#pragma unroll
    for (int y = 0; y < LK_LENGTH(starts); y++) {
        centres[y] = values[starts[y] + cols[LK_LOCAL_RADIUS]];
#pragma unroll
        for (int x = 0; x < LK_LOCAL_SIDE; x++)
            across[y] += values[starts[y] + cols[x]] * values[starts[y] + cols[x]];
    }
#pragma unroll
    for (int y = 0; y < LOCAL_ROWS; y++) {
        float energy = 0;
#pragma unroll
        for (int i = 0; i < LK_LOCAL_SIDE; i++)
            energy += across[y + i];
        if (top + y < shape.rows)
            shrunk[(top + y) * shape.cols + col] = lk_wavelet_shrink_locally(
                centres[y + LK_LOCAL_RADIUS], energy, plan.variance[shifts.number][band]);
    }
}

/* Synthesises this block's tile of one shift's image, with the shift cropped off. */
template <lk_shrinkage function>
__device__ __forceinline__ void synthesise_tile(const lk_wavelet_plan &plan, const batch &shifts,
                                                int shift, float4 (&quads)[tile::PER_THREAD])
{
    __shared__ tile loaded;
    const lk_wavelet_level &level = shifts.of[shift];
    const lk_bank &bank = plan.synthesis[level.shift % 2];
    loaded.load<LOADS_AT_ONCE>(bank, [&](int row, int col) {
        /* What lies beyond the bands has no weight in the image, and need only be finite. */
        row = min(tile::top() + level.shift / 2 + row, level.band.rows - 1);
        col = min(tile::left() + level.shift / 2 + col, level.band.cols - 1);
        const int at = row * level.band.cols + col, count = lk_wavelet_band_size(&level);
        const auto detail = [&](int band) {
            return lk_wavelet_shrink(function, shifts.details[shift][(band - LK_LH) * count + at],
                                     shifts.thresholds[shift][band], plan.mu);
        };
        return float4{level.bands[at], detail(LK_LH), detail(LK_HL), detail(LK_HH)};
    });
    loaded.filter(bank, quads);
}

/* Stores a thread's quads, of which the last may hang over the image's edge. */
__device__ __forceinline__ void store_pixels(const float4 (&quads)[tile::PER_THREAD], float weight,
                                             bool adds, lk_shape shape, float *image)
{
#pragma unroll
    for (int i = 0; i < tile::PER_THREAD; i++) {
        const float pixels[4] = {quads[i].x, quads[i].y, quads[i].z, quads[i].w};
#pragma unroll
        for (int corner = 0; corner < 4; corner++) {
            const int row = 2 * (tile::top() + tile::own_row(i)) + corner / 2;
            const int col = 2 * (tile::left() + tile::own_col()) + corner % 2;
            const int at = row * shape.cols + col;
            if (row < shape.rows && col < shape.cols)
                image[at] = (adds ? image[at] : 0) + weight * pixels[corner];
        }
    }
}

template <lk_shrinkage function>
__global__ void __launch_bounds__(LK_BLOCK_THREADS, BLOCKS_PER_SM)
    synthesise(const __grid_constant__ lk_wavelet_plan plan, const __grid_constant__ batch shifts,
               float *clean)
{
    const bool finest = shifts.number == 0;
    const int first = blockIdx.z, end = finest ? shifts.count : first + 1;
    float4 sums[tile::PER_THREAD] = {};
    for (int shift = first; shift < end; shift++) {
        float4 quads[tile::PER_THREAD];
        synthesise_tile<function>(plan, shifts, shift, quads);
#pragma unroll
        for (int i = 0; i < tile::PER_THREAD; i++)
            sums[i] = {sums[i].x + quads[i].x, sums[i].y + quads[i].y, sums[i].z + quads[i].z,
                       sums[i].w + quads[i].w};
    }
    const lk_wavelet_level &level = shifts.of[first];
    store_pixels(sums, finest ? 1.0F / plan.shifts : 1, level.shift > 0, level.shape,
                 finest ? clean : level.image);
}

/* Returns the size of `wavelet.shrunk` for one shift. */
size_t shrunk_floats(const lk_wavelet_plan &plan)
{
    const lk_shape band = lk_wavelet_largest_band(&plan);
    return plan.rule == LK_LOCAL ? size_t{LK_DETAILS} * band.rows * band.cols : 0;
}

batch batch_of(const wavelet &self, int first_shift, int level)
{
    const lk_wavelet_plan &plan = self.plan;
    batch shifts = {};
    shifts.number = level;
    shifts.count = LK_MIN(self.batch_shifts, plan.shifts - first_shift);
    shifts.thresholds = self.thresholds + level * MAX_BATCH_SHIFTS;
    for (int i = 0; i < shifts.count; i++) {
        float *pyramid = self.pyramids + i * lk_wavelet_pyramid_floats(&plan);
        shifts.of[i] = lk_wavelet_level_of(&plan, pyramid, first_shift + i, level);
        shifts.details[i] = plan.rule == LK_LOCAL ? self.shrunk + i * shrunk_floats(plan)
                                                  : lk_wavelet_band(&shifts.of[i], LK_LH);
    }
    return shifts;
}

bool queue_analysis(const wavelet &self, const batch &shifts, const float *noisy, lk_error *error)
{
    const lk_wavelet_plan &plan = self.plan;
    const lk_wavelet_level &largest = shifts.of[shifts.count - 1];
    const dim3 grid = tile::grid(largest.band, shifts.count);
    analyse<<<grid, LK_BLOCK_THREADS, 0, self.queue.stream>>>(plan.analysis, shifts, noisy,
                                                              self.energies);
    if (plan.rule == LK_LEVEL && /* This rule has only one shift. */
        !lk_cuda_median_magnitude(self.queue, lk_wavelet_band(&largest, LK_HH),
                                  lk_wavelet_band_size(&largest), self.median, error))
        return false;
    choose_thresholds<<<dim3(LK_DETAILS, shifts.count), LK_BLOCK_THREADS, 0, self.queue.stream>>>(
        plan, shifts, self.energies, grid.x * grid.y, self.median);
    return true;
}

void queue_synthesis(const wavelet &self, const batch &shifts, float *clean)
{
    static void (*const kernels[LK_SHRINKAGES])(lk_wavelet_plan, batch, float *) = {
        synthesise<LK_SOFT>, synthesise<LK_HARD>, synthesise<LK_IMPROVED>};
    const lk_wavelet_plan &plan = self.plan;
    const lk_wavelet_level &largest = shifts.of[shifts.count - 1];
    if (plan.rule == LK_LOCAL) {
        const dim3 grid(LK_CEIL_DIV(largest.band.cols, LK_BLOCK_THREADS),
                        LK_CEIL_DIV(largest.band.rows, LOCAL_ROWS), LK_DETAILS * shifts.count);
        shrink_locally<<<grid, LK_BLOCK_THREADS, 0, self.queue.stream>>>(plan, shifts);
    }
    const lk_shape quads = {LK_CEIL_DIV(largest.shape.rows, 2), LK_CEIL_DIV(largest.shape.cols, 2)};
    const dim3 grid = tile::grid(quads, shifts.number == 0 ? 1 : shifts.count);
    kernels[plan.function]<<<grid, LK_BLOCK_THREADS, 0, self.queue.stream>>>(plan, shifts, clean);
}

bool run(void *state, const float *noisy, float *clean, lk_error *error)
{
    const wavelet &self = *static_cast<wavelet *>(state);
    for (int shift = 0; shift < self.plan.shifts; shift += self.batch_shifts) {
        for (int level = 0; level < self.plan.levels; level++)
            if (!queue_analysis(self, batch_of(self, shift, level), noisy, error))
                return false;
        for (int level = self.plan.levels - 1; level >= 0; level--)
            queue_synthesis(self, batch_of(self, shift, level), clean);
    }
    return lk_cuda_check(cudaGetLastError(), "run the wavelet filter", error);
}

void close_wavelet(void *state)
{
    wavelet *self = static_cast<wavelet *>(state);
    lk_cuda_free(self->median, self->thresholds, self->energies, self->shrunk, self->pyramids);
    free(self);
}

bool allocate(wavelet *self, lk_error *error)
{
    const lk_wavelet_plan &plan = self->plan;
    const size_t floats = lk_wavelet_pyramid_floats(&plan), shrunk = shrunk_floats(plan);
    const size_t fitting = LK_MAX(MAX_BATCH_BYTES / sizeof(float) / (floats + shrunk), 1);
    self->batch_shifts = LK_MIN(plan.shifts, int(LK_MIN(fitting, MAX_BATCH_SHIFTS)));
    const dim3 grid = tile::grid(lk_wavelet_largest_band(&plan), self->batch_shifts);
    return lk_cuda_alloc(&self->pyramids, self->batch_shifts * floats, error) &&
           (!shrunk || lk_cuda_alloc(&self->shrunk, self->batch_shifts * shrunk, error)) &&
           lk_cuda_alloc(&self->energies, grid.x * grid.y * grid.z, error) &&
           lk_cuda_alloc(&self->thresholds, plan.levels * MAX_BATCH_SHIFTS, error) &&
           lk_cuda_alloc(&self->median, 1, error);
}

void *open_wavelet(lk_backend *backend, const lk_post_params *params, lk_shape shape,
                   lk_error *error)
{
    wavelet *self = lk_cuda_new_state<wavelet>(error);
    if (!self)
        return nullptr;
    self->queue = lk_cuda_queue_of(backend);
    self->plan = lk_wavelet_plan_of(&params->wavelet, shape);
    if (allocate(self, error))
        return self;
    close_wavelet(self);
    return nullptr;
}

} // namespace

const lk_filter_ops lk_cuda_wavelet = {open_wavelet, close_wavelet, nullptr, run};
