/*
 * The row kernels that the parts of the sensor correction share: box means, sums of moved copies,
 * and sums over cells. A plane is one colour of a frame, as floats without gaps between rows.
 */
#pragma once

#include "kernels/post/frame_reader.h"

#define LK_PLANE_KERNELS(X) \
    X(lk_box_mean) X(lk_sum_frame_columns) X(lk_sum_product_columns) X(lk_sum_cells)

enum {
    LK_MAX_MOVES = 32,     /* The most moves in a kernel's arguments. */
    LK_MEASURED_FRAMES = 8 /* Cells are summed in up to this many frames at once. */
};

/* Returns the index of a span's first element in a plane with rows of `cols`. */
LK_INLINE ptrdiff_t lk_span_start(lk_span span, int cols)
{
    return (ptrdiff_t)span.row * cols + span.col;
}

LK_INLINE float lk_finite_or_zero(float value)
{
    return lk_is_finite(value) ? value : 0;
}

/* The part of the correction's maps that has one colour. sensor_correction.h describes them. */
typedef struct lk_colour_maps {
    float *scale, *offset; /* at the colour's first pixel */
    int pitch, step;       /* from one of its rows, and one of its columns, to the next */
} lk_colour_maps;

LK_INLINE size_t lk_map_index(lk_colour_maps maps, int row, int col)
{
    return (size_t)row * maps.pitch + (size_t)col * maps.step;
}

/* A frame's shift in whole pixels, which takes the scene onto the sensor, and its weight. */
typedef struct lk_move {
    int rows, cols;
    float weight;
} lk_move;

/* The moves of some frames, whose planes have `shape`. */
typedef struct lk_moves {
    lk_shape shape;
    int count;
    lk_move at[LK_MAX_MOVES];
} lk_moves;

typedef enum lk_direction { LK_TO_SCENE = -1, LK_TO_SENSOR = 1 } lk_direction;

/* Returns the span that `move` brings onto `span`. It is empty if its row is outside the plane. */
LK_INLINE lk_span lk_source_span(lk_span span, lk_move move, lk_direction direction, lk_shape shape)
{
    const int row = span.row - direction * move.rows, col = span.col - direction * move.cols;
    return (lk_span){row, row >= 0 && row < shape.rows ? col : shape.cols, span.count};
}

/* Adds a span of the moved and weighted `plane` to `sums`. */
LK_INLINE void lk_add_moved(float *sums, const float *plane, lk_shape shape, lk_move move,
                            lk_direction direction, lk_span span)
{
    const lk_span from = lk_source_span(span, move, direction, shape);
    const ptrdiff_t at = lk_span_start(from, shape.cols);
    LK_FOR_SPAN_WITHIN (i, from, shape.cols)
        sums[i] += move.weight * plane[at + i];
}

/* Sets `sums` to a span of the sum of `plane`'s copies, by the moves `first` to `end` - 1. */
LK_INLINE void lk_sum_moved(float *sums, const float *plane, const lk_moves *moves, int first,
                            int end, lk_direction direction, lk_span span)
{
    LK_FOR_SPAN (i, span)
        sums[i] = 0;
    for (int k = first; k < end; k++)
        lk_add_moved(sums, plane, moves->shape, moves->at[k], direction, span);
}

/* Returns how many of the places within `radius` of `middle` lie from 0 to `count` - 1. */
LK_INLINE int lk_places_within(int middle, int radius, int count)
{
    return LK_MIN(middle + radius + 1, count) - LK_MAX(middle - radius, 0);
}

/* Extent: `shape`. */
typedef struct lk_box_mean_args {
    const float *plane; /* It has no missing pixel. */
    lk_shape shape;
    lk_shape box; /* Its sides are odd. */
    float *means;
} lk_box_mean_args;

/* Takes the mean over a box centred on each pixel, as far as the box lies inside the plane. */
LK_INLINE void lk_box_mean(const lk_box_mean_args *args, lk_span span)
{
    const lk_shape shape = args->shape;
    const int down = args->box.rows / 2, across = args->box.cols / 2;
    const int rows = lk_places_within(span.row, down, shape.rows);
    float sums[LK_MAX_SPAN], *means = args->means + lk_span_start(span, shape.cols);
    LK_FOR_SPAN (i, span)
        sums[i] = 0;
    for (int y = -down; y <= down; y++)
        for (int x = -across; x <= across; x++)
            lk_add_moved(sums, args->plane, shape, (lk_move){y, x, 1}, LK_TO_SCENE, span);
    LK_FOR_SPAN (i, span)
        means[i] = sums[i] / (float)(rows * lk_places_within(span.col + i, across, shape.cols));
}

/*
 * A mean is `sum` / `weight`. A cell is summed in two passes, so that a GPU has enough to do at
 * once: down the columns of each band of cells, and then across those sums.
 */
typedef struct lk_weighted_sum {
    double sum, weight;
} lk_weighted_sum;

typedef struct lk_frame_batch {
    lk_aligned_frame at[LK_MEASURED_FRAMES];
} lk_frame_batch;

/* Extent: the `bands` of each frame in turn, by `cols`. */
typedef struct lk_sum_frame_columns_args {
    lk_frame_reader reader; /* Its own list of frames is not used. */
    lk_frame_batch frames;
    int bands, band_rows, cols;
    bool of_steps; /* Sums the absolute differences between neighbouring pixels instead. */
    lk_weighted_sum *sums;
} lk_sum_frame_columns_args;

/* Sums the pixels that are present, each with a weight of 1. */
LK_INLINE void lk_sum_frame_columns(const lk_sum_frame_columns_args *args, lk_span span)
{
    const lk_aligned_frame frame = args->frames.at[span.row / args->bands];
    const int top = span.row % args->bands * args->band_rows;
    double sums[LK_MAX_SPAN];
    float counts[LK_MAX_SPAN], values[LK_MAX_SPAN], lefts[LK_MAX_SPAN];
    LK_FOR_SPAN (i, span)
        sums[i] = counts[i] = 0;
    for (int row = top; row < top + args->band_rows; row++) {
        lk_read_span(&args->reader, frame, (lk_span){row, span.col, span.count}, values);
        if (args->of_steps) {
            lk_read_span(&args->reader, frame, (lk_span){row, span.col - 1, span.count}, lefts);
            LK_FOR_SPAN (i, span)
                values[i] = fabsf(values[i] - lefts[i]);
        }
        LK_FOR_SPAN (i, span) {
            counts[i] += lk_is_finite(values[i]) ? 1.0F : 0.0F;
            values[i] = lk_finite_or_zero(values[i]);
        }
        LK_FOR_SPAN (i, span) /* In the loop above, the conversion would not be vectorised. */
            sums[i] += values[i];
    }
    LK_FOR_SPAN (i, span)
        args->sums[lk_span_start(span, args->cols) + i] = (lk_weighted_sum){sums[i], counts[i]};
}

/* Extent: the bands that cover `shape`, by its columns. */
typedef struct lk_sum_product_columns_args {
    const float *plane;
    const float *other; /* NULL stands for the square of the part of `plane` above `black`. */
    float black;
    lk_shape shape;
    int band_rows;
    lk_weighted_sum *sums;
} lk_sum_product_columns_args;

/* Sums `plane` times `other`, with the square of `plane` as the weight. */
LK_INLINE void lk_sum_product_columns(const lk_sum_product_columns_args *args, lk_span span)
{
    const int top = span.row * args->band_rows, cols = args->shape.cols;
    double sums[LK_MAX_SPAN], weights[LK_MAX_SPAN];
    LK_FOR_SPAN (i, span)
        sums[i] = weights[i] = 0;
    for (int row = top; row < LK_MIN(top + args->band_rows, args->shape.rows); row++) {
        const size_t at = (size_t)row * cols + span.col;
        LK_FOR_SPAN (i, span) {
            const float own = lk_finite_or_zero(args->plane[at + i] - args->black);
            const double value = args->other ? own : LK_MAX(own, 0.0F);
            sums[i] += value * (args->other ? args->other[at + i] : value * value);
            weights[i] += value * value;
        }
    }
    LK_FOR_SPAN (i, span)
        args->sums[lk_span_start(span, cols) + i] = (lk_weighted_sum){sums[i], weights[i]};
}

/* Extent: the bands, by `cells`. */
typedef struct lk_sum_cells_args {
    const lk_weighted_sum *columns;
    int cols, cell_cols, cells; /* of a band. The last cell may be cut short. */
    lk_weighted_sum *sums;
} lk_sum_cells_args;

LK_INLINE void lk_sum_cells(const lk_sum_cells_args *args, lk_span span)
{
    const lk_weighted_sum *band = args->columns + (size_t)span.row * args->cols;
    for (int i = 0; i < span.count; i++) {
        const int left = (span.col + i) * args->cell_cols;
        lk_weighted_sum cell = {0, 0};
        for (int col = left; col < LK_MIN(left + args->cell_cols, args->cols); col++)
            cell = (lk_weighted_sum){cell.sum + band[col].sum, cell.weight + band[col].weight};
        args->sums[lk_span_start(span, args->cells) + i] = cell;
    }
}
