/*
 * Frame statistics in CUDA, on the thread that owns the queue.
 *
 * There are two launches. The first reads the frame, one `lk_pack` for each run, and writes the
 * runs' levels. They are a quarter of a uint16 frame's bytes, and stay in the second-level cache.
 * In the second launch, each block computes some seams, one row of cells, or the extremes. The
 * queue runs one frame at a time, so a plan needs only one set of levels.
 */
#include <stdlib.h>

#include <cub/block/block_reduce.cuh>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/kernel_api.cuh"
#include "kernels/screen/frame_stats.h"

namespace
{

constexpr int STRIP_ROWS = 8;
constexpr int SUMMARY_WARPS = LK_GRID; /* A warp computes one seam or one cell. */
constexpr int SUMMARY_THREADS = SUMMARY_WARPS * LK_WARP_THREADS;

static_assert(LK_RUN_PIXELS == LK_PACK_PIXELS, "a run is loaded as one pack");

struct range {
    double low, high;
};

struct plan_state {
    lk_grid grid;
    float *levels; /* The level of each run, row after row. */
    range *ranges; /* The extremes from each block of the first launch. */
    int range_count;
};

struct wider {
    __device__ range operator()(range a, range b) const
    {
        return {LK_MIN(a.low, b.low), LK_MAX(a.high, b.high)};
    }
};

struct higher {
    __device__ float operator()(float a, float b) const
    {
        return fmaxf(a, b);
    }
};

/* Only thread 0 gets the result. A block may call this at most once. */
template <int threads, typename T, typename F> __device__ T reduce_block(T own, F join)
{
    using reduce = cub::BlockReduce<T, threads>;
    __shared__ typename reduce::TempStorage storage;
    return reduce(storage).Reduce(own, join);
}

/* All loads come first, to be in flight together. Past the last row, that row is repeated. */
template <lk_pixel_type type, typename T>
__device__ __forceinline__ range measure_strip(lk_view frame, const plan_state &self, int top,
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
__global__ void __launch_bounds__(LK_BLOCK_THREADS) measure_runs(lk_view frame, plan_state self)
{
    const int strip = lk_thread_index();
    const int top = strip / self.grid.runs * STRIP_ROWS;

    range own = {HUGE_VAL, -HUGE_VAL};
    if (top < frame.rows)
        own = measure_strip<type, T>(frame, self, top, strip % self.grid.runs);
    own = reduce_block<LK_BLOCK_THREADS>(own, wider{});
    if (threadIdx.x == 0)
        self.ranges[blockIdx.x] = own;
}

/* Every thread of a warp must call this. */
template <bool coarse> __device__ int16_t strength_at(const plan_state &self, int row)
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
__device__ void make_seam(const plan_state &self, int row, lk_frame_stats *stats)
{
    lk_seam seam = {0, 0};
    if (row > 0 && row < self.grid.rows)
        seam.fine = strength_at<false>(self, row);
    if (lk_seam_has_coarse(self.grid, row))
        seam.coarse = strength_at<true>(self, row);
    if (threadIdx.x % LK_WARP_THREADS == 0 && row < lk_frame_stats_seam_count(self.grid.rows))
        lk_frame_stats_seams(stats)[row] = seam;
}

/* A cell beyond the grid has no rows or no runs. */
__device__ void make_cells(const plan_state &self, int cell_row, lk_frame_stats *stats)
{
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
    if (threadIdx.x % LK_WARP_THREADS == 0)
        stats->cells[cell_row][cell] = count > 0 ? sum / count : NAN;
    peak = reduce_block<SUMMARY_THREADS>(peak, higher{});
    if (threadIdx.x == 0)
        stats->peaks[cell_row] = peak;
}

__device__ void make_extremes(const plan_state &self, lk_frame_stats *stats)
{
    range own = {HUGE_VAL, -HUGE_VAL};
    for (int i = threadIdx.x; i < self.range_count; i += SUMMARY_THREADS)
        own = wider{}(own, self.ranges[i]);
    own = reduce_block<SUMMARY_THREADS>(own, wider{});
    if (threadIdx.x == 0) {
        stats->lowest = own.low;
        stats->highest = own.high;
    }
}

constexpr int EXTREMES_BLOCK = LK_GRID, FIRST_SEAM_BLOCK = EXTREMES_BLOCK + 1;

__global__ void __launch_bounds__(SUMMARY_THREADS) summarise(plan_state self, lk_frame_stats *stats)
{
    const int block = blockIdx.x;
    if (block < EXTREMES_BLOCK)
        make_cells(self, block, stats);
    else if (block == EXTREMES_BLOCK)
        make_extremes(self, stats);
    else
        make_seam(self, (block - FIRST_SEAM_BLOCK) * SUMMARY_WARPS + threadIdx.x / LK_WARP_THREADS,
                  stats);
}

void unplan(void *state)
{
    plan_state *self = static_cast<plan_state *>(state);
    lk_cuda_free(self->levels, self->ranges);
    free(self);
}

bool make_plan(const lk_cuda_queue &, lk_plan *plan, lk_error *error)
{
    plan_state *self = static_cast<plan_state *>(calloc(1, sizeof *self));
    if (!self)
        return lk_fail_memory(error);
    plan->state = self;
    plan->feature_bytes = lk_frame_stats_bytes(plan->area.rows);

    const lk_grid grid = self->grid = lk_grid_of(plan->area.rows, plan->area.cols);
    const int strips = LK_CEIL_DIV(grid.rows, STRIP_ROWS) * grid.runs;
    self->range_count = LK_CEIL_DIV(strips, LK_BLOCK_THREADS);
    return lk_cuda_alloc(&self->levels, size_t(grid.rows) * grid.runs, error) &&
           lk_cuda_alloc(&self->ranges, self->range_count, error);
}

bool measure(const lk_cuda_queue &queue, const lk_plan *plan, lk_cuda_frames frames, void *features,
             lk_error *error)
{
    const lk_view frame = frames.first;
    static void (*const kernels[])(lk_view, plan_state) = LK_CUDA_TYPED(measure_runs);
    const plan_state &self = *static_cast<const plan_state *>(plan->state);
    const int seam_blocks = LK_CEIL_DIV(lk_frame_stats_seam_count(frame.rows), SUMMARY_WARPS);
    kernels[frame.type]<<<self.range_count, LK_BLOCK_THREADS, 0, queue.stream>>>(frame, self);
    summarise<<<FIRST_SEAM_BLOCK + seam_blocks, SUMMARY_THREADS, 0, queue.stream>>>(
        self, static_cast<lk_frame_stats *>(features));
    return lk_cuda_check(cudaGetLastError(), "survey a frame", error);
}

} // namespace

const lk_cuda_metric lk_cuda_frame_stats = {make_plan, unplan, measure, nullptr, true, 1};
