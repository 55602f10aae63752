/*
 * A stray pixel has a value that no light can give it, as after a flipped bit or a division by
 * nearly 0. Such a value swamps every sum and transform that it enters, so it counts as missing.
 *
 * Size alone does not tell it from a bright star, but optics spread a star's light over the
 * adjacent pixels. Both back ends compile this, and any thread may call it.
 */
#pragma once

#include "kernels/base/image.h"

enum {
    /* A neighbour is lit if it has more than a pixel's absolute value divided by this. */
    LK_STRAY_RATIO = 200,
    /* A stray pixel has at least this many unlit neighbours per lit one, as in a bad column. */
    LK_STRAY_UNLIT_PER_LIT = 3,
};

/* A quick test of `count` pixels of a row, which lie `step` apart from `col` on. */
LK_INLINE bool lk_may_have_strays(lk_view frame, int row, int col, int count, int step, float level)
{
    const void *pixels = lk_view_row(frame, row);
    int beyond = 0;
    for (int i = 0; i < count; i++)
        beyond += fabsf((float)lk_pixel(pixels, col + (size_t)i * step, frame.type)) > level;
    return beyond > 0;
}

/*
 * Whether a pixel of a raw `frame` is stray. Its absolute value must exceed `level`, which comes
 * from `lk_stray_level` (daemon/pipeline/pixel_range.h) and is above 0.
 */
LK_INLINE bool lk_is_stray(lk_view frame, int row, int col, float level)
{
    const float own = fabsf((float)lk_pixel(lk_view_row(frame, row), col, frame.type));
    if (!(own > level))
        return false;
    const float min_lit = own / (float)LK_STRAY_RATIO;
    int lit = -1, unlit = 0; /* The loop counts the pixel itself as lit. */
#ifdef __CUDA_ARCH__
#pragma unroll 1 /* This rare path must not add to its callers' registers. */
#endif
    for (int i = 0; i < 9; i++) {
        const int y = row + i / 3 - 1, x = col + i % 3 - 1;
        if ((unsigned)y >= (unsigned)frame.rows || (unsigned)x >= (unsigned)frame.cols)
            continue;
        const float value = fabsf((float)lk_pixel(lk_view_row(frame, y), x, frame.type));
        lit += value > min_lit && lk_is_finite(value);
        unlit += value <= min_lit;
    }
    return unlit > 0 && unlit >= LK_STRAY_UNLIT_PER_LIT * lit;
}

/*
 * Sets to NaN those of `count` `values` whose raw pixels are stray. These lie `step` apart in
 * `row`, from `col` on. With a `level` of 0 it does nothing.
 */
LK_INLINE void lk_drop_strays(lk_view raw, int row, int col, int count, int step, float level,
                              float *values)
{
    if (level > 0 && lk_may_have_strays(raw, row, col, count, step, level))
        for (int i = 0; i < count; i++)
            values[i] = lk_is_stray(raw, row, col + i * step, level) ? NAN : values[i];
}
