#include "daemon/pipeline/tracking/masked_cells.h"

#include <stdlib.h>

#include "kernels/metric/clarity/layout.h"

enum {
    EDGE_FRAMES = 16,      /* that are looked at for edges */
    LEAST_EDGE_CELLS = 24, /* fewer stay put by chance */
    PERIODS = 8,           /* into which a burst is cut to look for brightenings */
    PERIOD_FRAMES = 3,     /* that are looked at in each: seeing seldom favours them all */
    SURROUND = 3,          /* cells on each side of one, that cloud would brighten with it */
};

/* The step across an edge, as a share of the range of the cells. */
static const float least_step = 0.25F;

/* An edge is fixed if its cells vary by less than this share of what motion would make them. */
static const float most_variation = 0.3F;

/*
 * The rise in the mean of 3 x 3 cells, as a share of the lit level, that is a brightening: beyond
 * that of the surroundings, or whatever they do.
 */
static const float least_local_rise = 0.03F, least_rise = 0.3F;

/* Seeing and cloud multiply a frame's peak above its mean by less than this. */
static const float least_peak_growth = 3;

/* A star's light leaves 3 x 3 cells in poor seeing, by up to this share. */
static const float seeing_swing = 0.3F;

typedef struct cell_map {
    float at[LK_GRID][LK_GRID];
} cell_map;

static float cell_side(lk_grid grid)
{
    return fmaxf((float)grid.rows / (float)grid.down,
                 (float)(grid.runs * LK_RUN_PIXELS) / (float)grid.across);
}

/* Each frame is scaled to its own contrast first, which cloud and bias leave alone. */
static void take_moments(const lk_frame_summaries *looks, cell_map *mean, cell_map *variance)
{
    int places[EDGE_FRAMES];
    const int count = lk_frame_summaries_sample_quiet(looks, EDGE_FRAMES, places);
    *mean = *variance = (cell_map){0};
    for (int i = 0; i < count; i++) {
        const lk_frame_summary *look = &looks->of[places[i]];
        const float bottom = look->bottom + looks->black, scale = 1 / (look->top - look->bottom);
        for (int y = 0; y < LK_GRID; y++)
            for (int x = 0; x < LK_GRID; x++) {
                const float cell = (look->survey->cells[y][x] - bottom) * scale;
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
        for (int x = 0; x < LK_GRID; x++) { /* NaN is neither */
            lowest = LK_MIN(map->at[y][x], lowest);
            highest = LK_MAX(map->at[y][x], highest);
        }
    return highest - lowest;
}

double lk_add_fixed_edges(lk_cell_mask *mask, const lk_frame_summaries *looks, double motion_pixels)
{
    const lk_grid grid = looks->grid;
    if (looks->count < LK_CLARITY_QUORUM)
        return 0;
    cell_map mean, variance;
    take_moments(looks, &mean, &variance);
    /* An edge that moves changes a cell by that share of its step, until it leaves the cell. */
    const float allowed = most_variation * fminf((float)motion_pixels / cell_side(grid), 0.4F);
    const float least = least_step * range_of(&mean);

    lk_cell_mask edges = {0};
    for (int y = 0; y < grid.down; y++)
        for (int x = 0; x < grid.across; x++)
            for (int down = 0; down < 2; down++) {
                const int y2 = LK_MIN(y + down, grid.down - 1),
                          x2 = LK_MIN(x + !down, grid.across - 1);
                const float step = fabsf(mean.at[y][x] - mean.at[y2][x2]);
                if (step > least &&
                    variance.at[y][x] + variance.at[y2][x2] < allowed * allowed * step * step) {
                    edges.rows[y] |= 1U << x;
                    edges.rows[y2] |= 1U << x2;
                }
            }
    int cells = 0;
    for (int y = 0; y < grid.down; y++)
        cells += __builtin_popcount(edges.rows[y]);
    if (cells < LEAST_EDGE_CELLS)
        return 0;
    lk_cell_mask_add_moved(mask, &edges, grid, 0, 0);
    /* An edge is about two cells thick, and reaches the tiles in a band that is one tile wide. */
    return cells / 2.0 * LK_CLARITY_SIDE / cell_side(grid) / (grid.down * grid.across);
}

/* Of the cells within `reach`, leaving out those that are missing or beyond the grid. */
static cell_map filter(const cell_map *from, lk_grid grid, int reach, bool greatest)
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
                to.at[y][x] = greatest ? highest : sum / count;
            }
    }
    return to;
}

/* What three quarters of a frame's cells are under. Neither a flare nor much sky moves it. */
static float lit_level(const lk_frame_summary *look, const lk_frame_summaries *looks)
{
    enum { CELLS = 32 };
    const lk_grid grid = looks->grid;
    int places[CELLS];
    float cells[CELLS];
    const int count = lk_sample(grid.down * grid.across, CELLS, places);
    for (int i = 0; i < count; i++) {
        const float cell = look->survey->cells[places[i] / grid.across][places[i] % grid.across];
        cells[i] = isnan(cell) ? look->mean : cell - looks->black;
    }
    return lk_quantile(cells, count, 0.75F);
}

/*
 * In units of the lit level: the most that each cell kept up all through some period, and the least
 * that it stayed under all through some period.
 */
static void take_extremes(const lk_frame_summaries *looks, cell_map *bright, cell_map *quiet)
{
    const int periods = LK_MIN(looks->count / PERIOD_FRAMES, PERIODS);
    for (int period = 0; period < periods; period++) {
        cell_map low, high;
        for (int i = 0; i < PERIOD_FRAMES; i++) {
            const int place =
                (period * PERIOD_FRAMES + i) * (looks->count - 1) / (periods * PERIOD_FRAMES - 1);
            const lk_frame_summary *look = &looks->of[place];
            const float scale = 1 / lit_level(look, looks);
            for (int y = 0; y < LK_GRID; y++)
                for (int x = 0; x < LK_GRID; x++) {
                    const float cell = (look->survey->cells[y][x] - looks->black) * scale;
                    low.at[y][x] = i ? LK_MIN(low.at[y][x], cell) : cell;
                    high.at[y][x] = i ? LK_MAX(high.at[y][x], cell) : cell;
                }
        }
        for (int y = 0; y < LK_GRID; y++)
            for (int x = 0; x < LK_GRID; x++) {
                bright->at[y][x] = period ? LK_MAX(bright->at[y][x], low.at[y][x]) : low.at[y][x];
                quiet->at[y][x] = period ? LK_MIN(quiet->at[y][x], high.at[y][x]) : high.at[y][x];
            }
    }
}

/* Whether any cell rose above the lit level at all. Mostly none did, and this is quick. */
static bool has_risen(const cell_map *bright, const cell_map *quiet)
{
    int risen = 0;
    for (int y = 0; y < LK_GRID; y++)
        for (int x = 0; x < LK_GRID; x++)
            risen |= bright->at[y][x] > LK_MAX(quiet->at[y][x], 1) + 3 * least_local_rise;
    return risen;
}

bool lk_has_bright_flare(const lk_frame_summaries *looks)
{
    float highest = 0, at_ends = INFINITY;
    for (int i = 0; i < looks->count; i++) {
        const float height = looks->of[i].peak - looks->of[i].mean;
        highest = fmaxf(highest, height);
        at_ends = i == 0 || i == looks->count - 1 ? fminf(at_ends, height) : at_ends;
    }
    return highest > least_peak_growth * at_ends;
}

bool lk_add_brightenings(lk_cell_mask *mask, const lk_frame_summaries *looks, double motion_pixels)
{
    const lk_grid grid = looks->grid;
    cell_map bright = {0}, quiet = {0}, rise = {0};
    if (looks->count < 2 * PERIOD_FRAMES)
        return false;
    take_extremes(looks, &bright, &quiet);
    if (!has_risen(&bright, &quiet))
        return false;

    /* Motion brings a cell only what lay near it, or the lit level at a limb. */
    const int reach = (int)fmin(1 + 2 * motion_pixels / cell_side(grid), LK_GRID);
    bright = filter(&bright, grid, 1, false);
    quiet = filter(&quiet, grid, 1, false);
    quiet = filter(&quiet, grid, reach, true);
    for (int y = 0; y < grid.down; y++)
        for (int x = 0; x < grid.across; x++) {
            const float excess = fmaxf(quiet.at[y][x] - 1, 0);
            rise.at[y][x] = fmaxf(bright.at[y][x] - 1 - excess * (1 + seeing_swing), 0);
        }
    const cell_map around = filter(&rise, grid, SURROUND, false);
    for (int y = 0; y < grid.down; y++)
        for (int x = 0; x < grid.across; x++)
            rise.at[y][x] -= fminf(around.at[y][x] + least_local_rise, least_rise);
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

/* Of `cells` that share `length` as lk_grid_row and lk_grid_run do, the one that holds `at`. */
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

/* `columns` has the light of each column of cells from `top` up to `bottom`, or NaN if it is
 * masked. */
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

lk_rect lk_cell_mask_best_outside(const lk_cell_mask *self, const lk_frame_summary *look,
                                  lk_grid grid, lk_rect within)
{
    const float(*cells)[LK_GRID] = look->survey->cells;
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
