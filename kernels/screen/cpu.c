/*
 * Frame statistics on the CPU, for one frame on one thread of the pool. It goes row by row, and
 * keeps only the levels of the last eight rows, which stay in the first-level cache.
 */
#include "kernels/cpu/backend.h"
#include "kernels/screen/frame_stats.h"

enum { RING_ROWS = 2 * LK_SEAM_REACH, BLOCK_RUNS = 32 };

/* The running totals for each column of runs. Separate arrays let every loop vectorise. */
typedef struct accumulator {
    lk_grid grid;
    double *lows, *highs;         /* These are used only for pixel types that are not narrow. */
    float *sums, *counts, *peaks; /* These cover the current row of cells. */
    float *ring;                  /* The levels of the last `RING_ROWS` rows. */
    lk_frame_stats *stats;
} accumulator;

LK_INLINE float *levels_of(const accumulator *self, int row)
{
    return self->ring + (size_t)(row % RING_ROWS) * self->grid.runs;
}

LK_INLINE void widen_extremes(lk_frame_stats *stats, double low, double high)
{
    stats->lowest = LK_MIN(stats->lowest, low);
    stats->highest = LK_MAX(stats->highest, high);
}

typedef uint16_t run_16 __attribute__((vector_size(2 * LK_RUN_PIXELS)));

/* Interleaves the pixels of eight runs. Doing this three times transposes them. */
LK_INLINE void shuffle(run_16 *restrict to, const run_16 *restrict from)
{
    for (int i = 0; i < LK_RUN_PIXELS / 2; i++) {
        const run_16 a = from[i], b = from[i + LK_RUN_PIXELS / 2];
        *to++ = (run_16){a[0], b[0], a[1], b[1], a[2], b[2], a[3], b[3]};
        *to++ = (run_16){a[4], b[4], a[5], b[5], a[6], b[6], a[7], b[7]};
    }
}

/* Plane k has pixel k of each of a block's runs. */
typedef uint16_t planes[LK_RUN_PIXELS][BLOCK_RUNS];

/* Transposes a block by hand. The compiler's code for it takes longer than all the arithmetic. */
LK_INLINE void split_block(const char *pixels, planes to)
{
    for (int i = 0; i < BLOCK_RUNS; i += LK_RUN_PIXELS) {
        run_16 a[LK_RUN_PIXELS], b[LK_RUN_PIXELS];
        for (int k = 0; k < LK_RUN_PIXELS; k++)
            memcpy(&a[k], pixels + (i + k) * sizeof a[k], sizeof a[k]);
        shuffle(b, a);
        shuffle(a, b);
        shuffle(b, a);
        for (int k = 0; k < LK_RUN_PIXELS; k++)
            memcpy(&to[k][i], &b[k], sizeof b[k]);
    }
}

/*
 * Does `lk_narrow_run_of` for a block in 16 bits, which takes half as many vectors. The sum wraps
 * around in 16 bits, so the high bytes are summed too, to count the wraps. Subtracting `zero` makes
 * the pixels signed.
 */
LK_INLINE void measure_block(planes from, int zero, float *restrict levels, int16_t *restrict lows,
                             int16_t *restrict highs)
{
#pragma omp simd
    for (int i = 0; i < BLOCK_RUNS; i++) {
        int16_t low = INT16_MAX, high = INT16_MIN, high_bytes = 0;
        uint16_t wrapped = 0;
        LK_UNROLL
        for (int k = 0; k < LK_RUN_PIXELS; k++) {
            const int16_t value = (int16_t)(from[k][i] ^ zero);
            low = (int16_t)LK_MIN(low, value);
            high = (int16_t)LK_MAX(high, value);
            high_bytes = (int16_t)(high_bytes + (value >> 8));
            wrapped += value;
        }
        const int16_t upper = (int16_t)(high_bytes - (low >> 8) - (high >> 8));
        const uint16_t lower = wrapped - low - high - 256 * upper;
        const int inner = 256 * upper + lower + (LK_RUN_PIXELS - 2) * zero;
        levels[i] = (float)inner / (LK_RUN_PIXELS - 2);
        lows[i] = (int16_t)LK_MIN(lows[i], low);
        highs[i] = (int16_t)LK_MAX(highs[i], high);
    }
}

/*
 * The `next` row is prefetched piece by piece, so that memory is never idle. A block's levels are
 * computed one step after it is split, or their loads would wait for those stores.
 */
LK_INLINE void measure_blocks(lk_pixel_type type, const char *row, const char *next, int blocks,
                              float *restrict levels, lk_frame_stats *stats)
{
    const int zero = type == LK_UINT16 ? 0x8000 : 0; /* SSE2 compares only signed numbers. */
    _Alignas(32) planes split[2];
    int16_t lows[BLOCK_RUNS], highs[BLOCK_RUNS];
    for (int i = 0; i < BLOCK_RUNS; i++) {
        lows[i] = INT16_MAX;
        highs[i] = INT16_MIN;
    }
    for (int block = 0; block <= blocks; block++) {
        if (block < blocks) {
            for (size_t at = 0; at < sizeof(planes); at += 64)
                __builtin_prefetch(next + block * sizeof(planes) + at, 0, 2);
            split_block(row + block * sizeof(planes), split[block % 2]);
        }
        if (block > 0)
            measure_block(split[(block - 1) % 2], zero, &levels[(block - 1) * BLOCK_RUNS], lows,
                          highs);
    }
    int16_t low = INT16_MAX, high = INT16_MIN;
    for (int i = 0; i < BLOCK_RUNS; i++) {
        low = (int16_t)LK_MIN(low, lows[i]);
        high = (int16_t)LK_MAX(high, highs[i]);
    }
    widen_extremes(stats, low + zero, high + zero);
}

/* Handles whole runs only. The sizes are spelt out, as the loops vectorise only with constants. */
LK_INLINE void measure_narrow_runs(lk_pixel_type type, const char *row, int runs,
                                   float *restrict levels, lk_frame_stats *stats)
{
    const size_t run_bytes = type == LK_UINT8 ? LK_RUN_PIXELS : 2 * LK_RUN_PIXELS;
    int low = INT32_MAX, high = INT32_MIN;
    for (int i = 0; i < runs; i++) {
        const lk_narrow_run run = lk_narrow_run_of(row + i * run_bytes, type);
        levels[i] = run.level;
        low = LK_MIN(low, run.low);
        high = LK_MAX(high, run.high);
    }
    if (runs > 0)
        widen_extremes(stats, low, high);
}

LK_INLINE void measure_wide_runs(lk_pixel_type type, const char *restrict row, int runs,
                                 float *restrict levels, double *restrict lows,
                                 double *restrict highs)
{
    const size_t run_bytes = type == LK_FLOAT64 ? 8 * LK_RUN_PIXELS : 4 * LK_RUN_PIXELS;
    for (int i = 0; i < runs; i++) {
        const lk_run run = lk_run_of(row + i * run_bytes, LK_RUN_PIXELS, type);
        levels[i] = run.level;
        lows[i] = LK_MIN(lows[i], run.low);
        highs[i] = LK_MAX(highs[i], run.high);
    }
}

LK_INLINE void measure_row(lk_pixel_type type, const accumulator *self, lk_view frame, int y)
{
    const char *row = lk_view_row(frame, y);
    float *levels = levels_of(self, y);
    const int cols = frame.cols, whole = cols / LK_RUN_PIXELS, rest = cols % LK_RUN_PIXELS;
    if (lk_pixel_is_narrow(type)) {
        const int blocks = type == LK_UINT8 ? 0 : whole / BLOCK_RUNS, done = blocks * BLOCK_RUNS;
        if (blocks > 0)
            measure_blocks(type, row, lk_view_row(frame, LK_MIN(y + 1, frame.rows - 1)), blocks,
                           levels, self->stats);
        measure_narrow_runs(type, row + done * sizeof(run_16), whole - done, levels + done,
                            self->stats);
    } else {
        measure_wide_runs(type, row, whole, levels, self->lows, self->highs);
    }
    if (rest > 0) {
        const lk_run run = lk_run_of(row + (cols - rest) * lk_pixel_bytes(type), rest, type);
        levels[whole] = run.level;
        widen_extremes(self->stats, run.low, run.high);
    }
}

LK_INLINE float value_or_zero(float value, bool gaps)
{
    return gaps && isnan(value) ? 0 : value;
}

LK_INLINE float one_if_nan(float value, bool gaps)
{
    return gaps && isnan(value) ? 1.0f : 0;
}

/*
 * Adds a row's levels to the cells, and finishes the seams that end at this row. A level may be NaN
 * only if `gaps` is set.
 */
LK_INLINE void accumulate_row(const accumulator *self, int y, bool gaps)
{
    const float *up[RING_ROWS]; /* Element i is the row that is i rows above this one. */
    for (int i = 0; i < RING_ROWS; i++)
        up[i] = levels_of(self, y + RING_ROWS - i);
    float *sums = self->sums, *counts = self->counts, *peaks = self->peaks;
    float fine_sum = 0, fine_squares = 0, fine_gaps = 0;
    float coarse_sum = 0, coarse_squares = 0, coarse_gaps = 0;
    const int runs = self->grid.runs;
#pragma omp simd reduction(+ : fine_sum, fine_squares, fine_gaps) \
    reduction(+ : coarse_sum, coarse_squares, coarse_gaps)
    for (int x = 0; x < runs; x++) {
        const float level = up[0][x], fine = level - up[1][x];
        const float coarse = lk_coarse_step(up[3][x] - up[4][x], up[2][x] - up[5][x],
                                            up[1][x] - up[6][x], level - up[7][x]);
        sums[x] += value_or_zero(level, gaps);
        counts[x] += 1 - one_if_nan(level, gaps);
        peaks[x] = LK_MAX(level, peaks[x]);
        fine_sum += value_or_zero(fine, gaps);
        fine_squares += value_or_zero(fine, gaps) * value_or_zero(fine, gaps);
        fine_gaps += one_if_nan(fine, gaps);
        coarse_sum += value_or_zero(coarse, gaps);
        coarse_squares += value_or_zero(coarse, gaps) * value_or_zero(coarse, gaps);
        coarse_gaps += one_if_nan(coarse, gaps);
    }
    lk_seam *seams = lk_frame_stats_seams(self->stats);
    const int middle = y + 1 - LK_SEAM_REACH;
    if (y > 0)
        seams[y].fine = lk_seam_of_sums(fine_sum, fine_squares, (float)runs - fine_gaps, runs);
    if (lk_seam_has_coarse(self->grid, middle))
        seams[middle].coarse =
            lk_seam_of_sums(coarse_sum, coarse_squares, (float)runs - coarse_gaps, runs);
}

static void clear_columns(const accumulator *self)
{
    for (int x = 0; x < self->grid.runs; x++) {
        self->sums[x] = self->counts[x] = 0;
        self->peaks[x] = -INFINITY;
    }
}

static void finish_cells(const accumulator *self, int cell_row)
{
    float *peak = &self->stats->peaks[cell_row];
    for (int cell = 0; cell < self->grid.across; cell++) {
        double sum = 0, count = 0;
        for (int x = lk_grid_run(self->grid, cell); x < lk_grid_run(self->grid, cell + 1); x++) {
            sum += self->sums[x];
            count += self->counts[x];
            *peak = LK_MAX(*peak, self->peaks[x]);
        }
        self->stats->cells[cell_row][cell] = count > 0 ? (float)(sum / count) : NAN;
    }
    clear_columns(self);
}

static void clear_stats(lk_frame_stats *stats, int rows)
{
    memset(stats, 0, lk_frame_stats_bytes(rows));
    stats->lowest = HUGE_VAL;
    stats->highest = -HUGE_VAL;
    for (int y = 0; y < LK_GRID; y++) {
        stats->peaks[y] = -INFINITY;
        for (int x = 0; x < LK_GRID; x++)
            stats->cells[y][x] = NAN;
    }
}

static size_t scratch_bytes(lk_grid grid)
{
    return grid.runs * (2 * sizeof(double) + (3 + RING_ROWS) * sizeof(float));
}

static accumulator start(lk_view frame, void *scratch, lk_frame_stats *stats)
{
    accumulator self = {
        .grid = lk_grid_of(frame.rows, frame.cols), .lows = scratch, .stats = stats};
    const int runs = self.grid.runs;
    self.highs = self.lows + runs;
    self.sums = (float *)(self.highs + runs);
    self.counts = self.sums + runs;
    self.peaks = self.counts + runs;
    self.ring = self.peaks + runs;
    for (int x = 0; x < runs; x++) {
        self.lows[x] = HUGE_VAL;
        self.highs[x] = -HUGE_VAL;
    }
    memset(self.ring, 0, sizeof *self.ring * RING_ROWS * runs);
    clear_columns(&self);
    clear_stats(stats, frame.rows);
    return self;
}

LK_INLINE void measure(const lk_frame_step *step, lk_view frame, void *scratch)
{
    lk_frame_stats *stats = step->features;
    const accumulator self = start(frame, scratch, stats);
    const bool gaps = !lk_pixel_is_narrow(frame.type) || frame.cols % LK_RUN_PIXELS != 0;
    for (int y = 0, cell_row = 0; y < frame.rows; y++) {
        LK_CALL_TYPED(measure_row, frame.type, &self, frame, y);
        if (gaps)
            accumulate_row(&self, y, true);
        else
            accumulate_row(&self, y, false);
        if (cell_row < self.grid.down && y + 1 == lk_grid_row(self.grid, cell_row + 1))
            finish_cells(&self, cell_row++);
    }
    for (int x = 0; x < self.grid.runs; x++)
        widen_extremes(stats, self.lows[x], self.highs[x]);
}

LK_SIMD_MEASURES(measure)

static bool make_plan(lk_plan *plan, lk_error *error)
{
    (void)error;
    plan->feature_bytes = lk_frame_stats_bytes(plan->area.rows);
    plan->scratch_bytes = scratch_bytes(lk_grid_of(plan->area.rows, plan->area.cols));
    return true;
}

const lk_cpu_metric lk_cpu_frame_stats = {
    .plan = make_plan,
    .measure = {measure_baseline, measure_avx2},
    .reads_raw = true,
};
