/* A grid of floats whose edges join, as a Fourier transform's do. */
#pragma once

#include "kernels/base/error.h"
#include "kernels/base/image.h"

typedef struct lk_plane {
    float *cells; /* aligned for FFTW */
    int rows, cols;
} lk_plane;

/* A place or a displacement: down, and to the right. */
typedef struct lk_offset {
    double y, x;
} lk_offset;

typedef struct lk_circle {
    lk_offset middle;
    double radius;
} lk_circle;

/* Zeros. Closing is safe on a plane that is all zeros itself. */
bool lk_plane_open(lk_plane *self, int rows, int cols, lk_error *error);
void lk_plane_close(lk_plane *self);

void lk_plane_clear(lk_plane *self);

/* Copies `count` cells of a row from any place, going round the edges. */
void lk_plane_read(const lk_plane *self, int row, int col, int count, float *to);
/* Fills another plane in that way. */
void lk_plane_cut(const lk_plane *self, int row, int col, lk_plane *to);

/* The first length from `least` on that FFTW is quick at. */
int lk_quick_length(double least);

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

/* The place at that distance. The angle is in radians, from the right and turning down. */
static inline lk_offset lk_toward(lk_offset from, double distance, double angle)
{
    return (lk_offset){from.y + distance * sin(angle), from.x + distance * cos(angle)};
}

/* 0 up to t = 0, 1 from t = 1 on, and no kink. It and its mirror image add up to 1. */
static inline double lk_ease(double t)
{
    return t <= 0 ? 0 : t >= 1 ? 1 : t * t * (3 - 2 * t);
}
