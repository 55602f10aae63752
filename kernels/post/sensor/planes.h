/*
 * Image operations that the searches for a sensor's flaws, in this folder, share. A plane is
 * `shape` floats in host memory, without gaps between rows, and a pixel that is not finite is
 * missing. Any thread may call them.
 */
#pragma once

#include "kernels/base/post_ops.h"

enum { LK_NEAREST_NEIGHBOURS = 4, LK_NEIGHBOURS = 8 };

/* The offsets from a pixel to its neighbours. The nearest four come first. */
static const struct {
    int rows, cols;
} lk_neighbours[LK_NEIGHBOURS] = {{-1, 0},  {1, 0},  {0, -1}, {0, 1},
                                  {-1, -1}, {-1, 1}, {1, -1}, {1, 1}};

/* Returns a plane of NaN, which the caller frees, or NULL if out of memory. */
float *lk_missing_plane_new(lk_shape shape);

/* Replaces each missing pixel of `plane` by that of `fill`. Does nothing if `fill` is NULL. */
void lk_fill_missing(float *plane, const float *fill, lk_shape shape);

/* A shift in whole pixels, and the weight of the frame that has it. */
typedef struct lk_weighted_shift {
    int rows, cols;
    float weight;
} lk_weighted_shift;

/* The sign with which a move is applied. A frame's shift takes the scene onto the sensor. */
typedef enum lk_direction { LK_TO_SCENE = -1, LK_TO_SENSOR = 1 } lk_direction;

/* Returns the part of a plane that its moved copy still covers, or a zeroed rectangle. */
lk_rect lk_moved_rect(lk_shape shape, lk_weighted_shift move, lk_direction direction);

/* Fills `sums` with one row of the weighted sum of `count` moved copies of a plane. */
void lk_moved_sum(float *sums, int row, const float *plane, lk_shape shape,
                  const lk_weighted_shift *moves, int count, lk_direction direction);

/*
 * Returns the mean of the light above `black`, weighted by its square, or 0 if there is none. That
 * is the level of whatever is lit, however little of the plane it fills.
 */
float lk_lit_level(const float *plane, lk_shape shape, float black);

/* Working memory for lk_box_mean, which the caller owns. */
typedef struct lk_box_scratch {
    double *sums; /* It holds `shape.cols` values. */
    float *line;  /* It holds `shape.cols` + `box.cols` values. */
} lk_box_scratch;

/*
 * Sets each pixel of `to` to the mean of `from` over a `box` centred there, as far as the box lies
 * inside the plane. The box has odd sides, `from` has no missing pixel, and the planes do not
 * overlap.
 */
void lk_box_mean(float *to, const float *from, lk_shape shape, lk_shape box,
                 lk_box_scratch scratch);
