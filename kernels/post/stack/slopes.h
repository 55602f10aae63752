/*
 * What is correlated: tiles of a plane's slopes, as the complex number across + i down. Slopes have
 * no pedestal, and a missing one can be taken as zero without making an edge.
 */
#pragma once

#include <float.h>

#include "kernels/complex_float.h"
#include "kernels/image.h"

/* Equal tiles, spread evenly over the slopes that the reference and a frame have in common. */
typedef struct lk_tiling {
    lk_shape plane;      /* in pixels */
    lk_rect span;        /* in the reference */
    lk_shape offset;     /* from a tile of the reference to its partner in the frame */
    lk_shape size, grid; /* of a tile, and how many lie along each axis */
    lk_shape padded;     /* a tile's transform */
    float taper;         /* the share of a side, at each end */
    float limb_credit;   /* see lk_slope_level_of */
} lk_tiling;

typedef struct lk_tile {
    const float *first;
    int pitch;
    int right, down; /* to a pixel's neighbours, or 0 along a side of one pixel */
} lk_tile;

/* Over a tile's slopes that are present. */
typedef struct lk_slope_sums {
    double across, down, sizes, count;
} lk_slope_sums;

typedef struct lk_slope_level {
    lk_complex mean;
    float knee; /* the unit of a tile's values; 0 if it is flat */
} lk_slope_level;

/* One frequency, summed over the pairs of tiles. */
typedef struct lk_cross {
    double re, im;           /* the frame's spectrum times the conjugate of the reference's */
    double reference, frame; /* their powers */
} lk_cross;

LK_INLINE int lk_tiling_count(const lk_tiling *self)
{
    return self->grid.rows * self->grid.cols;
}

LK_INLINE lk_tile lk_tiling_tile(const lk_tiling *self, int number, const float *plane,
                                 bool of_frame)
{
    const lk_shape grid = self->grid;
    const int rows = self->span.rows - self->size.rows, cols = self->span.cols - self->size.cols;
    const int row = self->span.row + number / grid.cols * rows / LK_MAX(grid.rows - 1, 1) +
                    (of_frame ? self->offset.rows : 0);
    const int col = self->span.col + number % grid.cols * cols / LK_MAX(grid.cols - 1, 1) +
                    (of_frame ? self->offset.cols : 0);
    const int pitch = self->plane.cols;
    const lk_tile tile = {plane + (size_t)row * pitch + col, pitch, pitch > 1,
                          self->plane.rows > 1 ? pitch : 0};
    return tile;
}

LK_INLINE lk_complex lk_slope_at(lk_tile tile, int y, int x)
{
    const float *pixel = tile.first + (ptrdiff_t)y * tile.pitch + x;
    const lk_complex slope = {pixel[tile.right] - *pixel, pixel[tile.down] - *pixel};
    return slope;
}

/* Not finite if the slope is missing. It has no squares, so it serves at any scale. */
LK_INLINE float lk_slope_size(lk_complex slope)
{
    return fabsf(slope.re) + fabsf(slope.im);
}

LK_INLINE lk_complex lk_slope_or_zero(lk_complex slope)
{
    const bool present = lk_is_finite(lk_slope_size(slope));
    const lk_complex known = {present ? slope.re : 0, present ? slope.im : 0};
    return known;
}

/*
 * Hot pixels and dust stay where they are, so slopes far steeper than the tile's usual are given
 * little say. A limb is told apart because its slopes add up across the tile, where a speck's
 * cancel, and keeps its say if it is given credit for that.
 */
LK_INLINE lk_slope_level lk_slope_level_of(lk_slope_sums sums, float limb_credit)
{
    const double count = LK_MAX(sums.count, 1);
    const double knee =
        (2 * sums.sizes + limb_credit * (fabs(sums.across) + fabs(sums.down))) / count;
    const lk_slope_level level = {{(float)(sums.across / count), (float)(sums.down / count)},
                                  (float)fmin(knee, (double)FLT_MAX)};
    return level;
}

LK_INLINE float lk_taper(int i, int length, float share)
{
    const float rise = ((float)LK_MIN(i, length - 1 - i) + 0.5F) * (1 / (share * (float)length));
    const float t = LK_MIN(rise, 1);
    return t * t * (3 - 2 * t);
}

/* What goes into the transform. */
LK_INLINE lk_complex lk_slope_tamed(lk_complex slope, lk_slope_level level, float taper)
{
    const float re = (slope.re - level.mean.re) / level.knee;
    const float im = (slope.im - level.mean.im) / level.knee;
    const float steepness = re * re + im * im, weight = taper / (1 + steepness);
    const bool present = lk_is_finite(steepness);
    const lk_complex value = {present ? re * weight : 0, present ? im * weight : 0};
    return value;
}

/* Each tile's knee takes it back to counts, so that a tile of dark sky has little say. */
LK_INLINE void lk_cross_add(lk_cross *sum, lk_complex reference, double reference_knee,
                            lk_complex frame, double frame_knee)
{
    const double a = reference.re * reference_knee, b = reference.im * reference_knee;
    const double c = frame.re * frame_knee, d = frame.im * frame_knee;
    sum->re += c * a + d * b;
    sum->im += d * a - c * b;
    sum->reference += a * a + b * b;
    sum->frame += c * c + d * d;
}

LK_INLINE int lk_frequency_of(int bin, int length)
{
    return 2 * bin < length ? bin : bin - length;
}

/*
 * The overview's cross spectrum, at a frequency in units of its band. It is nearly whitened, or a
 * limb would rule it, and then leans to large features, or dust would.
 */
LK_INLINE lk_complex lk_cross_weighed(lk_complex reference, lk_complex frame, float down,
                                      float across)
{
    const float re = frame.re * reference.re + frame.im * reference.im;
    const float im = frame.im * reference.re - frame.re * reference.im;
    const float root = sqrtf(sqrtf(re * re + im * im + FLT_MIN));
    const float square = down * down + across * across, fall = (8 + square) * (8 + square);
    const float scale = 1 / (root * sqrtf(root * (square + 0.02F)) * fall * fall);
    const lk_complex value = {re * scale, im * scale};
    return value;
}

/* A pixel of the overview: the mean of those present in its bin, or NaN. */
LK_INLINE float lk_bin_mean(const float *plane, int pitch, lk_shape bin, int row, int col)
{
    const float *first = plane + (size_t)row * bin.rows * pitch + col * bin.cols;
    double sum = 0;
    int count = 0;
    for (int y = 0; y < bin.rows; y++) {
        for (int x = 0; x < bin.cols; x++) {
            const float value = first[y * pitch + x];
            sum += lk_is_finite(value) ? value : 0;
            count += lk_is_finite(value);
        }
    }
    return count ? (float)(sum / count) : NAN;
}
