/*
 * A grid of floats whose edges wrap around, as a Fourier transform's do, and the geometry that the
 * simulator uses on it. Any thread may use a plane that no other is changing.
 */
#pragma once

#include "kernels/base/error.h"
#include "kernels/base/image.h"

typedef struct lk_plane {
    float *cells; /* aligned for FFTW */
    int rows, cols;
} lk_plane;

/* A position or a displacement. `y` increases downward and `x` to the right. */
typedef struct lk_offset {
    double y, x;
} lk_offset;

typedef struct lk_circle {
    lk_offset centre;
    double radius;
} lk_circle;

/* Allocates a plane of zeros. `lk_plane_close` is safe after a failure and on a zeroed struct. */
bool lk_plane_open(lk_plane *self, int rows, int cols, lk_error *error);
void lk_plane_close(lk_plane *self);

void lk_plane_clear(lk_plane *self);

/* Copies `count` cells of a row, starting at any position and wrapping around the edges. */
void lk_plane_read(const lk_plane *self, int row, int col, int count, float *to);
/* Fills all of `to` with the cells from `row` and `col` on, wrapping around the edges. */
void lk_plane_crop(const lk_plane *self, int row, int col, lk_plane *to);

/* Returns the smallest length of at least `min_length` that FFTW transforms quickly. */
int lk_fast_fft_length(double min_length);

static inline int lk_wrap(int i, int length)
{
    return i >= 0 && i < length ? i : (i % length + length) % length;
}

static inline float *lk_plane_row(const lk_plane *self, int row)
{
    return self->cells + (size_t)lk_wrap(row, self->rows) * self->cols;
}

static inline size_t lk_plane_count(const lk_plane *self)
{
    return (size_t)self->rows * self->cols;
}

/* Returns the position at `distance` and `angle` from `from`. 0 points right, and pi / 2 down. */
static inline lk_offset lk_offset_polar(lk_offset from, double distance, double angle)
{
    return (lk_offset){from.y + distance * sin(angle), from.x + distance * cos(angle)};
}

/* Rises smoothly from 0 at t = 0 to 1 at t = 1. The values at t and 1 - t add up to 1. */
static inline double lk_smoothstep(double t)
{
    return t <= 0 ? 0 : t >= 1 ? 1 : t * t * (3 - 2 * t);
}
