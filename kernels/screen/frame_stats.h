/*
 * Frame statistics: one pass over a whole raw frame, which leaves all that screening needs in a few
 * kilobytes. A back end measures them like a metric, but they give no score. This header has the
 * layout and the arithmetic that the CPU and CUDA share. It keeps no state, so any thread may use
 * it.
 *
 * - A run is 8 consecutive pixels of a row. Its level is their mean without the highest and the
 *   lowest, so that hot and dead pixels do not show.
 * - A cell is a rectangle of runs, in a grid of up to 32 x 32 over the frame.
 * - A seam is the boundary between two rows. Its strength says how much the rows differ.
 */
#pragma once

#include <string.h>

#include "kernels/base/image.h"

enum {
    LK_RUN_PIXELS = 8,
    LK_RUN_MIN_PIXELS = 5, /* A run with fewer pixels present has no level. */
    LK_GRID = 32,          /* The most cells along a side. */
    LK_SEAM_REACH = 4,     /* A coarse seam uses this many rows on each side. */
    LK_SEAM_MIN_RUNS = 4,  /* A seam with fewer known steps has no strength. */
    LK_SEAM_OCTAVE = 16,   /* A seam's strength grows by this when its variance doubles. */
};

/*
 * The strengths of seam y, which lies between rows y - 1 and y. A strength is the logarithm of the
 * variance, along the row, of the step in level across the seam, or 0 if that is unknown. The
 * `fine` step is between those two rows. The `coarse` step is between means of four rows, weighted
 * 4, 3, 2, 1, and has less noise.
 */
typedef struct lk_seam {
    int16_t fine, coarse;
} lk_seam;

/* One frame's statistics, in raw counts. An `lk_seam` for each row follows the struct in memory. */
typedef struct lk_frame_stats {
    /* The extremes of the pixels that are present. If none is, `lowest` exceeds `highest`. */
    double lowest, highest;
    /* Each cell's mean level. It is NaN if unknown, or outside the grid. */
    float cells[LK_GRID][LK_GRID];
    float peaks[LK_GRID]; /* The highest run in each row of cells, or -infinity. */
} lk_frame_stats;

/* The count is even, so that the next frame's statistics are aligned. */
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
    int rows, runs;   /* The frame's height in pixels, and its width in runs. */
    int down, across; /* Its height and width in cells. */
} lk_grid;

LK_INLINE lk_grid lk_grid_of(int rows, int cols)
{
    return (lk_grid){rows, LK_CEIL_DIV(cols, LK_RUN_PIXELS), LK_MIN(rows / LK_RUN_PIXELS, LK_GRID),
                     LK_MIN(cols / LK_RUN_PIXELS, LK_GRID)};
}

/* Returns the first pixel row of a row of cells, or `rows` for one beyond the grid. */
LK_INLINE int lk_grid_row(lk_grid grid, int cell)
{
    return cell < grid.down ? cell * grid.rows / grid.down : grid.rows;
}

/* Returns the first run of a column of cells, or `runs` for one beyond the grid. */
LK_INLINE int lk_grid_run(lk_grid grid, int cell)
{
    return cell < grid.across ? cell * grid.runs / grid.across : grid.runs;
}

/* A run with a pixel of this magnitude has no level, so no sum of squares overflows a float. */
#define LK_RUN_LIMIT 1e15

/* A run's lowest and highest pixel, and its level, which is NaN if unknown. */
typedef struct lk_run {
    double low, high;
    float level;
} lk_run;

/* Measures the run of the first `count` pixels, which is at most `LK_RUN_PIXELS`. */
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
    const bool known = (int)(present >= LK_RUN_MIN_PIXELS) & (int)(low > -LK_RUN_LIMIT) &
                       (int)(high < LK_RUN_LIMIT);
    return (lk_run){low, high, known ? (float)(sum - low - high) / (float)(present - 2) : NAN};
}

typedef struct lk_narrow_run {
    int low, high;
    float level;
} lk_narrow_run;

/* A much faster `lk_run_of` for a whole run of a type for which `lk_pixel_is_narrow` holds. */
LK_INLINE lk_narrow_run lk_narrow_run_of(const void *pixels, lk_pixel_type type)
{
    int sum = lk_pixel_narrow(pixels, 0, type), low = sum, high = sum;
    for (int i = 1; i < LK_RUN_PIXELS; i++) {
        const int value = lk_pixel_narrow(pixels, i, type);
        sum += value;
        low = LK_MIN(low, value);
        high = LK_MAX(high, value);
    }
    return (lk_narrow_run){low, high, (float)(sum - low - high) / (LK_RUN_PIXELS - 2)};
}

/*
 * Returns a coarse step from the differences between the four pairs of rows that face each other
 * across the seam, the nearest pair first.
 */
LK_INLINE float lk_coarse_step(float first, float second, float third, float fourth)
{
    return 0.4f * first + 0.3f * second + 0.2f * third + 0.1f * fourth;
}

LK_INLINE bool lk_seam_has_coarse(lk_grid grid, int row)
{
    return row >= LK_SEAM_REACH && row + LK_SEAM_REACH <= grid.rows;
}

/* A strength is a float's exponent and four bits of mantissa: its logarithm to within a tenth. */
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
 * Returns a seam's strength from the sums over its `count` known steps. Subtracting their mean
 * hides the noise that a sensor adds to whole rows. A ten-thousandth of the squared mean is left
 * in, so that the result is never rounding alone.
 */
LK_INLINE int16_t lk_seam_of_sums(float sum, float squares, float count, int runs)
{
    if (count < LK_SEAM_MIN_RUNS || 2 * count < (float)runs)
        return 0;
    const float mean = sum / count;
    return lk_seam_strength(squares / count - 0.9999f * mean * mean);
}
