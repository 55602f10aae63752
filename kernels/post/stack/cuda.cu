/*
 * Tiles are cut, transformed by cuFFT and summed a batch at a time, which bounds the memory. Only
 * the overview's correlation and the tiles' sums go to the host, which finds their peaks.
 */
#include <stdlib.h>

#include "kernels/cuda/backend.cuh"
#include "kernels/cuda/block.cuh"
#include "kernels/post/stack/lanczos.h"
#include "kernels/post/stack/registration.h"

namespace
{

constexpr int BATCH_PAIRS = 128; /* at most */
constexpr int BAND_ROWS = 16;    /* of a tile, to a block */
constexpr int WARPS = LK_BLOCK_THREADS / LK_WARP_THREADS;
constexpr int MOVE_ROWS = 32, MOVE_COLS = 64, MARGIN = LK_LANCZOS_TAPS - 1;

/* In device memory, but for the two copies. */
struct stacker {
    cudaStream_t stream;
    lk_registration registration;
    lk_cuda_transform tile_transform, overview_transform;
    int batch_pairs;
    float *reference, *binned;
    lk_complex *overview; /* the reference's spectrum */
    lk_complex *surface, *surface_copy;
    lk_complex *tiles; /* the reference's and the frame's by turns */
    lk_slope_sums *bands;
    float *knees;
    lk_cross *cross, *cross_copy;
    double *sums;
    int *counts;
};

/* The grid's x is a band of a tile, its y is the tile's place in the batch, and z its plane. */
struct batch {
    lk_tiling tiling;
    int first;
    const float *reference, *frame;

    __device__ bool has_tile() const
    {
        return first + int(blockIdx.y) < lk_tiling_count(&tiling);
    }

    __device__ lk_tile tile() const
    {
        return lk_tiling_tile(&tiling, first + blockIdx.y, blockIdx.z ? frame : reference,
                              blockIdx.z);
    }

    __device__ static int slot()
    {
        return blockIdx.y * gridDim.z + blockIdx.z;
    }
};

int area_of(lk_shape shape)
{
    return shape.rows * shape.cols;
}

/* For kernels that take a pixel to a thread. */
dim3 grid_over(lk_shape shape)
{
    return dim3(LK_CEIL_DIV(shape.cols, LK_BLOCK_THREADS), shape.rows);
}

__global__ void bin_plane(const float *plane, lk_registration layout, float *binned)
{
    const int row = blockIdx.y, col = lk_thread_number(), cols = layout.overview.plane.cols;
    if (col < cols)
        binned[row * cols + col] = lk_bin_mean(plane, layout.shape.cols, layout.bin, row, col);
}

__global__ void __launch_bounds__(LK_BLOCK_THREADS) sum_slopes(batch from, lk_slope_sums *bands)
{
    const lk_shape size = from.tiling.size;
    const int end = from.has_tile() ? min(int(blockIdx.x + 1) * BAND_ROWS, size.rows) : 0;
    const lk_tile tile = from.tile();
    lk_slope_sums own = {0, 0, 0, 0};
    for (int y = blockIdx.x * BAND_ROWS + threadIdx.x / LK_WARP_THREADS; y < end; y += WARPS) {
        for (int x = threadIdx.x % LK_WARP_THREADS; x < size.cols; x += LK_WARP_THREADS) {
            const lk_complex slope = lk_slope_at(tile, y, x), known = lk_slope_or_zero(slope);
            own.across += known.re;
            own.down += known.im;
            own.sizes += lk_slope_size(known);
            own.count += lk_is_finite(lk_slope_size(slope));
        }
    }
    own = {lk_block_sum(own.across), lk_block_sum(own.down), lk_block_sum(own.sizes),
           lk_block_sum(own.count)};
    if (threadIdx.x == 0)
        bands[batch::slot() * gridDim.x + blockIdx.x] = own;
}

__device__ lk_slope_level level_of(const lk_slope_sums *bands, int count, float limb_credit)
{
    lk_slope_sums sums = {0, 0, 0, 0};
    for (int i = 0; i < count; i++)
        sums = {sums.across + bands[i].across, sums.down + bands[i].down,
                sums.sizes + bands[i].sizes, sums.count + bands[i].count};
    return lk_slope_level_of(sums, limb_credit);
}

/* Places in the batch that have no tile get zeros. */
__global__ void __launch_bounds__(LK_BLOCK_THREADS)
    cut_tiles(batch from, const lk_slope_sums *bands, lk_complex *tiles, float *knees)
{
    __shared__ lk_slope_level level;
    const lk_shape size = from.tiling.size, padded = from.tiling.padded;
    if (threadIdx.x == 0) {
        level = level_of(bands + batch::slot() * gridDim.x, gridDim.x, from.tiling.limb_credit);
        if (blockIdx.x == 0)
            knees[batch::slot()] = level.knee;
    }
    __syncthreads();

    const lk_tile tile = from.tile();
    const float share = from.tiling.taper;
    const int end = min(int(blockIdx.x + 1) * BAND_ROWS, padded.rows);
    for (int y = blockIdx.x * BAND_ROWS + threadIdx.x / LK_WARP_THREADS; y < end; y += WARPS) {
        lk_complex *row = tiles + (batch::slot() * padded.rows + y) * padded.cols;
        const int cols = from.has_tile() && y < size.rows ? size.cols : 0;
        const float taper = lk_taper(y, size.rows, share);
        for (int x = threadIdx.x % LK_WARP_THREADS; x < padded.cols; x += LK_WARP_THREADS)
            row[x] = x < cols ? lk_slope_tamed(lk_slope_at(tile, y, x), level,
                                               taper * lk_taper(x, size.cols, share))
                              : lk_complex{0, 0};
    }
}

__global__ void weigh_cross(const lk_complex *reference, lk_complex *frame, lk_registration layout)
{
    const lk_shape padded = layout.overview.padded;
    const int y = blockIdx.y, x = lk_thread_number(), i = y * padded.cols + x;
    if (x < padded.cols)
        frame[i] = lk_cross_weighed(reference[i], frame[i],
                                    lk_frequency_of(y, padded.rows) * layout.down_step,
                                    lk_frequency_of(x, padded.cols) * layout.across_step);
}

__global__ void add_pairs(const lk_complex *tiles, const float *knees, int pairs, bool is_first,
                          lk_cross *cross)
{
    const int i = lk_thread_number();
    lk_cross sum = is_first ? lk_cross{0, 0, 0, 0} : cross[i];
#pragma unroll 8
    for (int slot = 0; slot < 2 * pairs; slot += 2)
        lk_cross_add(&sum, tiles[slot * LK_TILE_BINS + i], knees[slot],
                     tiles[(slot + 1) * LK_TILE_BINS + i], knees[slot + 1]);
    cross[i] = sum;
}

__global__ void __launch_bounds__(LK_BLOCK_THREADS)
    move_and_add(const float *__restrict__ frame, lk_shape shape, lk_lanczos down,
                 lk_lanczos across, double *__restrict__ sums, int *__restrict__ counts)
{
    constexpr int ROWS = MOVE_ROWS + MARGIN, COLS = MOVE_COLS + MARGIN;
    constexpr int ROWS_AT_ONCE = LK_BLOCK_THREADS / MOVE_COLS;
    __shared__ float pixels[ROWS][COLS], moved[ROWS][MOVE_COLS];
    const int top = blockIdx.y * MOVE_ROWS, left = blockIdx.x * MOVE_COLS;
    for (int i = threadIdx.x; i < ROWS * COLS; i += LK_BLOCK_THREADS) {
        const int row = top + down.first + i / COLS, col = left + across.first + i % COLS;
        const bool in_view = row >= 0 && row < shape.rows && col >= 0 && col < shape.cols;
        pixels[i / COLS][i % COLS] = in_view ? frame[row * shape.cols + col] : NAN;
    }
    __syncthreads();

    const int x = threadIdx.x % MOVE_COLS;
    for (int y = threadIdx.x / MOVE_COLS; y < ROWS; y += ROWS_AT_ONCE)
        moved[y][x] = lk_lanczos_blend(&across, &pixels[y][x], 1);
    __syncthreads();

    const int rows = left + x < shape.cols ? min(MOVE_ROWS, shape.rows - top) : 0;
    for (int y = threadIdx.x / MOVE_COLS; y < rows; y += ROWS_AT_ONCE) {
        const int i = (top + y) * shape.cols + left + x;
        lk_stack_add(&sums[i], &counts[i], lk_lanczos_blend(&down, &moved[y][x], MOVE_COLS));
    }
}

__global__ void take_mean(const double *sums, const int *counts, int cols, float *mean)
{
    const int i = blockIdx.y * cols + lk_thread_number();
    if (lk_thread_number() < cols)
        mean[i] = lk_stack_mean(sums[i], counts[i]);
}

bool execute(lk_cuda_transform plan, lk_complex *values, int direction, lk_error *error)
{
    cufftComplex *data = reinterpret_cast<cufftComplex *>(values);
    return lk_cuda_check(cudaGetLastError(), "prepare a correlation", error) &&
           lk_cuda_check(cufftExecC2C(plan.handle, data, data, direction), "correlate", error);
}

void cut(const stacker &self, const batch &from, int count, int planes, lk_complex *tiles)
{
    const dim3 grid(LK_CEIL_DIV(from.tiling.padded.rows, BAND_ROWS), count, planes);
    sum_slopes<<<grid, LK_BLOCK_THREADS, 0, self.stream>>>(from, self.bands);
    cut_tiles<<<grid, LK_BLOCK_THREADS, 0, self.stream>>>(from, self.bands, tiles, self.knees);
}

bool transform_overview(const stacker &self, const float *plane, lk_complex *spectrum,
                        lk_error *error)
{
    const lk_tiling &overview = self.registration.overview;
    bin_plane<<<grid_over(overview.plane), LK_BLOCK_THREADS, 0, self.stream>>>(
        plane, self.registration, self.binned);
    cut(self, {overview, 0, self.binned, nullptr}, 1, 1, spectrum);
    return execute(self.overview_transform, spectrum, CUFFT_FORWARD, error);
}

template <typename T>
const T *fetch(const stacker &self, T *to, const T *from, int count, lk_error *error)
{
    const char *const what = "fetch a correlation";
    const bool ok = lk_cuda_check(cudaGetLastError(), "correlate", error) &&
                    lk_cuda_check(cudaMemcpyAsync(to, from, count * sizeof(T),
                                                  cudaMemcpyDeviceToHost, self.stream),
                                  what, error) &&
                    lk_cuda_check(cudaStreamSynchronize(self.stream), what, error);
    return ok ? to : nullptr;
}

const lk_complex *correlate(void *argument, const float *frame, lk_error *error)
{
    const stacker &self = *static_cast<stacker *>(argument);
    const lk_shape padded = self.registration.overview.padded;
    if (!transform_overview(self, frame, self.surface, error))
        return nullptr;
    weigh_cross<<<grid_over(padded), LK_BLOCK_THREADS, 0, self.stream>>>(
        self.overview, self.surface, self.registration);
    if (!execute(self.overview_transform, self.surface, CUFFT_INVERSE, error))
        return nullptr;
    return fetch(self, self.surface_copy, self.surface, area_of(padded), error);
}

const lk_cross *compare(void *argument, const float *frame, const lk_tiling *tiling,
                        lk_error *error)
{
    const stacker &self = *static_cast<stacker *>(argument);
    const int count = lk_tiling_count(tiling);
    for (int first = 0; first < count; first += self.batch_pairs) {
        cut(self, {*tiling, first, self.reference, frame}, self.batch_pairs, 2, self.tiles);
        if (!execute(self.tile_transform, self.tiles, CUFFT_FORWARD, error))
            return nullptr;
        add_pairs<<<LK_TILE_BINS / LK_BLOCK_THREADS, LK_BLOCK_THREADS, 0, self.stream>>>(
            self.tiles, self.knees, LK_MIN(self.batch_pairs, count - first), first == 0,
            self.cross);
    }
    return fetch(self, self.cross_copy, self.cross, LK_TILE_BINS, error);
}

bool begin(void *argument, const float *reference, lk_error *error)
{
    const stacker &self = *static_cast<stacker *>(argument);
    const size_t pixels = area_of(self.registration.shape);
    const char *const what = "begin a stack";
    return lk_cuda_check(cudaMemcpyAsync(self.reference, reference, pixels * sizeof *reference,
                                         cudaMemcpyDeviceToDevice, self.stream),
                         what, error) &&
           lk_cuda_check(cudaMemsetAsync(self.sums, 0, pixels * sizeof *self.sums, self.stream),
                         what, error) &&
           lk_cuda_check(cudaMemsetAsync(self.counts, 0, pixels * sizeof *self.counts, self.stream),
                         what, error) &&
           transform_overview(self, reference, self.overview, error);
}

bool add(void *argument, const float *frame, lk_shift *shift, lk_error *error)
{
    static const lk_correlator correlator = {correlate, compare};
    const stacker &self = *static_cast<stacker *>(argument);
    if (!lk_registration_find(&self.registration, &correlator, argument, frame, shift, error))
        return false;
    const lk_shape shape = self.registration.shape;
    const dim3 grid(LK_CEIL_DIV(shape.cols, MOVE_COLS), LK_CEIL_DIV(shape.rows, MOVE_ROWS));
    move_and_add<<<grid, LK_BLOCK_THREADS, 0, self.stream>>>(
        frame, shape, lk_lanczos_for(shift->rows), lk_lanczos_for(shift->cols), self.sums,
        self.counts);
    return lk_cuda_check(cudaGetLastError(), "add a frame to a stack", error);
}

bool finish(void *argument, float *mean, lk_error *error)
{
    const stacker &self = *static_cast<stacker *>(argument);
    const lk_shape shape = self.registration.shape;
    take_mean<<<grid_over(shape), LK_BLOCK_THREADS, 0, self.stream>>>(self.sums, self.counts,
                                                                      shape.cols, mean);
    return lk_cuda_check(cudaGetLastError(), "finish a stack", error);
}

void close_stacker(void *argument)
{
    stacker *self = static_cast<stacker *>(argument);
    self->tile_transform.destroy();
    self->overview_transform.destroy();
    void *const buffers[] = {self->reference, self->binned, self->overview, self->surface,
                             self->tiles,     self->bands,  self->knees,    self->cross,
                             self->sums,      self->counts};
    for (void *buffer : buffers)
        cudaFree(buffer);
    cudaFreeHost(self->surface_copy);
    cudaFreeHost(self->cross_copy);
    free(self);
}

bool allocate(stacker *self, lk_error *error)
{
    const lk_tiling &overview = self->registration.overview;
    const int pixels = area_of(self->registration.shape), slots = 2 * self->batch_pairs;
    const int bands =
        LK_MAX(slots * LK_TILE_SIDE / BAND_ROWS, LK_CEIL_DIV(overview.padded.rows, BAND_ROWS));
    return lk_cuda_alloc(&self->reference, pixels, error) &&
           lk_cuda_alloc(&self->binned, area_of(overview.plane), error) &&
           lk_cuda_alloc(&self->overview, area_of(overview.padded), error) &&
           lk_cuda_alloc(&self->surface, area_of(overview.padded), error) &&
           lk_cuda_alloc(&self->tiles, slots * LK_TILE_BINS, error) &&
           lk_cuda_alloc(&self->bands, bands, error) && lk_cuda_alloc(&self->knees, slots, error) &&
           lk_cuda_alloc(&self->cross, LK_TILE_BINS, error) &&
           lk_cuda_alloc(&self->sums, pixels, error) &&
           lk_cuda_alloc(&self->counts, pixels, error) &&
           lk_cuda_alloc_host(&self->surface_copy, area_of(overview.padded), error) &&
           lk_cuda_alloc_host(&self->cross_copy, LK_TILE_BINS, error);
}

void *open_stacker(lk_backend *backend, const lk_post_recipe *recipe, lk_shape shape,
                   lk_error *error)
{
    stacker *self = static_cast<stacker *>(calloc(1, sizeof *self));
    if (!self) {
        lk_error_set(error, "out of memory");
        return nullptr;
    }
    self->stream = lk_cuda_queue_of(backend).stream;
    lk_registration_init(&self->registration, &recipe->stack, shape);
    const int most = self->registration.most_tiles, batches = LK_CEIL_DIV(most, BATCH_PAIRS);
    self->batch_pairs = LK_CEIL_DIV(most, batches);
    if (allocate(self, error) &&
        self->tile_transform.make(self->stream, {LK_TILE_SIDE, LK_TILE_SIDE}, CUFFT_C2C,
                                  2 * self->batch_pairs, error) &&
        self->overview_transform.make(self->stream, self->registration.overview.padded, CUFFT_C2C,
                                      1, error))
        return self;
    close_stacker(self);
    return nullptr;
}

} // namespace

const lk_stacker_ops lk_cuda_stacker = {open_stacker, close_stacker, begin, add, finish};
