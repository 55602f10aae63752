#include "daemon/pipeline/screening/auto_region.h"

enum {
    BLOCKS = LK_GRID / 2, /* the most along a side; a block is 2 x 2 cells */
    FRAMES = 16,          /* that are looked at */
    LEAST_PIXELS = 32,    /* along a region's side */
    AMPLE_PIXELS = 256,   /* and enough to need no limb */
};

typedef struct map {
    int down, across;
    bool always[BLOCKS][BLOCKS]; /* all of the block is lit, in every frame */
    bool ever[BLOCKS][BLOCKS];   /* some of it is, in some frame */
} map;

/* The level between the sky and the target; NaN if the frame shows no sky. */
static float shore_of(const lk_frame_summary *look, const lk_frame_summaries *looks)
{
    const float(*cells)[LK_GRID] = look->survey->cells;
    float sky = INFINITY, brightest = -INFINITY;
    for (int y = 0; y < LK_GRID; y++) {
        for (int x = 0; x < LK_GRID; x++) { /* NaN is neither */
            sky = LK_MIN(cells[y][x], sky);
            brightest = LK_MAX(cells[y][x], brightest);
        }
    }
    /* The noise of a wide sky waters down a small target's `top`. */
    const float level = fmaxf(look->top + looks->black, sky + (brightest - sky) / 4);
    if (brightest - sky < 12 * lk_frame_summary_cell_noise(look, looks->grid))
        return NAN;

    /* Sky is darker than most spots or, whatever the bias, wide and flat. */
    int flat = 0;
    for (int y = 0; y < LK_GRID; y++)
        for (int x = 0; x < LK_GRID; x++)
            flat += cells[y][x] < sky + (brightest - sky) / 20;
    const bool has_sky = sky - looks->black < 0.15f * (level - looks->black) ||
                         5 * flat > looks->grid.down * looks->grid.across;
    return has_sky ? sky + 0.4f * (level - sky) : NAN;
}

/* The limb may cross a cell that is lit, but hardly one whose neighbours are too. */
static bool is_inland(const lk_frame_summary *look, lk_grid grid, int y, int x, float shore)
{
    const float(*cells)[LK_GRID] = look->survey->cells;
    return cells[y][x] > shore && cells[LK_MAX(y - 1, 0)][x] > shore &&
           cells[LK_MIN(y + 1, grid.down - 1)][x] > shore && cells[y][LK_MAX(x - 1, 0)] > shore &&
           cells[y][LK_MIN(x + 1, grid.across - 1)] > shore;
}

/* A missing cell is not lit. A last, odd row or column of cells joins the block before it. */
static void add_frame(map *self, const lk_frame_summary *look, lk_grid grid, float shore)
{
    for (int y = 0; y < grid.down; y++) {
        for (int x = 0; x < grid.across; x++) {
            const int row = LK_MIN(y / 2, self->down - 1), col = LK_MIN(x / 2, self->across - 1);
            self->always[row][col] &= is_inland(look, grid, y, x, shore);
            self->ever[row][col] |= look->survey->cells[y][x] > shore;
        }
    }
}

/*
 * From the frames at `count` places. False unless most of them show sky. A flare would pass for a
 * target.
 */
static bool draw_map(map *self, const lk_frame_summaries *looks, const int *places, int count,
                     lk_shape shape)
{
    if (count == 0 || LK_MIN(shape.rows, shape.cols) < 2 * LEAST_PIXELS)
        return false;
    *self = (map){.down = looks->grid.down / 2, .across = looks->grid.across / 2};

    int with_sky = 0;
    memset(self->always, true, sizeof self->always);
    for (int i = 0; i < count; i++) {
        const lk_frame_summary *look = &looks->of[places[i]];
        const float shore = shore_of(look, looks);
        if (!isnan(shore)) {
            add_frame(self, look, looks->grid, shore);
            with_sky++;
        }
    }
    return 2 * with_sky > count;
}

/* Sky is what can be reached from the frame's edge without crossing the target; spots are not. */
static void flood_sky(const map *self, bool sky[BLOCKS][BLOCKS])
{
    for (bool spread = true; spread;) {
        spread = false;
        for (int y = 0; y < self->down; y++) {
            for (int x = 0; x < self->across; x++) {
                const bool at_edge =
                    y == 0 || x == 0 || y == self->down - 1 || x == self->across - 1;
                if (!sky[y][x] && !self->always[y][x] &&
                    (at_edge || sky[y - 1][x] || sky[y + 1][x] || sky[y][x - 1] || sky[y][x + 1]))
                    spread = sky[y][x] = true;
            }
        }
    }
}

/* The largest rectangle of blocks with no sky, favouring a square. */
static lk_rect largest_inside(const map *self)
{
    bool sky[BLOCKS][BLOCKS] = {0};
    flood_sky(self, sky);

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

/* All that is ever lit, and a block more on each side. */
static lk_rect all_around(const map *self)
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

static lk_rect in_pixels(const map *self, lk_rect blocks, lk_grid grid, lk_shape shape)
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

lk_rect lk_find_region(const lk_frame_summaries *looks, lk_shape shape)
{
    const lk_rect none = {0};
    int places[FRAMES];
    map self;
    if (!draw_map(&self, looks, places, lk_frame_summaries_sample_quiet(looks, FRAMES, places),
                  shape))
        return none;

    const lk_rect blocks = largest_inside(&self);
    if (blocks.rows == self.down && blocks.cols == self.across)
        return none;
    const lk_rect inside = in_pixels(&self, blocks, looks->grid, shape);
    const lk_rect around = in_pixels(&self, all_around(&self), looks->grid, shape);
    const bool fills_field = around.rows == shape.rows || around.cols == shape.cols;
    if (shorter_side(inside) >= (fills_field ? LEAST_PIXELS : AMPLE_PIXELS))
        return inside;
    return shorter_side(around) >= LEAST_PIXELS ? around : none;
}

static bool is_near(lk_rect blocks, int y, int x)
{
    return y >= 2 * blocks.row && y <= 2 * (blocks.row + blocks.rows) && x >= 2 * blocks.col &&
           x <= 2 * (blocks.col + blocks.cols);
}

/* Sky has only noise, and a few stars or moons. The Sun around a flare has more. */
static bool is_sky_around(const lk_frame_summary *look, lk_grid grid, lk_rect blocks, float noise)
{
    int outside = 0, uneven = 0;
    for (int y = 1; y < grid.down; y++) {
        for (int x = 1; x < grid.across; x++) {
            if (!is_near(blocks, y, x)) {
                outside++;
                uneven += fabsf(lk_frame_summary_twist(look, y, x)) > 2 * noise;
            }
        }
    }
    return 5 * uneven < outside;
}

/* From rows that miss the box, since a target's own steps would pass for noise. */
static float noise_beside(const lk_frame_summary *look, lk_grid grid, lk_rect box)
{
    const int below = box.row + box.rows;
    return box.row > grid.rows - below
               ? lk_frame_summary_cell_noise_in(look, grid, 0, box.row)
               : lk_frame_summary_cell_noise_in(look, grid, below, grid.rows);
}

static lk_rect find_target(const lk_frame_summaries *looks, const int *places, int count,
                           lk_shape shape)
{
    const lk_rect none = {0};
    map self;
    if (!draw_map(&self, looks, places, count, shape))
        return none;
    const lk_grid grid = looks->grid;
    const lk_rect blocks = all_around(&self), box = in_pixels(&self, blocks, grid, shape);
    if (shorter_side(box) < LEAST_PIXELS || box.rows == shape.rows ||
        2 * box.rows * box.cols > shape.rows * shape.cols)
        return none;
    const lk_frame_summary *middle = &looks->of[places[count / 2]];
    return is_sky_around(middle, grid, blocks, noise_beside(middle, grid, box)) ? box : none;
}

lk_rect lk_find_small_target(const lk_frame_summaries *looks, lk_shape shape)
{
    int places[FRAMES];
    return find_target(looks, places, lk_frame_summaries_sample_quiet(looks, FRAMES, places),
                       shape);
}

lk_rect lk_find_target_in_frame(const lk_frame_summaries *looks, int place, lk_shape shape)
{
    return find_target(looks, &place, 1, shape);
}

static bool is_mostly_sky(const lk_frame_summary *look, const lk_frame_summaries *looks)
{
    return lk_frame_summary_lit_share(look) < 0.25F && lk_frame_summary_has_sky(look, looks);
}

/* A flare can look like that too, but seldom all through a burst. */
bool lk_frame_summaries_are_mostly_sky(const lk_frame_summaries *looks)
{
    return looks->count > 0 && is_mostly_sky(&looks->of[0], looks) &&
           is_mostly_sky(&looks->of[looks->count - 1], looks);
}
