#include "daemon/pipeline/screening/auto_region.h"

enum {
    BLOCKS = LK_GRID / 2, /* The most blocks along a side. A block is 2 x 2 cells. */
    SAMPLED_FRAMES = 16,  /* The target is sought in this many frames. */
};

static const struct {
    int min_side_pixels;  /* No narrower region is returned. */
    int disk_side_pixels; /* A disk that holds a square of this side is scored without its limb. */

    /*
     * The brightest cell must exceed the darkest by this many times a cell's noise, which noise
     * alone does not.
     */
    float min_range_sigmas;
    /* The target's level is at least this far from the darkest cell (0) to the brightest (1). */
    float min_target_height;
    float limb_height; /* The limb is this share of the way from the sky to the target's level. */
    /* Sky has less than this share of the target's level, unlike most sunspots. */
    float max_dark_sky_level;
    /* A cell is flat sky if it is within the cells' range, divided by this, of the darkest. */
    float flat_range_divisor;
    int min_flat_percent; /* With more flat cells than this, a frame has sky whatever its bias. */

    /* A mixed difference of this many times the noise is uneven; noise makes 5% so. */
    float uneven_sigmas;
    int max_uneven_percent; /* A field with fewer uneven cells counts as empty sky. */
    float max_lit_share; /* A frame that is mostly sky has less than this share of its cells lit. */
} limits = {
    .min_side_pixels = 32,
    .disk_side_pixels = 256,
    .min_range_sigmas = 12,
    .min_target_height = 0.25f,
    .limb_height = 0.4f,
    .max_dark_sky_level = 0.15f,
    .flat_range_divisor = 20,
    .min_flat_percent = 20,
    .uneven_sigmas = 2,
    .max_uneven_percent = 20,
    .max_lit_share = 0.25F,
};

/* Which blocks are lit in a sample of the frames. */
typedef struct lit_map {
    int down, across;
    bool always[BLOCKS][BLOCKS]; /* All of the block is lit in every frame. */
    bool ever[BLOCKS][BLOCKS];   /* Some of the block is lit in some frame. */
} lit_map;

/* Returns the raw level that separates the target from the sky, or NaN if there is no sky. */
static float limb_level(const lk_frame_summary *frame, const lk_frame_summaries *summaries)
{
    const float(*cells)[LK_GRID] = frame->stats->cells;
    float sky = INFINITY, brightest = -INFINITY;
    for (int y = 0; y < LK_GRID; y++) {
        for (int x = 0; x < LK_GRID; x++) { /* Both comparisons skip NaN. */
            sky = LK_MIN(cells[y][x], sky);
            brightest = LK_MAX(cells[y][x], brightest);
        }
    }
    /* For a small target, `bright_mean` is mostly the noise of the sky, and so too low. */
    const float level = fmaxf(frame->bright_mean + summaries->black,
                              sky + (brightest - sky) * limits.min_target_height);
    if (brightest - sky <
        limits.min_range_sigmas * lk_frame_summary_cell_noise(frame, summaries->grid))
        return NAN;

    /* Sky is darker than most sunspots or, whatever the bias, it is wide and flat. */
    int flat = 0;
    for (int y = 0; y < LK_GRID; y++)
        for (int x = 0; x < LK_GRID; x++)
            flat += cells[y][x] < sky + (brightest - sky) / limits.flat_range_divisor;
    const bool has_sky =
        sky - summaries->black < limits.max_dark_sky_level * (level - summaries->black) ||
        100 * flat > limits.min_flat_percent * summaries->grid.down * summaries->grid.across;
    return has_sky ? sky + limits.limb_height * (level - sky) : NAN;
}

/* The limb may cross a lit cell, but hardly one whose four neighbours are lit too. */
static bool is_interior(const lk_frame_summary *frame, lk_grid grid, int y, int x, float limb)
{
    const float(*cells)[LK_GRID] = frame->stats->cells;
    return cells[y][x] > limb && cells[LK_MAX(y - 1, 0)][x] > limb &&
           cells[LK_MIN(y + 1, grid.down - 1)][x] > limb && cells[y][LK_MAX(x - 1, 0)] > limb &&
           cells[y][LK_MIN(x + 1, grid.across - 1)] > limb;
}

/* A missing cell is not lit. A last, odd row or column of cells joins the block before it. */
static void add_frame(lit_map *self, const lk_frame_summary *frame, lk_grid grid, float limb)
{
    for (int y = 0; y < grid.down; y++) {
        for (int x = 0; x < grid.across; x++) {
            const int row = LK_MIN(y / 2, self->down - 1), col = LK_MIN(x / 2, self->across - 1);
            self->always[row][col] &= is_interior(frame, grid, y, x, limb);
            self->ever[row][col] |= frame->stats->cells[y][x] > limb;
        }
    }
}

/*
 * Fills the map from the frames at `positions`. Returns false unless most of them show sky. The
 * frames should not be flaring, since a flare would be taken for a target.
 */
static bool fill_map(lit_map *self, const lk_frame_summaries *summaries, const int *positions,
                     int count, lk_shape shape)
{
    if (count == 0 || LK_MIN(shape.rows, shape.cols) < 2 * limits.min_side_pixels)
        return false;
    *self = (lit_map){.down = summaries->grid.down / 2, .across = summaries->grid.across / 2};

    int with_sky = 0;
    memset(self->always, true, sizeof self->always);
    for (int i = 0; i < count; i++) {
        const lk_frame_summary *frame = &summaries->frames[positions[i]];
        const float limb = limb_level(frame, summaries);
        if (!isnan(limb)) {
            add_frame(self, frame, summaries->grid, limb);
            with_sky++;
        }
    }
    return 2 * with_sky > count;
}

/* Marks as sky what the frame's edge reaches without crossing the target, so not sunspots. */
static void flood_fill_sky(const lit_map *self, bool sky[BLOCKS][BLOCKS])
{
    for (bool changed = true; changed;) {
        changed = false;
        for (int y = 0; y < self->down; y++) {
            for (int x = 0; x < self->across; x++) {
                const bool at_edge =
                    y == 0 || x == 0 || y == self->down - 1 || x == self->across - 1;
                if (!sky[y][x] && !self->always[y][x] &&
                    (at_edge || sky[y - 1][x] || sky[y + 1][x] || sky[y][x - 1] || sky[y][x + 1]))
                    changed = sky[y][x] = true;
            }
        }
    }
}

/* Returns the largest rectangle of blocks that has no sky, favouring a square one. */
static lk_rect largest_inside(const lit_map *self)
{
    bool sky[BLOCKS][BLOCKS] = {0};
    flood_fill_sky(self, sky);

    lk_rect best = {0};
    int best_merit = 0;
    for (int top = 0; top < self->down; top++) {
        for (int left = 0; left < self->across; left++) {
            int cols = self->across - left;
            for (int rows = 1; top + rows <= self->down && cols > 0; rows++) {
                int clear = 0;
                while (clear < cols && !sky[top + rows - 1][left + clear])
                    clear++;
                cols = clear;
                const int merit = rows * cols * LK_MIN(rows, cols);
                if (merit > best_merit) {
                    best = (lk_rect){top, left, rows, cols};
                    best_merit = merit;
                }
            }
        }
    }
    return best;
}

/* Returns the box of blocks around all that is ever lit, with a margin of one block. */
static lk_rect bounding_box(const lit_map *self)
{
    int top = self->down, left = self->across, bottom = 0, right = 0;
    for (int y = 0; y < self->down; y++) {
        for (int x = 0; x < self->across; x++) {
            if (self->ever[y][x]) {
                top = LK_MIN(top, LK_MAX(y - 1, 0));
                left = LK_MIN(left, LK_MAX(x - 1, 0));
                bottom = LK_MAX(bottom, LK_MIN(y + 2, self->down));
                right = LK_MAX(right, LK_MIN(x + 2, self->across));
            }
        }
    }
    return (lk_rect){top, left, bottom - top, right - left};
}

static lk_rect in_pixels(const lit_map *self, lk_rect blocks, lk_grid grid, lk_shape shape)
{
    const int last_row = blocks.row + blocks.rows, last_col = blocks.col + blocks.cols;
    const int top = lk_grid_row(grid, 2 * blocks.row);
    const int left = LK_RUN_PIXELS * lk_grid_run(grid, 2 * blocks.col);
    const int bottom = last_row == self->down ? shape.rows : lk_grid_row(grid, 2 * last_row);
    const int right =
        last_col == self->across ? shape.cols : LK_RUN_PIXELS * lk_grid_run(grid, 2 * last_col);
    return (lk_rect){top, left, bottom - top, right - left};
}

static int shorter_side(lk_rect rect)
{
    return LK_MIN(rect.rows, rect.cols);
}

lk_rect lk_find_region(const lk_frame_summaries *summaries, lk_shape shape)
{
    const lk_rect none = {0};
    int positions[SAMPLED_FRAMES];
    lit_map self;
    if (!fill_map(&self, summaries, positions,
                  lk_frame_summaries_sample_unflared(summaries, SAMPLED_FRAMES, positions), shape))
        return none;

    const lk_rect blocks = largest_inside(&self);
    if (blocks.rows == self.down && blocks.cols == self.across)
        return none;
    const lk_rect inside = in_pixels(&self, blocks, summaries->grid, shape);
    const lk_rect around = in_pixels(&self, bounding_box(&self), summaries->grid, shape);
    const bool fills_field = around.rows == shape.rows || around.cols == shape.cols;
    if (shorter_side(inside) >= (fills_field ? limits.min_side_pixels : limits.disk_side_pixels))
        return inside;
    return shorter_side(around) >= limits.min_side_pixels ? around : none;
}

static bool is_near(lk_rect blocks, int y, int x)
{
    return y >= 2 * blocks.row && y <= 2 * (blocks.row + blocks.rows) && x >= 2 * blocks.col &&
           x <= 2 * (blocks.col + blocks.cols);
}

/*
 * Returns whether the field outside `blocks` is sky, which has only noise and a few stars or moons.
 * The Sun around a flare has more detail.
 */
static bool is_sky_around(const lk_frame_summary *frame, lk_grid grid, lk_rect blocks, float noise)
{
    int outside = 0, uneven = 0;
    for (int y = 1; y < grid.down; y++) {
        for (int x = 1; x < grid.across; x++) {
            if (!is_near(blocks, y, x)) {
                outside++;
                uneven += fabsf(lk_frame_summary_mixed_difference(frame, y, x)) >
                          limits.uneven_sigmas * noise;
            }
        }
    }
    return 100 * uneven < limits.max_uneven_percent * outside;
}

/* Estimates a cell's noise from rows outside `box`, as the target's edges would count as noise. */
static float noise_beside(const lk_frame_summary *frame, lk_grid grid, lk_rect box)
{
    const int below = box.row + box.rows;
    return box.row > grid.rows - below
               ? lk_frame_summary_cell_noise_in(frame, grid, 0, box.row)
               : lk_frame_summary_cell_noise_in(frame, grid, below, grid.rows);
}

static lk_rect find_target(const lk_frame_summaries *summaries, const int *positions, int count,
                           lk_shape shape)
{
    const lk_rect none = {0};
    lit_map self;
    if (!fill_map(&self, summaries, positions, count, shape))
        return none;
    const lk_grid grid = summaries->grid;
    const lk_rect blocks = bounding_box(&self), box = in_pixels(&self, blocks, grid, shape);
    if (shorter_side(box) < limits.min_side_pixels || box.rows == shape.rows ||
        2 * box.rows * box.cols > shape.rows * shape.cols)
        return none;
    const lk_frame_summary *middle = &summaries->frames[positions[count / 2]];
    return is_sky_around(middle, grid, blocks, noise_beside(middle, grid, box)) ? box : none;
}

lk_rect lk_find_small_target(const lk_frame_summaries *summaries, lk_shape shape)
{
    int positions[SAMPLED_FRAMES];
    return find_target(summaries, positions,
                       lk_frame_summaries_sample_unflared(summaries, SAMPLED_FRAMES, positions),
                       shape);
}

lk_rect lk_find_target_in_frame(const lk_frame_summaries *summaries, int position, lk_shape shape)
{
    return find_target(summaries, &position, 1, shape);
}

static bool is_mostly_sky(const lk_frame_summary *frame, const lk_frame_summaries *summaries)
{
    return lk_frame_summary_lit_share(frame) < limits.max_lit_share &&
           lk_frame_summary_has_sky(frame, summaries);
}

/* A flare can look like a target on sky too, but seldom at both ends of a burst. */
bool lk_frame_summaries_are_mostly_sky(const lk_frame_summaries *summaries)
{
    return summaries->count > 0 && is_mostly_sky(&summaries->frames[0], summaries) &&
           is_mostly_sky(&summaries->frames[summaries->count - 1], summaries);
}
