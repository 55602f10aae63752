/*
 * Clarity in CUDA: makes a plan, and measures a frame by the steps in tile.h. Kernels prepare the
 * tiles, and cuFFT transforms them.
 */
#include "kernels/cuda/block_sum.cuh"
#include "kernels/metric/clarity/cuda.cuh"

#include <stdlib.h>

namespace
{

/* A whole block calls this once a tile's contrasts are written. A thread handles one line. */
__device__ void fill_holes(float *contrast, lk_clarity_filling *fillings, int side, float zero)
{
    const int line = threadIdx.x;
    for (int i = threadIdx.x; i < side * side; i += LK_BLOCK_THREADS)
        fillings[i] = {0, 0};
    __syncthreads();
    if (line < side)
        lk_clarity_fill_line(contrast + line * side, fillings + line * side, 1, side, zero);
    __syncthreads();
    if (line < side)
        lk_clarity_fill_line(contrast + line, fillings + line, side, side, zero);
    __syncthreads();
    for (int i = threadIdx.x; i < side * side; i += LK_BLOCK_THREADS)
        contrast[i] = lk_clarity_filled(contrast[i], fillings[i]);
}

/* Writes each tile's contrasts, without holes, and starts its record. */
template <lk_pixel_type, typename T>
__global__ void __launch_bounds__(LK_BLOCK_THREADS)
    load_tiles(lk_clarity_buffers self, lk_correction correction, lk_view area, lk_cutout cutout,
               lk_clarity_frame *frame)
{
    __shared__ double mean, per_level;
    const int tile = blockIdx.x, side = self.layout->side;
    const lk_rect rect = lk_clarity_tile(self.layout, cutout, tile);
    const bool corrected = lk_correction_is_needed(&correction);
    const auto pixel = [&](int i) -> double {
        const int y = rect.row + i / side, x = rect.col + i % side;
        if (!lk_clarity_is_inside(area, {y, x, 1, 1}))
            return NAN;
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
        lk_clarity_records_of(frame)[tile].level = lk_clarity_level(sums);
        mean = sums.values / sums.pixels;
        per_level = 1 / lk_clarity_level(sums);
    }
    __syncthreads();

    float *__restrict__ contrast = self.contrasts + tile * side * side;
    const float zero = lk_clarity_contrast(0, mean, per_level);
    if (threadIdx.x == 0)
        self.zeros[tile] = zero;
    bool has_holes = false;
#pragma unroll 8
    for (int i = threadIdx.x; i < side * side; i += LK_BLOCK_THREADS) {
        const float value = contrast[i] = lk_clarity_contrast(pixel(i), mean, per_level);
        has_holes |= lk_clarity_may_be_hole(value, zero);
    }
    if (__syncthreads_or(has_holes))
        fill_holes(contrast, self.fillings + tile * side * side, side, zero);
}

/* A warp repairs a row's bad pixels and subtracts most of its mean. The grid's y is the tile. */
__global__ void __launch_bounds__(LK_BLOCK_THREADS) prepare_rows(lk_clarity_buffers self)
{
    const lk_clarity_layout *layout = self.layout;
    const int tile = blockIdx.y, side = layout->side;
    const int y = lk_thread_index() / LK_WARP_THREADS, lane = threadIdx.x % LK_WARP_THREADS;
    if (y >= side)
        return;
    const float *in = self.contrasts + (tile * side + y) * side;
    float *row = self.images + (tile * side + y) * side;

    float sum = 0;
    for (int x = lane; x < side; x += LK_WARP_THREADS) {
        row[x] = lk_clarity_repair(in + x, lk_clarity_around_of(y, x, side), self.zeros[tile]);
        sum += row[x] * layout->window[x];
    }
    sum = lk_warp_sum(sum);
    for (int x = lane; x < side; x += LK_WARP_THREADS)
        row[x] -= LK_CLARITY_STRIPE_SHARE * sum / layout->window_sum;
}

/*
 * A thread subtracts most of a column's mean and applies the window. The block finds `centring` and
 * `spike`.
 */
__global__ void prepare_columns(lk_clarity_buffers self, lk_clarity_frame *frame)
{
    /* Each column's sum, before and after the window. */
    __shared__ float2 squares[LK_CLARITY_SIDE];
    __shared__ float spikes[LK_CLARITY_SIDE];
    const int side = blockDim.x, x = threadIdx.x;
    const float *__restrict__ window = self.layout->window;
    float *__restrict__ column = self.images + blockIdx.x * side * side + x;

    float sum = 0, plain = 0, windowed = 0, spike = 0, above = 0, middle = 0;
#pragma unroll 8
    for (int y = 0; y < side; y++)
        sum += column[y * side] * window[y];
    const float mean = LK_CLARITY_STRIPE_SHARE * sum / self.layout->window_sum;
#pragma unroll 8
    for (int y = 0; y < side; y++) {
        const float flat = column[y * side] - mean;
        const float value = column[y * side] = flat * window[y] * window[x];
        plain += flat * flat;
        windowed += value * value;
        spike = y < 2 ? 0 : fmaxf(spike, lk_clarity_spike(above, middle, value));
        above = middle;
        middle = value;
    }
    squares[x] = {plain, windowed};
    spikes[x] = spike;
    __syncthreads();
    if (x > 0)
        return;
    for (int other = 1; other < side; other++) {
        plain += squares[other].x;
        windowed += squares[other].y;
        spike = fmaxf(spike, spikes[other]);
    }
    lk_clarity_records_of(frame)[blockIdx.x].spike = spike;
    lk_clarity_records_of(frame)[blockIdx.x].centring =
        lk_clarity_centring_of(self.layout, plain, windowed);
}

/* A block takes a tile, and a warp one of its rings. */
__global__ void __launch_bounds__(LK_CLARITY_RING_THREADS)
    pick_bins(lk_clarity_buffers self, lk_clarity_frame *frame)
{
    const lk_clarity_layout *layout = self.layout;
    const int tile = blockIdx.x, ring = threadIdx.x / LK_WARP_THREADS, side = layout->side;
    const lk_complex *__restrict__ plane = self.planes + tile * lk_clarity_plane_length(side);
    lk_complex *__restrict__ spectrum =
        lk_clarity_cuda_spectrum(frame, layout->tiles, layout->bin_count, tile);
    float power = 0;
    if (ring <= layout->rings) {
        lk_clarity_visit_ring(layout, ring, [&](int k) {
            const lk_clarity_bin bin = layout->bins[k];
            const lk_complex value = spectrum[k] =
                plane[(bin.fy < 0 ? bin.fy + side : bin.fy) * (side / 2 + 1) + bin.fx];
            power += lk_complex_power(value);
        });
        power = lk_warp_sum(power) / lk_clarity_ring_bins(layout, ring);
    }
    if (threadIdx.x % LK_WARP_THREADS == 0)
        lk_clarity_records_of(frame)[tile].power[ring] = power;
}

bool measure(const lk_cuda_queue &queue, const lk_plan *plan, lk_cuda_frames frames, void *features,
             lk_error *error)
{
    static void (*const load_kernels[])(lk_clarity_buffers, lk_correction, lk_view, lk_cutout,
                                        lk_clarity_frame *) = LK_CUDA_TYPED(load_tiles);
    const lk_clarity_cuda &self = *static_cast<const lk_clarity_cuda *>(plan->state);
    const int tiles = self.layout.tiles, side = self.layout.side;
    const dim3 rows(LK_CEIL_DIV(side * LK_WARP_THREADS, LK_BLOCK_THREADS), tiles);
    auto *frame = static_cast<lk_clarity_frame *>(features);

    load_kernels[frames.first.type]<<<tiles, LK_BLOCK_THREADS, 0, queue.stream>>>(
        self.device, plan->correction, frames.first, frames.cutout, frame);
    prepare_rows<<<rows, LK_BLOCK_THREADS, 0, queue.stream>>>(self.device);
    prepare_columns<<<tiles, side, 0, queue.stream>>>(self.device, frame);
    if (!lk_cuda_check(cudaGetLastError(), "prepare a frame's tiles", error) ||
        !lk_cuda_check(cufftExecR2C(self.transform.handle, self.device.images,
                                    reinterpret_cast<cufftComplex *>(self.device.planes)),
                       "transform a frame's tiles", error))
        return false;
    pick_bins<<<tiles, LK_CLARITY_RING_THREADS, 0, queue.stream>>>(self.device, frame);
    return lk_cuda_check(cudaGetLastError(), "pick the tiles' bins", error);
}

bool upload_layout(const lk_cuda_queue &queue, lk_clarity_cuda *self, lk_plan *plan,
                   lk_error *error)
{
    lk_clarity_layout &layout = self->layout;
    if (!lk_clarity_layout_init(&layout, plan, error))
        return false;
    plan->feature_bytes = lk_clarity_records_bytes(&layout) +
                          (layout.tiles + 1) * layout.bin_count * sizeof(lk_complex);
    lk_clarity_bin *bins = layout.bins;
    layout.bins = nullptr;
    const bool ok = lk_cuda_upload(queue, &layout.bins, bins, layout.bin_count, error) &&
                    lk_cuda_upload(queue, &self->device.layout, &layout, 1, error);
    free(bins);
    return ok;
}

bool make_plan(const lk_cuda_queue &queue, lk_plan *plan, lk_error *error)
{
    auto *self = static_cast<lk_clarity_cuda *>(plan->state = calloc(1, sizeof(lk_clarity_cuda)));
    if (!self)
        return lk_fail_memory(error);
    if (!upload_layout(queue, self, plan, error))
        return false;

    lk_clarity_buffers &device = self->device;
    const size_t tiles = self->layout.tiles, side = self->layout.side;
    const size_t pixels = tiles * side * side, bins = tiles * self->layout.bin_count;
    return lk_cuda_alloc(&device.contrasts, pixels, error) &&
           lk_cuda_alloc(&device.images, pixels, error) &&
           lk_cuda_alloc(&device.zeros, tiles, error) &&
           lk_cuda_alloc(&device.fillings, pixels, error) &&
           lk_cuda_alloc(&device.planes, tiles * lk_clarity_plane_length(side), error) &&
           lk_cuda_alloc(&device.frame_of, LK_MAX_FRAMES, error) &&
           lk_cuda_alloc(&device.tile_weights, tiles, error) &&
           lk_cuda_alloc(&device.coherences, tiles, error) &&
           lk_cuda_alloc(&device.varies, 1, error) &&
           lk_cuda_alloc(&device.powers, tiles * LK_CLARITY_RINGS, error) &&
           lk_cuda_alloc(&device.means, bins, error) &&
           lk_cuda_alloc(&device.moments, bins, error) &&
           lk_cuda_alloc(&device.patterns, bins, error) &&
           lk_cuda_alloc(&device.references, bins, error) &&
           lk_cuda_alloc(&device.weights, bins, error) &&
           lk_cuda_alloc(&device.sums, LK_CLARITY_BATCH_TILES * self->layout.bin_count, error) &&
           lk_clarity_cuda_make_waves(queue, self, error) &&
           self->transform.make(queue.stream, {int(side), int(side)}, CUFFT_R2C, tiles, error);
}

void unplan(void *state)
{
    auto *self = static_cast<lk_clarity_cuda *>(state);
    const lk_clarity_buffers &device = self->device;
    self->transform.destroy();
    lk_cuda_free(self->layout.bins, device.layout, device.contrasts, device.images, device.zeros,
                 device.fillings, device.planes, device.frame_of, device.tile_weights,
                 device.coherences, device.varies, device.powers, device.means, device.moments,
                 device.patterns, device.references, device.weights, device.sums, device.waves);
    cudaFreeHost(self->records.first);
    free(self);
}

} // namespace

const lk_cuda_metric lk_cuda_clarity = {make_plan, unplan, measure, lk_clarity_cuda_score,
                                        true,      1,      true};
