/*
 * The CUDA back end's K-SVD filter. A plane is coded in bands, so memory does not grow with it. The
 * patches of a band that need atoms are packed together and coded, and then each pixel gathers the
 * residuals that cover it. The host waits once a band, because cuBLAS needs the number of patches.
 */
#include <stdlib.h>

#include <cub/block/block_scan.cuh>

#include "kernels/post/ksvd/cuda_dictionary.cuh"

namespace
{

constexpr int THREADS = LK_BLOCK_THREADS;
constexpr int BAND_PATCHES = 262144;
constexpr int UNCODED = -1;
constexpr float EVERY_PATCH = -1; /* Every energy is above this bound. */

/* Describes one patch of the current band. */
struct alignas(8) patch_info {
    float mean; /* It is NaN if lk_ksvd_energy_is_too_large. */
    int slot;   /* This is its index among the packed patches, or UNCODED. */
};

struct ksvd {
    lk_ksvd_cuda_coder coder;
    lk_ksvd_cuda_trainer trainer;
    lk_ksvd_grid grid;
    lk_ksvd_series examples;
    int iterations;
    patch_info *infos;
    int *counts; /* Each block has this many patches to pack. */
    int *packed; /* This is the sum of `counts`, in host memory. */
};

/* Takes a thread for each patch. The slots that it assigns count from the start of the block. */
__global__ void __launch_bounds__(THREADS)
    select_patches(const float *plane, const __grid_constant__ lk_ksvd_series series, float bound,
                   patch_info *infos, int *counts)
{
    const int index = blockIdx.x * THREADS + threadIdx.x;
    const float *corner = plane + lk_ksvd_corner(&series, min(index, series.count - 1));
    float pixels[LK_KSVD_PIXELS];
    /* The sum is relative to the first pixel, so brightness costs no precision. */
    float rise = 0;
#pragma unroll
    for (int i = 0; i < LK_KSVD_PIXELS; i++) {
        pixels[i] = corner[series.grid.down.offsets[i / LK_KSVD_SIDE] +
                           series.grid.across.offsets[i % LK_KSVD_SIDE]];
        rise += pixels[i] - pixels[0];
    }
    const float mean = pixels[0] + rise / LK_KSVD_PIXELS;
    float energy = 0;
#pragma unroll
    for (const float pixel : pixels)
        energy += (pixel - mean) * (pixel - mean);

    using scan = cub::BlockScan<int, THREADS, cub::BLOCK_SCAN_WARP_SCANS>;
    __shared__ scan::TempStorage storage;
    const bool is_too_large = lk_ksvd_energy_is_too_large(energy);
    const int wanted = index < series.count && (is_too_large || energy > bound);
    int slot, count;
    scan(storage).ExclusiveSum(wanted, slot, count);
    if (index < series.count)
        infos[index] = {is_too_large ? NAN : mean, wanted ? slot : UNCODED};
    if (threadIdx.x == 0)
        counts[blockIdx.x] = count;
}

/* Returns the number of patches that the earlier blocks pack. Every warp computes it for itself. */
__device__ int slots_before(const int *counts)
{
    int sum = 0;
#pragma unroll 8
    for (int block = lk_ksvd_lane(); block < blockIdx.x; block += LK_WARP_THREADS)
        sum += counts[block];
    return lk_warp_sum(sum);
}

/* Takes the grid of select_patches. It makes the slots absolute, and copies the patches there. */
__global__ void __launch_bounds__(THREADS)
    pack(const float *plane, const __grid_constant__ lk_ksvd_series series, patch_info *infos,
         const int *counts, float *patches, int *packed)
{
    __shared__ int corners[THREADS];
    __shared__ float means[THREADS];
    const int index = blockIdx.x * THREADS + threadIdx.x;
    const int first = slots_before(counts), count = counts[blockIdx.x];
    if (const patch_info own = index < series.count ? infos[index] : patch_info{0, UNCODED};
        own.slot != UNCODED) {
        corners[own.slot] = lk_ksvd_corner(&series, index);
        means[own.slot] = own.mean;
        infos[index].slot = first + own.slot;
    }
    if (index == series.count - 1)
        *packed = first + count;
    __syncthreads();

    const int pixel = threadIdx.x % LK_KSVD_PIXELS;
    plane += series.grid.down.offsets[pixel / LK_KSVD_SIDE] +
             series.grid.across.offsets[pixel % LK_KSVD_SIDE];
#pragma unroll 8
    for (int i = threadIdx.x / LK_KSVD_PIXELS; i < count; i += THREADS / LK_KSVD_PIXELS) {
        const float value = __ldg(plane + corners[i]) - means[i];
        patches[(first + i) * LK_KSVD_PIXELS + pixel] = isnan(value) ? 0 : value;
    }
}

/* Takes a thread for each pixel in `rows` rows from `top`. Adds the band's residuals to `sums`. */
__global__ void __launch_bounds__(THREADS)
    gather(const float *noisy, const __grid_constant__ lk_ksvd_series band, int top, int rows,
           const patch_info *infos, const float *residuals, float *sums)
{
    const lk_ksvd_axis *down = &band.grid.down, *across = &band.grid.across;
    const int x = blockIdx.x * blockDim.x + threadIdx.x;
    const int y = top + blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= across->length || y >= top + rows)
        return;
    const int left = lk_ksvd_first_covering(across, x), right = lk_ksvd_last_covering(across, x);
    const int first_row = band.first / across->patches;
    const int last_row =
        min(lk_ksvd_last_covering(down, y), first_row + band.count / across->patches - 1);

    const float value = noisy[y * across->length + x];
    float sum = 0;
    for (int row = max(lk_ksvd_first_covering(down, y), first_row); row <= last_row; row++) {
        const patch_info *in_row = infos + (row - first_row) * across->patches;
        const float *line = residuals + (y - lk_ksvd_origin(down, row)) * LK_KSVD_SIDE;
#pragma unroll
        for (int step = 0; step < LK_KSVD_SIDE; step++) {
            /* In this order, the threads under a patch all read it at the same time. */
            const int col = left + ((step - left) & (LK_KSVD_SIDE - 1));
            const patch_info patch = col <= right ? in_row[col] : patch_info{value, UNCODED};
            sum += patch.slot == UNCODED
                       ? value - patch.mean
                       : line[patch.slot * LK_KSVD_PIXELS + x - lk_ksvd_origin(across, col)];
        }
    }
    sums[y * across->length + x] += sum;
}

__global__ void __launch_bounds__(THREADS)
    blend(const float *noisy, const __grid_constant__ lk_ksvd_grid grid, float *clean)
{
    const int x = blockIdx.x * THREADS + threadIdx.x, y = blockIdx.y;
    const int at = y * grid.across.length + x;
    if (x < grid.across.length)
        clean[at] = lk_ksvd_blend(noisy[at], clean[at],
                                  lk_ksvd_cover_count(&grid.down, y) *
                                      lk_ksvd_cover_count(&grid.across, x));
}

/* Packs the patches whose energy is above `bound` for the coder. */
bool extract_patches(const ksvd &self, const float *plane, const lk_ksvd_series &series,
                     float bound, lk_error *error)
{
    const int blocks = LK_CEIL_DIV(series.count, THREADS);
    const cudaStream_t stream = self.coder.queue.stream;
    select_patches<<<blocks, THREADS, 0, stream>>>(plane, series, bound, self.infos, self.counts);
    pack<<<blocks, THREADS, 0, stream>>>(plane, series, self.infos, self.counts, self.coder.patches,
                                         self.packed);
    return lk_cuda_check(cudaGetLastError(), "cut out patches", error);
}

bool code_band(const ksvd &self, const float *noisy, int first_row, int rows, float *sums,
               lk_error *error)
{
    const lk_ksvd_series band = lk_ksvd_band(&self.grid, first_row, rows);
    if (!extract_patches(self, noisy, band, self.coder.stop.bound, error) ||
        !lk_cuda_wait(self.coder.queue.stream, error) ||
        !self.coder.run(*self.packed, self.coder.patches, nullptr, error))
        return false;

    const lk_ksvd_axis *down = &self.grid.down;
    const int top = lk_ksvd_origin(down, first_row);
    const int end = LK_MIN(lk_ksvd_origin(down, first_row + rows - 1) + LK_KSVD_SIDE, down->length);
    const dim3 block(LK_WARP_THREADS, THREADS / LK_WARP_THREADS);
    const dim3 blocks(LK_CEIL_DIV(self.grid.across.length, block.x),
                      LK_CEIL_DIV(end - top, block.y));
    gather<<<blocks, block, 0, self.coder.queue.stream>>>(noisy, band, top, end - top, self.infos,
                                                          self.coder.patches, sums);
    return lk_cuda_check(cudaGetLastError(), "gather residuals", error);
}

bool ksvd_run(void *state, const float *noisy, float *clean, lk_error *error)
{
    const ksvd &self = *static_cast<ksvd *>(state);
    const lk_ksvd_axis &down = self.grid.down, &across = self.grid.across;
    const int band_rows = self.coder.capacity / across.patches;
    if (!lk_cuda_clear(self.coder.queue.stream, clean, sizeof *clean * down.length * across.length,
                       error))
        return false;
    for (int row = 0; row < down.patches; row += band_rows)
        if (!code_band(self, noisy, row, band_rows, clean, error))
            return false;
    blend<<<dim3(LK_CEIL_DIV(across.length, THREADS), down.length), THREADS, 0,
            self.coder.queue.stream>>>(noisy, self.grid, clean);
    return lk_cuda_check(cudaGetLastError(), "blend patches", error);
}

bool ksvd_learn(void *state, const float *noisy, lk_error *error)
{
    const ksvd &self = *static_cast<ksvd *>(state);
    const int count = self.examples.count, padding = self.trainer.slices * LK_KSVD_SLICE - count;
    bool ok = self.coder.reset_dictionary(error) &&
              extract_patches(self, noisy, self.examples, EVERY_PATCH, error) &&
              lk_cuda_clear(self.coder.queue.stream, self.coder.patches + count * LK_KSVD_PIXELS,
                            sizeof(float) * padding * LK_KSVD_PIXELS, error);
    for (int round = 0; ok && round < self.iterations; round++)
        ok = self.trainer.round(error);
    return ok;
}

void ksvd_close(void *state)
{
    ksvd *self = static_cast<ksvd *>(state);
    self->trainer.close();
    self->coder.close();
    lk_cuda_free(self->infos, self->counts);
    cudaFreeHost(self->packed);
    free(self);
}

/* CUDA loads a kernel on first use, which stalls every stream. A round on zeros loads most. */
bool load_kernels(const ksvd &self, lk_error *error)
{
    const auto load = [error](auto kernel) {
        cudaFuncAttributes unused;
        return lk_cuda_check(cudaFuncGetAttributes(&unused, kernel), "load a kernel", error);
    };
    return load(select_patches) && load(pack) && load(gather) && load(blend) &&
           self.trainer.round(error) && self.coder.reset_dictionary(error) &&
           lk_cuda_wait(self.coder.queue.stream, error);
}

void *ksvd_open(lk_backend *backend, const lk_post_params *params, lk_shape shape, lk_error *error)
{
    ksvd *self = lk_cuda_new_state<ksvd>(error);
    if (!self)
        return nullptr;
    self->grid = lk_ksvd_grid_of(shape, params->ksvd.stride);
    self->examples = lk_ksvd_examples(&params->ksvd, shape);
    self->iterations = params->ksvd.iterations;
    const int band = LK_MIN(self->grid.down.patches * self->grid.across.patches, BAND_PATCHES);
    lk_ksvd_cuda_coder &coder = self->coder;
    if (coder.open(lk_cuda_queue_of(backend), params->ksvd, LK_MAX(band, self->examples.count),
                   error) &&
        self->trainer.open(&coder, params->ksvd, self->examples.count, error) &&
        lk_cuda_alloc(&self->infos, coder.capacity, error) &&
        lk_cuda_alloc(&self->counts, coder.capacity / THREADS, error) &&
        lk_cuda_alloc_host(&self->packed, 1, error) && load_kernels(*self, error))
        return self;
    ksvd_close(self);
    return nullptr;
}

} // namespace

const lk_filter_ops lk_cuda_ksvd = {ksvd_open, ksvd_close, ksvd_learn, ksvd_run};
