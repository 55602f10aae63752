/*
 * A row kernel is a loop over pixels that is written once and runs on every back end:
 *
 *     typedef struct lk_negate_args { float *plane; int cols; } lk_negate_args;
 *
 *     LK_INLINE void lk_negate(const lk_negate_args *args, lk_span span)
 *     {
 *         float *pixels = args->plane + (size_t)span.row * args->cols + span.col;
 *         LK_FOR_SPAN (i, span)
 *             pixels[i] = -pixels[i];
 *     }
 *
 * A back end divides a rectangle, the extent, into spans, and calls the kernel for all of them in
 * parallel. A span is one element for a GPU thread, and a vectorised loop on the CPU. So no element
 * may read what another one writes. Arguments are copied, and point only to the back end's memory.
 *
 * kernels/post/row_kernels/list.h lists the kernels, and has the macro that runs one.
 */
#pragma once

#include "kernels/base/common.h"

/* The `count` adjacent elements of `row` from `col` on. `count` is from 1 to LK_MAX_SPAN. */
typedef struct lk_span {
    int row, col, count;
} lk_span;

/*
 * LK_FOR_SPAN counts `i` through a span. LK_FOR_SPAN_WITHIN leaves out the elements whose column is
 * not from 0 to `cols` - 1, for a span that has been moved.
 */
#ifdef __CUDACC__
#define LK_MAX_SPAN 1
#define LK_FOR_SPAN(i, span) for (int i = 0; i < LK_MAX_SPAN; i++)
#define LK_FOR_SPAN_WITHIN(i, span, cols) \
    for (int i = 0; i < LK_MAX_SPAN && (unsigned)(span).col < (unsigned)(cols); i++)
#else
#define LK_MAX_SPAN 512
// NOLINTNEXTLINE(bugprone-macro-parentheses): `i` is a declaration
#define LK_FOR_SPAN(i, span) LK_NO_ALIASING for (int i = 0; i < (span).count; i++)
// NOLINTBEGIN(bugprone-macro-parentheses): likewise
#define LK_FOR_SPAN_WITHIN(i, span, cols)                                 \
    LK_NO_ALIASING for (int i = LK_MAX(-(span).col, 0),                   \
                        end_ = LK_MIN((span).count, (cols) - (span).col); \
                        i < end_; i++)
// NOLINTEND(bugprone-macro-parentheses)
#endif
