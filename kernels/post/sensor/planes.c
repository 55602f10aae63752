#include "kernels/post/sensor/planes.h"

#include <stdlib.h>
#include <string.h>

float *lk_missing_plane_new(lk_shape shape)
{
    const size_t pixels = lk_pixel_count(shape);
    float *plane = malloc(pixels * sizeof *plane);
    for (size_t i = 0; plane && i < pixels; i++)
        plane[i] = NAN;
    return plane;
}

void lk_fill_missing(float *plane, const float *fill, lk_shape shape)
{
    for (size_t i = 0; fill && i < lk_pixel_count(shape); i++)
        if (!lk_is_finite(plane[i]))
            plane[i] = fill[i];
}

lk_rect lk_moved_rect(lk_shape shape, lk_weighted_shift move, lk_direction direction)
{
    return lk_rect_overlap(
        (lk_rect){direction * move.rows, direction * move.cols, shape.rows, shape.cols},
        (lk_rect){0, 0, shape.rows, shape.cols});
}

void lk_moved_sum(float *sums, int row, const float *plane, lk_shape shape,
                  const lk_weighted_shift *moves, int count, lk_direction direction)
{
    memset(sums, 0, shape.cols * sizeof *sums);
    for (const lk_weighted_shift *move = moves; move < moves + count; move++) {
        const lk_rect rect = lk_moved_rect(shape, *move, direction);
        if (row < rect.row || row >= rect.row + rect.rows)
            continue;
        const float *from = plane + (size_t)(row - direction * move->rows) * shape.cols +
                            (rect.col - direction * move->cols);
        const float weight = move->weight;
#pragma omp simd
        for (int x = 0; x < rect.cols; x++)
            sums[rect.col + x] += weight * from[x];
    }
}

float lk_lit_level(const float *plane, lk_shape shape, float black)
{
    double squares = 0, cubes = 0;
    for (size_t i = 0; i < lk_pixel_count(shape); i++) {
        const double light = lk_is_finite(plane[i]) ? LK_MAX(plane[i] - black, 0) : 0;
        squares += light * light;
        cubes += light * light * light;
    }
    return squares > 0 ? (float)(cubes / squares) : 0;
}

/* Adds one row to the column sums and subtracts another. Either row may be NULL. */
static void slide_down(double *sums, const float *entering, const float *leaving, int cols)
{
#pragma omp simd
    for (int x = 0; x < cols; x++)
        sums[x] += (double)(entering ? entering[x] : 0) - (leaving ? leaving[x] : 0);
}

/* Sums each run of `width` values of `line`, which it overwrites with the sums of doubling runs. */
static void sum_across(float *sums, float *line, int cols, int width)
{
    memcpy(sums, line, cols * sizeof *sums);
    for (int run = 2, summed = 1; summed < width; run *= 2) {
#pragma omp simd
        for (int x = 0; x < cols + width - run; x++)
            line[x] += line[x + run / 2];
        if (!(width & run))
            continue;
#pragma omp simd
        for (int x = 0; x < cols; x++)
            sums[x] += line[summed + x];
        summed += run;
    }
}

/* Returns the factor that makes up for the part of a box around `x` beyond the row's ends. */
static float edge_scale(int x, int cols, int radius)
{
    return (float)(2 * radius + 1) / (float)(LK_MIN(x + radius + 1, cols) - LK_MAX(x - radius, 0));
}

void lk_box_mean(float *to, const float *from, lk_shape shape, lk_shape box, lk_box_scratch scratch)
{
    const int cols = shape.cols, down = box.rows / 2, across = box.cols / 2;
    memset(scratch.sums, 0, cols * sizeof *scratch.sums);
    for (int y = -down; y < shape.rows; y++) {
        const int top = LK_MAX(y - down, 0), end = LK_MIN(y + down + 1, shape.rows);
        slide_down(scratch.sums, y + down < shape.rows ? from + (size_t)(end - 1) * cols : NULL,
                   top > 0 ? from + (size_t)(top - 1) * cols : NULL, cols);
        if (y < 0)
            continue;
        const float scale = 1 / (float)((end - top) * box.cols);
        memset(scratch.line, 0, across * sizeof *scratch.line);
        memset(scratch.line + across + cols, 0, across * sizeof *scratch.line);
#pragma omp simd
        for (int x = 0; x < cols; x++)
            scratch.line[across + x] = (float)scratch.sums[x] * scale;
        float *row = to + (size_t)y * cols;
        sum_across(row, scratch.line, cols, box.cols);
        for (int x = 0; x < LK_MIN(across, cols); x++)
            row[x] *= edge_scale(x, cols, across);
        for (int x = LK_MAX(across, cols - across); x < cols; x++)
            row[x] *= edge_scale(x, cols, across);
    }
}
