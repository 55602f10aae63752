/* Plans, and the measuring of a frame: blocks prepare the tiles, and cuFFT transforms them. */
#include "kernels/metric/clarity/cuda.cuh"

#include <stdlib.h>

#include "kernels/cuda/block.cuh"
#include "kernels/metric/clarity/tile.h"

namespace
{

/* Fills the inside of each bordered tile, and starts its record. */
template <lk_pixel_type, typename T>
__global__ void __launch_bounds__(LK_BLOCK_THREADS)
    load_tiles(lk_clarity_buffers self, lk_correction correction, lk_view area, void *features)
{
    __shared__ double mean, per_level;
    const lk_clarity_layout *layout = self.layout;
    const int tile = blockIdx.x, side = layout->side;
    const int top = layout->origin[tile].row, left = layout->origin[tile].col;
    const bool corrected = lk_correction_is_needed(&correction);
    const auto pixel = [&](int i) {
        const int y = top + i / side, x = left + i % side;
        return lk_clarity_pixel(&correction, corrected,
                                static_cast<const T *>(lk_view_row(area, y))[x], y, x);
    };

    lk_clarity_sums sums = {0, 0, 0};
#pragma unroll 8
    for (int i = threadIdx.x; i < side * side; i += LK_BLOCK_THREADS) {
        const double value = pixel(i);
        if (isfinite(value))
            sums = {sums.values + value, sums.magnitudes + fabs(value), sums.pixels + 1};
    }
    sums = {lk_block_sum(sums.values), lk_block_sum(sums.magnitudes), lk_block_sum(sums.pixels)};
    if (threadIdx.x == 0) {
        lk_clarity_record record = {};
        record.figure[LK_CLARITY_LEVEL] = lk_clarity_level(sums);
        static_cast<lk_clarity_record *>(features)[tile] = record;
        mean = sums.values / sums.pixels;
        per_level = 1 / lk_clarity_level(sums);
    }
    __syncthreads();

    const int pitch = side + 2;
    float *__restrict__ inside = self.bordered + tile * pitch * pitch + pitch + 1;
#pragma unroll 8
    for (int i = threadIdx.x; i < side * side; i += LK_BLOCK_THREADS)
        inside[i / side * pitch + i % side] = lk_clarity_contrast(pixel(i), mean, per_level);
}

/* A warp mends a row and subtracts its mean. The grid's y is the tile. */
__global__ void __launch_bounds__(LK_BLOCK_THREADS) prepare_rows(lk_clarity_buffers self)
{
    const lk_clarity_layout *layout = self.layout;
    const int tile = blockIdx.y, side = layout->side, pitch = side + 2;
    const int y = lk_thread_number() / LK_WARP_THREADS, lane = threadIdx.x % LK_WARP_THREADS;
    if (y >= side)
        return;
    const float *in = self.bordered + (tile * pitch + y + 1) * pitch + 1;
    float *row = self.images + (tile * side + y) * side;

    float sum = 0;
    for (int x = lane; x < side; x += LK_WARP_THREADS) {
        row[x] = lk_clarity_mend(in + x, pitch);
        sum += row[x] * layout->window[x];
    }
    sum = lk_warp_sum(sum);
    for (int x = lane; x < side; x += LK_WARP_THREADS)
        row[x] -= sum / layout->window_sum;
}

/* A thread subtracts a column's mean and applies the window. */
__global__ void prepare_columns(lk_clarity_buffers self)
{
    const int side = blockDim.x, x = threadIdx.x;
    const float *__restrict__ window = self.layout->window;
    float *__restrict__ column = self.images + blockIdx.x * side * side + x;

    float sum = 0;
#pragma unroll 8
    for (int y = 0; y < side; y++)
        sum += column[y * side] * window[y];
    const float mean = sum / self.layout->window_sum;
#pragma unroll 8
    for (int y = 0; y < side; y++)
        column[y * side] = (column[y * side] - mean) * window[y] * window[x];
}

/* The grid's y is the tile. */
__global__ void pick_bins(lk_clarity_buffers self, void *features)
{
    const lk_clarity_layout *layout = self.layout;
    const int tile = blockIdx.y, k = lk_thread_number();
    if (k >= layout->bin_count)
        return;
    const int side = layout->side;
    const lk_clarity_bin bin = layout->bins[k];
    const lk_complex *plane = self.planes + tile * lk_clarity_plane_length(side);
    auto *spectra =
        reinterpret_cast<lk_complex *>(static_cast<lk_clarity_record *>(features) + layout->tiles);
    spectra[tile * layout->bin_count + k] =
        plane[(bin.fy < 0 ? bin.fy + side : bin.fy) * (side / 2 + 1) + bin.fx];
}

bool measure(const lk_cuda_queue &queue, const lk_plan *plan, lk_cuda_frames frames, void *features,
             lk_error *error)
{
    const lk_view area = frames.first;
    static void (*const load_kernels[])(lk_clarity_buffers, lk_correction, lk_view, void *) =
        LK_CUDA_TYPED(load_tiles);
    const lk_clarity_cuda &self = *static_cast<const lk_clarity_cuda *>(plan->state);
    const int tiles = self.layout.tiles, side = self.layout.side;
    const dim3 rows(LK_CEIL_DIV(side * LK_WARP_THREADS, LK_BLOCK_THREADS), tiles);
    const dim3 bins(LK_CEIL_DIV(self.layout.bin_count, LK_BLOCK_THREADS), tiles);

    load_kernels[area.type]<<<tiles, LK_BLOCK_THREADS, 0, queue.stream>>>(
        self.device, plan->correction, area, features);
    prepare_rows<<<rows, LK_BLOCK_THREADS, 0, queue.stream>>>(self.device);
    prepare_columns<<<tiles, side, 0, queue.stream>>>(self.device);
    if (!lk_cuda_check(cudaGetLastError(), "prepare a frame's tiles", error) ||
        !lk_cuda_check(cufftExecR2C(self.transform.handle, self.device.images,
                                    reinterpret_cast<cufftComplex *>(self.device.planes)),
                       "transform a frame's tiles", error))
        return false;
    pick_bins<<<bins, LK_BLOCK_THREADS, 0, queue.stream>>>(self.device, features);
    return lk_cuda_check(cudaGetLastError(), "pick the tiles' bins", error);
}

bool upload_layout(const lk_cuda_queue &queue, lk_clarity_cuda *self, lk_plan *plan,
                   lk_error *error)
{
    lk_clarity_layout &layout = self->layout;
    if (!lk_clarity_layout_init(&layout, plan, error))
        return false;
    plan->feature_bytes = lk_clarity_frame_bytes(layout);
    lk_clarity_bin *bins = layout.bins;
    layout.bins = nullptr;
    const bool ok = lk_cuda_upload(queue, &layout.bins, bins, layout.bin_count, error) &&
                    lk_cuda_upload(queue, &self->device.layout, &layout, 1, error);
    free(bins);
    return ok;
}

bool make_plan(const lk_cuda_queue &queue, lk_plan *plan, lk_error *error)
{
    constexpr int NAN_BYTE = 0xff;
    auto *self = static_cast<lk_clarity_cuda *>(plan->state = calloc(1, sizeof(lk_clarity_cuda)));
    if (!self)
        return lk_fail_memory(error);
    if (!upload_layout(queue, self, plan, error))
        return false;

    lk_clarity_buffers &device = self->device;
    const size_t tiles = self->layout.tiles, side = self->layout.side;
    const size_t bordered = tiles * (side + 2) * (side + 2), bins = self->layout.bin_count;
    return lk_cuda_alloc(&device.bordered, bordered, error) &&
           lk_cuda_check(
               cudaMemsetAsync(device.bordered, NAN_BYTE, bordered * sizeof(float), queue.stream),
               "clear GPU memory", error) &&
           lk_cuda_alloc(&device.images, tiles * side * side, error) &&
           lk_cuda_alloc(&device.planes, tiles * lk_clarity_plane_length(side), error) &&
           lk_cuda_alloc(&device.patterns, tiles * bins, error) &&
           lk_cuda_alloc(&device.sums, LK_CLARITY_BATCH_TILES * bins, error) &&
           lk_cuda_alloc(&device.powers, tiles * bins, error) &&
           lk_cuda_alloc(&device.commons, tiles * bins, error) &&
           lk_cuda_alloc(&device.rings, tiles * LK_CLARITY_RINGS, error) &&
           lk_cuda_alloc(&device.frame_of, LK_MAX_FRAMES, error) &&
           lk_clarity_cuda_make_waves(queue, self, error) &&
           self->transform.make(queue.stream, {int(side), int(side)}, CUFFT_R2C, tiles, error);
}

void unplan(void *state)
{
    auto *self = static_cast<lk_clarity_cuda *>(state);
    const lk_clarity_buffers &device = self->device;
    self->transform.destroy();
    void *const buffers[] = {self->layout.bins, device.layout,   device.bordered, device.images,
                             device.planes,     device.sums,     device.powers,   device.commons,
                             device.rings,      device.frame_of, device.patterns, device.waves};
    for (void *buffer : buffers)
        cudaFree(buffer);
    cudaFreeHost(self->records.first);
    free(self);
}

} // namespace

const lk_cuda_metric lk_cuda_clarity = {make_plan, unplan, measure, lk_clarity_cuda_score, true, 1};
