/*
 * How row kernels (kernels/base/row_kernel.h) read raw frames: one colour at a time, corrected, and
 * moved by whole pixels. A "colour" is one of a Bayer frame's four planes, or the whole of any
 * other frame.
 */
#pragma once

#include "kernels/base/post_ops.h"
#include "kernels/base/row_kernel.h"
#include "kernels/base/stray_pixel.h"

/* Where one frame is, and how to bring it to the product's position and brightness. */
typedef struct lk_aligned_frame {
    const void *pixels;
    int rows, cols;     /* its shift, in whole pixels */
    float gain, offset; /* as in lk_brightness */
} lk_aligned_frame;

/* One colour of a set of raw frames. */
typedef struct lk_frame_reader {
    const lk_aligned_frame *frames;
    int count;
    lk_shape shape; /* of the colour */
    lk_pixel_type type;
    size_t pitch_bytes;
    int step, first_row, first_col; /* which of the raw pixels have this colour */

    /* A raw pixel is corrected to raw * scale + offset. Their rows have `map_cols` floats. */
    const float *scale, *offset;
    int map_cols;

    float stray_level; /* as in lk_frame_set */
    int map_rows;      /* of a whole frame; needed only with a `stray_level` */
} lk_frame_reader;

LK_INLINE void lk_read_span_as(lk_pixel_type type, int step, const lk_frame_reader *reader,
                               lk_aligned_frame frame, lk_span span, float *values)
{
    const int row = span.row + frame.rows, col = span.col + frame.cols;
    const bool has_row = row >= 0 && row < reader->shape.rows;
    const int first = LK_MAX(-col, 0);
    const int end = has_row ? LK_MIN(span.count, reader->shape.cols - col) : 0;
    if (first > 0 || end < span.count)
        LK_FOR_SPAN (i, span)
            values[i] = NAN;
    if (first >= end)
        return;
    const size_t raw_row = (size_t)row * step + reader->first_row;
    const size_t raw_col = (size_t)(col + first) * step + reader->first_col;
    const char *raw = (const char *)frame.pixels + raw_row * reader->pitch_bytes;
    const float *scale = reader->scale + raw_row * reader->map_cols + raw_col;
    const float *offset = reader->offset + raw_row * reader->map_cols + raw_col;
    span.count = end - first;
    LK_FOR_SPAN (i, span) {
        const size_t at = (size_t)i * step;
        values[first + i] =
            (float)lk_pixel(raw, raw_col + at, type) * scale[at] + offset[at] - frame.offset;
    }
    const lk_view whole = {frame.pixels, reader->pitch_bytes, reader->map_rows, reader->map_cols,
                           type};
    if (type != LK_UINT16)
        lk_drop_strays(whole, (int)raw_row, (int)raw_col, LK_MIN(span.count, LK_MAX_SPAN), step,
                       reader->stray_level, values + first);
}

/* Reads a span of one frame, corrected and without its offset. A missing pixel is not finite. */
LK_INLINE void lk_read_span(const lk_frame_reader *reader, lk_aligned_frame frame, lk_span span,
                            float *values)
{
    if (reader->step == 1 && reader->type == LK_UINT16)
        lk_read_span_as(LK_UINT16, 1, reader, frame, span, values);
    else if (reader->step == 1 && reader->type == LK_FLOAT32)
        lk_read_span_as(LK_FLOAT32, 1, reader, frame, span, values);
    else
        lk_read_span_as(reader->type, reader->step, reader, frame, span, values);
}
