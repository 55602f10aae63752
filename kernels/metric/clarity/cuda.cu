/*
 * Clarity in CUDA: makes a plan, and measures a batch of frames by the steps in tile.h. One kernel
 * prepares the tiles, and cuFFT transforms them. In every grid, x is the tile and y is the frame.
 */
#include "kernels/metric/clarity/cuda.cuh"

#include <stdlib.h>
#include <string.h>

#include <type_traits>

namespace
{

/* A batch has up to this many tiles, which fill a GPU and about fit in its cache. */
constexpr int BATCH_TILES = 256;

/* The frames that are being measured. The arrays are scratch memory, by frame, tile and pixel. */
struct batch {
    const lk_clarity_layout *layout;
    char *features;
    size_t frame_bytes;
    float *contrasts, *images;
    lk_complex *planes;
    lk_clarity_filling *fillings;

    __device__ lk_clarity_frame *frame() const
    {
        return reinterpret_cast<lk_clarity_frame *>(features + blockIdx.y * frame_bytes);
    }
    __device__ lk_clarity_record *record() const
    {
        return lk_clarity_records_of(frame()) + blockIdx.x;
    }
};

/* Returns the number of the block's tile among all tiles of the batch. */
__device__ __forceinline__ int tile_in_batch()
{
    return blockIdx.y * gridDim.x + blockIdx.x;
}

/* It is passed by value, which saves a copy and a wait for it. */
struct batch_cutouts {
    lk_cutout at[BATCH_TILES];
};

/* A whole block calls this once a tile's contrasts are written. A thread handles one line. */
__device__ void fill_holes(float *contrast, lk_clarity_filling *fillings, int side, float zero)
{
    const int line = threadIdx.x;
    for (int i = threadIdx.x; i < side * side; i += blockDim.x)
        fillings[i] = {0, 0};
    __syncthreads();
    if (line < side)
        lk_clarity_fill_line(contrast + line * side, fillings + line * side, 1, side, zero);
    __syncthreads();
    if (line < side)
        lk_clarity_fill_line(contrast + line, fillings + line, side, side, zero);
    __syncthreads();
    for (int i = threadIdx.x; i < side * side; i += blockDim.x)
        contrast[i] = lk_clarity_filled(contrast[i], fillings[i]);
    __syncthreads();
}

/*
 * A block prepares a tile in its registers. A warp has `OWN_ROWS` consecutive rows, and a thread
 * has every 32nd pixel of them.
 */
constexpr int OWN_ROWS = 4, OWN_COLS = LK_CLARITY_SIDE / LK_WARP_THREADS;
constexpr int MAX_WARPS = LK_CLARITY_SIDE / OWN_ROWS;

template <typename T> using own_pixels = T[OWN_ROWS][OWN_COLS];

__device__ __forceinline__ int own_row(int i)
{
    return threadIdx.x / LK_WARP_THREADS * OWN_ROWS + i;
}

__device__ __forceinline__ int own_col(int j)
{
    return threadIdx.x % LK_WARP_THREADS + j * LK_WARP_THREADS;
}

/* Calls `visit(i, j)` for each of the thread's pixels that lies in the tile. */
template <typename F> __device__ __forceinline__ void visit_own(int side, F visit)
{
#pragma unroll
    for (int j = 0; j < OWN_COLS; j++) {
#pragma unroll
        for (int i = 0; i < OWN_ROWS; i++)
            if (own_col(j) < side)
                visit(i, j);
    }
}

/* Combines `own` over the block, in a fixed order. Every thread gets it. `join` must ignore 0. */
template <typename T, typename F> __device__ __forceinline__ T reduce_tile(T own, F join)
{
    __shared__ T of_warp[MAX_WARPS];
    const auto reduce_warp = [&](T value) {
        for (int distance = LK_WARP_THREADS / 2; distance > 0; distance /= 2)
            value = join(value, __shfl_xor_sync(~0U, value, distance));
        return value;
    };
    const unsigned lane = threadIdx.x % LK_WARP_THREADS;
    own = reduce_warp(own);
    if (lane == 0)
        of_warp[threadIdx.x / LK_WARP_THREADS] = own;
    __syncthreads();
    own = lane < blockDim.x / LK_WARP_THREADS ? of_warp[lane] : 0;
    __syncthreads(); /* The next call uses the same memory. */
    return reduce_warp(own);
}

template <typename T> __device__ __forceinline__ T sum_tile(T own)
{
    return reduce_tile(own, [](T a, T b) { return a + b; });
}

/* No load waits for another, as the nearest pixel of the area stands in for one outside it. */
template <typename T, typename Value>
__device__ __forceinline__ void load_pixels(own_pixels<Value> &values, lk_view area, lk_rect tile,
                                            const lk_correction &correction)
{
    const auto row = [&](int i) { return min(max(tile.row + own_row(i), 0), area.rows - 1); };
    const auto col = [&](int j) { return min(max(tile.col + own_col(j), 0), area.cols - 1); };
    visit_own(LK_CLARITY_SIDE, [&](int i, int j) {
        values[i][j] = static_cast<const T *>(lk_view_row(area, row(i)))[col(j)];
    });
    if (lk_correction_is_needed(&correction))
        visit_own(LK_CLARITY_SIDE, [&](int i, int j) {
            values[i][j] = Value(lk_clarity_pixel(&correction, true, values[i][j], row(i), col(j)));
        });
    visit_own(LK_CLARITY_SIDE, [&](int i, int j) {
        if (row(i) != tile.row + own_row(i) || col(j) != tile.col + own_col(j))
            values[i][j] = NAN;
    });
}

/* Writes the tile's `level`, and its contrasts without holes. Returns the contrast of a 0. */
template <typename Value>
__device__ __forceinline__ float write_contrasts(const batch &self, const own_pixels<Value> &values,
                                                 int side)
{
    lk_clarity_sums sums = {0, 0, 0};
    visit_own(side, [&](int i, int j) {
        const double value = values[i][j];
        if (isfinite(values[i][j]))
            sums = {sums.values + value, sums.magnitudes + fabs(value), sums.pixels + 1};
    });
    sums = {sum_tile(sums.values), sum_tile(sums.magnitudes), sum_tile(sums.pixels)};
    const double level = lk_clarity_level(sums), per_level = 1 / level;
    const double mean = sums.values / sums.pixels;
    if (threadIdx.x == 0)
        self.record()->level = level;

    const int first = tile_in_batch() * side * side;
    const float zero = lk_clarity_contrast(0, mean, per_level);
    bool has_holes = false;
    visit_own(side, [&](int i, int j) {
        const float contrast = lk_clarity_contrast(values[i][j], mean, per_level);
        self.contrasts[first + own_row(i) * side + own_col(j)] = contrast;
        has_holes |= lk_clarity_may_be_hole(contrast, zero);
    });
    if (__syncthreads_or(has_holes))
        fill_holes(self.contrasts + first, self.fillings + first, side, zero);
    return zero;
}

/* Subtracts most of each row's mean, and then most of each column's. */
__device__ __forceinline__ void destripe(own_pixels<float> &values, const lk_clarity_layout *layout,
                                         int side)
{
    __shared__ float of_warp[MAX_WARPS][LK_CLARITY_SIDE];
    const float share = LK_CLARITY_STRIPE_SHARE / layout->window_sum;
    float rows[OWN_ROWS] = {}, columns[OWN_COLS] = {};
    visit_own(side, [&](int i, int j) { rows[i] += values[i][j] * layout->window[own_col(j)]; });
#pragma unroll
    for (float &sum : rows)
        sum = lk_warp_sum(sum);
    visit_own(side, [&](int i, int j) {
        values[i][j] -= share * rows[i];
        columns[j] += values[i][j] * layout->window[own_row(i)];
    });
#pragma unroll
    for (int j = 0; j < OWN_COLS; j++)
        of_warp[threadIdx.x / LK_WARP_THREADS][own_col(j)] = columns[j];
    __syncthreads();
    if (int(threadIdx.x) < side) {
        float sum = 0;
        for (int warp = 0; warp < side / OWN_ROWS; warp++)
            sum += of_warp[warp][threadIdx.x];
        of_warp[0][threadIdx.x] = sum;
    }
    __syncthreads();
    visit_own(side, [&](int i, int j) { values[i][j] -= share * of_warp[0][own_col(j)]; });
}

/* Applies the window, and writes the tile's image, `centring` and `spike`. */
__device__ __forceinline__ void write_image(const batch &self, own_pixels<float> &values, int side)
{
    const float *window = self.layout->window;
    float *image = self.images + tile_in_batch() * side * side;
    float plain = 0, windowed = 0, spike = 0;
    visit_own(side, [&](int i, int j) {
        const float flat = values[i][j];
        const float value = values[i][j] = flat * window[own_row(i)] * window[own_col(j)];
        image[own_row(i) * side + own_col(j)] = value;
        plain += flat * flat;
        windowed += value * value;
    });
    plain = sum_tile(plain); /* This also waits for the other warps' rows. */
    windowed = sum_tile(windowed);
    visit_own(side, [&](int i, int j) {
        const float *at = image + own_row(i) * side + own_col(j);
        if (own_row(i) > 0 && own_row(i) < side - 1)
            spike = fmaxf(spike, lk_clarity_spike(at[-side], values[i][j], at[side]));
    });
    spike = reduce_tile(spike, [](float a, float b) { return fmaxf(a, b); });
    if (threadIdx.x == 0) {
        self.record()->spike = spike;
        self.record()->centring = lk_clarity_centring_of(self.layout, plain, windowed);
    }
}

/* Takes each tile from its pixels to the image that is transformed, and starts its record. */
template <lk_pixel_type type, typename T>
__global__ void __launch_bounds__(MAX_WARPS *LK_WARP_THREADS)
    prepare_tiles(batch self, lk_correction correction, lk_frame_run areas,
                  const __grid_constant__ batch_cutouts cutouts)
{
    const int side = self.layout->side;
    own_pixels<std::conditional_t<sizeof(T) <= 2 || type == LK_FLOAT32, float, double>> pixels;
    load_pixels<T>(pixels, lk_frame_run_at(areas, blockIdx.y),
                   lk_clarity_tile(self.layout, cutouts.at[blockIdx.y], blockIdx.x), correction);
    const float zero = write_contrasts(self, pixels, side);

    const float *contrasts = self.contrasts + tile_in_batch() * side * side;
    own_pixels<float> values;
    visit_own(side, [&](int i, int j) {
        const int y = own_row(i), x = own_col(j);
        values[i][j] =
            lk_clarity_repair(contrasts + y * side + x, lk_clarity_around_of(y, x, side), zero);
    });
    destripe(values, self.layout, side);
    write_image(self, values, side);
}

/* A block takes a tile, and a warp one of its rings. */
__global__ void __launch_bounds__(LK_CLARITY_RING_THREADS) pick_bins(batch self)
{
    const lk_clarity_layout *layout = self.layout;
    const int ring = threadIdx.x / LK_WARP_THREADS, side = layout->side;
    const lk_complex *__restrict__ plane =
        self.planes + tile_in_batch() * lk_clarity_plane_length(side);
    lk_complex *__restrict__ spectrum =
        lk_clarity_cuda_spectrum(self.frame(), layout->tiles, layout->bin_count, blockIdx.x);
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
        self.record()->power[ring] = power;
}

size_t batch_bytes(const lk_clarity_layout &layout, int frames)
{
    const size_t tile_bytes =
        layout.side * layout.side * (2 * sizeof(float) + sizeof(lk_clarity_filling)) +
        lk_clarity_plane_length(layout.side) * sizeof(lk_complex);
    return frames * layout.tiles * tile_bytes;
}

/* Lays the arrays out in the first `batch_bytes` of `scratch`. */
batch batch_in(char *scratch, const lk_clarity_cuda &state, lk_measure_step step)
{
    const int side = state.layout.side, tiles = step.plan->batch_frames * state.layout.tiles;
    float *contrasts = reinterpret_cast<float *>(scratch),
          *images = contrasts + tiles * side * side;
    lk_complex *planes = reinterpret_cast<lk_complex *>(images + tiles * side * side);
    return {state.device.layout,
            static_cast<char *>(step.features),
            step.plan->feature_bytes,
            contrasts,
            images,
            planes,
            reinterpret_cast<lk_clarity_filling *>(planes + tiles * lk_clarity_plane_length(side))};
}

bool measure(const lk_cuda_queue &queue, lk_measure_step step, lk_frame_run areas, lk_error *error)
{
    static void (*const kernels[])(batch, lk_correction, lk_frame_run, batch_cutouts) =
        LK_CUDA_TYPED(prepare_tiles);
    const lk_clarity_cuda &state = *static_cast<const lk_clarity_cuda *>(step.plan->state);
    const batch self = batch_in(queue.scratch, state, step);
    const dim3 tiles(state.layout.tiles, areas.count);
    batch_cutouts cutouts = {};
    if (step.cutouts)
        memcpy(cutouts.at, step.cutouts, areas.count * sizeof(lk_cutout));

    kernels[areas.first
                .type]<<<tiles, state.layout.side / OWN_ROWS * LK_WARP_THREADS, 0, queue.stream>>>(
        self, step.plan->correction, areas, cutouts);
    const lk_cuda_transform &transform =
        areas.count <= state.run_frames ? state.run_transform : state.batch_transform;
    if (!lk_cuda_check(cudaGetLastError(), "prepare a frame's tiles", error) ||
        !lk_cuda_check(cufftExecR2C(transform.handle, self.images,
                                    reinterpret_cast<cufftComplex *>(self.planes)),
                       "transform a frame's tiles", error))
        return false;
    pick_bins<<<tiles, LK_CLARITY_RING_THREADS, 0, queue.stream>>>(self);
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

bool make_transforms(const lk_cuda_queue &queue, lk_clarity_cuda *self, const lk_plan *plan,
                     lk_error *error)
{
    const lk_shape tile = {self->layout.side, self->layout.side};
    const size_t min_frame_bytes = size_t(plan->area.rows) * plan->area.cols;
    self->run_frames = min(lk_run_length(min_frame_bytes), plan->batch_frames);
    return self->run_transform.make(queue.stream, tile, CUFFT_R2C,
                                    self->run_frames * self->layout.tiles, error) &&
           (self->run_frames == plan->batch_frames ||
            self->batch_transform.make(queue.stream, tile, CUFFT_R2C,
                                       plan->batch_frames * self->layout.tiles, error));
}

bool make_plan(const lk_cuda_queue &queue, lk_plan *plan, lk_error *error)
{
    auto *self = static_cast<lk_clarity_cuda *>(plan->state = calloc(1, sizeof(lk_clarity_cuda)));
    if (!self)
        return lk_fail_memory(error);
    if (!upload_layout(queue, self, plan, error))
        return false;

    lk_clarity_buffers &device = self->device;
    const size_t tiles = self->layout.tiles;
    const size_t bins = tiles * self->layout.bin_count;
    plan->batch_frames = BATCH_TILES / tiles;
    plan->scratch_bytes = LK_MAX(batch_bytes(self->layout, plan->batch_frames),
                                 lk_clarity_cuda_scoring_bytes(&self->layout));
    return lk_cuda_alloc(&device.frame_of, LK_MAX_FRAMES, error) &&
           lk_cuda_alloc(&device.tile_weights, tiles, error) &&
           lk_cuda_alloc(&device.coherences, tiles, error) &&
           lk_cuda_alloc(&device.varies, 1, error) &&
           lk_cuda_alloc(&device.powers, tiles * LK_CLARITY_RINGS, error) &&
           lk_cuda_alloc(&device.means, bins, error) &&
           lk_cuda_alloc(&device.moments, bins, error) &&
           lk_cuda_alloc(&device.patterns, bins, error) &&
           lk_cuda_alloc(&device.references, bins, error) &&
           lk_cuda_alloc(&device.weights, bins, error) &&
           lk_clarity_cuda_make_waves(queue, self, error) &&
           make_transforms(queue, self, plan, error);
}

void unplan(void *state)
{
    auto *self = static_cast<lk_clarity_cuda *>(state);
    const lk_clarity_buffers &device = self->device;
    self->run_transform.destroy();
    self->batch_transform.destroy();
    lk_cuda_free(self->layout.bins, device.layout, device.frame_of, device.tile_weights,
                 device.coherences, device.varies, device.powers, device.means, device.moments,
                 device.patterns, device.references, device.weights, device.waves);
    cudaFreeHost(self->records.first);
    free(self);
}

} // namespace

const lk_cuda_metric lk_cuda_clarity = {make_plan, unplan, measure, lk_clarity_cuda_score,
                                        true,      false,  true};
