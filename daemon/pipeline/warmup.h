/* Judges made-up frames, so that the first real burst of a shape is no slower than the rest. */
#pragma once

#include "daemon/pipeline/arena.h"
#include "daemon/pipeline/ranker.h"

/* Noisy ripples, in which screening finds no fault or small target, and a denoiser has work. */
void lk_warmup_paint(void *pixels, lk_format format);

/* Overwrites the arena, which must hold no burst and have room for one uint16 frame. */
bool lk_warmup_run(lk_ranker *ranker, const lk_channel_params *params, const lk_arena *arena,
                   lk_shape shape, lk_error *error);
