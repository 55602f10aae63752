#include "kernels/post/noise/block_match.h"

enum { PATCH_PX = 64, SEARCH_PX = 64, AREA_PX = PATCH_PX + 2 * SEARCH_PX };

/*
 * Fills `signs` for a square of pixels: 1 where a pixel is above the mean of the four that lie two
 * pixels away, -1 where it is below, and 0 otherwise.
 */
static void take_signs(int8_t *signs, int side, const float *frame, lk_shape shape, int top,
                       int left)
{
    const int down = 2 * shape.cols;
    for (int i = 0; i < side * side; i++) {
        const int row = top + i / side, col = left + i % side;
        signs[i] = 0;
        if (row >= 2 && row < shape.rows - 2 && col >= 2 && col < shape.cols - 2) {
            const float *at = frame + row * shape.cols + col;
            const float around = (at[-2] + at[2] + at[-down] + at[down]) / 4;
            signs[i] = (int8_t)(lk_sign_plus_one(*at - around) - 1);
        }
    }
}

/* Correlates the signs in the rows of `patch` from `first` up to `end` with those in `area`. */
static int agreement(const int8_t *patch, const int8_t *area, int first, int end)
{
    int sum = 0;
    for (int y = first; y < end; y++)
        for (int x = 0; x < PATCH_PX; x++)
            sum += patch[y * PATCH_PX + x] * area[y * AREA_PX + x];
    return sum;
}

lk_shift lk_block_match(lk_frame_part part, const float *partner)
{
    const int top = part.rect.row + (part.rect.rows - PATCH_PX) / 2;
    const int left = part.rect.col + (part.rect.cols - PATCH_PX) / 2;
    int8_t patch[PATCH_PX * PATCH_PX], area[AREA_PX * AREA_PX];
    take_signs(patch, PATCH_PX, part.frame, part.shape, top, left);
    take_signs(area, AREA_PX, partner, part.shape, top - SEARCH_PX, left - SEARCH_PX);
    lk_shift best = {0};
    int best_sum = 0;
    const int rows = part.shape.rows, across = LK_MIN(SEARCH_PX, part.shape.cols);
    for (int y = 0; y <= 2 * SEARCH_PX; y++) {
        /* Only rows that lie in both frames can agree. */
        const int moved_top = top + y - SEARCH_PX;
        const int first = LK_MAX(-LK_MIN(top, moved_top), 0);
        const int end = LK_MIN(rows - LK_MAX(top, moved_top), PATCH_PX);
        for (int x = SEARCH_PX - across; x <= SEARCH_PX + across; x++) {
            const int sum = agreement(patch, area + y * AREA_PX + x, first, end);
            if (sum > best_sum) {
                best_sum = sum;
                best = (lk_shift){y - SEARCH_PX, x - SEARCH_PX};
            }
        }
    }
    return best;
}
