/* Pixel types, and views of pixels in host or device memory. */
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "kernels/base/common.h"

LK_BEGIN_C

enum {
    LK_MAX_SIDE = 16384,   /* pixels along either side of a frame */
    LK_MAX_FRAMES = 10000, /* frames in a burst */
};

typedef enum lk_pixel_type {
    LK_UINT8,
    LK_UINT16,
    LK_INT16,
    LK_INT32,
    LK_UINT32,
    LK_FLOAT32,
    LK_FLOAT64,
    LK_PIXEL_TYPES
} lk_pixel_type;

/* The names used on the wire. Indexed by lk_pixel_type, and ends with NULL. */
extern const char *const lk_pixel_type_names[LK_PIXEL_TYPES + 1];

typedef struct lk_shape {
    int rows, cols;
} lk_shape;

/* A rectangle by its first row and column, from 0, and its size. */
typedef struct lk_rect {
    int row, col, rows, cols;
} lk_rect;

typedef struct lk_format {
    lk_shape shape;
    lk_pixel_type type;
} lk_format;

/* Borrowed pixels in the host's byte order, aligned to their type. */
typedef struct lk_view {
    const void *pixels;
    size_t pitch_bytes; /* from one row to the next */
    int rows, cols;
    lk_pixel_type type;
} lk_view;

size_t lk_pixel_bytes(lk_pixel_type type);
/* Returns a type that holds every value of both. */
lk_pixel_type lk_pixel_type_holding(lk_pixel_type a, lk_pixel_type b);
size_t lk_format_bytes(lk_format format);
bool lk_shape_equal(lk_shape a, lk_shape b);
bool lk_rect_equal(lk_rect a, lk_rect b);
/* Returns the intersection, or zeros if it is empty. */
lk_rect lk_rect_overlap(lk_rect a, lk_rect b);
bool lk_format_equal(lk_format a, lk_format b);

/* Returns a view of a frame whose rows follow each other without gaps. */
lk_view lk_view_of(const void *frame, lk_format format);
/* Returns the part `area` of a view. */
lk_view lk_view_cut(lk_view view, lk_rect area);

/* Stores `value` as pixel `i`. An integer type takes the nearest value that it can hold. */
void lk_pixel_put(void *pixels, size_t i, lk_pixel_type type, double value);

/* Converts every pixel of a frame, whose rows have no gaps, to the nearest float. */
void lk_pixels_to_floats(float *to, const void *frame, lk_format format);

LK_INLINE size_t lk_pixel_count(lk_shape shape)
{
    return (size_t)shape.rows * shape.cols;
}

LK_INLINE const void *lk_view_row(lk_view view, int row)
{
    return (const char *)view.pixels + (size_t)row * view.pitch_bytes;
}

/* Whether every value of the type, and the difference of any two, is exact in a float. */
LK_INLINE bool lk_pixel_is_narrow(lk_pixel_type type)
{
    return type == LK_UINT8 || type == LK_UINT16 || type == LK_INT16;
}

/* Reads pixel `i` of a type for which lk_pixel_is_narrow is true. */
LK_INLINE int lk_pixel_narrow(const void *pixels, size_t i, lk_pixel_type type)
{
    switch (type) {
    case LK_UINT8:
        return ((const uint8_t *)pixels)[i];
    case LK_UINT16:
        return ((const uint16_t *)pixels)[i];
    default:
        return ((const int16_t *)pixels)[i];
    }
}

/* Reads pixel `i` of any type, exactly. */
LK_INLINE double lk_pixel(const void *pixels, size_t i, lk_pixel_type type)
{
    switch (type) {
    case LK_INT32:
        return ((const int32_t *)pixels)[i];
    case LK_UINT32:
        return ((const uint32_t *)pixels)[i];
    case LK_FLOAT32:
        return ((const float *)pixels)[i];
    case LK_FLOAT64:
        return ((const double *)pixels)[i];
    default:
        return lk_pixel_narrow(pixels, i, type);
    }
}

/* NaN and infinite pixels are missing. Unlike isfinite, the comparison vectorises everywhere. */
LK_INLINE bool lk_pixel_is_present(double value, lk_pixel_type type)
{
    return (type != LK_FLOAT32 && type != LK_FLOAT64) || fabs(value) < HUGE_VAL;
}

/* isfinite for a float, in a form that vectorises everywhere. */
LK_INLINE bool lk_is_finite(float value)
{
    return fabsf(value) < INFINITY;
}

/* Where `index` falls when `count` samples are mirrored without end: ... 1 0 | 0 1 2 | 2 1 ... */
LK_INLINE int lk_mirrored(int index, int count)
{
    if (index >= 0 && index < count)
        return index;
    const int folded = (index < 0 ? -1 - index : index) % (2 * count);
    return folded < count ? folded : 2 * count - 1 - folded;
}

LK_END_C
