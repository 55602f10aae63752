/*
 * The row kernels that make one colour's final image from the frames' aligned mean and the mosaic,
 * which is the joined tiles (tiles.h). Until the last kernel, all values are scaled by the mean's
 * `unit`.
 */
#pragma once

#include "kernels/post/reconstruct/frame_kernels.h"

// clang-format off
#define LK_SHARPEN_KERNELS(X) \
    X(lk_mean_laplacian) X(lk_filter_spectra) X(lk_sample_image) X(lk_limit_detail) X(lk_add_detail)
// clang-format on

/* Extent: the mean's shape. */
typedef struct lk_mean_laplacian_args {
    lk_mean_image mean;
    lk_padded_plane laplacian;
} lk_mean_laplacian_args;

LK_INLINE void lk_mean_laplacian(const lk_mean_laplacian_args *args, lk_span span)
{
    float *laplacians = lk_padded_at(args->laplacian, span.row, span.col);
    LK_FOR_SPAN (i, span)
        laplacians[i] = NAN;
    lk_fill_laplacians(&args->mean, NULL, 0, span, laplacians);
}

enum { LK_FILTER_SAMPLES = 1024, LK_FILTER_SAMPLES_PER_CYCLE = 1440 };

/*
 * The filters that turn the mean's Laplacian and the mosaic into the detail that the mean lacks.
 * Sample i is at the frequency k = i / LK_FILTER_SAMPLES_PER_CYCLE. It is the gain for the image
 * itself, not for its Laplacian, divided by k^2 so that it is smooth near 0.
 */
typedef struct lk_detail_filters {
    float mean[LK_FILTER_SAMPLES], mosaic[LK_FILTER_SAMPLES];
    float halo_share; /* as in lk_sky_floor */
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

/* Between these shares of the frames that cover a pixel, the image fades in from their mean. */
#define LK_MIN_COVERAGE 0.1F
#define LK_FULL_COVERAGE 0.4F

LK_INLINE float lk_detail_weight(float coverage)
{
    const float rise = (coverage - LK_MIN_COVERAGE) / (LK_FULL_COVERAGE - LK_MIN_COVERAGE);
    return LK_MIN(LK_MAX(rise, 0), 1);
}

typedef struct lk_image_sample {
    float mean, image; /* The image is NaN where it has less than the full detail. */
} lk_image_sample;

/* Extent: `side` by `side`, which is spread evenly over the image. */
typedef struct lk_sample_image_args {
    lk_mean_image mean;
    lk_padded_plane detail;
    int side;
    lk_image_sample *samples;
} lk_sample_image_args;

LK_INLINE void lk_sample_image(const lk_sample_image_args *args, lk_span span)
{
    const lk_shape shape = args->mean.shape;
    const int row = (int)((int64_t)(2 * span.row + 1) * shape.rows / args->side / 2);
    for (int i = span.col; i < span.col + span.count; i++) {
        const int col = (int)((int64_t)(2 * i + 1) * shape.cols / args->side / 2);
        const float mean = lk_mean_at(&args->mean, row, col);
        const bool is_full =
            args->mean.coverage[(size_t)row * shape.cols + col] >= LK_FULL_COVERAGE;
        args->samples[span.row * args->side + i] =
            (lk_image_sample){mean, is_full ? mean + *lk_padded_at(args->detail, row, col) : NAN};
    }
}

/*
 * No scene is darker than its sky plus the halo that diffraction spreads around what is bright. So
 * the image lies below that only by noise, or by ringing.
 */
typedef struct lk_sky_floor {
    float level;       /* minus infinity if the scene has no sky */
    float noise_depth; /* Pixels that lie much deeper than this are raised to the floor. */
    float halo_share;  /* The halo is at least this share of the mean's height above the sky. */
} lk_sky_floor;

typedef struct lk_detail_sum {
    float detail, weight;
} lk_detail_sum;

enum { LK_DETAIL_BAND_ROWS = 128 };

/* Extent: bands of LK_DETAIL_BAND_ROWS rows, by the mean's columns. */
typedef struct lk_limit_detail_args {
    lk_mean_image mean;
    lk_padded_plane detail;
    lk_sky_floor floor;
    lk_detail_sum *sums; /* of the weighted detail and of its weights, by element of the extent */
} lk_limit_detail_args;

/* Takes the ringing out of the detail, and sums what is left. */
LK_INLINE void lk_limit_detail(const lk_limit_detail_args *args, lk_span span)
{
    const lk_mean_image *mean = &args->mean;
    const int first = span.row * LK_DETAIL_BAND_ROWS;
    const float noise = args->floor.noise_depth * args->floor.noise_depth + LK_TINY_POWER;
    lk_detail_sum sums[LK_MAX_SPAN] = {{0, 0}};
    for (int row = first; row < LK_MIN(first + LK_DETAIL_BAND_ROWS, mean->shape.rows); row++) {
        const size_t at = (size_t)row * mean->shape.cols + span.col;
        float *detail = lk_padded_at(args->detail, row, span.col);
        LK_FOR_SPAN (i, span) {
            const float height = mean->pixels[at + i] * mean->unit - args->floor.level;
            const float below = (args->floor.halo_share - 1) * height - detail[i];
            const float depth = below > 0 ? below : 0, ratio = depth * depth / noise;
            const float weight = lk_detail_weight(mean->coverage[at + i]);
            detail[i] += depth - depth / (1 + ratio * ratio);
            sums[i].detail += weight * detail[i];
            sums[i].weight += weight;
        }
    }
    LK_FOR_SPAN (i, span)
        args->sums[(size_t)span.row * mean->shape.cols + span.col + i] = sums[i];
}

/* The pixels of one colour in the final image, and the brightness that they are to have. */
typedef struct lk_colour_target {
    float *first;
    int step, image_cols; /* A pixel of the colour lies every `step` rows and columns. */
    float gain, offset;
} lk_colour_target;

/* Extent: the mean's shape. */
typedef struct lk_add_detail_args {
    lk_mean_image mean;
    lk_padded_plane detail;
    float excess; /* is taken from the detail, so that it adds no light */
    lk_colour_target target;
} lk_add_detail_args;

LK_INLINE void lk_add_detail(const lk_add_detail_args *args, lk_span span)
{
    const lk_mean_image *mean = &args->mean;
    const lk_colour_target *target = &args->target;
    const size_t at = (size_t)span.row * mean->shape.cols + span.col;
    const float *detail = lk_padded_at(args->detail, span.row, span.col);
    float *image =
        target->first + ((size_t)span.row * target->image_cols + span.col) * target->step;
    LK_FOR_SPAN (i, span) {
        const float added = lk_detail_weight(mean->coverage[at + i]) * (detail[i] - args->excess);
        image[(size_t)i * target->step] =
            (mean->pixels[at + i] + added / mean->unit) * target->gain + target->offset;
    }
}
