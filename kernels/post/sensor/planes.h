/* Arithmetic on planes of floats in host memory that learning a sensor's flaws needs. */
#pragma once

#include "kernels/base/post_ops.h"

/* A shift in whole pixels, and the weight of the frame that has it. */
typedef struct lk_move {
    int rows, cols;
    float weight;
} lk_move;

/* Shifts take the scene onto the sensor. The values are the signs with which they are applied. */
typedef enum lk_direction { LK_TO_SCENE = -1, LK_TO_SENSOR = 1 } lk_direction;

/* The part of a plane that is still covered once the plane is moved. Zeroed if there is none. */
lk_rect lk_moved_cover(lk_shape shape, lk_move move, lk_direction direction);

/* Fills `sums` with one row of the weighted sum of `count` moved copies of a plane. */
void lk_moved_sum(float *sums, int row, const float *plane, lk_shape shape, const lk_move *moves,
                  int count, lk_direction direction);

/*
 * The mean of the light above `black`, weighted by its square. That is the level of whatever is
 * lit, however little of the plane it fills. Pixels that are not finite are missing. 0 if none is
 * lit.
 */
float lk_lit_level(const float *plane, lk_shape shape, float black);

typedef struct lk_box_room {
    double *sums; /* as many as the plane is wide */
    float *line;  /* as many as the plane and the box are wide together */
} lk_box_room;

/*
 * The mean over the part of a centred `box`, of odd sides, that is within the plane. The planes
 * are finite and do not overlap.
 */
void lk_box_mean(float *to, const float *from, lk_shape shape, lk_shape box, lk_box_room room);
