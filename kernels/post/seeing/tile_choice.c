/*
 * Detail is the squared Laplacian of the means of small blocks, which holds the frequencies that
 * the seeing is measured at, and little noise.
 */
#include "kernels/post/seeing/tile_choice.h"

#include <stdlib.h>

#include "kernels/base/stray_pixel.h"

static const struct {
    int max_cutouts;    /* tiles x frames; more would not make the result more accurate */
    double min_share;   /* A tile with less of the best one's detail is mostly empty sky. */
    double min_central; /* of `central_share`, which is 0.28 for detail that is spread evenly */
    double min_spacing; /* between two tiles, in sides, so that they show different light */
    double max_missing; /* the share of a tile's blocks that may have no pixel */
    double max_dimming; /* Cloud makes two frames differ in brightness by at most this factor. */
    double rim_motions; /* A mean reaches this many times the rms motion beyond a field stop. */
} limits = {
    .max_cutouts = 1200,
    .min_share = 0.01,
    .min_central = 0.1,
    .min_spacing = 0.45,
    .max_missing = 0.02,
    .max_dimming = 4,
    .rim_motions = 2,
};

enum { BLOCKS_PER_TILE = 16, BLOCKS_PER_STEP = 2 };
enum { SHRINKING_STEP = 16, MIN_SHRUNK_SIDE = 50 }; /* in binned pixels */

typedef struct chooser {
    const lk_tile_search *search;
    lk_shape tile;
    int block;              /* the side of a block, in pixels */
    lk_shape blocks;        /* in the area */
    lk_shape span;          /* the blocks in a tile */
    lk_shape positions;     /* of a tile, BLOCKS_PER_STEP apart */
    double *means, *detail; /* of each block; NaN if it has no pixel */
    double *scratch;        /* likewise */
    double *scores;         /* of each position */
    float *columns;         /* scratch for a row of the area */
} chooser;

LK_INLINE void add_typed_row(lk_pixel_type type, const void *row, int cols, float *restrict sums)
{
#pragma omp simd
    for (int x = 0; x < cols; x++)
        sums[x] += (float)lk_pixel(row, x, type);
}

static void add_row(lk_view area, int row, float *sums)
{
    const void *pixels = lk_view_row(area, row);
    if (area.type == LK_FLOAT32)
        add_typed_row(LK_FLOAT32, pixels, area.cols, sums);
    else if (area.type == LK_UINT16)
        add_typed_row(LK_UINT16, pixels, area.cols, sums);
    else
        add_typed_row(area.type, pixels, area.cols, sums);
}

/* A column of a block that lacks a pixel is left out of its mean. Returns the means' sum. */
static double average_blocks(chooser *self, lk_view frame, double *means)
{
    const lk_view area = lk_view_cut(frame, self->search->area);
    double total = 0;
    for (int row = 0; row < self->blocks.rows; row++) {
        for (int x = 0; x < area.cols; x++)
            self->columns[x] = 0;
        for (int y = row * self->block; y < (row + 1) * self->block; y++) {
            add_row(area, y, self->columns);
            lk_drop_strays(area, y, 0, area.cols, 1, self->search->stray_level, self->columns);
        }
        for (int col = 0; col < self->blocks.cols; col++) {
            const float *columns = self->columns + col * self->block;
            double sum = 0, count = 0;
            for (int x = 0; x < self->block; x++)
                if (lk_is_finite(columns[x])) {
                    sum += columns[x];
                    count++;
                }
            *means++ = count > 0 ? sum / count : NAN;
            total += count > 0 ? sum / count : 0;
        }
    }
    return total;
}

/* Takes the other frame, at the same brightness, from the means, whose sum is `total`. */
static void subtract_other(chooser *self, double total)
{
    double *other = self->scratch;
    const double ratio = total / average_blocks(self, self->search->other, other);
    const double scale = ratio > 1 / limits.max_dimming && ratio < limits.max_dimming ? ratio : 1;
    for (size_t i = 0; i < lk_pixel_count(self->blocks); i++)
        self->means[i] -= scale * other[i];
}

/* Two opposite corners tell a masked area from single bad pixels. */
static void drop_masked_blocks(chooser *self)
{
    const lk_view gain = lk_view_cut(self->search->gain, self->search->area);
    const int block = self->block;
    for (int row = 0; row < self->blocks.rows; row++) {
        const float *top = lk_view_row(gain, row * block);
        const float *bottom = lk_view_row(gain, (row + 1) * block - 1);
        for (int col = 0; col < self->blocks.cols; col++, top += block, bottom += block)
            if (isnan(top[0]) && isnan(bottom[block - 1]))
                self->means[row * self->blocks.cols + col] = NAN;
    }
}

static void measure_detail(chooser *self)
{
    const int cols = self->blocks.cols;
    for (int row = 1; row < self->blocks.rows - 1; row++)
        for (int i = row * cols + 1; i < (row + 1) * cols - 1; i++) {
            const double *mean = self->means + i;
            const double laplacian = 4 * mean[0] - mean[-1] - mean[1] - mean[-cols] - mean[cols];
            self->detail[i] = isnan(mean[0]) ? NAN : isnan(laplacian) ? 0 : laplacian * laplacian;
        }
}

/* A weight that is 1 in the middle of `length` and falls to 0 at its ends. */
static double taper(double position, double length)
{
    const double parabola = 4 * position * (length - position) / (length * length);
    return parabola * parabola;
}

/* The share of the blocks that have no pixel, in the tile that starts at this block. */
static double missing_share(const chooser *self, int row, int col)
{
    int missing = 0;
    for (int y = row; y < row + self->span.rows; y++)
        for (int x = col; x < col + self->span.cols; x++)
            missing += isnan(self->means[y * self->blocks.cols + x]) != 0;
    return missing / (double)lk_pixel_count(self->span);
}

/*
 * The detail under the tile's window. The middle of the area is preferred, since a field stop near
 * its edge has much detail and no seeing.
 */
static double score_at(const chooser *self, const double *across, int row, int col)
{
    double sum = 0, missing = 0;
    for (int y = 0; y < self->span.rows; y++) {
        const double *detail = self->detail + (row + y) * self->blocks.cols + col;
        double line = 0;
#pragma omp simd reduction(+ : line, missing)
        for (int x = 0; x < self->span.cols; x++) {
            line += detail[x] >= 0 ? detail[x] * across[x] : 0;
            missing += detail[x] >= 0 ? 0.0 : 1.0;
        }
        sum += line * taper(y + 0.5, self->span.rows);
    }
    const double centrality = taper(row + self->span.rows / 2.0, self->blocks.rows) *
                              taper(col + self->span.cols / 2.0, self->blocks.cols);
    const bool is_whole = missing <= limits.max_missing * self->span.rows * self->span.cols;
    return sum * centrality * centrality * (is_whole ? 1 : limits.min_share / missing);
}

static void score_positions(chooser *self)
{
    double across[LK_SEEING_TILE_SIDE];
    for (int x = 0; x < self->span.cols; x++)
        across[x] = taper(x + 0.5, self->span.cols);
    for (int row = 0; row < self->positions.rows; row++)
        for (int col = 0; col < self->positions.cols; col++)
            self->scores[row * self->positions.cols + col] =
                score_at(self, across, row * BLOCKS_PER_STEP, col * BLOCKS_PER_STEP);
}

/* Returns the best position's score and its tile, and rules out the positions around it. */
static double take_best(chooser *self, lk_rect *tile)
{
    const int cols = self->positions.cols, step = BLOCKS_PER_STEP * self->block;
    int best = 0;
    for (int i = 1; i < self->positions.rows * cols; i++)
        if (self->scores[i] > self->scores[best])
            best = i;
    const double score = self->scores[best];
    const int row = best / cols, col = best % cols;
    const int rows_near = (int)(limits.min_spacing * self->tile.rows / step);
    const int cols_near = (int)(limits.min_spacing * self->tile.cols / step);
    const lk_rect near = lk_rect_overlap(
        (lk_rect){row - rows_near, col - cols_near, 2 * rows_near + 1, 2 * cols_near + 1},
        (lk_rect){0, 0, self->positions.rows, cols});
    for (int y = near.row; y < near.row + near.rows; y++)
        for (int x = near.col; x < near.col + near.cols; x++)
            self->scores[y * cols + x] = -1;
    *tile = (lk_rect){row * step, col * step, self->tile.rows, self->tile.cols};
    return score;
}

/*
 * The share of a tile's detail that its window keeps. Detail at the tile's edge, such as a star
 * that another tile has in its middle, fades in and out as it moves, which reads as bad seeing.
 */
static double central_share(const chooser *self, lk_rect tile)
{
    const double *first =
        self->detail + tile.row / self->block * self->blocks.cols + tile.col / self->block;
    double kept = 0, all = 0;
    for (int y = 0; y < self->span.rows; y++)
        for (int x = 0; x < self->span.cols; x++) {
            const double detail = fmax(first[y * self->blocks.cols + x], 0);
            kept += detail * taper(y + 0.5, self->span.rows) * taper(x + 0.5, self->span.cols);
            all += detail;
        }
    return kept / all;
}

static int take_tiles(chooser *self, lk_rect *tiles)
{
    const lk_tile_search *search = self->search;
    const double total = average_blocks(self, search->frame, self->means);
    if (search->other.pixels)
        subtract_other(self, total);
    if (search->gain.pixels)
        drop_masked_blocks(self);
    measure_detail(self);
    score_positions(self);
    const double best = take_best(self, &tiles[0]);
    int count = 1;
    while (count < search->wanted && take_best(self, &tiles[count]) > limits.min_share * best)
        count += central_share(self, tiles[count]) >= limits.min_central;
    return count;
}

/* Chooses tiles of at most `side` pixels. `is_whole` says whether the best lacks hardly any. */
static int search_with_side(const lk_tile_search *search, int side, lk_rect *tiles, bool *is_whole)
{
    const lk_rect area = search->area;
    chooser self = {search, .tile = {LK_MIN(area.rows, side), LK_MIN(area.cols, side)}};
    const int block = self.block =
        LK_MAX(LK_MIN(self.tile.rows, self.tile.cols) / BLOCKS_PER_TILE, 2 * search->binning);
    self.blocks = (lk_shape){area.rows / block, area.cols / block};
    self.span = (lk_shape){self.tile.rows / block, self.tile.cols / block};
    self.positions = (lk_shape){(area.rows - self.tile.rows) / (block * BLOCKS_PER_STEP) + 1,
                                (area.cols - self.tile.cols) / (block * BLOCKS_PER_STEP) + 1};
    const size_t blocks = lk_pixel_count(self.blocks), positions = lk_pixel_count(self.positions);
    self.means = calloc(3 * blocks + positions, sizeof *self.means);
    self.columns = calloc(area.cols, sizeof *self.columns);

    /* The middle of the area serves if there is no memory to make a choice. */
    int count = 1;
    tiles[0] = (lk_rect){(area.rows - self.tile.rows) / 2, (area.cols - self.tile.cols) / 2,
                         self.tile.rows, self.tile.cols};
    *is_whole = true;
    if (self.means && self.columns) {
        self.detail = self.means + blocks;
        self.scratch = self.detail + blocks;
        self.scores = self.scratch + blocks;
        count = take_tiles(&self, tiles);
        *is_whole =
            missing_share(&self, tiles[0].row / block, tiles[0].col / block) <= limits.max_missing;
    }
    for (int i = 0; i < count; i++) {
        tiles[i].row += area.row;
        tiles[i].col += area.col;
    }
    free(self.means);
    free(self.columns);
    return count;
}

/* Tiles shrink until one fits between masked areas, as within a small field stop. */
int lk_seeing_search_tiles(const lk_tile_search *search, lk_rect *tiles)
{
    const int shortest = LK_MIN(search->area.rows, search->area.cols) / search->binning;
    if (shortest < LK_MIN_SEEING_TILE_SIDE)
        return 0;
    for (int side = LK_SEEING_TILE_SIDE;; side -= SHRINKING_STEP) {
        bool is_whole;
        const int count = search_with_side(search, search->binning * side, tiles, &is_whole);
        if (is_whole || side - SHRINKING_STEP < MIN_SHRUNK_SIDE)
            return count;
    }
}

/* Takes up to `pixels` from each side, but keeps half of the shorter one. */
static lk_rect inset(lk_rect rect, double pixels)
{
    const int margin = (int)fmin(pixels, LK_MIN(rect.rows, rect.cols) / 4.0);
    return (lk_rect){rect.row + margin, rect.col + margin, rect.rows - 2 * margin,
                     rect.cols - 2 * margin};
}

int lk_seeing_choose_tiles(lk_view mean, lk_image_motion motion, lk_rect tiles[LK_MAX_SEEING_TILES])
{
    if (motion.count < 2)
        return 0;
    const lk_rect whole = {0, 0, mean.rows, mean.cols};
    const lk_rect common =
        lk_image_motion_common_area(&motion, (lk_shape){mean.rows, mean.cols}, (lk_shift){0});
    const lk_tile_search search = {
        .frame = mean,
        .area = lk_rect_overlap(common, whole),
        .binning = 1,
        .wanted = LK_MIN(LK_CEIL_DIV(limits.max_cutouts, motion.count), LK_MAX_SEEING_TILES),
    };
    const int count = lk_seeing_search_tiles(&search, tiles);

    /* A tile that had to shrink touches a field stop, whose rim only a few of the frames fill. */
    const int side = count ? LK_MAX(tiles[0].rows, tiles[0].cols) : 0;
    if (side < LK_MIN(LK_SEEING_TILE_SIDE, LK_MAX(search.area.rows, search.area.cols)))
        for (lk_rect *tile = tiles; tile < tiles + count; tile++)
            *tile = inset(*tile, limits.rim_motions * lk_image_motion_rms(motion));
    return count;
}
