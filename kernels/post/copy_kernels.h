/* The row kernels that copy pixels to a plane of floats within a back end's memory. */
#pragma once

#include "kernels/base/image.h"
#include "kernels/base/row_kernel.h"

#define LK_COPY_KERNELS(X) X(lk_copy_as_floats) X(lk_copy_colour)

/* Extent: that of `from`. */
typedef struct lk_copy_as_floats_args {
    lk_view from;
    float *to;
    int to_cols; /* from one row of `to` to the next */
} lk_copy_as_floats_args;

LK_INLINE void lk_copy_as_floats(const lk_copy_as_floats_args *args, lk_span span)
{
    const void *from = lk_view_row(args->from, span.row);
    float *to = args->to + (size_t)span.row * args->to_cols + span.col;
    LK_FOR_SPAN (i, span)
        to[i] = (float)lk_pixel(from, span.col + i, args->from.type);
}

/* Extent: half of `shape`, rounded up. */
typedef struct lk_copy_colour_args {
    const float *bayer;
    lk_shape shape;
    int colour; /* the position in a cell of 2 x 2 pixels, row by row */
    float *to;
} lk_copy_colour_args;

/* A cell that an odd side cuts off repeats the one before it. */
LK_INLINE void lk_copy_colour(const lk_copy_colour_args *args, lk_span span)
{
    const lk_shape shape = args->shape;
    const int row = 2 * span.row + args->colour / 2;
    const float *from = args->bayer + (size_t)(row < shape.rows ? row : row - 2) * shape.cols;
    float *to = args->to + (size_t)span.row * LK_CEIL_DIV(shape.cols, 2) + span.col;
    LK_FOR_SPAN (i, span) {
        const int col = 2 * (span.col + i) + args->colour % 2;
        to[i] = from[col < shape.cols ? col : col - 2];
    }
}
