/*
 * Ranks a synthetic burst at start-up, so that the first real burst of a shape is no slower than
 * the rest: plans, buffers, kernels and the arena's pages are then ready.
 */
#pragma once

#include "daemon/pipeline/arena.h"
#include "daemon/pipeline/ranker.h"

/* Fills a frame with noisy ripples, which pass screening and give a denoiser work to do. */
void lk_warmup_fill_frame(void *pixels, lk_format format);

/* Overwrites the arena, which must hold no burst and be large enough for one uint16 frame. */
bool lk_warmup_run(lk_ranker *ranker, const lk_channel_params *params, const lk_arena *arena,
                   lk_shape shape, lk_error *error);
