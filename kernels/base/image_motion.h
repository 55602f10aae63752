/* The mean and the scatter of the shifts of a burst's frames. Any thread may use its own. */
#pragma once

#include <math.h>

#include "kernels/base/post_ops.h"

/* Zero it, and add each frame. */
typedef struct lk_image_motion {
    int count;
    lk_shift mean, squares; /* The latter sums the squared distances from the former. */
} lk_image_motion;

static inline void lk_image_motion_add(lk_image_motion *self, lk_shift shift)
{
    const lk_shift step = {shift.rows - self->mean.rows, shift.cols - self->mean.cols};
    self->count++;
    self->mean.rows += step.rows / self->count;
    self->mean.cols += step.cols / self->count;
    self->squares.rows += step.rows * (shift.rows - self->mean.rows);
    self->squares.cols += step.cols * (shift.cols - self->mean.cols);
}

/* The rms distance from the mean, along one axis. */
static inline double lk_image_motion_rms(lk_image_motion self)
{
    return sqrt((self.squares.rows + self.squares.cols) / (2 * self.count));
}

/*
 * Returns the part of the scene that nearly all frames of `shape` show, as it lies in a frame with
 * the shift `own`. It keeps at least half of each side, and may reach beyond that frame.
 */
static inline lk_rect lk_image_motion_common_area(const lk_image_motion *self, lk_shape shape,
                                                  lk_shift own)
{
    const double margin = 1.5; /* in deviations of the motion */
    const int rows = (int)fmin(margin * sqrt(self->squares.rows / self->count), shape.rows / 4.0);
    const int cols = (int)fmin(margin * sqrt(self->squares.cols / self->count), shape.cols / 4.0);
    return (lk_rect){rows + (int)lround(own.rows - self->mean.rows),
                     cols + (int)lround(own.cols - self->mean.cols), shape.rows - 2 * rows,
                     shape.cols - 2 * cols};
}
