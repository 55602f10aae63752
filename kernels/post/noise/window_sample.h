/*
 * Takes evenly spaced samples of the 4 x 4 pixel windows (see window.h) in a frame, or in its dark
 * or bright part. Frames are in host memory, and any thread may call these functions.
 */
#pragma once

#include "kernels/post/noise/window.h"

enum {
    LK_WINDOW_PX = 4,
    /* This many give a correlation to 0.01, and a ratio of variances to 4%. */
    LK_SAMPLE_WINDOWS = 1 << 13,
};

/* The windows in `rect` whose mean, in counts, lies from `min_level` to `max_level`. */
typedef struct lk_frame_part {
    const float *frame;
    lk_shape shape;
    lk_rect rect;
    double min_level, max_level;
} lk_frame_part;

/*
 * Another frame of the burst, or none if `pixels` is NULL. It shows the frame's detail `rows` and
 * `cols` whole pixels further on.
 */
typedef struct lk_moved_partner {
    const float *pixels;
    int rows, cols;
} lk_moved_partner;

/* Returns the partner's pixel that matches the frame's at `row` and `col`, or NULL for none. */
static inline const float *lk_partner_at(lk_moved_partner self, int pitch, int row, int col)
{
    return self.pixels ? self.pixels + (row + self.rows) * pitch + col + self.cols : NULL;
}

/* The top left corners of the sampled windows, `step` pixels apart along both axes. */
typedef struct lk_sample_grid {
    int top, left, bottom, right; /* `bottom` and `right` are exclusive. */
    int step;
} lk_sample_grid;

/*
 * Spreads at most about `max_windows` windows of `side` pixels over the part of `part.rect` that
 * the partner covers too.
 */
static inline lk_sample_grid lk_sample_grid_of(lk_frame_part part, int side,
                                               lk_moved_partner partner, int max_windows)
{
    const lk_rect rect = part.rect;
    const int bottom = LK_MIN(rect.row + rect.rows, part.shape.rows - LK_MAX(partner.rows, 0));
    const int right = LK_MIN(rect.col + rect.cols, part.shape.cols - LK_MAX(partner.cols, 0));
    lk_sample_grid self = {LK_MAX(rect.row, LK_MAX(-partner.rows, 0)),
                           LK_MAX(rect.col, LK_MAX(-partner.cols, 0)), bottom - side + 1,
                           right - side + 1, 1};
    const double corners = (double)(self.bottom - self.top) * (self.right - self.left);
    while (corners > (double)max_windows * self.step * self.step)
        self.step++;
    return self;
}

static inline float lk_window_mean(const float *corner, int pitch)
{
    float sums[LK_WINDOW_PX] = {0};
    for (int y = 0; y < LK_WINDOW_PX; y++)
        for (int x = 0; x < LK_WINDOW_PX; x++)
            sums[x] += corner[y * pitch + x] / (LK_WINDOW_PX * LK_WINDOW_PX);
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

/* Returns whether a window with this `mean` belongs to `part`. NaN, from a hole, does not. */
static inline bool lk_part_has_level(lk_frame_part part, double mean)
{
    return mean >= part.min_level && mean <= part.max_level;
}
