#include "kernels/post/reconstruct/correlation.h"

#include "kernels/base/parabola.h"

#include <stdlib.h>

enum {
    MAX_REACH = LK_COARSE_SIDE / 4, /* A move is sought this many points each way, */
    SIDE_PER_REACH = 4,             /* but within this part of a frame's side. */
};

int lk_correlation_reach(lk_shape shape)
{
    return LK_MIN(LK_MIN(shape.rows, shape.cols) / SIDE_PER_REACH / LK_PIXELS_PER_POINT, MAX_REACH);
}

static float height_at(const lk_correlation *self, int row, int col)
{
    return self->at[row & (LK_COARSE_SIDE - 1)][col & (LK_COARSE_SIDE - 1)];
}

lk_correlation_peak lk_correlation_find_peak(const lk_correlation *self, int reach)
{
    int y = 0, x = 0;
    double squares = 0;
    for (int row = -reach; row <= reach; row++)
        for (int col = -reach; col <= reach; col++) {
            const float height = height_at(self, row, col);
            squares += (double)height * height;
            if (height > height_at(self, y, x)) {
                y = row;
                x = col;
            }
        }
    const float top = height_at(self, y, x);
    const double rows =
        y + lk_parabola_top(height_at(self, y - 1, x), top, height_at(self, y + 1, x));
    const double cols =
        x + lk_parabola_top(height_at(self, y, x - 1), top, height_at(self, y, x + 1));
    return (lk_correlation_peak){
        .move = {LK_PIXELS_PER_POINT * rows, LK_PIXELS_PER_POINT * cols},
        .distance = LK_MAX(abs(y), abs(x)),
        .height = top,
        .significance = squares > 0 ? (float)(top * (2.0 * reach + 1) / sqrt(squares)) : 0,
    };
}

/* The prior is a Gaussian whose deviation is half the reach. */
lk_shift lk_correlation_expected_move(const lk_correlation *self, int reach, double scale)
{
    const double top = lk_correlation_find_peak(self, reach).height;
    double total = 0, rows = 0, cols = 0;
    for (int row = -reach; row <= reach; row++)
        for (int col = -reach; col <= reach; col++) {
            const double prior = -2.0 * (row * row + col * col) / LK_MAX(reach * reach, 1);
            const double weight = exp(scale * (height_at(self, row, col) - top) + prior);
            total += weight;
            rows += weight * row;
            cols += weight * col;
        }
    return (lk_shift){LK_PIXELS_PER_POINT * rows / total, LK_PIXELS_PER_POINT * cols / total};
}
