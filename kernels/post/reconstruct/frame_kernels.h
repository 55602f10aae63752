/*
 * The row kernels of a reconstruction that work on whole frames: cutouts, the frames'
 * mean, and the filter that makes the final image. Rows and columns are those of the product, in
 * which the scene stands still. For Bayer frames they count the pixels of one colour.
 */
#pragma once

#include "kernels/base/complex_float.h"
#include "kernels/post/frame_reader.h"

#define LK_FRAME_KERNELS(X) \
    X(lk_read_cutouts)      \
    X(lk_aligned_mean)      \
    X(lk_mean_laplacian) X(lk_fade_uncovered) X(lk_filter_spectra) X(lk_add_detail)

/* Extent: the rows of `area` for each frame in turn, by its columns. */
typedef struct lk_read_cutouts_args {
    lk_frame_reader reader;
    lk_rect area; /* It may reach beyond the frames. */
    float unit;   /* multiplies the pixels */
    float *cutouts;
} lk_read_cutouts_args;

/* Cuts the same part of the scene from each frame, at the same brightness. */
LK_INLINE void lk_read_cutouts(const lk_read_cutouts_args *args, lk_span span)
{
    const lk_rect area = args->area;
    const lk_aligned_frame frame = args->reader.frames[span.row / area.rows];
    const lk_span in_scene = {area.row + span.row % area.rows, area.col + span.col, span.count};
    const float scale = args->unit / frame.gain;
    float *cutout = args->cutouts + (size_t)span.row * area.cols + span.col;
    float values[LK_MAX_SPAN];
    lk_read_span(&args->reader, frame, in_scene, values);
    LK_FOR_SPAN (i, span)
        cutout[i] = values[i] * scale;
}

/* Extent: the reader's shape. */
typedef struct lk_aligned_mean_args {
    lk_frame_reader reader;
    float *mean;     /* at the brightness of gain 1; NaN where no frame has a pixel */
    float *coverage; /* the share of the frames that have the pixel */
} lk_aligned_mean_args;

LK_INLINE void lk_aligned_mean(const lk_aligned_mean_args *args, lk_span span)
{
    const lk_frame_reader *reader = &args->reader;
    double sums[LK_MAX_SPAN] = {0};
    float gains[LK_MAX_SPAN] = {0}, counts[LK_MAX_SPAN] = {0}, values[LK_MAX_SPAN];
    for (int k = 0; k < reader->count; k++) {
        const lk_aligned_frame frame = reader->frames[k];
        lk_read_span(reader, frame, span, values);
        LK_FOR_SPAN (i, span) {
            const float present = lk_is_finite(values[i]) ? 1.0F : 0.0F;
            sums[i] += lk_is_finite(values[i]) ? values[i] : 0.0F;
            gains[i] += present * frame.gain;
            counts[i] += present;
        }
    }
    const size_t at = (size_t)span.row * reader->shape.cols + span.col;
    LK_FOR_SPAN (i, span) {
        args->mean[at + i] = (float)(sums[i] / gains[i]);
        args->coverage[at + i] = counts[i] / (float)reader->count;
    }
}

/* The negative five-point Laplacian at `pixel`, in a plane with rows of `cols`, times `unit`. */
LK_INLINE float lk_laplacian(const float *pixel, int cols, float unit)
{
    const float own = *pixel * unit;
    return (own - pixel[-1] * unit) + (own - pixel[1] * unit) + (own - pixel[-cols] * unit) +
           (own - pixel[cols] * unit);
}

/* The factor by which lk_laplacian multiplies a wave. Frequencies are in cycles per pixel. */
LK_INLINE float lk_laplacian_response(float down, float across)
{
    const float a = sinf((float)M_PI * down), b = sinf((float)M_PI * across);
    return 4 * (a * a + b * b);
}

/* Extent: `shape` less its first and last rows and columns. */
typedef struct lk_mean_laplacian_args {
    const float *mean;
    lk_shape shape;
    float unit;
    float *laplacian; /* It stays 0 at the border, and is 0 beside a missing pixel. */
    int pitch;        /* of `laplacian`, in floats */
} lk_mean_laplacian_args;

LK_INLINE void lk_mean_laplacian(const lk_mean_laplacian_args *args, lk_span span)
{
    const float *mean = args->mean + (size_t)(span.row + 1) * args->shape.cols + span.col + 1;
    float *laplacian = args->laplacian + (size_t)(span.row + 1) * args->pitch + span.col + 1;
    LK_FOR_SPAN (i, span) {
        const float value = lk_laplacian(mean + i, args->shape.cols, args->unit);
        laplacian[i] = lk_is_finite(value) ? value : 0;
    }
}

/* Extent: `shape`. */
typedef struct lk_fade_uncovered_args {
    const float *coverage;
    lk_shape shape;
    float min_coverage, full_coverage; /* The weight rises from 0 to 1 between these. */
    float *laplacian, *mosaic;
    int pitch; /* of those two, in floats */
} lk_fade_uncovered_args;

/* Fades out both Laplacians where few frames show the scene, which leaves the mean there. */
LK_INLINE void lk_fade_uncovered(const lk_fade_uncovered_args *args, lk_span span)
{
    const int cols = args->shape.cols;
    const float *coverage = args->coverage + (size_t)span.row * cols + span.col;
    const size_t at = (size_t)span.row * args->pitch + span.col;
    const bool is_inner_row = span.row > 0 && span.row < args->shape.rows - 1;
    for (int i = 0; i < span.count; i++) {
        float weight = 0;
        if (is_inner_row && span.col + i > 0 && span.col + i < cols - 1) {
            const float *own = coverage + i;
            const float least =
                LK_MIN(LK_MIN(*own, LK_MIN(own[-1], own[1])), LK_MIN(own[-cols], own[cols]));
            weight = (least - args->min_coverage) / (args->full_coverage - args->min_coverage);
            weight = LK_MIN(LK_MAX(weight, 0), 1);
        }
        args->laplacian[at + i] *= weight;
        args->mosaic[at + i] *= weight;
    }
}

enum { LK_FILTER_SAMPLES = 1024, LK_FILTER_SAMPLES_PER_CYCLE = 1440 };

/*
 * The filters that turn the two Laplacians into the detail that the mean lacks. Sample i is at the
 * frequency k = i / LK_FILTER_SAMPLES_PER_CYCLE. It holds the factor for the image whose Laplacian
 * that is, over k^2, which is smooth near 0.
 */
typedef struct lk_detail_filters {
    float mean[LK_FILTER_SAMPLES], mosaic[LK_FILTER_SAMPLES];
} lk_detail_filters;

/* Extent: the rows by the columns of a spectrum. */
typedef struct lk_filter_spectra_args {
    const lk_detail_filters *filters;
    lk_shape shape;       /* of the transform */
    lk_complex *spectrum; /* of the mean's Laplacian, and afterwards of the detail */
    const lk_complex *mosaic;
} lk_filter_spectra_args;

LK_INLINE void lk_filter_spectra(const lk_filter_spectra_args *args, lk_span span)
{
    const lk_shape shape = args->shape;
    const size_t at = (size_t)span.row * (shape.cols / 2 + 1) + span.col;
    const float down = (float)LK_MIN(span.row, shape.rows - span.row) / (float)shape.rows;
    for (int i = 0; i < span.count; i++) {
        const float across = (float)(span.col + i) / (float)shape.cols;
        const float square = down * down + across * across;
        const float position = sqrtf(square) * (float)LK_FILTER_SAMPLES_PER_CYCLE;
        const float *mean = args->filters->mean + (int)position;
        const float *mosaic = args->filters->mosaic + (int)position;
        const float part = position - floorf(position);
        const float scale =
            square > 0 ? square / lk_laplacian_response(down, across) / (float)lk_pixel_count(shape)
                       : 0;
        args->spectrum[at + i] = lk_complex_add(
            lk_complex_scale(args->spectrum[at + i], scale * (*mean + part * (mean[1] - *mean))),
            scale * (*mosaic + part * (mosaic[1] - *mosaic)), args->mosaic[at + i]);
    }
}

/* Extent: the reader's shape. */
typedef struct lk_add_detail_args {
    lk_frame_reader reader;
    const float *mean, *detail;
    int pitch;          /* of `detail`, in floats */
    float per_unit;     /* brings `detail` back to counts */
    float gain, offset; /* the product's brightness */
    float *image;       /* of the raw frames' shape */
} lk_add_detail_args;

/* Writes one colour of the final image. */
LK_INLINE void lk_add_detail(const lk_add_detail_args *args, lk_span span)
{
    const lk_frame_reader *reader = &args->reader;
    const float *mean = args->mean + (size_t)span.row * reader->shape.cols + span.col;
    const float *detail = args->detail + (size_t)span.row * args->pitch + span.col;
    float *image = args->image +
                   (size_t)(span.row * reader->step + reader->first_row) * reader->map_cols +
                   reader->first_col;
    LK_FOR_SPAN (i, span)
        image[(size_t)(span.col + i) * reader->step] =
            (mean[i] + detail[i] * args->per_unit) * args->gain + args->offset;
}
