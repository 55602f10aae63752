/* Even samples of a frame's windows, on the host: of all of it, or of its dark or bright parts. */
#pragma once

#include "kernels/post/noise/window.h"

enum {
    LK_WINDOW_PX = 4,
    LK_FEW_WINDOWS = 1 << 13, /* give a correlation to 0.01, and a ratio of variances to 4% */
};

/* Those windows in a rectangle of a frame whose mean, in counts, lies in a range. */
typedef struct lk_frame_part {
    const float *frame;
    lk_shape shape;
    lk_rect rect;
    double least, most;
} lk_frame_part;

/* Another frame of the burst, and how far the frame's detail lies in it. Zeroed, there is none. */
typedef struct lk_moved_partner {
    const float *pixels;
    int rows, cols;
} lk_moved_partner;

/* Where the partner has a pixel of the frame, or NULL if there is no partner. */
static inline const float *lk_partner_at(lk_moved_partner self, int pitch, int row, int col)
{
    return self.pixels ? self.pixels + (row + self.rows) * pitch + col + self.cols : NULL;
}

/* The corners of windows, spread evenly over a part's rectangle. */
typedef struct lk_sample {
    int top, left, bottom, right; /* the last two are beyond the last corner */
    int step;
} lk_sample;

/* At most `most` windows of that side, all of which lie inside the partner too. */
static inline lk_sample lk_sample_of(lk_frame_part part, int side, lk_moved_partner partner,
                                     int most)
{
    const lk_rect rect = part.rect;
    const int bottom = LK_MIN(rect.row + rect.rows, part.shape.rows - LK_MAX(partner.rows, 0));
    const int right = LK_MIN(rect.col + rect.cols, part.shape.cols - LK_MAX(partner.cols, 0));
    lk_sample self = {LK_MAX(rect.row, LK_MAX(-partner.rows, 0)),
                      LK_MAX(rect.col, LK_MAX(-partner.cols, 0)), bottom - side + 1,
                      right - side + 1, 1};
    const double corners = (double)(self.bottom - self.top) * (self.right - self.left);
    while (corners > (double)most * self.step * self.step)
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

/* False for NaN, the mean of a window with a missing pixel. */
static inline bool lk_part_has_level(lk_frame_part part, double mean)
{
    return mean >= part.least && mean <= part.most;
}
