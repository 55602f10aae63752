/*
 * Frame statistics in CUDA, on the thread that owns the queue.
 *
 * There are two launches. The first reads the frame, one `lk_pack` for each run, and writes the
 * runs' levels. They are a quarter of a uint16 frame's bytes, and stay in the second-level cache.
 * In the second launch, each block computes some seams, one row of cells, or the extremes. In both
 * grids, y is the frame.
 */
#include <cub/block/block_reduce.cuh>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/kernel_api.cuh"
#include "kernels/screen/frame_stats.h"

namespace
{

constexpr int STRIP_ROWS = 8;
/* In the second launch, a warp computes one seam or one cell. */
constexpr int MIN_SUMMARY_WARPS = 4, MAX_SUMMARY_THREADS = LK_GRID * LK_WARP_THREADS;
constexpr size_t BATCH_BYTES = 8 * LK_MIB; /* The levels of a batch fit in the cache. */

static_assert(LK_RUN_PIXELS == LK_PACK_PIXELS, "a run is loaded as one pack");

struct range {
    double low, high;
};

/* What the first launch leaves for the second, for a batch of frames. */
struct workspace {
    lk_grid grid;
    int range_count;
    range *ranges; /* The extremes from each block of the first launch. */
    float *levels; /* The level of each run, row after row. */

    __host__ __device__ size_t level_count() const
    {
        return size_t(grid.rows) * grid.runs;
    }
    __device__ workspace of_frame(int frame) const
    {
        return {grid, range_count, ranges + frame * range_count, levels + frame * level_count()};
    }
};

struct wider {
    __device__ range operator()(range a, range b) const
    {
        return {LK_MIN(a.low, b.low), LK_MAX(a.high, b.high)};
    }
};

template <typename T> __device__ __forceinline__ T warp_max(T value)
{
    for (int distance = LK_WARP_THREADS / 2; distance > 0; distance /= 2)
        value = max(value, __shfl_xor_sync(~0U, value, distance));
    return value;
}

/* All loads come first, to be in flight together. Past the last row, that row is repeated. */
template <lk_pixel_type type, typename T>
__device__ __forceinline__ range measure_strip(lk_view frame, const workspace &self, int top,
                                               int run)
{
    lk_pack<T> packs[STRIP_ROWS];
#pragma unroll
    for (int y = 0; y < STRIP_ROWS; y++)
        packs[y] = lk_pack_load<T>(frame, min(top + y, frame.rows - 1), run * LK_RUN_PIXELS);

    const int count = min(frame.cols - run * LK_RUN_PIXELS, int{LK_RUN_PIXELS});
    float levels[STRIP_ROWS];
    range all = {HUGE_VAL, -HUGE_VAL};
    if (lk_pixel_is_narrow(type) && count == LK_RUN_PIXELS) {
        int lowest = INT32_MAX, highest = INT32_MIN;
#pragma unroll
        for (int y = 0; y < STRIP_ROWS; y++) {
            const lk_narrow_run each = lk_narrow_run_of(packs[y].at, type);
            levels[y] = each.level;
            lowest = min(lowest, each.low);
            highest = max(highest, each.high);
        }
        all = {double(lowest), double(highest)};
    } else {
#pragma unroll
        for (int y = 0; y < STRIP_ROWS; y++) {
            const lk_run each = lk_run_of(packs[y].at, count, type);
            levels[y] = each.level;
            all = wider{}(all, {each.low, each.high});
        }
    }
#pragma unroll
    for (int y = 0; y < STRIP_ROWS; y++)
        if (top + y < frame.rows)
            self.levels[(top + y) * self.grid.runs + run] = levels[y];
    return all;
}

template <lk_pixel_type type, typename T>
__global__ void __launch_bounds__(LK_BLOCK_THREADS)
    measure_runs(lk_frame_run frames, workspace batch)
{
    const lk_view frame = lk_frame_run_at(frames, blockIdx.y);
    const workspace self = batch.of_frame(blockIdx.y);
    const int strip = lk_thread_index();
    const int top = strip / self.grid.runs * STRIP_ROWS;

    range own = {HUGE_VAL, -HUGE_VAL};
    if (top < frame.rows)
        own = measure_strip<type, T>(frame, self, top, strip % self.grid.runs);
    using reduce = cub::BlockReduce<range, LK_BLOCK_THREADS>;
    __shared__ typename reduce::TempStorage storage;
    own = reduce(storage).Reduce(own, wider{});
    if (threadIdx.x == 0)
        self.ranges[blockIdx.x] = own;
}

/* Every thread of a warp must call this. */
template <bool coarse> __device__ int16_t strength_at(const workspace &self, int row)
{
    const int runs = self.grid.runs;
    float sum = 0, squares = 0, count = 0;
    for (int x = threadIdx.x % LK_WARP_THREADS; x < runs; x += LK_WARP_THREADS) {
        const float *at = self.levels + row * runs + x;
        float step = at[0] - at[-runs];
        if (coarse)
            step = lk_coarse_step(step, at[runs] - at[-2 * runs], at[2 * runs] - at[-3 * runs],
                                  at[3 * runs] - at[-4 * runs]);
        const float known = isnan(step) ? 0 : step;
        sum += known;
        squares += known * known;
        count += isnan(step) ? 0 : 1;
    }
    sum = lk_warp_sum(sum);
    squares = lk_warp_sum(squares);
    return lk_seam_of_sums(sum, squares, lk_warp_sum(count), runs);
}

/* `row` is the same for a whole warp. The seam that only pads the statistics is unknown. */
__device__ void make_seam(const workspace &self, int row, lk_frame_stats *stats)
{
    lk_seam seam = {0, 0};
    if (row > 0 && row < self.grid.rows)
        seam.fine = strength_at<false>(self, row);
    if (lk_seam_has_coarse(self.grid, row))
        seam.coarse = strength_at<true>(self, row);
    if (threadIdx.x % LK_WARP_THREADS == 0 && row < lk_frame_stats_seam_count(self.grid.rows))
        lk_frame_stats_seams(stats)[row] = seam;
}

/* A cell beyond the grid has no runs. */
__device__ void make_cells(const workspace &self, int cell_row, lk_frame_stats *stats)
{
    __shared__ float peaks[LK_GRID];
    const int cell = threadIdx.x / LK_WARP_THREADS;
    const int top = lk_grid_row(self.grid, cell_row), left = lk_grid_run(self.grid, cell);
    const int height = lk_grid_row(self.grid, cell_row + 1) - top;
    const int width = lk_grid_run(self.grid, cell + 1) - left;

    double total = 0;
    float count = 0, peak = -INFINITY;
#pragma unroll 4
    for (int i = threadIdx.x % LK_WARP_THREADS; i < height * width; i += LK_WARP_THREADS) {
        const float level = self.levels[(top + i / width) * self.grid.runs + left + i % width];
        total += isnan(level) ? 0 : level;
        count += isnan(level) ? 0 : 1;
        peak = fmaxf(peak, level);
    }
    const float sum = lk_warp_sum(float(total));
    count = lk_warp_sum(count);
    peak = warp_max(peak);
    if (threadIdx.x % LK_WARP_THREADS == 0) {
        stats->cells[cell_row][cell] = count > 0 ? sum / count : NAN;
        peaks[cell] = peak;
    }
    __syncthreads();
    if (cell == 0) {
        peak = warp_max(int(threadIdx.x) < self.grid.across ? peaks[threadIdx.x] : -INFINITY);
        if (threadIdx.x == 0)
            stats->peaks[cell_row] = peak;
    }
}

/* The first warp calls this. */
__device__ void make_extremes(const workspace &self, lk_frame_stats *stats)
{
    range own = {HUGE_VAL, -HUGE_VAL};
    for (int i = threadIdx.x; i < self.range_count; i += LK_WARP_THREADS)
        own = wider{}(own, self.ranges[i]);
    own = {-warp_max(-own.low), warp_max(own.high)};
    if (threadIdx.x == 0) {
        stats->lowest = own.low;
        stats->highest = own.high;
    }
}

/* Writes what `make_cells` does not, which has only the block's warps and the grid's rows. */
__device__ void clear_unused_cells(lk_grid grid, lk_frame_stats *stats)
{
    const int warps = blockDim.x / LK_WARP_THREADS, cell = threadIdx.x % LK_WARP_THREADS;
    for (int cell_row = threadIdx.x / LK_WARP_THREADS; cell_row < LK_GRID; cell_row += warps) {
        if (cell_row >= grid.down || cell >= warps)
            stats->cells[cell_row][cell] = NAN;
        if (cell_row >= grid.down && cell == 0)
            stats->peaks[cell_row] = -INFINITY;
    }
}

__global__ void __launch_bounds__(MAX_SUMMARY_THREADS) summarise(workspace batch, char *features)
{
    const workspace self = batch.of_frame(blockIdx.y);
    auto *stats = reinterpret_cast<lk_frame_stats *>(
        features + blockIdx.y * lk_frame_stats_bytes(self.grid.rows));
    const int block = blockIdx.x, seam_block = block - self.grid.down - 1;
    if (block < self.grid.down) {
        make_cells(self, block, stats);
    } else if (block == self.grid.down) {
        clear_unused_cells(self.grid, stats);
        if (threadIdx.x < LK_WARP_THREADS)
            make_extremes(self, stats);
    } else {
        make_seam(self, (seam_block * blockDim.x + threadIdx.x) / LK_WARP_THREADS, stats);
    }
}

/* Returns the workspace for `frames` frames of `area`, which starts at `memory`. */
workspace workspace_at(char *memory, lk_rect area, int frames)
{
    const lk_grid grid = lk_grid_of(area.rows, area.cols);
    const int blocks =
        LK_CEIL_DIV(LK_CEIL_DIV(grid.rows, STRIP_ROWS) * grid.runs, LK_BLOCK_THREADS);
    range *ranges = reinterpret_cast<range *>(memory);
    return {grid, blocks, ranges, reinterpret_cast<float *>(ranges + frames * blocks)};
}

bool make_plan(const lk_cuda_queue &, lk_plan *plan, lk_error *)
{
    const workspace one = workspace_at(nullptr, plan->area, 0);
    const size_t frame_bytes = one.range_count * sizeof(range) + one.level_count() * sizeof(float);
    plan->feature_bytes = lk_frame_stats_bytes(plan->area.rows);
    plan->batch_frames = LK_MAX(BATCH_BYTES / frame_bytes, 1);
    plan->scratch_bytes = plan->batch_frames * frame_bytes;
    return true;
}

bool measure(const lk_cuda_queue &queue, lk_measure_step step, lk_frame_run frames, lk_error *error)
{
    static void (*const kernels[])(lk_frame_run, workspace) = LK_CUDA_TYPED(measure_runs);
    const workspace batch = workspace_at(queue.scratch, step.plan->area, frames.count);
    const int warps = max(batch.grid.across, MIN_SUMMARY_WARPS);
    const int seam_blocks = LK_CEIL_DIV(lk_frame_stats_seam_count(batch.grid.rows), warps);
    kernels[frames.first.type]<<<dim3(batch.range_count, frames.count), LK_BLOCK_THREADS, 0,
                                 queue.stream>>>(frames, batch);
    summarise<<<dim3(batch.grid.down + 1 + seam_blocks, frames.count), warps * LK_WARP_THREADS, 0,
                queue.stream>>>(batch, static_cast<char *>(step.features));
    return lk_cuda_check(cudaGetLastError(), "survey a frame", error);
}

} // namespace

const lk_cuda_metric lk_cuda_frame_stats = {make_plan, nullptr, measure, nullptr, true, true};
