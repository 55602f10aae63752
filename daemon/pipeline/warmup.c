#include "daemon/pipeline/warmup.h"

#include <stdlib.h>

void lk_warmup_fill_frame(void *pixels, lk_format format)
{
    uint32_t noise = 1;
    size_t i = 0;
    for (int row = 0; row < format.shape.rows; row++) {
        for (int col = 0; col < format.shape.cols; col++) {
            noise = noise * 1664525 + 1013904223;
            const int ripple = abs(row % 46 - 23) * abs(col % 58 - 29);
            lk_pixel_put(pixels, i++, format.type, 1000 + ripple + (noise >> 27));
        }
    }
}

/*
 * A whole burst runs kernels and allocates memory that one frame does not. It also makes the
 * arena's pages resident, if pinning has not.
 */
static void rank_synthetic_burst(lk_ranker *ranker, const lk_channel_params *params,
                                 const lk_arena *arena, lk_format format)
{
    const lk_frame like = {.format = format};
    const int count = (int)LK_MIN((size_t)params->frames, arena->bytes / lk_arena_stride(format));
    lk_burst *burst = lk_burst_new(&like, count, params, arena->memory);
    if (!burst)
        return;
    lk_ranker_begin(ranker, burst);
    for (int i = 0; i < count; i++) {
        if (i > 0)
            memcpy(lk_burst_pixels(burst, i), burst->pixels, lk_format_bytes(format));
        /* Two digests alternate, since screening rejects identical frames as frozen. */
        burst->slots[i] = (lk_slot){LK_UNRANKED, .digest.low = i % 2};
        lk_ranker_add_frame(ranker, burst, i);
    }
    lk_ranker_finish(ranker, burst);
    lk_burst_unref(burst);
}

bool lk_warmup_run(lk_ranker *ranker, const lk_channel_params *params, const lk_arena *arena,
                   lk_shape shape, lk_error *error)
{
    const lk_format format = {shape, LK_UINT16};
    lk_warmup_fill_frame(arena->memory, format);
    if (!lk_ranker_warm_up(ranker, params, shape, arena->memory, error))
        return false;
    rank_synthetic_burst(ranker, params, arena, format);
    return true;
}
