/*
 * The row kernels of a reconstruction that read the frames, and the Laplacian that it works on.
 * Rows and columns are those of the product, in which the scene stands still. For Bayer frames they
 * count the pixels of one colour.
 */
#pragma once

#include "kernels/base/complex_float.h"
#include "kernels/post/frame_reader.h"

#define LK_FRAME_KERNELS(X) X(lk_read_cutouts) X(lk_aligned_mean)

/* Keeps a division by a power finite. Pixels are scaled so that real powers are far larger. */
#define LK_TINY_POWER 1e-18F

/* The result of lk_aligned_mean. */
typedef struct lk_mean_image {
    const float *pixels, *coverage, *ceiling;
    lk_shape shape;
    float lowest; /* about its smallest value */
    float unit;   /* 1 over its range; multiplies all pixels, so that powers fit in a float */
} lk_mean_image;

/* Extent: `area`. */
typedef struct lk_read_cutouts_args {
    lk_frame_reader reader;
    lk_rect area; /* Where it reaches beyond the product, pixels are missing. */
    lk_mean_image mean;
    float *cutouts; /* by frame */
} lk_read_cutouts_args;

/* Cuts the same part of the scene from each frame, at the same brightness, without spikes. */
LK_INLINE void lk_read_cutouts(const lk_read_cutouts_args *args, lk_span span)
{
    const lk_rect area = args->area;
    const lk_shape shape = args->reader.shape;
    const lk_span in_scene = {area.row + span.row, area.col + span.col, span.count};
    const int cols = (unsigned)in_scene.row < (unsigned)shape.rows ? shape.cols : 0;
    float *cutout = args->cutouts + (size_t)span.row * area.cols + span.col;
    float ceilings[LK_MAX_SPAN], values[LK_MAX_SPAN];
    LK_FOR_SPAN (i, span)
        ceilings[i] = values[i] = NAN;
    LK_FOR_SPAN_WITHIN (i, in_scene, cols)
        ceilings[i] = args->mean.ceiling[(size_t)in_scene.row * cols + (in_scene.col + i)];
    for (int k = 0; k < args->reader.count; k++, cutout += (size_t)area.rows * area.cols) {
        const lk_aligned_frame frame = args->reader.frames[k];
        const float per_gain = 1 / frame.gain;
        lk_read_span(&args->reader, frame, in_scene, values);
        LK_FOR_SPAN (i, span) {
            const float value = values[i] * per_gain, scaled = value * args->mean.unit;
            cutout[i] = value <= ceilings[i] ? scaled : NAN;
        }
    }
}

/* Extent: the reader's shape. */
typedef struct lk_aligned_mean_args {
    lk_frame_reader reader;
    float *mean;     /* at the brightness of gain 1; NaN where no frame has a pixel */
    float *coverage; /* the share of the frames that have the pixel */
    float *ceiling;  /* A frame's pixel above this is a spike, such as a cosmic ray. */
} lk_aligned_mean_args;

/*
 * Returns how far a pixel may exceed the first of its `count` values. `sum`, `squares` and
 * `highest` are of their differences from that one. The highest is left out, since it may be the
 * spike.
 */
LK_INLINE float lk_spike_limit(float sum, float squares, float highest, float count)
{
    /* Speckles reach about 10 deviations, and a few values give an uncertain deviation. */
    const float min_count = 5, deviations = 15 + 450 / ((count - 2) * (count - 2));
    const float mean = (sum - highest) / (count - 1);
    const float variance = (squares - highest * highest - (sum - highest) * mean) / (count - 2);
    return count >= min_count && variance > 0 ? mean + deviations * sqrtf(variance) : INFINITY;
}

LK_INLINE void lk_aligned_mean(const lk_aligned_mean_args *args, lk_span span)
{
    const lk_frame_reader *reader = &args->reader;
    double sums[LK_MAX_SPAN] = {0};
    float gains[LK_MAX_SPAN] = {0}, counts[LK_MAX_SPAN] = {0}, values[LK_MAX_SPAN] = {0};
    float firsts[LK_MAX_SPAN] = {0}, steps[LK_MAX_SPAN] = {0};
    float squares[LK_MAX_SPAN] = {0}, highest[LK_MAX_SPAN] = {0};
    for (int k = 0; k < reader->count; k++) {
        const lk_aligned_frame frame = reader->frames[k];
        const float per_gain = 1 / frame.gain;
        lk_read_span(reader, frame, span, values);
        LK_FOR_SPAN (i, span) {
            const float present = lk_is_finite(values[i]) ? 1.0F : 0.0F;
            values[i] = lk_is_finite(values[i]) ? values[i] : 0.0F;
            const float value = values[i] * per_gain;
            firsts[i] = counts[i] > 0 ? firsts[i] : value;
            const float step = present * (value - firsts[i]);
            steps[i] += step;
            squares[i] += step * step;
            highest[i] = LK_MAX(highest[i], step);
            gains[i] += present * frame.gain;
            counts[i] += present;
        }
        LK_FOR_SPAN (i, span) /* In the loop above, the conversion would not be vectorised. */
            sums[i] += values[i];
    }
    const size_t at = (size_t)span.row * reader->shape.cols + span.col;
    LK_FOR_SPAN (i, span) {
        args->mean[at + i] = (float)(sums[i] / gains[i]);
        args->coverage[at + i] = counts[i] / (float)reader->count;
        args->ceiling[at + i] =
            firsts[i] + lk_spike_limit(steps[i], squares[i], highest[i], counts[i]);
    }
}

/* The negative five-point Laplacian at `pixel`, in a plane with rows of `cols`. */
LK_INLINE float lk_laplacian(const float *pixel, int cols)
{
    return (*pixel - pixel[-1]) + (*pixel - pixel[1]) + (*pixel - pixel[-cols]) +
           (*pixel - pixel[cols]);
}

LK_INLINE float lk_mean_at(const lk_mean_image *mean, int row, int col)
{
    return (unsigned)row < (unsigned)mean->shape.rows && (unsigned)col < (unsigned)mean->shape.cols
               ? mean->pixels[(size_t)row * mean->shape.cols + col] * mean->unit
               : NAN;
}

/* One term of lk_fill_laplacians: a pixel less its neighbour `down` and `across` from it. */
LK_INLINE float lk_difference(const lk_mean_image *mean, const float *pixel, int cols, int row,
                              int col, int down, int across)
{
    float difference = pixel ? *pixel - pixel[down * cols + across] : NAN;
    if (!lk_is_finite(difference))
        difference = lk_mean_at(mean, row, col) - lk_mean_at(mean, row + down, col + across);
    return lk_is_finite(difference) ? difference : 0;
}

/*
 * Replaces those `laplacians` that are not finite. They belong to `span` of a frame, whose `pixels`
 * have rows of `cols`, or of the mean itself if `pixels` is NULL.
 *
 * A difference that the frame lacks is the mean's, or else 0. Each difference thus still cancels
 * between its two pixels, without which undoing the Laplacian would turn noise into wide blotches.
 */
LK_INLINE void lk_fill_laplacians(const lk_mean_image *mean, const float *pixels, int cols,
                                  lk_span span, float *laplacians)
{
    const int inner_cols = (unsigned)span.row < (unsigned)mean->shape.rows ? mean->shape.cols : 0;
    LK_FOR_SPAN (i, span)
        laplacians[i] = (unsigned)(span.col + i) < (unsigned)inner_cols ? laplacians[i] : 0;
    LK_FOR_SPAN_WITHIN (i, span, inner_cols) {
        if (lk_is_finite(laplacians[i]))
            continue;
        const float *pixel = pixels ? pixels + i : NULL;
        laplacians[i] = lk_difference(mean, pixel, cols, span.row, span.col + i, -1, 0) +
                        lk_difference(mean, pixel, cols, span.row, span.col + i, 1, 0) +
                        lk_difference(mean, pixel, cols, span.row, span.col + i, 0, -1) +
                        lk_difference(mean, pixel, cols, span.row, span.col + i, 0, 1);
    }
}

/* The factor by which lk_laplacian multiplies a wave. Frequencies are in cycles per pixel. */
LK_INLINE float lk_laplacian_response(float down, float across)
{
    const float a = sinf((float)M_PI * down), b = sinf((float)M_PI * across);
    return 4 * (a * a + b * b);
}

/* A plane of the product's shape, inside a larger one. */
typedef struct lk_padded_plane {
    float *first;
    int pitch; /* floats from one row to the next */
} lk_padded_plane;

LK_INLINE float *lk_padded_at(lk_padded_plane plane, int row, int col)
{
    return plane.first + (ptrdiff_t)row * plane.pitch + col;
}
