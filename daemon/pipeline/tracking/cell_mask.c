#include "daemon/pipeline/tracking/cell_mask.h"

#include <stdlib.h>

#include "kernels/cpu/median.h"
#include "kernels/metric/clarity/layout.h"

enum {
    EDGE_FRAMES = 16, /* This many frames are sampled for fixed edges. */
    PERIODS = 8,      /* A burst is cut into this many periods to look for brightenings. */
    /* This many frames are sampled in each period; seeing seldom favours them all. */
    PERIOD_FRAMES = 3,
};

static const struct {
    int min_edge_cells; /* Fewer cells may stay still by chance. */
    /* The step across an edge is at least this share of the range of the cells. */
    float min_edge_step;
    /* It is also this many times the median step, which no lane between granules is. */
    float min_edge_contrast;
    /* An edge is fixed if its cells vary by less than this share of what motion would cause. */
    float max_edge_variation;
    /* Motion beyond this many cells rms varies a cell no further, as the edge leaves the cell. */
    float max_edge_motion;
    /* A fixed edge can hold the measured motion near 0, so this many pixels rms are assumed. */
    double min_motion_pixels;

    /* This quantile of the cells is the lit level. Neither a flare nor much sky moves it. */
    float lit_quantile;
    /* A brightening raises 3 x 3 cells by this share of the lit level over their surroundings. */
    float min_local_rise;
    /* A rise by this share of the lit level is a brightening whatever the surroundings do. */
    float min_rise;
    /* The search is skipped unless some cell rose by this many times `min_local_rise`. */
    float quick_test_factor;
    /* Clearing cloud brightens the cells this far around a cell along with it. */
    int surround_cells;
    /* Light from within this many times the rms motion is put down to motion. */
    double motion_sigmas;
    /* Poor seeing spreads up to this share of a star's light beyond 3 x 3 cells. */
    float seeing_swing;
    /* Seeing and cloud multiply a frame's `peak` above its `mean` by less than this. */
    float min_peak_growth;
} limits = {
    .min_edge_cells = 24,
    .min_edge_step = 0.25F,
    .min_edge_contrast = 6,
    .max_edge_variation = 0.3F,
    .max_edge_motion = 0.4F,
    .min_motion_pixels = 1.5,
    .lit_quantile = 0.75F,
    .min_local_rise = 0.03F,
    .min_rise = 0.3F,
    .quick_test_factor = 3,
    .surround_cells = 3,
    .motion_sigmas = 2,
    .seeing_swing = 0.3F,
    .min_peak_growth = 3,
};

typedef struct cell_map {
    float at[LK_GRID][LK_GRID];
} cell_map;

static float cell_side(lk_grid grid)
{
    return fmaxf((float)grid.rows / (float)grid.down,
                 (float)(grid.runs * LK_RUN_PIXELS) / (float)grid.across);
}

/*
 * Computes each cell's mean and variance over a sample of the frames. Each frame is first scaled to
 * its own contrast, which removes cloud and bias.
 */
static void measure_moments(const lk_frame_summaries *summaries, cell_map *mean, cell_map *variance)
{
    int positions[EDGE_FRAMES];
    const int count = lk_frame_summaries_sample_unflared(summaries, EDGE_FRAMES, positions);
    *mean = *variance = (cell_map){0};
    for (int i = 0; i < count; i++) {
        const lk_frame_summary *frame = &summaries->frames[positions[i]];
        const float bottom = frame->dark_mean + summaries->black,
                    scale = 1 / (frame->bright_mean - frame->dark_mean);
        for (int y = 0; y < LK_GRID; y++)
            for (int x = 0; x < LK_GRID; x++) {
                const float cell = (frame->stats->cells[y][x] - bottom) * scale;
                mean->at[y][x] += cell / (float)count;
                variance->at[y][x] += cell * cell / (float)count;
            }
    }
    for (int y = 0; y < LK_GRID; y++)
        for (int x = 0; x < LK_GRID; x++)
            variance->at[y][x] -= mean->at[y][x] * mean->at[y][x];
}

static float range_of(const cell_map *map)
{
    float lowest = INFINITY, highest = -INFINITY;
    for (int y = 0; y < LK_GRID; y++)
        for (int x = 0; x < LK_GRID; x++) { /* Both comparisons skip NaN. */
            lowest = LK_MIN(map->at[y][x], lowest);
            highest = LK_MAX(map->at[y][x], highest);
        }
    return highest - lowest;
}

static float median_step(const cell_map *map, lk_grid grid)
{
    float steps[LK_GRID * LK_GRID];
    int count = 0;
    for (int y = 0; y < grid.down; y++)
        for (int x = 1; x < grid.across; x++)
            steps[count++] = map->at[y][x] - map->at[y][x - 1];
    return lk_median_magnitude(steps, count);
}

lk_fixed_edges lk_find_fixed_edges(const lk_frame_summaries *summaries, double motion_pixels)
{
    const lk_grid grid = summaries->grid;
    if (summaries->count < LK_CLARITY_MIN_FRAMES)
        return (lk_fixed_edges){0};
    cell_map mean, variance;
    measure_moments(summaries, &mean, &variance);
    /* An edge that moves by some share of a cell changes the cell by that share of its step. */
    const float motion = (float)fmax(motion_pixels, limits.min_motion_pixels);
    const float allowed =
        limits.max_edge_variation * fminf(motion / cell_side(grid), limits.max_edge_motion);
    const float min_step = fmaxf(limits.min_edge_step * range_of(&mean),
                                 limits.min_edge_contrast * median_step(&mean, grid));

    lk_cell_mask edges = {0};
    int strong = 0, fixed = 0;
    for (int y = 0; y < grid.down; y++)
        for (int x = 0; x < grid.across; x++)
            for (int down = 0; down < 2; down++) {
                const int y2 = LK_MIN(y + down, grid.down - 1),
                          x2 = LK_MIN(x + !down, grid.across - 1);
                const float step = fabsf(mean.at[y][x] - mean.at[y2][x2]);
                strong += step > min_step;
                if (step > min_step &&
                    variance.at[y][x] + variance.at[y2][x2] < allowed * allowed * step * step) {
                    edges.rows[y] |= 1U << x;
                    edges.rows[y2] |= 1U << x2;
                    fixed++;
                }
            }
    int cells = 0;
    for (int y = 0; y < grid.down; y++)
        cells += __builtin_popcount(edges.rows[y]);
    if (cells < limits.min_edge_cells)
        return (lk_fixed_edges){0};
    /* An edge is about two cells thick, and reaches the tiles in a band that is one tile wide. */
    const double reached = cells / 2.0 * LK_CLARITY_SIDE / cell_side(grid);
    return (lk_fixed_edges){edges, reached / (grid.down * grid.across), (double)fixed / strong};
}

/*
 * Returns the mean or, with `maximum`, the maximum of the cells within `reach` of each cell. Cells
 * that are missing or outside the grid are left out.
 */
static cell_map filter(const cell_map *from, lk_grid grid, int reach, bool maximum)
{
    cell_map to = *from;
    for (int axis = 0; axis < 2; axis++) {
        const cell_map before = to;
        for (int y = 0; y < grid.down; y++)
            for (int x = 0; x < grid.across; x++) {
                const int at = axis ? x : y, last = (axis ? grid.across : grid.down) - 1;
                float sum = 0, count = 0, highest = -INFINITY;
                for (int i = LK_MAX(at - reach, 0); i <= LK_MIN(at + reach, last); i++) {
                    const float cell = axis ? before.at[y][i] : before.at[i][x];
                    sum += isnan(cell) ? 0 : cell;
                    count += isnan(cell) ? 0.0F : 1.0F;
                    highest = LK_MAX(cell, highest);
                }
                to.at[y][x] = maximum ? highest : sum / count;
            }
    }
    return to;
}

/* Returns the level of the frame's lit field, in counts above `black`. */
static float lit_level(const lk_frame_summary *frame, const lk_frame_summaries *summaries)
{
    enum { CELLS = 32 };
    const lk_grid grid = summaries->grid;
    int positions[CELLS];
    float cells[CELLS];
    const int count = lk_sample_range(grid.down * grid.across, CELLS, positions);
    for (int i = 0; i < count; i++) {
        const float cell =
            frame->stats->cells[positions[i] / grid.across][positions[i] % grid.across];
        cells[i] = isnan(cell) ? frame->mean : cell - summaries->black;
    }
    return lk_quantile(cells, count, limits.lit_quantile);
}

/*
 * For each cell, finds the highest level that it stayed above for a whole period, `bright`, and the
 * lowest that it stayed below for a whole period, `faint`. Both are in units of the lit level.
 */
static void measure_extremes(const lk_frame_summaries *summaries, cell_map *bright, cell_map *faint)
{
    const int periods = LK_MIN(summaries->count / PERIOD_FRAMES, PERIODS);
    for (int period = 0; period < periods; period++) {
        cell_map low, high;
        for (int i = 0; i < PERIOD_FRAMES; i++) {
            const int position = (period * PERIOD_FRAMES + i) * (summaries->count - 1) /
                                 (periods * PERIOD_FRAMES - 1);
            const lk_frame_summary *frame = &summaries->frames[position];
            const float scale = 1 / lit_level(frame, summaries);
            for (int y = 0; y < LK_GRID; y++)
                for (int x = 0; x < LK_GRID; x++) {
                    const float cell = (frame->stats->cells[y][x] - summaries->black) * scale;
                    low.at[y][x] = i ? LK_MIN(low.at[y][x], cell) : cell;
                    high.at[y][x] = i ? LK_MAX(high.at[y][x], cell) : cell;
                }
        }
        for (int y = 0; y < LK_GRID; y++)
            for (int x = 0; x < LK_GRID; x++) {
                bright->at[y][x] = period ? LK_MAX(bright->at[y][x], low.at[y][x]) : low.at[y][x];
                faint->at[y][x] = period ? LK_MIN(faint->at[y][x], high.at[y][x]) : high.at[y][x];
            }
    }
}

/* Returns whether any cell rose above the lit level. This quick test mostly saves the filtering. */
static bool has_risen(const cell_map *bright, const cell_map *faint)
{
    int risen = 0;
    for (int y = 0; y < LK_GRID; y++)
        for (int x = 0; x < LK_GRID; x++)
            risen |= bright->at[y][x] >
                     LK_MAX(faint->at[y][x], 1) + limits.quick_test_factor * limits.min_local_rise;
    return risen;
}

bool lk_has_bright_flare(const lk_frame_summaries *summaries)
{
    float highest = 0, at_ends = INFINITY;
    for (int i = 0; i < summaries->count; i++) {
        const float height = summaries->frames[i].peak - summaries->frames[i].mean;
        highest = fmaxf(highest, height);
        at_ends = i == 0 || i == summaries->count - 1 ? fminf(at_ends, height) : at_ends;
    }
    return highest > limits.min_peak_growth * at_ends;
}

bool lk_cell_mask_add_brightenings(lk_cell_mask *mask, const lk_frame_summaries *summaries,
                                   double motion_pixels)
{
    const lk_grid grid = summaries->grid;
    cell_map bright = {0}, faint = {0}, rise = {0};
    if (summaries->count < 2 * PERIOD_FRAMES)
        return false;
    measure_extremes(summaries, &bright, &faint);
    if (!has_risen(&bright, &faint))
        return false;

    /* Motion can bring a cell only the light that lay near it or, at a limb, the lit level. */
    const int reach =
        (int)fmin(1 + limits.motion_sigmas * motion_pixels / cell_side(grid), LK_GRID);
    bright = filter(&bright, grid, 1, false);
    faint = filter(&faint, grid, 1, false);
    faint = filter(&faint, grid, reach, true);
    for (int y = 0; y < grid.down; y++)
        for (int x = 0; x < grid.across; x++) {
            const float excess = fmaxf(faint.at[y][x] - 1, 0);
            rise.at[y][x] = fmaxf(bright.at[y][x] - 1 - excess * (1 + limits.seeing_swing), 0);
        }
    const cell_map around = filter(&rise, grid, limits.surround_cells, false);
    for (int y = 0; y < grid.down; y++)
        for (int x = 0; x < grid.across; x++)
            rise.at[y][x] -= fminf(around.at[y][x] + limits.min_local_rise, limits.min_rise);
    bool any = false;
    for (int y = 0; y < grid.down; y++)
        for (int x = 0; x < grid.across; x++) {
            mask->rows[y] |= (uint32_t)(rise.at[y][x] > 0) << x;
            any |= rise.at[y][x] > 0;
        }
    return any;
}

void lk_cell_mask_add_moved(lk_cell_mask *self, const lk_cell_mask *from, lk_grid grid, float down,
                            float across)
{
    const float rows = down * (float)grid.down / (float)grid.rows;
    const float cols = across * (float)grid.across / (float)(grid.runs * LK_RUN_PIXELS);
    for (int dy = (int)floorf(rows); dy <= (int)ceilf(rows); dy++)
        for (int dx = (int)floorf(cols); dx <= (int)ceilf(cols); dx++)
            for (int y = LK_MAX(dy, 0); abs(dx) < LK_GRID && y < LK_GRID + LK_MIN(dy, 0); y++)
                self->rows[y] |= dx < 0 ? from->rows[y - dy] >> -dx : from->rows[y - dy] << dx;
}

float lk_cell_mask_widen(lk_cell_mask *self, lk_grid grid, int pixels)
{
    const int down = LK_CEIL_DIV(pixels * grid.down, grid.rows);
    const int across = LK_CEIL_DIV(pixels * grid.across, grid.runs * LK_RUN_PIXELS);
    lk_cell_mask wide = {0};
    int count = 0;
    for (int y = 0; y < grid.down; y++) {
        for (int from = LK_MAX(y - down, 0); from <= LK_MIN(y + down, grid.down - 1); from++)
            wide.rows[y] |= self->rows[from];
        for (int step = 0; step < across; step++)
            wide.rows[y] |= wide.rows[y] << 1 | wide.rows[y] >> 1;
        for (int x = 0; x < grid.across; x++)
            count += (int)(wide.rows[y] >> x & 1);
    }
    *self = wide;
    return (float)count / (float)(grid.down * grid.across);
}

/* Returns the cell that holds row or run `at`: the inverse of `lk_grid_row` and `lk_grid_run`. */
static int cell_at(int at, int length, int cells)
{
    return ((at + 1) * cells - 1) / length;
}

bool lk_cell_mask_has(const lk_cell_mask *self, lk_grid grid, int row, int col)
{
    return grid.down > 0 && grid.across > 0 &&
           self->rows[cell_at(row, grid.rows, grid.down)] >>
                   cell_at(col / LK_RUN_PIXELS, grid.runs, grid.across) &
               1;
}

/*
 * Updates `best` with the unmasked rectangles that span the rows of cells from `top` to `bottom` -
 * 1. `columns` has the light in each column of those rows, or NaN if it has a masked cell.
 */
static void try_rows(const float *columns, lk_grid grid, int top, int bottom, lk_rect within,
                     lk_rect *best, float *best_merit)
{
    for (int left = 0, right = 0; left < grid.across; left = ++right) {
        float light = 0;
        for (; right < grid.across && !isnan(columns[right]); right++)
            light += columns[right];
        const int row = lk_grid_row(grid, top), col = LK_RUN_PIXELS * lk_grid_run(grid, left);
        const lk_rect cells = {row, col, lk_grid_row(grid, bottom) - row,
                               LK_RUN_PIXELS * lk_grid_run(grid, right) - col};
        const lk_rect part = lk_rect_overlap(cells, within);
        if (part.rows == 0)
            continue;
        const float share = (float)(part.rows * part.cols) / (float)(cells.rows * cells.cols);
        const float merit =
            light * share * (float)LK_MIN(LK_MIN(part.rows, part.cols), LK_CLARITY_SIDE);
        if (merit > *best_merit) {
            *best = part;
            *best_merit = merit;
        }
    }
}

lk_rect lk_cell_mask_best_outside(const lk_cell_mask *self, const lk_frame_summary *frame,
                                  lk_grid grid, lk_rect within)
{
    const float(*cells)[LK_GRID] = frame->stats->cells;
    float darkest = INFINITY, merit = 0;
    for (int y = 0; y < grid.down; y++)
        for (int x = 0; x < grid.across; x++)
            darkest = LK_MIN(cells[y][x], darkest);

    lk_rect best = {0};
    for (int top = 0; top < grid.down; top++) {
        float columns[LK_GRID] = {0};
        for (int y = top; y < grid.down; y++) {
            for (int x = 0; x < grid.across; x++)
                columns[x] += self->rows[y] >> x & 1 ? NAN : fmaxf(cells[y][x] - darkest, 0);
            try_rows(columns, grid, top, y + 1, within, &best, &merit);
        }
    }
    return best;
}
