/*
 * The survey: one pass over a whole raw frame, which leaves what screening needs in a few
 * kilobytes. A back end measures it like a metric, but it has no score.
 *
 * Each row is cut into runs of 8 pixels. A run's level is their mean without the highest and the
 * lowest, so that hot and dead pixels do not show. All but the extremes is made from those levels.
 */
#pragma once

#include <string.h>

#include "kernels/base/image.h"

enum {
    LK_RUN_PIXELS = 8,
    LK_RUN_LEAST_PIXELS = 5, /* that are present; a run with fewer has no level */
    LK_GRID = 32,            /* the most cells along a side */
    LK_SEAM_REACH = 4,       /* rows on each side of a coarse seam */
    LK_SEAM_LEAST_RUNS = 4,
    LK_SEAM_OCTAVE = 16, /* what a seam's strength gains when its variance doubles */
};

/*
 * Seam y lies between rows y - 1 and y. Its strength is the logarithm of the variance, along the
 * row, of the step in level across it, or 0 if that is unknown. A fine step is between those two
 * rows. A coarse one is between means of four rows, weighted 4, 3, 2, 1, and has less noise.
 */
typedef struct lk_seam {
    int16_t fine, coarse;
} lk_seam;

/* A seam for each row follows it in memory. */
typedef struct lk_frame_stats {
    double lowest, highest;        /* of the pixels that are present; crossed if none is */
    float cells[LK_GRID][LK_GRID]; /* mean levels; NaN for none, as beyond the grid */
    float peaks[LK_GRID];          /* the highest level in each row of cells, or -infinity */
} lk_frame_stats;

/* An even number, so that the next frame's survey is aligned. */
LK_INLINE int lk_frame_stats_seam_count(int rows)
{
    return LK_ROUND_UP(rows, 2);
}

LK_INLINE size_t lk_frame_stats_bytes(int rows)
{
    return sizeof(lk_frame_stats) + lk_frame_stats_seam_count(rows) * sizeof(lk_seam);
}

LK_INLINE lk_seam *lk_frame_stats_seams(const lk_frame_stats *self)
{
    return (lk_seam *)(self + 1);
}

/* How a frame is cut into runs, and into cells of about 8 x 8 pixels or more. */
typedef struct lk_grid {
    int rows, runs;
    int down, across; /* in cells */
} lk_grid;

LK_INLINE lk_grid lk_grid_of(int rows, int cols)
{
    const lk_grid grid = {rows, LK_CEIL_DIV(cols, LK_RUN_PIXELS),
                          LK_MIN(rows / LK_RUN_PIXELS, LK_GRID),
                          LK_MIN(cols / LK_RUN_PIXELS, LK_GRID)};
    return grid;
}

/* The first row of a cell, or the end of the grid. */
LK_INLINE int lk_grid_row(lk_grid grid, int cell)
{
    return cell < grid.down ? cell * grid.rows / grid.down : grid.rows;
}

LK_INLINE int lk_grid_run(lk_grid grid, int cell)
{
    return cell < grid.across ? cell * grid.runs / grid.across : grid.runs;
}

/* Beyond this a pixel costs its run its level, so that no sum of squares can overflow a float. */
#define LK_RUN_LIMIT 1e15

typedef struct lk_run {
    double low, high;
    float level;
} lk_run;

/* Any run: the first `count` pixels, of at most 8. */
LK_INLINE lk_run lk_run_of(const void *pixels, int count, lk_pixel_type type)
{
    double sum = 0, low = HUGE_VAL, high = -HUGE_VAL, present = 0;
    for (int i = 0; i < LK_RUN_PIXELS; i++) {
        const double value = i < count ? lk_pixel(pixels, i, type) : 0;
        const bool counts = (int)(i < count) & (int)lk_pixel_is_present(value, type);
        const double floor = counts ? value : HUGE_VAL, ceiling = counts ? value : -HUGE_VAL;
        sum += counts ? value : 0;
        low = LK_MIN(floor, low);
        high = LK_MAX(ceiling, high);
        present += counts ? 1.0 : 0.0;
    }
    const bool known = (int)(present >= LK_RUN_LEAST_PIXELS) & (int)(low > -LK_RUN_LIMIT) &
                       (int)(high < LK_RUN_LIMIT);
    const lk_run run = {low, high, known ? (float)(sum - low - high) / (float)(present - 2) : NAN};
    return run;
}

typedef struct lk_narrow_run {
    int low, high;
    float level;
} lk_narrow_run;

/* The same, and much quicker, for 8 pixels of a narrow type. */
LK_INLINE lk_narrow_run lk_narrow_run_of(const void *pixels, lk_pixel_type type)
{
    int sum = lk_pixel_narrow(pixels, 0, type), low = sum, high = sum;
    for (int i = 1; i < LK_RUN_PIXELS; i++) {
        const int value = lk_pixel_narrow(pixels, i, type);
        sum += value;
        low = LK_MIN(low, value);
        high = LK_MAX(high, value);
    }
    const lk_narrow_run run = {low, high, (float)(sum - low - high) / (LK_RUN_PIXELS - 2)};
    return run;
}

/* From the differences between the rows that face each other across a seam, the nearest first. */
LK_INLINE float lk_coarse_step(float first, float second, float third, float fourth)
{
    return 0.4f * first + 0.3f * second + 0.2f * third + 0.1f * fourth;
}

LK_INLINE bool lk_seam_has_coarse(lk_grid grid, int row)
{
    return row >= LK_SEAM_REACH && row + LK_SEAM_REACH <= grid.rows;
}

/* A float's exponent and first four bits of mantissa are a logarithm that is good to a tenth. */
enum { LK_SEAM_SHIFT = 19 };

LK_INLINE int16_t lk_seam_strength(float variance)
{
    uint32_t bits;
    memcpy(&bits, &variance, sizeof bits);
    return (int16_t)(variance > 0 ? bits >> LK_SEAM_SHIFT : 0);
}

LK_INLINE float lk_seam_variance(int strength)
{
    const uint32_t bits = (uint32_t)strength << LK_SEAM_SHIFT;
    float variance;
    memcpy(&variance, &bits, sizeof variance);
    return variance;
}

/*
 * From the sums over the `count` steps that are known. Taking out their mean hides the noise that
 * a sensor adds to whole rows; leaving in a trace of it keeps rounding from being all that is left.
 */
LK_INLINE int16_t lk_seam_of_sums(float sum, float squares, float count, int runs)
{
    if (count < LK_SEAM_LEAST_RUNS || 2 * count < (float)runs)
        return 0;
    const float mean = sum / count;
    return lk_seam_strength(squares / count - 0.9999f * mean * mean);
}
